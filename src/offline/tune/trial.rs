//! Checks numbers with the real breaker: on the recording, and under injected faults.

use std::time::Duration;

use super::candidates::Candidate;
use super::traffic::RecordedTraffic;
use crate::admission::Outcome;
use crate::offline::calls::RecordedCall;
use crate::offline::replay::RouteReplay;
use crate::policy::{Breaker, Percent};

/// The rate at which an injected fault must be noticed...
pub(super) const RATE: u32 = 40;
/// ...within this time.
pub(super) const DEADLINE: Duration = Duration::from_secs(20);
/// A worse day than the recorded one: calls take this much longer...
const WORSE_LATENCY: f64 = 1.5;
/// ...and this share of a threshold is already too close.
const MARGIN: f64 = 0.7;

/// What goes wrong.
#[derive(Clone, Copy)]
pub(super) enum Fault {
    /// Every call takes this many times as long, and at least 100 ms.
    Slowdown(u32),
    /// Every call fails.
    Errors,
    /// No call is answered.
    Hang,
}

/// One candidate on the recorded calls. A replay is dropped once it has opened.
pub(super) struct Trial {
    pub(super) candidate: Candidate,
    as_recorded: Option<RouteReplay>,
    on_a_worse_day: Option<RouteReplay>,
}

impl Trial {
    pub(super) fn new(candidate: Candidate) -> Self {
        let lower = |ratio: Percent| Percent(ratio.0 * MARGIN);
        let stricter = Breaker {
            error_ratio: candidate.breaker.error_ratio.map(lower),
            slow_ratio: candidate.breaker.slow_ratio.map(lower),
            ..candidate.breaker.clone()
        };
        let lane =
            |breaker: &Breaker| Some(RouteReplay::new(&[breaker.settings()], candidate.timeout));
        Self {
            as_recorded: lane(&candidate.breaker),
            on_a_worse_day: lane(&stricter),
            candidate,
        }
    }

    pub(super) fn offer(&mut self, call: &RecordedCall) -> anyhow::Result<()> {
        for (slot, duration) in [
            (&mut self.as_recorded, call.duration),
            (
                &mut self.on_a_worse_day,
                call.duration.mul_f64(WORSE_LATENCY),
            ),
        ] {
            let mut opened = false;
            if let Some(lane) = slot {
                lane.offer(None, call.start, duration, call.outcome, |_, _| {
                    opened = true;
                })?;
            }
            if opened {
                *slot = None;
            }
        }
        Ok(())
    }

    pub(super) fn stayed_closed(&self) -> bool {
        self.as_recorded.is_some()
    }

    pub(super) fn has_margin(&self) -> bool {
        self.on_a_worse_day.is_some()
    }

    /// Whether it fails to open in time under `fault`.
    pub(super) fn misses(&self, traffic: &RecordedTraffic, fault: Fault) -> bool {
        time_to_open(&self.candidate, traffic, fault).is_none_or(|time| time > DEADLINE)
    }
}

/// How long after `fault` begins the breaker opens, on calls with the route's recorded latencies.
pub(super) fn time_to_open(
    candidate: &Candidate,
    traffic: &RecordedTraffic,
    fault: Fault,
) -> Option<Duration> {
    const HEALTHY: Duration = Duration::from_mins(1);
    const FAULTY_SECONDS: u32 = 120;
    let latencies: Vec<_> = (0..200)
        .map(|step| traffic.good.quantile((f64::from(step) + 0.5) / 200.0))
        .collect();
    let mut random = fastrand::Rng::with_seed(0);
    let mut lane = RouteReplay::new(&[candidate.breaker.settings()], candidate.timeout);
    let mut opened = None;
    for index in 0..RATE * (60 + FAULTY_SECONDS) {
        let start = Duration::from_secs(1) * index / RATE;
        let usual = *random.choice(&latencies)?;
        let (duration, outcome) = match fault {
            _ if start < HEALTHY => (usual, Outcome::Success),
            Fault::Slowdown(factor) => {
                let duration = (usual * factor).max(Duration::from_millis(100));
                (duration, Outcome::Success)
            }
            Fault::Errors => (usual, Outcome::Failure),
            Fault::Hang => (Duration::MAX, Outcome::Failure),
        };
        let offered = lane.offer(None, start, duration, outcome, |_, change| {
            opened = Some(change.at);
        });
        if offered.is_err() || opened.is_some() {
            break;
        }
    }
    opened?.checked_sub(HEALTHY)
}
