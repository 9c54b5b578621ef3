//! Resilience4j's circuit breaker.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::ensure;

use super::layers::Layers;
use crate::offline::import::report::ReportLines;
use crate::policy::{Breaker, MAX_WINDOW_SLOTS, Percent, Time, Window};

pub(super) const KEYS: [&str; 26] = [
    "baseConfig",
    "failureRateThreshold",
    "slowCallRateThreshold",
    "slowCallDurationThreshold",
    "slidingWindowType",
    "slidingWindowSize",
    "minimumNumberOfCalls",
    "waitDurationInOpenState",
    "permittedNumberOfCallsInHalfOpenState",
    "maxWaitDurationInHalfOpenState",
    "transitionToStateAfterWaitDuration",
    "automaticTransitionFromOpenToHalfOpenEnabled",
    "initialState",
    "enableExponentialBackoff",
    "exponentialBackoffMultiplier",
    "exponentialMaxWaitDurationInOpenState",
    "enableRandomizedWait",
    "randomizedWaitFactor",
    "recordExceptions",
    "ignoreExceptions",
    "recordFailurePredicate",
    "ignoreExceptionPredicate",
    "recordResultPredicate",
    "ringBufferSizeInClosedState",
    "ringBufferSizeInHalfOpenState",
    "waitInterval",
];
const WAIT: &str = "waitDurationInOpenState";
const PERMITS: &str = "permittedNumberOfCallsInHalfOpenState";
const MILLISECOND: Duration = Duration::from_millis(1);

/// The breaker that decides as this one does; none if it never refuses.
pub(super) fn convert(layers: &Layers, notes: &mut ReportLines) -> anyhow::Result<Option<Breaker>> {
    let states = [
        "CLOSED",
        "OPEN",
        "HALF_OPEN",
        "DISABLED",
        "FORCED_OPEN",
        "METRICS_ONLY",
    ];
    match layers.choice("initialState", &states)? {
        Some("DISABLED") => {
            notes.exact("initialState DISABLED -> no breaker");
            return Ok(None);
        }
        Some("METRICS_ONLY") => {
            notes.approximated("initialState METRICS_ONLY -> no breaker, as it never refuses; to watch one, write it and set `mode: shadow`");
            return Ok(None);
        }
        Some("FORCED_OPEN") => {
            notes.dropped("initialState FORCED_OPEN: a breaker always starts closed");
            notes.todo("the original refuses every call; to do the same, turn the route off with `corelane switch`");
        }
        Some("CLOSED") | None => {}
        Some(state) => notes.dropped(format!(
            "initialState {state}: a breaker always starts closed"
        )),
    }
    let mut breaker = Breaker {
        open_inclusive: true,
        ..Breaker::default()
    };
    let minimum = window(layers, &mut breaker, notes)?;
    thresholds(layers, &mut breaker, notes)?;
    wait(layers, &mut breaker, notes)?;
    half_open(layers, minimum, &mut breaker, notes)?;
    Ok(Some(breaker))
}

/// Returns the minimum as it was configured, which also bounds the probes that decide.
fn window(layers: &Layers, breaker: &mut Breaker, notes: &mut ReportLines) -> anyhow::Result<u32> {
    let ring = layers.count("ringBufferSizeInClosedState", 1)?;
    let kind = layers.choice("slidingWindowType", &["COUNT_BASED", "TIME_BASED"])?;
    let (size, minimum) = (
        layers.count("slidingWindowSize", 1)?,
        layers.count("minimumNumberOfCalls", 1)?,
    );
    let said = |key, own: Option<u32>| match ring {
        Some(ring) if own.is_none() => format!("ringBufferSizeInClosedState {ring}"),
        _ => layers.said(key, "100"),
    };
    let (size_said, minimum_said) = (
        said("slidingWindowSize", size),
        said("minimumNumberOfCalls", minimum),
    );
    let (size, minimum) = (
        size.or(ring).unwrap_or(100),
        minimum.or(ring).unwrap_or(100),
    );
    if ring.is_some() {
        notes.approximated("ringBufferSizeInClosedState: read as versions 0.x and 1.x did, as both the window and the minimum; 2.x ignores it");
    }
    let held = size.min(MAX_WINDOW_SLOTS);
    let (window, min_calls) = if kind == Some("TIME_BASED") {
        breaker.step = Some(Time::secs(1));
        (Window::Time(Time::secs(held.into())), minimum)
    } else {
        (Window::Calls(held), minimum.min(held))
    };
    let text = format!(
        "{}, {size_said} -> window: {window}",
        layers.said("slidingWindowType", "COUNT_BASED")
    );
    if held == size {
        notes.exact(text);
    } else {
        notes.approximated(format!("{text}, the largest there is"));
    }
    let lowered = if min_calls < minimum {
        ", as the original lowers it to the window"
    } else {
        ""
    };
    notes.exact(format!("{minimum_said} -> min_calls: {min_calls}{lowered}"));
    breaker.window = Some(window);
    breaker.min_calls = NonZeroU32::new(min_calls);
    Ok(minimum)
}

fn thresholds(
    layers: &Layers,
    breaker: &mut Breaker,
    notes: &mut ReportLines,
) -> anyhow::Result<()> {
    let mut ratio = |key, default: f64, name| {
        let percent = Percent(layers.number(key, 1.0..=100.0)?.unwrap_or(default));
        let said = layers.said(key, &default.to_string());
        notes.exact(format!("{said} -> {name}: {percent}"));
        anyhow::Ok(Some(percent))
    };
    breaker.error_ratio = ratio("failureRateThreshold", 50.0, "error_ratio")?;
    let key = "slowCallDurationThreshold";
    // The versions that read `waitInterval` knew nothing of slow calls.
    if layers.node("waitInterval").is_some() && layers.node(key).is_none() {
        return Ok(());
    }
    breaker.slow_ratio = ratio("slowCallRateThreshold", 100.0, "slow_ratio")?;
    let slow = (layers.duration(key, Duration::from_nanos(1))?).map_or(Time::secs(60), Time);
    notes.exact(format!(
        "{} -> slow_call: {}",
        layers.said(key, "60s"),
        slow.spelled()
    ));
    breaker.slow_call = Some(slow);
    Ok(())
}

/// The wait is inherited as one unit: backoff and jitter count only in the block that sets it.
fn wait(layers: &Layers, breaker: &mut Breaker, notes: &mut ReportLines) -> anyhow::Result<()> {
    const CAP: &str = "exponentialMaxWaitDurationInOpenState";
    const MULTIPLIER: &str = "exponentialBackoffMultiplier";
    let unit = layers.block_with(WAIT);
    let wait = match (
        unit.duration(WAIT, MILLISECOND)?,
        layers.duration("waitInterval", MILLISECOND)?,
    ) {
        (None, Some(old)) => {
            let said = layers.said("waitInterval", "");
            notes.approximated(format!(
                "{said} -> open_for: {}, as version 0.x read it; later ones ignore it",
                Time(old).spelled()
            ));
            Time(old)
        }
        (wait, _) => {
            let wait = wait.map_or(Time::secs(60), Time);
            notes.exact(format!(
                "{} -> open_for: {}",
                unit.said(WAIT, "60s"),
                wait.spelled()
            ));
            wait
        }
    };
    breaker.open_for = Some(wait);
    let (backoff, jitter) = (
        unit.flag("enableExponentialBackoff")?,
        unit.flag("enableRandomizedWait")?,
    );
    ensure!(
        !(backoff && jitter),
        "{}: enableExponentialBackoff and enableRandomizedWait exclude each other",
        layers.place
    );
    if backoff {
        let multiplier = unit.number(MULTIPLIER, 0.001..=1e6)?;
        breaker.backoff = Some(multiplier.unwrap_or(1.5));
        notes.exact(format!(
            "{} -> backoff: {}",
            unit.said(MULTIPLIER, "1.5"),
            multiplier.unwrap_or(1.5)
        ));
        if multiplier.is_some_and(|multiplier| multiplier < 1.0) {
            notes.approximated("a multiplier below 1 shortens the wait, here from the capped one and to no less than 1ms");
        }
        if let (Some(_), Some(cap)) = (multiplier, unit.duration(CAP, MILLISECOND)?) {
            // The cap holds for the first wait too.
            (breaker.open_for, breaker.max_open_for) = (Some(wait.min(Time(cap))), Some(Time(cap)));
            notes.exact(format!(
                "{} -> max_open_for: {}",
                unit.said(CAP, ""),
                Time(cap).spelled()
            ));
        }
    }
    if jitter {
        let factor = unit.number("randomizedWaitFactor", 0.0..=0.999_999)?;
        let percent = crate::offline::import::percent(factor.unwrap_or(0.5));
        notes.exact(format!(
            "{} -> jitter: {percent}",
            unit.said("randomizedWaitFactor", "0.5")
        ));
        breaker.jitter = Some(percent);
    }
    for (key, applies, needs) in [
        (
            "enableExponentialBackoff",
            backoff || !layers.flag("enableExponentialBackoff")?,
            "",
        ),
        (
            "enableRandomizedWait",
            jitter || !layers.flag("enableRandomizedWait")?,
            "",
        ),
        (MULTIPLIER, backoff, " and enableExponentialBackoff"),
        (
            CAP,
            breaker.max_open_for.is_some(),
            ", enableExponentialBackoff and the multiplier",
        ),
        ("randomizedWaitFactor", jitter, " and enableRandomizedWait"),
    ] {
        if !applies && layers.node(key).is_some() {
            notes.ignored(format!(
                "{key}: the original uses it only in one block with the effective {WAIT}{needs}"
            ));
        }
    }
    Ok(())
}

fn half_open(
    layers: &Layers,
    minimum: u32,
    breaker: &mut Breaker,
    notes: &mut ReportLines,
) -> anyhow::Result<()> {
    const LIMIT: &str = "maxWaitDurationInHalfOpenState";
    const AUTOMATIC: &str = "automaticTransitionFromOpenToHalfOpenEnabled";
    const AFTER_LIMIT: &str = "transitionToStateAfterWaitDuration";
    const RING: &str = "ringBufferSizeInHalfOpenState";
    let key = if layers.node(PERMITS).is_none() && layers.node(RING).is_some() {
        RING
    } else {
        PERMITS
    };
    let probes = layers.count(key, 1)?.unwrap_or(10);
    breaker.probes = NonZeroU32::new(probes);
    breaker.min_probes = NonZeroU32::new(minimum).filter(|_| minimum < probes);
    let deciding = breaker
        .min_probes
        .map(|count| format!(", min_probes: {count}"));
    notes.exact(format!(
        "{} -> probes: {probes}{}",
        layers.said(key, "10"),
        deciding.unwrap_or_default()
    ));

    let limit = layers
        .duration(LIMIT, Duration::ZERO)?
        .filter(|limit| *limit >= MILLISECOND);
    let closes = layers.choice(AFTER_LIMIT, &["OPEN", "CLOSED"])? == Some("CLOSED");
    let automatic = layers.flag(AUTOMATIC)?;
    breaker.max_half_open_for = limit.map(Time);
    breaker.auto_half_open = automatic && limit.is_some();
    breaker.close_undecided = closes && limit.is_some();
    let results = match breaker.max_half_open_for {
        Some(limit) => [
            format!("max_half_open_for: {}", limit.spelled()),
            format!("auto_half_open: {automatic}"),
            format!("close_undecided: {closes}"),
        ],
        None => [
            "no limit".into(),
            "the first call after the wait is a probe, either way".into(),
            format!("nothing, without {LIMIT}"),
        ],
    };
    for (key, result) in [LIMIT, AUTOMATIC, AFTER_LIMIT].into_iter().zip(results) {
        if layers.node(key).is_some() {
            notes.exact(format!("{} -> {result}", layers.said(key, "")));
        }
    }
    Ok(())
}
