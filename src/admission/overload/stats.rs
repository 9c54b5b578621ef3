//! Means of response times.
//!
//! Times are compared as logarithms, which tames heavy tails. A time's *level* is its logarithm,
//! and its *stretch* is its level less its baseline's: 0 is normal, and 0.69 is twice as slow.

use super::{Cause, Seconds, Signal};

/// Added to every time before its logarithm, so that microseconds of jitter are not a stretch.
const CUSHION: Seconds = 0.001;
/// Stretches are clipped here, at seven times the baseline, so that one straggler is not a queue.
pub(super) const MAX_STRETCH: f64 = 2.0;
/// A mean stretch that is known this well can be acted on: half the least that steering aims for.
const PRECISION: f64 = 0.08;
/// The fewest values that have a mean and a spread.
pub(super) const FEW: f64 = 3.0;
/// Chance puts a mean this many standard errors too high once in forty times, and once in a thousand.
pub(super) const UNLIKELY: f64 = 2.0;
const VERY_UNLIKELY: f64 = 3.0;

pub(super) fn level_of(time: Seconds) -> f64 {
    (time + CUSHION).ln()
}

pub(super) fn time_of(level: f64) -> Seconds {
    (level.exp() - CUSHION).max(0.0)
}

/// A count that chance puts above `mean` about once in a thousand times: three Poisson deviations.
pub(super) fn by_chance(mean: f64) -> f64 {
    mean + VERY_UNLIKELY * mean.sqrt()
}

/// The count, mean and variance of some values.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mean {
    pub(super) count: f64,
    pub(super) value: f64,
    pub(super) variance: f64,
}

impl Mean {
    pub(super) fn add(&mut self, value: f64) {
        self.follow(value, f64::INFINITY);
    }

    pub(super) fn merged(self, other: Self) -> Self {
        let count = self.count + other.count;
        let share = other.count / count.max(f64::MIN_POSITIVE);
        let blend = |own: f64, others: f64| own + share * (others - own);
        Self {
            count,
            value: blend(self.value, other.value),
            variance: blend(self.variance, other.variance),
        }
    }

    /// Adds a value, and lets all but about the last `memory` fade.
    pub(super) fn follow(&mut self, value: f64, memory: f64) {
        let offset = value - self.value;
        self.count = (self.count + 1.0).min(memory);
        self.value += offset / self.count;
        self.variance += (offset * (value - self.value) - self.variance) / self.count;
    }
}

/// One call's time, against its endpoint's baseline.
#[derive(Clone, Copy, Debug)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each can be true whatever the others are"
)]
pub(super) struct Reading {
    pub(super) time: Seconds,
    pub(super) level: f64,
    pub(super) stretch: f64,
    /// The baseline's time and scatter.
    pub(super) typical: Seconds,
    pub(super) deviation: f64,
    /// Whether there is a baseline. Without one, only `time` and `level` mean anything.
    pub(super) known: bool,
    /// Whether it belongs to the quicker of two modes.
    pub(super) quick: bool,
    /// Whether it seems to belong to the slower, and so could as well be a quick call that queued.
    /// It can then show a delay, but not the lack of one.
    pub(super) ambiguous: bool,
    pub(super) late: bool,
}

/// Stretches, each weighted by how regular its endpoint is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Samples {
    count: f64,
    weight: f64,
    stretch: f64,
    typical: Seconds,
    /// The weighted sum of the inverses of their baselines.
    speed: f64,
}

impl Samples {
    pub(super) fn of(reading: &Reading) -> Self {
        let weight = reading.deviation.powi(-2);
        Self {
            count: 1.0,
            weight,
            stretch: weight * reading.stretch.clamp(-MAX_STRETCH, MAX_STRETCH),
            typical: reading.typical,
            speed: weight / (reading.typical + CUSHION),
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.count += other.count;
        self.weight += other.weight;
        self.stretch += other.stretch;
        self.typical += other.typical;
        self.speed += other.speed;
    }

    /// Adds a sample, and lets all but about the last `memory` fade.
    pub(super) fn follow(&mut self, sample: Self, memory: f64) {
        let kept = 1.0 - 1.0 / memory;
        let sums = [
            &mut self.count,
            &mut self.weight,
            &mut self.stretch,
            &mut self.typical,
            &mut self.speed,
        ];
        for sum in sums {
            *sum *= kept;
        }
        self.add(sample);
    }

    pub(super) fn count(&self) -> f64 {
        self.count
    }

    pub(super) fn stretch(&self) -> f64 {
        self.stretch / self.weight.max(f64::MIN_POSITIVE)
    }

    /// The mean of their baselines.
    pub(super) fn typical(&self) -> Seconds {
        self.typical / self.count.max(f64::MIN_POSITIVE)
    }

    /// The length of a call that a given delay would stretch as much as it does them on average.
    pub(super) fn harmonic_typical(&self) -> Seconds {
        self.weight / self.speed.max(f64::MIN_POSITIVE)
    }

    /// How long they took.
    pub(super) fn time(&self) -> Seconds {
        time_of(level_of(self.typical()) + self.stretch())
    }

    pub(super) fn standard_error(&self) -> f64 {
        self.weight.sqrt().recip()
    }

    /// Whether more samples would not much change how they compare with `target`.
    pub(super) fn settle(&self, target: f64) -> bool {
        let error = self.standard_error();
        self.count >= FEW
            && (error <= PRECISION || (target - self.stretch()).abs() > VERY_UNLIKELY * error)
    }

    pub(super) fn cause(&self, signal: Signal) -> Cause {
        Cause::new(signal, self.time(), self.typical())
    }
}

#[cfg(test)]
impl Reading {
    /// A call that took `time`, of a regular endpoint that usually takes 100 ms.
    pub(super) fn of_100_ms_endpoint(time: Seconds) -> Self {
        Self {
            time,
            level: level_of(time),
            stretch: level_of(time) - level_of(0.1),
            typical: 0.1,
            deviation: 0.2,
            known: true,
            quick: false,
            ambiguous: false,
            late: time > 0.16,
        }
    }
}
