//! Recommends each route's numbers from its recorded traffic, and checks them by replay.
//!
//! The recording is surveyed, a short ladder of candidates is tried on it, and of those that stay
//! closed with a margin, the one that notices the mildest injected fault is chosen.

mod candidates;
mod edit;
mod histogram;
mod reasons;
mod traffic;
mod trial;

use std::fmt::Write;
use std::time::Duration;

use anyhow::ensure;

use self::candidates::{Candidate, bulkhead, candidates, tuned_position};
use self::traffic::RecordedTraffic;
use self::trial::{Fault, Trial};
use super::calls::SortedCalls;
use super::replay::RouteReplay;
use super::{braces, printable};
use crate::admission::breaker::{BreakerChange, BreakerState, Which};
use crate::policy::{List, Policy, Route, Source, Time};

/// How often [`tune`] reads the calls.
pub const PASSES: u64 = 5;
/// Fewer good calls than this say too little about the slowest ones.
const LEAST_CALLS: u64 = 500;
const LEAST_PERIOD: Duration = Duration::from_secs(30);
/// How long after an incident its calls may still open a breaker.
const AFTERMATH: Duration = Duration::from_mins(1);

/// A tuned policy.
pub struct Tuned {
    /// Its text.
    pub policy: String,
    /// Why each number was chosen, and what the checks showed.
    pub reasons: String,
}

/// The recommendation for one route.
struct Recommendation {
    candidate: Candidate,
    /// The route with it.
    route: Route,
    has_margin: bool,
    true_openings: u64,
    false_openings: u64,
}

/// Tunes `policy`, which was read from `source`. `progress` is called for each call in each pass.
pub fn tune(
    source: &Source,
    policy: &Policy,
    calls: &mut SortedCalls,
    mut progress: impl FnMut(),
) -> anyhow::Result<Tuned> {
    let traffic = traffic::survey(policy.routes.len(), calls, &mut progress)?;
    let routes = || policy.routes.values().zip(&traffic);
    let trials = routes().map(|(route, traffic)| match too_little(traffic) {
        Some(_) => Vec::new(),
        None => (candidates(route, traffic).into_iter().map(Trial::new)).collect(),
    });
    let mut trials: Vec<Vec<Trial>> = trials.collect();
    calls.each(|call| {
        progress();
        if traffic[call.route].in_incident(call.start, Duration::ZERO) {
            return Ok(());
        }
        (trials[call.route].iter_mut()).try_for_each(|trial| trial.offer(call))
    })?;
    let plans = routes().zip(trials);
    let mut plans: Vec<_> = plans
        .map(|((route, traffic), trials)| choose(route, traffic, &trials))
        .collect();
    confirm(&mut plans, &traffic, calls, progress)?;

    let mut reasons = String::new();
    let mut planned = Vec::new();
    for ((name, plan), traffic) in policy.routes.keys().zip(&plans).zip(&traffic) {
        writeln!(reasons, "{}: {} calls", printable(name), traffic.all.count)?;
        let lines = match plan {
            Some(plan) => [
                reasons::numbers(plan, traffic),
                reasons::checks(plan, traffic),
            ]
            .concat(),
            None => vec![too_little(traffic).unwrap_or_else(|| unsteady(traffic))],
        };
        for line in lines {
            writeln!(reasons, "  {line}")?;
        }
        planned.extend(plan.as_ref().map(|plan| (name.as_str(), &plan.route)));
    }
    let policy = rewrite(source, &planned, &mut reasons)?;
    Ok(Tuned { policy, reasons })
}

fn too_little(traffic: &RecordedTraffic) -> Option<String> {
    let period = traffic.period.end.saturating_sub(traffic.period.start);
    (traffic.good.count < LEAST_CALLS || period < LEAST_PERIOD).then(|| {
        format!(
            "unchanged: too little data; {} good calls in {}s, and it takes {LEAST_CALLS} over at least {}s.",
            traffic.good.count,
            period.as_secs(),
            LEAST_PERIOD.as_secs()
        )
    })
}

fn unsteady(traffic: &RecordedTraffic) -> String {
    format!(
        "unchanged: no breaker that was tried stays closed on this traffic, in which {:.1}% of ordinary calls fail; record a healthier period, or review the route's `failure`.",
        traffic.failure_share() * 100.0
    )
}

/// Noticing an outage comes first, then a margin against false openings, then noticing slowdowns.
fn choose(route: &Route, traffic: &RecordedTraffic, trials: &[Trial]) -> Option<Recommendation> {
    let closed = trials.iter().filter(|trial| trial.stayed_closed());
    let best = closed.min_by_key(|trial| {
        let misses = |fault| trial.misses(traffic, fault);
        let outage = u8::from(misses(Fault::Errors)) + u8::from(misses(Fault::Hang));
        (
            outage,
            !trial.has_margin(),
            misses(Fault::Slowdown(10)),
            trial.candidate.last_resort,
            misses(Fault::Slowdown(5)),
        )
    })?;
    let mut breakers = route.effective_breakers();
    if !breakers.is_empty() {
        let position = tuned_position(&breakers);
        let replaced = position..breakers.len().min(position + 1);
        breakers.splice(replaced, [best.candidate.breaker.clone()]);
    }
    Some(Recommendation {
        route: Route {
            timeout: best.candidate.timeout.into(),
            breakers: Some(List(breakers)),
            bulkhead: bulkhead(route, traffic),
            ..route.clone()
        },
        candidate: best.candidate.clone(),
        has_margin: best.has_margin(),
        true_openings: 0,
        false_openings: 0,
    })
}

/// Replays the whole recording, incidents included, through all of each tuned route's breakers.
fn confirm(
    plans: &mut [Option<Recommendation>],
    traffic: &[RecordedTraffic],
    calls: &mut SortedCalls,
    mut progress: impl FnMut(),
) -> anyhow::Result<()> {
    let lane = |plan: &Recommendation| {
        RouteReplay::new(&plan.route.breaker_settings(), plan.route.timeout.0)
    };
    let mut lanes: Vec<_> = plans.iter().map(|plan| plan.as_ref().map(lane)).collect();
    calls.each(|call| {
        progress();
        let (Some(plan), Some(lane)) = (&mut plans[call.route], &mut lanes[call.route]) else {
            return Ok(());
        };
        let count = |_: Which, change: BreakerChange| match change.from {
            BreakerState::Closed if traffic[call.route].in_incident(change.at, AFTERMATH) => {
                plan.true_openings += 1;
            }
            BreakerState::Closed => plan.false_openings += 1,
            _ => {}
        };
        (lane.offer(None, call.start, call.duration, call.outcome, count)).map(drop)
    })
}

/// The policy's text with the `planned` routes' numbers, checked to mean exactly that.
fn rewrite(
    source: &Source,
    planned: &[(&str, &Route)],
    reasons: &mut String,
) -> anyhow::Result<String> {
    if planned.is_empty() {
        reasons.push_str("Nothing was changed.\n");
        return Ok(source.text.clone());
    }
    let changes = planned.iter().map(|(name, route)| (*name, keys(route)));
    let changes: edit::Changes = changes.collect();
    let mut intended = source.policy()?;
    for (name, route) in planned {
        intended.routes.insert((*name).to_owned(), (*route).clone());
    }
    let is_right = |text: &String| {
        let read = Source::new(&source.path, text.as_str()).policy();
        read.is_ok_and(|read| read == intended)
    };
    let text = if let Some(text) = edit::in_place(&source.text, &changes).filter(is_right) {
        text
    } else {
        reasons.push_str("warning: the routes share YAML anchors, so the policy was written afresh, without its anchors and comments.\n");
        let text = edit::afresh(&source.text, &changes)?;
        ensure!(
            is_right(&text),
            "cannot write the tuned policy; unset any CORELANE__ROUTES__ variables"
        );
        text
    };
    for warning in Source::new("tuned policy", text.as_str()).warnings(&intended) {
        writeln!(reasons, "warning: {warning}")?;
    }
    Ok(text)
}

fn keys(route: &Route) -> Vec<(&'static str, String)> {
    let breakers = route.effective_breakers();
    let breakers: Vec<_> = breakers.iter().map(|one| braces(&one.written())).collect();
    let mut keys = vec![
        ("timeout", Time(route.timeout.0).spelled()),
        ("breakers", format!("[{}]", breakers.join(", "))),
    ];
    keys.extend((route.bulkhead).map(|bulkhead| ("bulkhead", super::bulkhead_text(bulkhead))));
    keys
}
