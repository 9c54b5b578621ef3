//! The evidence that response times have doubled: a cumulative sum of log-likelihood ratios
//! (Page's CUSUM test).

use super::baseline::HARMLESS_DELAY;
use super::stats::Reading;

/// The stretch that the alarm looks for.
const DOUBLED: f64 = 0.7;
/// No one call weighs more than this, so suspicion takes at least three and an alarm seven.
pub(super) const MAX_WEIGHT: f64 = 3.0;
const SUSPICIOUS: f64 = 9.0;
const RINGING: f64 = 20.0;
/// The cap on the sum, so that a few healthy answers end an alarm of any length.
const FULL: f64 = 30.0;
/// What a harmless delay weighs at most, and a quick answer at least: a cache hit can be prompt
/// while misses queue for the database.
const HARMLESS: f64 = -0.1;
const QUICK: f64 = -0.5;
/// What a client weighs who waits and leaves before there is a baseline. It is all the evidence
/// there is when the gateway starts behind a queue that no answer gets through.
pub(super) const DEPARTURE: f64 = RINGING / 100.0;

/// How much likelier a reading is if calls are stretched by `stretch` than if they are not.
pub(super) fn likelihood(reading: &Reading, stretch: f64) -> f64 {
    let ratio = stretch / reading.deviation.powi(2) * (reading.stretch - stretch / 2.0);
    ratio.clamp(-MAX_WEIGHT, MAX_WEIGHT)
}

/// What a call says. Each is weighed once: when it ends, or as soon as it is late.
pub(super) fn weigh(reading: &Reading) -> f64 {
    let weight = likelihood(reading, DOUBLED);
    if reading.quick {
        weight.max(QUICK)
    } else if reading.time < reading.typical + HARMLESS_DELAY {
        weight.min(HARMLESS)
    } else {
        weight
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Alarm(f64);

impl Alarm {
    pub(super) fn add(&mut self, weight: f64) {
        self.0 = (self.0 + weight).clamp(0.0, FULL);
    }

    pub(super) fn max(self, other: Self) -> Self {
        Self(self.0.max(other.0))
    }

    pub(super) fn is_suspicious(self) -> bool {
        self.0 >= SUSPICIOUS
    }

    pub(super) fn is_ringing(self) -> bool {
        self.0 >= RINGING
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The answers that take `time` until `done`.
    fn answers_until(alarm: &mut Alarm, time: f64, done: fn(Alarm) -> bool) -> Option<u32> {
        (1..1000).find(|_| {
            alarm.add(weigh(&Reading::of_100_ms_endpoint(time)));
            done(*alarm)
        })
    }

    #[test]
    fn it_takes_seven_slow_calls_to_ring_and_a_few_quick_ones_to_stop() {
        let mut alarm = Alarm::default();
        assert_eq!(answers_until(&mut alarm, 0.13, Alarm::is_suspicious), None);
        assert_eq!(answers_until(&mut alarm, 60.0, Alarm::is_ringing), Some(7));
        answers_until(&mut alarm, 60.0, |_| false);
        assert_eq!(
            answers_until(&mut alarm, 0.1, |it| !it.is_suspicious()),
            Some(8)
        );
    }
}
