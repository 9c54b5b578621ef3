//! What whoever is on call should read first.

use super::super::screen::list;
use crate::clock;
use crate::gateway::{RouteStatus, Status};
use crate::guards::shedder::HeldBack;
use crate::state::{Presence, Report};

pub(super) fn matters(status: &Status) -> Vec<String> {
    let mut matters = Vec::new();
    for (name, upstream) in &status.overload.upstreams {
        if upstream.core_over_capacity {
            matters.push(format!("core traffic alone is more than `{name}` can take"));
        }
        if !upstream.held_back.is_empty() {
            let callers = list(upstream.held_back.iter().map(held_back));
            matters.push(format!("held back from `{name}`: {callers}"));
        }
        let problem = upstream.signal_problem.as_ref();
        matters
            .extend(problem.map(|why| format!("the load reports of `{name}` are ignored: {why}")));
    }
    matters.extend(status.unlisted_proxy.map(|peer| {
        format!(
            "most requests come with forwarding headers from {peer}, which is not in `trusted_proxies`, \
             so its clients count as one caller and `X-Forwarded-Proto` is replaced"
        )
    }));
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
    let now = clock::wall().try_into().unwrap_or_default();
    matters.extend(status.certificates.iter().filter_map(|it| it.warning(now)));
    matters.extend(of_state(&status.state));
    matters.extend(left_behind(status));
    matters.extend(status.routes.iter().filter_map(empty_cache));
    matters
}

fn held_back(caller: &HeldBack) -> String {
    let key = if caller.by_key { "one key at " } else { "" };
    format!(
        "{key}{} ({:.0} refused/s)",
        caller.address, caller.refused_per_second
    )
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

/// Renaming a route or a switch turns it back on, and strands its deferred requests.
fn left_behind(status: &Status) -> Vec<String> {
    let idle = (status.state.switches.iter()).filter(|it| it.off && it.routes.is_empty());
    let idle = idle.map(|it| {
        format!(
            "the switch `{}` is off, but no route has it any more; turn it on to forget it",
            it.name
        )
    });
    let backlogs = status.state.deferred.iter().flat_map(|queue| &queue.routes);
    let stranded = backlogs
        .filter(|it| it.waiting > 0 && !status.routes.iter().any(|route| route.name == it.route))
        .map(|it| {
            format!(
                "deferred requests wait for `{}`, which the policy no longer has: {}",
                it.route, it.waiting
            )
        });
    idle.chain(stranded).collect()
}

fn empty_cache(route: &RouteStatus) -> Option<String> {
    let cache = route.cache.as_ref().filter(|cache| cache.stored == 0)?;
    let (name, why) = (&route.name, cache.skipped_because.as_ref()?);
    Some(format!(
        "the cached fallback of `{name}` has stored nothing: {why}"
    ))
}
