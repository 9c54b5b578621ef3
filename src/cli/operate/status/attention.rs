//! What whoever is on call should read first.

use super::super::screen::list;
use crate::gateway::{RouteStatus, Status};
use crate::state::{Presence, Report};

pub(super) fn matters(status: &Status) -> Vec<String> {
    let mut matters = Vec::new();
    for (name, upstream) in &status.overload.upstreams {
        if upstream.core_over_capacity {
            matters.push(format!("core traffic alone is more than `{name}` can take"));
        }
        let problem = upstream.signal_problem.as_ref();
        matters
            .extend(problem.map(|why| format!("the load reports of `{name}` are ignored: {why}")));
    }
    let swamped = status.overload.signals.swamped.as_ref();
    matters
        .extend(swamped.map(|cause| format!("the gateway itself is behind, and sheds: {cause}")));
    if let Some(error) = &status.policy.error {
        matters
            .push("the policy file was rejected, and the previous one is still in force:".into());
        matters.extend(error.lines().map(|line| format!("  {line}")));
    }
    if !status.policy.needs_restart.is_empty() {
        let keys = list(&status.policy.needs_restart);
        matters.push(format!(
            "changed, but in force only after a restart: {keys}"
        ));
    }
    matters.extend(of_state(&status.state));
    matters.extend(status.routes.iter().filter_map(empty_cache));
    matters
}

fn of_state(state: &Report) -> Vec<String> {
    let mut matters = Vec::new();
    let unsaved = state.storage_error.as_ref();
    matters.extend(unsaved.map(|why| format!("switches and events are not being saved: {why}")));
    if let Some(cluster) = &state.cluster {
        matters.extend(cluster.error.clone());
        let silent = cluster
            .replicas
            .iter()
            .filter(|it| it.presence != Presence::Live);
        matters.extend(silent.map(|it| format!("the replica {} has stopped reporting", it.name)));
    }
    if let Some(queue) = &state.deferred {
        matters.extend(
            (queue.error.as_ref()).map(|why| format!("requests cannot be deferred: {why}")),
        );
        let dead: u64 = queue.routes.iter().map(|backlog| backlog.dead).sum();
        if dead > 0 {
            matters.push(format!(
                "dead deferred requests: {dead}; see `corelane deferred list --dead`"
            ));
        }
    }
    matters
}

fn empty_cache(route: &RouteStatus) -> Option<String> {
    let cache = route.cache.as_ref().filter(|cache| cache.stored == 0)?;
    let (name, why) = (&route.name, cache.skipped_because.as_ref()?);
    Some(format!(
        "the cached fallback of `{name}` has stored nothing: {why}"
    ))
}
