//! Sentinel rules on paths that gateway routes serve.
//!
//! In the original such a request passes both: the rule limits it, and the route forwards it. Here
//! it has one route, which must do both.

use std::mem::take;

use super::draft::{Draft, DraftRoute, common_methods, covers};
use super::report::ReportLines;
use crate::policy::PathPattern;

/// `gateways` is how many of the draft's first routes are the gateway's own.
pub(super) fn nest(draft: &mut Draft, gateways: usize) {
    let rest = draft.routes.split_off(gateways);
    let mut hosts = take(&mut draft.routes);
    let mut others = Vec::new();
    for mut rule in rest {
        if rule.upstream.is_none() && !rule.paths.is_empty() {
            let served = share_out(&rule, &mut hosts, &mut others);
            rule.paths.retain(|path| !served.contains(path));
            if rule.paths.is_empty() {
                continue;
            }
        }
        others.push(rule);
    }
    draft.routes = hosts;
    draft.routes.extend(others);
}

/// Gives the rule to the requests that it shares with each of `hosts`, and returns those of its
/// paths that some host serves.
fn share_out(
    rule: &DraftRoute,
    hosts: &mut [DraftRoute],
    added: &mut Vec<DraftRoute>,
) -> Vec<PathPattern> {
    let inside: Vec<Vec<_>> = (hosts.iter())
        .map(|host| {
            let paths = rule
                .paths
                .iter()
                .filter(|path| is_nearest(host, path, hosts));
            paths.cloned().collect()
        })
        .collect();
    let mut served = Vec::new();
    for (host, inside) in hosts.iter_mut().zip(inside) {
        let Some(methods) = common_methods(&host.methods, &rule.methods) else {
            continue;
        };
        let is_covered = |own: &PathPattern| rule.paths.iter().any(|path| covers(path, own));
        let (covered, apart): (Vec<_>, Vec<_>) = host.paths.iter().cloned().partition(is_covered);
        let around = |path: &&PathPattern| covered.iter().any(|own| covers(path, own));
        served.extend(rule.paths.iter().filter(around).chain(&inside).cloned());
        let takes_every_method = methods.len() == host.methods.len();
        let inside = inside
            .into_iter()
            .filter(|path| !covered.iter().any(|own| covers(own, path)));
        let paths: Vec<_> = covered.iter().cloned().chain(inside).collect();
        if paths.is_empty() {
            continue;
        }
        if apart.is_empty() && takes_every_method {
            host.aliases.push(rule.name.clone());
            guard(host, rule);
            continue;
        }
        let mut part = DraftRoute {
            name: rule.name.clone(),
            aliases: vec![rule.name.clone()],
            inside: Some(host.name.clone()),
            notes: ReportLines::default(),
            paths,
            methods,
            ..host.clone()
        };
        part.notes.approximated(format!(
            "these paths are inside the route `{}`, so they are matched, guarded and forwarded as it does; breakers and limits count the two apart",
            host.name
        ));
        part.notes.0.extend(host.notes.todos().cloned());
        guard(&mut part, rule);
        added.push(part);
        if takes_every_method {
            host.paths = apart;
        }
    }
    served
}

/// Whether `host` serves `path`, and no route with the same conditions has a longer pattern for it.
fn is_nearest(host: &DraftRoute, path: &PathPattern, hosts: &[DraftRoute]) -> bool {
    let depth = |route: &DraftRoute| {
        let covering = route.paths.iter().filter(|own| covers(own, path));
        covering.map(|own| (own.segments.len(), !own.below)).max()
    };
    let is_rival = |other: &&DraftRoute| {
        other.hosts == host.hosts
            && (other.methods.is_empty() || other.methods == host.methods)
            && (other.values.is_empty() || other.values == host.values)
    };
    let own = depth(host);
    own.is_some()
        && hosts
            .iter()
            .filter(is_rival)
            .all(|other| depth(other) <= own)
}

/// A route has one bulkhead and one rate limit, and those of the rule on its paths come first.
fn guard(route: &mut DraftRoute, rule: &DraftRoute) {
    route.origins.extend(rule.origins.iter().cloned());
    route.aliases.extend(rule.aliases.iter().cloned());
    route.notes.0.extend(rule.notes.0.iter().cloned());
    route.breakers.extend(rule.breakers.iter().cloned());
    for (key, both) in [
        (
            "bulkhead",
            route.bulkhead.is_some() && rule.bulkhead.is_some(),
        ),
        (
            "rate_limit",
            route.rate_limit.is_some() && rule.rate_limit.is_some(),
        ),
    ] {
        if both {
            route.notes.dropped(format!(
                "the gateway route's own {key}, on these paths: a route has one, and that of `{}` applies",
                rule.name
            ));
        }
    }
    route.bulkhead = rule.bulkhead.or(route.bulkhead);
    route.rate_limit = rule.rate_limit.clone().or(route.rate_limit.take());
}
