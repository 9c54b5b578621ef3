//! The evidence that response times have doubled: a cumulative sum of log-likelihood ratios.

use super::Seconds;
use super::baseline::{Baseline, HARMLESS_DELAY};

/// The stretch that the alarm looks for.
const DOUBLED: f64 = 0.7;
/// No one call weighs more than this, so an alarm takes at least seven.
const MAX_WEIGHT: f64 = 3.0;
const SUSPICIOUS: f64 = 9.0;
const RINGING: f64 = 20.0;
/// The cap on the sum, so that a few healthy answers end an alarm of any length.
const FULL: f64 = 30.0;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Alarm(f64);

impl Alarm {
    /// What a call that took `time` says. Each call is weighed once: when it ends or turns late.
    pub(super) fn weigh(baseline: &Baseline, time: Seconds, stretch: f64) -> f64 {
        let ratio = DOUBLED / baseline.deviation().powi(2) * (stretch - DOUBLED / 2.0);
        let harmless = time < baseline.typical() + HARMLESS_DELAY;
        ratio.clamp(-MAX_WEIGHT, if harmless { -0.1 } else { MAX_WEIGHT })
    }

    pub(super) fn add(&mut self, weight: f64) {
        self.0 = (self.0 + weight).clamp(0.0, FULL);
    }

    /// A client has left before its call was late. One who waited first is slight evidence, and it
    /// is all there is when the gateway starts behind a queue that no answer gets through.
    pub(super) fn note_departure(&mut self, waited: Seconds) {
        if waited >= 0.25 {
            self.add(RINGING / 250.0);
        }
    }

    pub(super) fn is_suspicious(self) -> bool {
        self.0 >= SUSPICIOUS
    }

    pub(super) fn is_ringing(self) -> bool {
        self.0 >= RINGING
    }
}

/// The first limit for an upstream that usually has `concurrency` calls in flight: room for half
/// as many again, and for three deviations of chance.
pub(super) fn roomy(concurrency: f64) -> f64 {
    1.5 * concurrency + 3.0 * concurrency.sqrt() + 2.0
}
