//! How long an endpoint takes when nothing queues.
//!
//! With two modes, a call is compared with its own, so a change in their shares is no evidence.
//! Only the slow mode decides what is late.

use super::Seconds;
use super::debut::Debut;
use super::modes::Modes;
use super::stats::UNLIKELY;
use super::stats::{Mean, Reading, level_of, time_of};

/// A delay below this is never evidence of overload, however quick the endpoint.
pub(super) const HARMLESS_DELAY: Seconds = 0.010;
/// A call is late after this many deviations, which one healthy call in a hundred exceeds.
const LATE_DEVIATIONS: f64 = 2.3;
/// Beyond this many deviations, which one call in a thousand exceeds, an answer is an outlier.
const OUTLIER: f64 = 3.0;
/// Even an endpoint as regular as a clock is allowed this much scatter.
const MIN_DEVIATION: f64 = 0.3;
/// Answers before it is evidence, and before it is so sure that it learns only in calm times.
const KNOWN: f64 = 5.0;
const MATURE: f64 = 20.0;
/// It averages over this long, or over this many answers if that is more.
const MEMORY: Seconds = 60.0;
const MIN_MEMORY: f64 = 100.0;
/// How far it follows a rise without an experiment, and how fast that bound gives way: a doubling
/// in two hours. Otherwise a queue that grows slowly enough would be learned as normal.
const MAX_CREEP: f64 = 0.3;
const CREEP_RATE: f64 = 0.0001;
/// Once it is sure, its figures are worked out again after this many answers.
const REFRESH: u32 = 16;
/// A slow mode that has not been seen in this many answers is gone.
const MODE_GONE: u32 = 5000;
/// A mean level is off by this much, as the mix of requests changes from one second to the next.
const MIX_MARGIN: f64 = 0.08;
/// It is off by this many standard errors more, once in a hundred times.
const STANDARD_ERRORS: f64 = 2.5;
/// A run of answers that may have queued has this many; see [`Baseline::glimpse`].
const GLIMPSE: f64 = 40.0;
/// Such a run lasts at least this many times the age at which a call is late.
const GLIMPSE_LASTS: f64 = 2.0;
/// It starts again after this many times that age, plus this long.
const GLIMPSE_EXPIRES: f64 = 4.0;
const GLIMPSE_GRACE: Seconds = 6.0;

/// How far chance can put the mean of `count` levels from the truth.
pub(super) fn margin(deviation: f64, count: f64) -> f64 {
    MIX_MARGIN + STANDARD_ERRORS * deviation / count.sqrt()
}

#[derive(Clone, Debug)]
pub(super) struct Baseline {
    debut: Debut,
    slow: Mean,
    /// The quick mode, and how many of the last answers have all been of it.
    quick: Option<(Mean, u32)>,
    /// The plain mean of the times of both modes.
    cost: Mean,
    /// A run of answers that may have queued, and when it began.
    glimpsed: (Mean, Seconds),
    modes: Modes,
    memory: f64,
    /// The highest level that ordinary learning may reach, and when that was last set.
    bound: (f64, Seconds),
    /// Whether it rests on a measurement of few answers.
    provisional: bool,
    /// Answers until the figures below are worked out again.
    fresh_for: u32,
    typical: Seconds,
    deviation: f64,
    late_after: Seconds,
}

impl Default for Baseline {
    fn default() -> Self {
        Self {
            debut: Debut::default(),
            slow: Mean::default(),
            quick: None,
            cost: Mean::default(),
            glimpsed: Default::default(),
            modes: Modes::default(),
            memory: MIN_MEMORY,
            bound: (f64::INFINITY, 0.0),
            provisional: false,
            fresh_for: 0,
            typical: 0.0,
            deviation: 1.0,
            late_after: f64::INFINITY,
        }
    }
}

impl Baseline {
    pub(super) fn is_known(&self) -> bool {
        self.slow.count >= KNOWN
    }

    pub(super) fn is_mature(&self) -> bool {
        self.slow.count >= MATURE
    }

    /// Whether it rests on so few answers that doubtful ones are better than none.
    pub(super) fn is_hungry(&self) -> bool {
        !self.is_mature() || self.provisional
    }

    /// The geometric mean of the response time.
    pub(super) fn typical(&self) -> Seconds {
        self.typical
    }

    /// The work that one request is, on average.
    pub(super) fn cost(&self) -> Seconds {
        self.cost.value
    }

    /// The age at which a call is late; never, until it is known.
    pub(super) fn late_after(&self) -> Seconds {
        self.late_after
    }

    pub(super) fn read(&self, time: Seconds) -> Reading {
        let level = level_of(time);
        let quick = self
            .quick
            .filter(|_| level < self.slow.value - OUTLIER * self.deviation);
        Reading {
            time,
            level,
            stretch: match quick {
                // The same delay would stretch a call of the slow mode this much.
                Some((quick, _)) => ((time - time_of(quick.value)) / self.typical).ln_1p(),
                None => level - self.slow.value,
            },
            typical: self.typical,
            deviation: self.deviation,
            known: self.is_known(),
            quick: quick.is_some(),
            ambiguous: self.quick.is_some() && quick.is_none(),
            late: time > self.late_after,
        }
    }

    /// Whether a call that begins now is one of its first, which [`Baseline::settle`] waits for.
    pub(super) fn takes_debut(&mut self) -> bool {
        !self.is_known() && self.debut.takes()
    }

    /// One of its first calls has been answered after some time, or will not be soon.
    pub(super) fn settle(&mut self, time: Option<Seconds>, now: Seconds) {
        if let Some(first) = self.debut.settle(time, KNOWN).filter(|_| !self.is_known()) {
            (self.slow, self.cost) = first;
            self.refresh(now);
        }
    }

    /// Looks for a second mode, and says whether this answer has revealed one.
    pub(super) fn finds_mode(&mut self, reading: &Reading, now: Seconds) -> bool {
        let search =
            |modes: &mut Modes| modes.add(now - reading.time, reading.level, reading.stretch, now);
        let found = self.quick.is_none().then(|| search(&mut self.modes));
        if let Some((quick, slow)) = found.flatten() {
            let count = slow.count.max(KNOWN);
            self.restart(Mean { count, ..slow }, Some((quick, 0)), now);
        }
        found.flatten().is_some()
    }

    /// Takes in one answer. `rate` gives the endpoint's requests a second, and is seldom called.
    pub(super) fn learn(&mut self, reading: &Reading, now: Seconds, rate: impl FnOnce() -> f64) {
        self.cost
            .follow(reading.time.min(OUTLIER * self.late_after), MIN_MEMORY);
        if let Some((quick, run)) = &mut self.quick {
            *run = if reading.quick { *run + 1 } else { 0 };
            if reading.quick {
                quick.follow(reading.level, self.memory);
                if *run >= MODE_GONE {
                    let only = *quick;
                    self.restart(only, None, now);
                }
                return;
            }
        }
        let reach = if self.is_mature() {
            OUTLIER * self.deviation
        } else {
            f64::INFINITY
        };
        let level = self.slow.value + (reading.level - self.slow.value).clamp(-reach, reach);
        self.slow.follow(level, self.memory);
        self.slow.value = self.slow.value.min(self.bound.0);
        self.fresh_for = self.fresh_for.saturating_sub(1);
        if self.fresh_for == 0 {
            self.memory = (MEMORY * rate()).max(MIN_MEMORY);
            self.refresh(now);
        }
    }

    /// Takes in an answer that may have queued. No queue makes a call quicker, so a run of those
    /// that are quicker than the baseline overturns it.
    pub(super) fn glimpse(&mut self, reading: &Reading, now: Seconds) {
        if reading.quick || reading.ambiguous {
            return;
        }
        let (levels, since) = &mut self.glimpsed;
        if levels.count == 0.0 || now - *since > GLIMPSE_EXPIRES * self.late_after + GLIMPSE_GRACE {
            (*levels, *since) = (Mean::default(), now);
        }
        levels.add(reading.level);
        // The first answers of a flood are its quickest, so a run must outlast its slow ones.
        if levels.count >= GLIMPSE && now - *since > GLIMPSE_LASTS * self.late_after {
            let levels = std::mem::take(levels);
            if levels.value < self.slow.value - MAX_CREEP / 2.0 - margin(self.deviation, GLIMPSE) {
                self.measured(levels, now);
            }
        }
    }

    pub(super) fn is_exceeded_by(&self, levels: Mean) -> bool {
        self.is_known() && levels.value - self.slow.value > margin(self.deviation, levels.count)
    }

    /// Takes in levels that were measured with no queue, and says whether they overturned it.
    pub(super) fn measured(&mut self, levels: Mean, now: Seconds) -> bool {
        let stretch = levels.value - self.slow.value;
        let differs = !self.is_known() || stretch.abs() > margin(self.deviation, levels.count);
        if differs {
            let variance = levels.variance * levels.count + KNOWN * self.slow.variance;
            let slow = Mean {
                count: levels.count.max(KNOWN),
                value: levels.value,
                variance: variance / (levels.count + KNOWN),
            };
            self.replace(slow, now);
        } else {
            self.slow.count = (self.slow.count + levels.count).min(self.memory.max(levels.count));
            self.slow.value += stretch * levels.count / self.slow.count;
            self.refresh(now);
        }
        differs
    }

    /// Follows other endpoints whose baselines have turned out to be wrong by `stretch`.
    pub(super) fn shift(&mut self, stretch: f64, now: Seconds) {
        let slow = Mean {
            count: self.slow.count.min(KNOWN),
            value: self.slow.value + stretch,
            ..self.slow
        };
        self.replace(slow, now);
    }

    /// Starts again from a measurement, and goes on learning within its error.
    fn replace(&mut self, slow: Mean, now: Seconds) {
        let stretch = slow.value - self.slow.value;
        self.cost.value = if self.is_known() {
            self.cost.value * stretch.exp()
        } else {
            time_of(slow.value)
        };
        self.cost.count = self.cost.count.min(slow.count);
        // Modes that were found in a queue are as wrong as the baseline was.
        self.restart(slow, self.quick.filter(|_| stretch > 0.0), now);
        if slow.count < MIN_MEMORY {
            (self.provisional, self.bound) = (
                true,
                (
                    slow.value + UNLIKELY * self.deviation / slow.count.sqrt(),
                    now,
                ),
            );
        }
    }

    fn restart(&mut self, slow: Mean, quick: Option<(Mean, u32)>, now: Seconds) {
        *self = Self {
            slow,
            quick,
            cost: self.cost,
            ..Self::default()
        };
        self.refresh(now);
    }

    fn refresh(&mut self, now: Seconds) {
        let Mean {
            count,
            value,
            variance,
        } = self.slow;
        // One imagined answer, a whole level away, keeps the first few from seeming too regular.
        self.deviation = ((variance * count + 1.0) / (count + 1.0))
            .sqrt()
            .max(MIN_DEVIATION);
        self.typical = time_of(value);
        if self.is_known() {
            let tail = time_of(value + LATE_DEVIATIONS * self.deviation);
            self.late_after = tail.max(self.typical + HARMLESS_DELAY);
        }
        if count >= MIN_MEMORY {
            if std::mem::take(&mut self.provisional) {
                self.bound.0 = f64::INFINITY;
            }
            let (bound, set) = self.bound;
            let slack = MAX_CREEP + UNLIKELY * self.deviation / count.sqrt();
            let near = (value + slack).max(level_of(self.typical + HARMLESS_DELAY));
            self.bound = (near.min(bound + CREEP_RATE * (now - set).max(0.0)), now);
            self.fresh_for = REFRESH;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taught(calls: u32, mut time: impl FnMut(Seconds) -> Seconds) -> Baseline {
        let mut baseline = Baseline::default();
        for call in 0..calls {
            let now = f64::from(call) / 100.0;
            let reading = baseline.read(time(now));
            if !baseline.finds_mode(&reading, now + reading.time) {
                baseline.learn(&reading, now, || 100.0);
            }
        }
        baseline
    }

    #[test]
    fn a_slow_rise_is_followed_only_so_far() {
        let baseline = taught(60_000, |now| 0.1 + now / 1000.0);
        assert!((0.12..0.17).contains(&baseline.typical()), "{baseline:?}");
    }

    #[test]
    fn neither_a_hit_nor_a_miss_is_a_stretch() {
        let mut random = fastrand::Rng::with_seed(1);
        let baseline = taught(1000, |_| if random.f64() < 0.05 { 0.15 } else { 0.001 });
        for time in [0.001, 0.15] {
            let reading = baseline.read(time);
            assert!(reading.stretch.abs() < 0.01 && !reading.late, "{reading:?}");
        }
        assert!(baseline.read(0.5).late);
    }
}
