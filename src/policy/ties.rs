//! Finds routes that tie with another, or that will not get the requests they were written for.

use std::collections::HashMap;

use super::{Class, Match, PathPattern, Policy, Problem};

pub(super) fn problems(policy: &Policy) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut seen = HashMap::<_, Vec<(&str, &Match)>>::new();
    for (name, own) in policy.matches() {
        let any_host = own.host.is_empty().then_some(None);
        for host in own.host.iter().map(Some).chain(any_host) {
            for path in own.path.iter() {
                let rivals = seen.entry((host, path.shape())).or_default();
                let ties = |(other, theirs): &&(&str, &Match)| {
                    *other != name && theirs.rank() == own.rank() && theirs.overlaps(own)
                };
                if let Some((other, _)) = rivals.iter().find(ties) {
                    let message = format!(
                        "ties with the route `{other}` on `{path}`; give them different paths, methods, hosts, or values of a header, query parameter or cookie"
                    );
                    problems.push(Problem::new(["routes", name, "match"], message));
                }
                rivals.push((name, own));
            }
        }
    }
    problems
}

/// A host outranks a path, so a broad auxiliary route for one host takes that host's payments
/// from a core route for every host.
pub(super) fn hidden_core_routes(policy: &Policy) -> Vec<Problem> {
    let routes = |class, hostless| {
        let routes = policy.routes.iter();
        routes.filter(move |(_, route)| {
            route.class == class && route.matches.host.is_empty() == hostless
        })
    };
    let covers = |broad: &PathPattern, path: &PathPattern| {
        broad.below
            && broad.segments.len() < path.segments.len()
            && path.segments.starts_with(&broad.segments)
    };
    let hosted: Vec<_> = routes(Class::Auxiliary, false).collect();
    let hidden = routes(Class::Core, true).filter_map(|(name, core)| {
        let (other, _) = hosted.iter().find(|(_, broad)| {
            let mut paths = broad.matches.path.iter();
            broad.matches.overlaps(&core.matches)
                && paths.any(|broad| core.matches.path.iter().any(|path| covers(broad, path)))
        })?;
        let message = format!(
            "on its own hosts the auxiliary route `{other}` takes these requests and may shed them; list this route's hosts in `match.host`"
        );
        Some(Problem::new(["routes", name, "match"], message))
    });
    hidden.collect()
}

/// Hop-by-hop headers and the gateway's own are removed before a route is looked for. Only a
/// WebSocket handshake keeps its `Upgrade`.
pub(super) fn unmatchable_routes(policy: &Policy) -> Vec<Problem> {
    let unmatchable = policy.matches().filter_map(|(name, own)| {
        let mut headers = own.headers.keys();
        let header = headers.find(|header| header.stops_at_gateway() && header.0 != "upgrade")?;
        let message = format!(
            "the gateway removes `{}` before routing, so this route never matches; match on the path instead",
            header.0
        );
        Some(Problem::new(["routes", name, "match", "headers"], message))
    });
    unmatchable.collect()
}
