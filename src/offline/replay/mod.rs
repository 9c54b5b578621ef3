//! What a policy's breakers would have done to recorded calls.

mod report;
mod route;

use std::sync::Arc;
use std::time::Duration;

pub(super) use self::report::moment;
pub use self::route::RouteReplay;
use super::calls::{RecordedCall, Recording};
use crate::admission::Outcome;
use crate::admission::breaker::{BreakerChange, Which};
use crate::policy::{Class, Policy};

/// The most transitions kept for the timeline, of all routes together.
const MAX_TIMELINE: usize = 100_000;

/// The result of a replay.
pub struct Replay {
    /// Each route, in the policy's order.
    pub routes: Vec<RouteSummary>,
    /// The earliest transitions.
    pub timeline: Vec<Transition>,
    /// How many transitions there were in all.
    pub transitions: u64,
    /// A bit for each row that was refused.
    refused: Vec<u64>,
}

/// One breaker's change of state.
pub struct Transition {
    /// Its route's position in the policy.
    pub route: usize,
    /// Its position on the route.
    pub breaker: usize,
    /// Its endpoint, unless it covers the whole route.
    pub endpoint: Option<Arc<str>>,
    /// What happened.
    pub change: BreakerChange,
}

/// What happened on one route.
#[derive(Debug, Default)]
pub struct RouteSummary {
    /// The route.
    pub name: String,
    /// Whether it is core, so that its breakers only watch.
    pub core: bool,
    /// Its calls.
    pub calls: u64,
    /// Those that failed as recorded, or would have timed out.
    pub failures: u64,
    /// Those that were longer than the route's timeout.
    pub timeouts: u64,
    /// How often a breaker opened, from closed or after failed probes.
    pub openings: u64,
    /// How long at least one breaker was open, up to the end of the recording.
    pub time_open: Duration,
    /// Refused calls that would have failed.
    pub failures_spared: u64,
    /// Refused calls that would have succeeded.
    pub good_refused: u64,
    /// All refused calls, including those that their clients abandoned.
    pub refused: u64,
    open_until: Duration,
}

/// Runs the calls through the breakers of `policy`, and calls `progress` for each.
pub fn replay(
    policy: &Policy,
    recording: &mut Recording,
    mut progress: impl FnMut(),
) -> anyhow::Result<Replay> {
    let summaries = policy.routes.iter().map(|(name, route)| RouteSummary {
        name: name.clone(),
        core: route.class == Class::Core,
        ..RouteSummary::default()
    });
    let mut replay = Replay {
        routes: summaries.collect(),
        timeline: Vec::new(),
        transitions: 0,
        refused: vec![0; (recording.rows as usize).div_ceil(64)],
    };
    let lanes = policy.routes.values().map(|route| {
        let each = route.breakers.is_none() && recording.has_paths;
        RouteReplay::with_endpoints(&route.breaker_settings(), each, route.timeout.0)
    });
    let mut lanes: Vec<_> = lanes.collect();
    let mut end = Duration::ZERO;
    recording.calls.each(|call| {
        let lane = &mut lanes[call.route];
        let changed = |which: Which, change| replay.note(call.route, which, change);
        let target = call.target.as_deref();
        let admitted = lane.offer(target, call.start, call.duration, call.outcome, changed)?;
        let timed = lane.timed(call.duration, call.outcome);
        end = end.max(call.start + timed.0);
        replay.count(call, timed, admitted);
        progress();
        Ok(())
    })?;
    for (route, lane) in lanes.iter_mut().enumerate() {
        lane.advance(end, |which, change| replay.note(route, which, change));
        let summary = &mut replay.routes[route];
        summary.time_open -= summary.open_until.saturating_sub(end);
    }
    replay.timeline.sort_by_key(|it| it.change.at);
    Ok(replay)
}

impl Replay {
    /// Whether the call at this position in the recording was refused.
    pub fn was_refused(&self, row: u32) -> bool {
        self.refused[row as usize / 64] & (1 << (row % 64)) != 0
    }

    fn count(
        &mut self,
        call: &RecordedCall,
        (latency, outcome): (Duration, Outcome),
        admitted: bool,
    ) {
        let summary = &mut self.routes[call.route];
        summary.calls += 1;
        summary.failures += u64::from(outcome == Outcome::Failure);
        summary.timeouts += u64::from(latency < call.duration);
        if !admitted && !summary.core {
            self.refused[call.row as usize / 64] |= 1 << (call.row % 64);
            summary.refused += 1;
            summary.failures_spared += u64::from(outcome == Outcome::Failure);
            summary.good_refused += u64::from(outcome == Outcome::Success);
        }
    }

    fn note(&mut self, route: usize, which: Which, change: BreakerChange) {
        self.transitions += 1;
        if self.timeline.len() < MAX_TIMELINE {
            let (breaker, endpoint) = match which {
                Which::Route(breaker) => (breaker, None),
                Which::Endpoint(shape) => (0, Some(shape.text.clone())),
            };
            self.timeline.push(Transition {
                route,
                breaker,
                endpoint,
                change,
            });
        }
        if let Some((_, wait)) = change.opening {
            let summary = &mut self.routes[route];
            let until = change.at + wait;
            summary.openings += 1;
            summary.time_open += until.saturating_sub(summary.open_until.max(change.at));
            summary.open_until = summary.open_until.max(until);
        }
    }
}
