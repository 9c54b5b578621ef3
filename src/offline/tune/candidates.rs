//! Numbers that may suit a route.

use std::num::NonZeroU32;
use std::time::Duration;

use super::traffic::RecordedTraffic;
use crate::offline::whole;
use crate::policy::{Breaker, Bulkhead, Class, Percent, Route, Time, Window};

/// Below this, a slow call harms nobody, and a scheduler's hiccup would count as one.
const LEAST_SLOW_CALL: Duration = Duration::from_millis(50);
const LEAST_TIMEOUT: Duration = Duration::from_secs(1);
const LEAST_BULKHEAD: u32 = 10;
/// A longer window of calls would notice an outage too late in quiet hours.
const MOST_CALLS: u32 = 1000;

/// One way to trade opening quickly against staying closed.
struct Rung {
    /// Whether the timeout gives up its headroom, so that it and the threshold can be lower.
    tight: bool,
    /// The factor on the slow-call threshold.
    slow_factor: u32,
    slow_ratio: f64,
    /// The error ratio, unless the policy's own is higher.
    error_ratio: f64,
    /// The window. At 50%, an outage opens a breaker after half of it.
    seconds: u64,
    /// Whether the window must be full, so that a blip just after a start cannot open the breaker.
    full: bool,
    /// Whether the threshold may be so far below the timeout that `check` warns.
    far: bool,
}

const USUAL: Rung = Rung {
    tight: false,
    slow_factor: 1,
    slow_ratio: 50.0,
    error_ratio: 50.0,
    seconds: 20,
    full: false,
    far: false,
};

/// In order of preference, among those that pass the same checks.
#[rustfmt::skip]
const LADDER: [Rung; 13] = [
    Rung { error_ratio: 0.0, ..USUAL },
    Rung { error_ratio: 0.0, slow_ratio: 30.0, ..USUAL },
    Rung { seconds: 30, ..USUAL },
    Rung { slow_factor: 2, ..USUAL },
    Rung { slow_factor: 2, seconds: 30, ..USUAL },
    Rung { tight: true, ..USUAL },
    Rung { tight: true, slow_ratio: 30.0, seconds: 30, ..USUAL },
    Rung { slow_ratio: 12.0, ..USUAL },
    Rung { full: true, seconds: 25, ..USUAL },
    Rung { full: true, seconds: 25, tight: true, ..USUAL },
    Rung { slow_factor: 4, slow_ratio: 60.0, error_ratio: 60.0, seconds: 30, ..USUAL },
    Rung { slow_factor: 8, slow_ratio: 80.0, error_ratio: 80.0, seconds: 30, ..USUAL },
    Rung { far: true, slow_ratio: 40.0, ..USUAL },
];

#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub(super) timeout: Duration,
    pub(super) breaker: Breaker,
    /// Whether it is taken only if nothing else notices a slowdown, since `check` may warn of it.
    pub(super) last_resort: bool,
}

/// The position of the breaker that is tuned: the first that judges a ratio. With none, it is a
/// new one at the end.
pub(super) fn tuned_position(breakers: &[Breaker]) -> usize {
    let by_ratio = |breaker: &Breaker| breaker.error_count.is_none();
    breakers.iter().position(by_ratio).unwrap_or(breakers.len())
}

pub(super) fn candidates(route: &Route, traffic: &RecordedTraffic) -> Vec<Candidate> {
    let mut breakers = route.effective_breakers().into_iter();
    let position = tuned_position(breakers.as_slice());
    let own = breakers.nth(position).unwrap_or_default();
    let candidate = |rung: &Rung| {
        let (timeout, slow_call) = times(route.class, traffic, rung);
        let error_ratio = own
            .error_ratio
            .map_or(50.0, |own| own.0)
            .max(rung.error_ratio);
        let for_errors = calls_to_rule_out(traffic.failure_share(), error_ratio)?;
        let for_slow = calls_to_rule_out(traffic.good.share_above(slow_call), rung.slow_ratio)?;
        let (window, min_calls) = window(traffic, for_errors.max(for_slow), rung);
        let breaker = Breaker {
            window: Some(window),
            step: None,
            min_calls: NonZeroU32::new(min_calls),
            error_ratio: Some(Percent(error_ratio)),
            slow_call: Some(Time(slow_call)),
            slow_ratio: Some(Percent(rung.slow_ratio)),
            ..own.clone()
        };
        (timeout <= Duration::from_hours(24)).then_some(Candidate {
            timeout,
            breaker,
            last_resort: rung.far,
        })
    };
    LADDER.iter().filter_map(candidate).collect()
}

/// The timeout and the slow-call threshold.
fn times(class: Class, traffic: &RecordedTraffic, rung: &Rung) -> (Duration, Duration) {
    let at = |share| traffic.good.quantile(share);
    let roomy = at(0.999).mul_f64(1.5).max(at(0.99) * 3);
    let timeout = match class {
        Class::Core => roomy.max(traffic.good.longest * 2),
        Class::Auxiliary if rung.tight => at(0.999),
        Class::Auxiliary => roomy,
    };
    let timeout = rounded(timeout.max(LEAST_TIMEOUT));
    let mut slow_call = at(0.95).mul_f64(1.5).max(at(0.5) * 3).max(LEAST_SLOW_CALL);
    if class == Class::Auxiliary && !rung.far {
        slow_call = slow_call.max(Breaker::least_slow_call(timeout));
    }
    let slow_call = rounded(slow_call * rung.slow_factor);
    let above = slow_call.mul_f64(if rung.tight { 1.5 } else { 2.0 });
    (timeout.max(rounded(above)), slow_call)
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
fn window(traffic: &RecordedTraffic, needed: u32, rung: &Rung) -> (Window, u32) {
    let seconds = rung.seconds;
    let length = Duration::from_secs(seconds);
    let holds = |gap_quantile| whole(length.div_duration_f64(traffic.gaps.quantile(gap_quantile)));
    if rung.full {
        let count = (holds(0.5) / 10 * 10).min(MOST_CALLS).max(needed);
        return (Window::Calls(count), count);
    }
    if holds(0.5) < 2 * needed {
        let count = u64::from(needed) * seconds / 10;
        return (Window::Calls(whole(count as f64)), needed);
    }
    let when_quiet = (holds(0.9) / 40 * 10).min(100);
    (Window::Time(Time(length)), needed.max(when_quiet))
}

/// Twice the recorded peak, which leaves room for a busier or slower day.
pub(super) fn bulkhead(route: &Route, traffic: &RecordedTraffic) -> Option<Bulkhead> {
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
