//! Whether an endpoint shares the queue that its upstream's limit is for.
//!
//! Calls that wait in one queue are delayed alike. So an endpoint leaves the limit when its calls
//! clearly lack the delay that another has at that moment, and rejoins when it is slow itself.

use super::Seconds;
use super::alarm::{MAX_WEIGHT, likelihood};
use super::baseline::HARMLESS_DELAY;
use super::stats::{Mean, Reading};

/// The evidence, as a log-likelihood ratio, at which an endpoint leaves, and the most that is kept.
const CLEARED: f64 = 12.0;
const CERTAIN: f64 = 20.0;
const WEAK: f64 = 1.0;
/// It is expected to show only this much of the other's delay, since that is an estimate.
const EXPECTED: f64 = 0.6;
/// An endpoint is long-lived if more than this share of about this many last calls were long.
const LONG_SHARE: f64 = 0.2;
const LONG_MEMORY: f64 = 20.0;
/// An endpoint that has been cleared stays outside until half of that evidence has gone.
const STILL_CLEARED: f64 = CLEARED / 2.0;

/// How much longer than usual some calls take: in seconds, and as a stretch.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Delay {
    pub(super) time: Seconds,
    pub(super) stretch: f64,
}

impl Delay {
    pub(super) fn least(self, other: Self) -> Self {
        Self {
            time: self.time.min(other.time),
            stretch: self.stretch.min(other.stretch),
        }
    }

    /// The stretch of a call of `typical` length that had the same queue or the same processor.
    pub(super) fn stretch_of(self, typical: Seconds) -> f64 {
        (self.time / typical.max(f64::MIN_POSITIVE))
            .ln_1p()
            .min(self.stretch)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Membership {
    evidence: f64,
    outside: bool,
    long_calls: Mean,
}

impl Membership {
    pub(super) fn is_member(self) -> bool {
        !self.outside && !self.is_long_lived()
    }

    /// Whether its calls last so long, by their nature, that no limit could be steered with them.
    pub(super) fn is_long_lived(self) -> bool {
        self.long_calls.value > LONG_SHARE
    }

    /// A call has turned long, or has ended before that.
    pub(super) fn lasted(&mut self, long: bool) {
        self.long_calls.follow(long.into(), LONG_MEMORY);
    }

    /// Takes in a call throughout which another member had this `delay`.
    pub(super) fn compare(&mut self, reading: &Reading, delay: Delay) {
        if delay.time > HARMLESS_DELAY {
            let evidence = -likelihood(reading, EXPECTED * delay.stretch_of(reading.typical));
            // A cache hit can be prompt while misses queue for the database, so it takes many.
            self.add(evidence.min(if reading.quick || reading.ambiguous {
                WEAK
            } else {
                MAX_WEIGHT
            }));
        }
    }

    /// Takes in an answer, at a time when a full queue turns away this `share` of the calls.
    pub(super) fn escaped(&mut self, share: f64) {
        self.add(share / 2.0);
    }

    pub(super) fn join(&mut self) {
        (self.evidence, self.outside) = (0.0, false);
    }

    pub(super) fn leave(&mut self) {
        self.add(CERTAIN);
    }

    fn add(&mut self, evidence: f64) {
        self.evidence = (self.evidence + evidence).clamp(0.0, CERTAIN);
        self.outside = self.evidence >= if self.outside { STILL_CLEARED } else { CLEARED };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admission::overload::stats::level_of;

    /// Whether an endpoint of 50 ms is still a member after calls of `time`, beside one that waits
    /// 200 ms.
    fn stays(time: Seconds) -> bool {
        let reading = Reading {
            time,
            level: level_of(time),
            stretch: level_of(time) - level_of(0.05),
            typical: 0.05,
            deviation: 0.4,
            known: true,
            quick: false,
            ambiguous: false,
            late: false,
        };
        let mut membership = Membership::default();
        for _ in 0..20 {
            membership.compare(
                &reading,
                Delay {
                    time: 0.2,
                    stretch: 2.0,
                },
            );
        }
        membership.is_member()
    }

    #[test]
    fn only_an_endpoint_that_shows_the_delay_shares_the_queue() {
        assert_eq!([0.05, 0.25].map(stays), [false, true]);
    }
}
