//! How long a route takes when nothing queues.
//!
//! Times are compared as logarithms, which tames heavy tails. A time's *level* is its logarithm,
//! and its *stretch* is its level less the baseline's: 0 is normal, and 0.69 is twice as slow.

use super::Seconds;

/// Added to every time before its logarithm, so that microseconds of jitter are not a stretch.
const CUSHION: Seconds = 0.001;
/// A delay below this is never evidence of overload, however quick the route.
pub(super) const HARMLESS_DELAY: Seconds = 0.010;
/// When a call counts as late on a route with no baseline.
const LATE_WITHOUT_BASELINE: Seconds = 5.0;
/// Even a route as regular as a clock is allowed this much scatter.
const MIN_DEVIATION: f64 = 0.3;
/// The baseline averages over this long, or over `MIN_MEMORY` samples if that is more.
const MEMORY: Seconds = 60.0;
const MIN_MEMORY: f64 = 100.0;
/// How far the baseline follows a rise without an experiment. Otherwise a queue that grows slowly
/// enough would be learned as normal.
const MAX_CREEP: f64 = 0.3;
/// The bound on creep itself gives way at this much a second: a doubling in two hours.
const CREEP_RATE: f64 = 0.0001;

pub(super) fn level_of(time: Seconds) -> f64 {
    (time + CUSHION).ln()
}

pub(super) fn time_of(level: f64) -> Seconds {
    (level.exp() - CUSHION).max(0.0)
}

/// The count, mean and scatter of some levels.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moments {
    pub(super) count: f64,
    pub(super) mean: f64,
    squares: f64,
}

impl Moments {
    pub(super) fn add(&mut self, level: f64) {
        let offset = level - self.mean;
        self.count += 1.0;
        self.mean += offset / self.count;
        self.squares += offset * (level - self.mean);
    }
}

#[derive(Clone, Debug)]
pub(super) struct Baseline {
    level: f64,
    variance: f64,
    samples: f64,
    memory: f64,
    /// The highest level that ordinary learning may reach, and when that was last set.
    bound: (f64, Seconds),
    /// Whether it was started again from a measurement, whose error bounds it until it is mature.
    replaced: bool,
    /// Samples until the figures below are worked out again.
    fresh_for: u32,
    typical: Seconds,
    deviation: f64,
    late_after: Seconds,
}

impl Default for Baseline {
    fn default() -> Self {
        Self {
            level: 0.0,
            variance: 1.0,
            samples: 0.0,
            memory: MIN_MEMORY,
            bound: (f64::INFINITY, 0.0),
            replaced: false,
            fresh_for: 0,
            typical: 0.0,
            deviation: 1.0,
            late_after: LATE_WITHOUT_BASELINE,
        }
    }
}

impl Baseline {
    pub(super) fn is_known(&self) -> bool {
        self.samples >= 5.0
    }

    /// Whether it rests on so few samples that doubtful ones are better than none.
    pub(super) fn is_provisional(&self) -> bool {
        self.samples < 20.0 || (self.replaced && self.samples < MIN_MEMORY)
    }

    pub(super) fn level(&self) -> f64 {
        self.level
    }

    /// The geometric mean of the response time.
    pub(super) fn typical(&self) -> Seconds {
        self.typical
    }

    pub(super) fn deviation(&self) -> f64 {
        self.deviation
    }

    /// The age that about one healthy call in forty reaches.
    pub(super) fn late_after(&self) -> Seconds {
        self.late_after
    }

    /// Takes in one answer. `rate` gives the route's requests a second, and is seldom called.
    pub(super) fn learn(&mut self, level: f64, now: Seconds, rate: impl FnOnce() -> f64) {
        // When traffic resumes, the quick answers come first.
        if self.replaced && now - self.bound.1 < self.late_after {
            return;
        }
        let mut offset = level - self.level;
        if self.samples >= 30.0 {
            offset = offset.clamp(-3.0 * self.deviation, 3.0 * self.deviation);
        }
        self.samples = (self.samples + 1.0).min(self.memory);
        let weight = 1.0 / self.samples;
        self.level = (self.level + weight * offset).min(self.bound.0);
        if self.samples > 1.0 {
            let square = offset * offset * (1.0 - weight);
            self.variance += (square - self.variance) / (self.samples + 1.0);
        }
        self.fresh_for = self.fresh_for.saturating_sub(1);
        if self.fresh_for == 0 {
            self.memory = (MEMORY * rate()).max(MIN_MEMORY);
            self.refresh(now);
        }
    }

    /// Takes in answers that were measured with no queue, and that agree with the baseline.
    pub(super) fn confirm(&mut self, measured: Moments, now: Seconds) {
        self.samples = (self.samples + measured.count).min(self.memory.max(measured.count));
        self.level += (measured.mean - self.level) * measured.count / self.samples;
        self.refresh(now);
    }

    /// Starts again from answers that were measured with no queue. There may be none.
    pub(super) fn replace(&mut self, measured: Moments, now: Seconds) {
        let variance = (measured.squares + 4.0 * self.variance) / (measured.count + 4.0);
        *self = Self {
            level: measured.mean,
            variance,
            samples: measured.count,
            memory: self.memory,
            ..Self::default()
        };
        self.refresh(now);
        if self.is_known() && self.samples < MIN_MEMORY {
            self.replaced = true;
            self.bound = (self.level + 2.0 * self.deviation / self.samples.sqrt(), now);
        }
    }

    fn refresh(&mut self, now: Seconds) {
        self.deviation = self.variance.sqrt().max(MIN_DEVIATION);
        self.typical = time_of(self.level);
        if self.is_known() {
            let tail = time_of(self.level + 2.0 * self.deviation);
            self.late_after = tail.max(self.typical + HARMLESS_DELAY);
        }
        if self.samples >= MIN_MEMORY {
            if std::mem::take(&mut self.replaced) {
                self.bound.0 = f64::INFINITY;
            }
            let (bound, set) = self.bound;
            let slack = MAX_CREEP + 2.0 * self.deviation / self.samples.sqrt();
            let near = (self.level + slack).max(level_of(self.typical + HARMLESS_DELAY));
            self.bound = (near.min(bound + CREEP_RATE * (now - set).max(0.0)), now);
            self.fresh_for = 16;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_rise_is_followed_only_so_far() {
        let mut baseline = Baseline::default();
        for step in 0..60_000 {
            let now = f64::from(step) / 100.0;
            baseline.learn(level_of(0.1 + now / 1000.0), now, || 100.0);
        }
        assert!((0.12..0.17).contains(&baseline.typical()), "{baseline:?}");
    }
}
