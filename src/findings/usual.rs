//! A core route's usual speed. Unlike the controller's baselines it spans hours, and is taught only
//! while the route is healthy, so an incident does not become the norm.

use serde::{Deserialize, Serialize};

use crate::admission::Seconds;
use crate::telemetry::Latencies;

/// What it has learned fades over this long.
pub(super) const MEMORY: Seconds = 6.0 * 3600.0;
/// A quiet spell fades it by no more than this, since it teaches nothing new.
const LONGEST_GAP: Seconds = 60.0;
/// The answers that give a median.
const FOR_A_MEDIAN: f64 = 10.0;
/// A route has shown its slow calls too after this many answers, over at least [`TAIL_TIME`].
const TAIL_ANSWERS: f64 = 200.0;
const TAIL_TIME: Seconds = 300.0;
/// A request is slow at this many times the usual, plus [`SLACK_MS`].
const SLOW_FACTOR: f64 = 3.0;
/// What a busy machine may add to any request.
const SLACK_MS: f64 = 50.0;

/// The response times of one route when it is well.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usual {
    latencies: Latencies,
    /// How long it has been learning.
    seconds: Seconds,
}

impl Usual {
    /// Takes in healthy times, `elapsed` after the last ones.
    pub(super) fn learn(&mut self, latencies: &Latencies, elapsed: Seconds) {
        let elapsed = elapsed.min(LONGEST_GAP);
        #[expect(
            clippy::cast_possible_truncation,
            reason = "a share needs no more digits"
        )]
        self.latencies.fade((-elapsed / MEMORY).exp() as f32);
        self.latencies.add(latencies);
        self.seconds += elapsed;
    }

    /// In milliseconds, once it is known.
    pub(super) fn median(&self) -> Option<f64> {
        (self.latencies.quantile(0.5)).filter(|_| self.latencies.count() >= FOR_A_MEDIAN)
    }

    /// The time that is slow for an ordinary request, and the share that usually takes longer.
    pub(super) fn slow_for_most(&self) -> Option<(f64, f64)> {
        let bound = SLOW_FACTOR * self.median()? + SLACK_MS;
        Some((
            bound,
            self.latencies.count_over(bound) / self.latencies.count(),
        ))
    }

    /// The time that is slow even for its slowest requests, so far as they have shown.
    pub(super) fn slow_for_any(&self) -> Option<f64> {
        self.median()?;
        Some(SLOW_FACTOR * self.latencies.quantile(0.99)? + SLACK_MS)
    }

    /// Whether they have had time to show.
    pub(super) fn knows_its_tail(&self) -> bool {
        self.latencies.count() >= TAIL_ANSWERS && self.seconds >= TAIL_TIME
    }
}
