//! The mean stretch of some answers, and how well that is known.

use super::baseline::{Baseline, level_of, time_of};
use super::{Cause, Seconds, Signal};

/// A mean that is known this well can be acted on.
const STANDARD_ERROR: f64 = 0.08;

/// Stretches, each weighted by how regular its route is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub(super) count: f64,
    weight: f64,
    stretch: f64,
    typical: Seconds,
}

impl Tally {
    pub(super) fn of(baseline: &Baseline, stretch: f64) -> Self {
        let weight = baseline.deviation().powi(-2);
        Self {
            count: 1.0,
            weight,
            stretch: weight * stretch,
            typical: baseline.typical(),
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.weight += other.weight;
        self.stretch += other.stretch;
        self.typical += other.typical;
    }

    pub(super) fn stretch(&self) -> f64 {
        self.stretch / self.weight
    }

    /// The mean of their baselines.
    pub(super) fn typical(&self) -> Seconds {
        self.typical / self.count
    }

    pub(super) fn standard_error(&self) -> f64 {
        self.weight.sqrt().recip()
    }

    /// Whether more samples would not much change how it compares with `target`.
    pub(super) fn is_enough(&self, target: f64) -> bool {
        let error = self.standard_error();
        self.count >= 3.0
            && (error <= STANDARD_ERROR || (target - self.stretch()).abs() > 3.0 * error)
    }

    pub(super) fn cause(&self, signal: Signal) -> Cause {
        Cause {
            signal,
            value: time_of(level_of(self.typical()) + self.stretch()),
            baseline: self.typical(),
        }
    }
}
