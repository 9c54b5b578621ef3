//! What a route has done since it was last asked, for the history and the verdict.

use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Latencies;
use crate::telemetry::facts::{ClientOutcome, Facts};

/// Requests by what became of them. Each is in one, unless it was malformed or too large.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcomes {
    /// Answered by their upstream, and not with a failure.
    pub served: u64,
    /// Turned away by a guard or a switch, whether or not a fallback answered.
    pub shed: u64,
    /// Failed by their upstream, whether or not a fallback answered.
    pub failed: u64,
    /// Left by their client before the answer.
    pub abandoned: u64,
}

impl Outcomes {
    /// All of them.
    pub fn total(self) -> u64 {
        self.served + self.shed + self.failed + self.abandoned
    }
}

impl AddAssign for Outcomes {
    fn add_assign(&mut self, other: Self) {
        self.served += other.served;
        self.shed += other.shed;
        self.failed += other.failed;
        self.abandoned += other.abandoned;
    }
}

/// The requests of one route that ended in some stretch of time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    /// What became of them.
    pub outcomes: Outcomes,
    /// How long those that were admitted waited for their response headers.
    pub latencies: Latencies,
}

impl Activity {
    pub(super) fn count(&mut self, facts: Facts, latency: Option<Duration>) {
        let outcomes = &mut self.outcomes;
        outcomes.failed += u64::from(facts.failed());
        outcomes.shed += u64::from(facts.shed());
        outcomes.served += u64::from(facts.ending() == ClientOutcome::Ok);
        outcomes.abandoned += u64::from(facts.ending() == ClientOutcome::Abandoned);
        if let Some(latency) = latency {
            self.latencies.record(latency);
        }
    }

    /// Counts all the requests of `other`.
    pub fn add(&mut self, other: &Self) {
        self.outcomes += other.outcomes;
        self.latencies.add(&other.latencies);
    }
}
