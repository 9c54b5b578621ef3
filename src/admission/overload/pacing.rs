//! Steers the rate of auxiliary requests so as to keep a measured signal under its maximum.

use super::episodes::QUIET;
use super::throttle::Throttle;
use super::{Cause, NEVER, Rank, Seconds};

/// The bounds on a step, as logarithms: a half, and four times.
const MIN_STEP: f64 = -0.7;
const MAX_STEP: f64 = 1.4;
/// A cut starts from at most this many times the rate in use, or it would cut only unused room.
const SLACK: f64 = 1.2;
/// A throttle that is easing lets at least this many requests a second through, so that it can grow.
const LEAST_EASED: f64 = 2.0;
/// Steps in one direction begin to grow after this many.
const STEADY_STEPS: i32 = 2;

/// The character of one signal.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tuning {
    /// How long the signal must stay over its maximum before anything is shed.
    pub(super) patience: Seconds,
    /// The time between steps, which must let the last one show in the signal.
    pub(super) interval: Seconds,
    /// The burst that the rate allows.
    pub(super) burst: Seconds,
    /// The lowest rate, in requests a second.
    pub(super) floor: f64,
    /// The power of the signal's excess by which the rate changes in a step.
    pub(super) gain: f64,
    /// The most that a first step upwards adds, as a logarithm.
    pub(super) rise: f64,
}

#[derive(Clone, Debug)]
pub(super) struct Pacer {
    tuning: Tuning,
    over_since: Option<Seconds>,
    stepped_at: Seconds,
    /// Steps in a row in one direction: positive upwards.
    run: i32,
    engaged: Option<(Throttle, Cause)>,
}

impl Pacer {
    pub(super) fn new(tuning: Tuning) -> Self {
        Self {
            tuning,
            over_since: None,
            stepped_at: NEVER,
            run: 0,
            engaged: None,
        }
    }

    /// The signal's last reading, while the rate is limited.
    pub(super) fn cause(&self) -> Option<Cause> {
        self.engaged.as_ref().map(|(_, cause)| *cause)
    }

    pub(super) fn is_holding(&self, now: Seconds) -> bool {
        let throttle = self.engaged.as_ref();
        throttle.is_some_and(|(throttle, _)| now - throttle.refused_at < QUIET)
    }

    pub(super) fn release(&mut self) {
        *self = Self::new(self.tuning);
    }

    /// Takes in a reading, with the auxiliary requests that are being admitted a second.
    pub(super) fn observe(&mut self, reading: Cause, admitted: f64, now: Seconds) {
        let over = reading.value > reading.baseline;
        self.over_since = over.then(|| self.over_since.unwrap_or(now));
        let Tuning {
            patience,
            interval,
            burst,
            floor,
            gain,
            rise,
        } = self.tuning;
        let lasting = self.over_since.is_some_and(|since| now - since >= patience);
        if now - self.stepped_at < interval || !(lasting || self.engaged.is_some()) {
            return;
        }
        if !over && !self.is_holding(now) {
            return self.release();
        }
        self.stepped_at = now;
        self.run = if over {
            self.run.min(0) - 1
        } else {
            self.run.max(0) + 1
        };
        // A saturated signal hides how far over it is, so steps that change nothing grow.
        let haste = f64::from((self.run.abs() - STEADY_STEPS).max(1));
        let error = (reading.baseline / reading.value.max(f64::EPSILON)).ln();
        let factor = ((gain * error).min(rise) * haste)
            .clamp(MIN_STEP, MAX_STEP)
            .exp();
        let (throttle, cause) = self
            .engaged
            .get_or_insert_with(|| (Throttle::new(admitted, burst, now), reading));
        let rate = if over {
            throttle.rate().min(SLACK * admitted) * factor
        } else {
            (throttle.rate() * factor).max(LEAST_EASED)
        };
        throttle.set_rate(rate.max(floor), now);
        *cause = reading;
    }

    pub(super) fn check(&mut self, rank: Rank, now: Seconds) -> Result<(), Cause> {
        let Some((throttle, cause)) = &mut self.engaged else {
            return Ok(());
        };
        throttle.allows(rank, 1.0, now).then_some(()).ok_or(*cause)
    }

    pub(super) fn charge(&mut self, rank: Rank, now: Seconds) {
        if let (Some((throttle, _)), true) = (&mut self.engaged, rank != Rank::Core) {
            throttle.take(1.0, now);
        }
    }
}
