//! Numbers that may suit a route, from the quickest to open to the most patient.

use std::num::NonZeroU32;
use std::time::Duration;

use super::traffic::Traffic;
use crate::offline::whole;
use crate::policy::{Breaker, Bulkhead, Class, Percent, Route, Time, Window};

/// Below this, a slow call harms nobody, and a scheduler's hiccup would count as one.
const LEAST_SLOW_CALL: Duration = Duration::from_millis(50);
const LEAST_TIMEOUT: Duration = Duration::from_secs(1);
const LEAST_BULKHEAD: u32 = 10;

/// The factor on the slow-call threshold, the slow ratio, the least error ratio, and the seconds
/// in the window. At 50%, an outage opens a breaker after half of its window.
const LADDER: [(u32, f64, f64, u64); 7] = [
    (1, 50.0, 0.0, 20),
    (1, 30.0, 0.0, 20),
    (1, 50.0, 0.0, 30),
    (2, 50.0, 50.0, 20),
    (2, 50.0, 50.0, 30),
    (4, 60.0, 60.0, 30),
    (8, 80.0, 80.0, 30),
];

#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub(super) timeout: Duration,
    pub(super) breaker: Breaker,
}

/// The position of the breaker that is tuned: the first that judges a ratio. With none, it is a
/// new one at the end.
pub(super) fn tuned_position(breakers: &[Breaker]) -> usize {
    let by_ratio = |breaker: &Breaker| breaker.error_count.is_none();
    breakers.iter().position(by_ratio).unwrap_or(breakers.len())
}

pub(super) fn candidates(route: &Route, traffic: &Traffic) -> Vec<Candidate> {
    let mut breakers = route.effective_breakers().into_iter();
    let position = tuned_position(breakers.as_slice());
    let own = breakers.nth(position).unwrap_or_default();
    let good = &traffic.good;
    let mut enough = (good.quantile(0.999).mul_f64(1.5)).max(good.quantile(0.99) * 3);
    if route.class == Class::Core {
        enough = enough.max(good.longest * 2);
    }
    let enough = rounded(enough.max(LEAST_TIMEOUT));
    let mut slow = (good.quantile(0.95).mul_f64(1.5)).max(good.quantile(0.5) * 3);
    if route.class == Class::Auxiliary {
        // `check` warns of a timeout that is both five times, and 2 s above, the threshold.
        slow = slow.max((enough / 5).min(enough.saturating_sub(Duration::from_secs(2))));
    }
    let rung = |(factor, slow_ratio, least_errors, seconds): (u32, f64, f64, u64)| {
        let slow_call = rounded(slow.max(LEAST_SLOW_CALL) * factor);
        let error_ratio = own.error_ratio.map_or(50.0, |own| own.0).max(least_errors);
        let for_errors = calls_to_rule_out(traffic.failure_share(), error_ratio)?;
        let for_slow = calls_to_rule_out(good.share_above(slow_call), slow_ratio)?;
        let (window, min_calls) = window(traffic, for_errors.max(for_slow), seconds);
        let breaker = Breaker {
            window: Some(window),
            step: None,
            min_calls: NonZeroU32::new(min_calls),
            error_ratio: Some(Percent(error_ratio)),
            slow_call: Some(Time(slow_call)),
            slow_ratio: Some(Percent(slow_ratio)),
            ..own.clone()
        };
        let timeout = enough.max(rounded(slow_call * 2));
        (timeout <= Duration::from_hours(24)).then_some(Candidate { timeout, breaker })
    };
    LADDER.into_iter().filter_map(rung).collect()
}

/// How many calls it takes before twice the `recorded` share of bad ones reaches `percent` by
/// chance less than once in ten million windows (Chernoff's bound); none if that is impractical.
fn calls_to_rule_out(recorded: f64, percent: f64) -> Option<u32> {
    let (noise, ratio) = ((2.0 * recorded).max(0.03), (percent / 100.0).min(0.99));
    let distance =
        ratio * (ratio / noise).ln() + (1.0 - ratio) * ((1.0 - ratio) / (1.0 - noise)).ln();
    let calls = whole((16.1 / distance / 10.0).ceil()).saturating_mul(10);
    (ratio > noise && calls <= 400).then_some(calls.max(20))
}

/// A window of time where the traffic fills it, and otherwise one of calls, which always fills.
fn window(traffic: &Traffic, needed: u32, seconds: u64) -> (Window, u32) {
    let length = Duration::from_secs(seconds);
    let holds = |gap_quantile| whole(length.div_duration_f64(traffic.gaps.quantile(gap_quantile)));
    if holds(0.5) < 2 * needed {
        let count = u64::from(needed) * seconds / 10;
        return (Window::Calls(whole(count as f64)), needed);
    }
    let when_quiet = (holds(0.9) / 40 * 10).min(100);
    (Window::Time(Time(length)), needed.max(when_quiet))
}

/// Twice the recorded peak, which leaves room for a busier or slower day.
pub(super) fn bulkhead(route: &Route, traffic: &Traffic) -> Option<Bulkhead> {
    let places = whole(traffic.peak as f64 * 2.0).next_multiple_of(5);
    let max_in_flight = NonZeroU32::new(places.max(LEAST_BULKHEAD))?;
    (route.class == Class::Auxiliary).then(|| Bulkhead {
        max_in_flight,
        queue: route.bulkhead.map_or(0, |own| own.queue),
        max_wait: route.bulkhead.and_then(|own| own.max_wait),
    })
}

/// Up to the next number that a person would choose.
fn rounded(time: Duration) -> Duration {
    const STEPS: [u64; 10] = [10, 12, 15, 20, 25, 30, 40, 50, 60, 80];
    let powers = (0..12).map(|power| 10_u64.pow(power));
    let mut choices =
        powers.flat_map(|power| STEPS.map(|step| Duration::from_millis(step * power)));
    choices.find(|choice| *choice >= time).unwrap_or(time)
}
