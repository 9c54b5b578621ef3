//! Where the original's order of routes and the policy's most specific route disagree.

use std::collections::BTreeSet;

use crate::offline::import::draft::{Route, covers};
use crate::policy::PathPattern;

/// In the original the first route that matches wins, and here the most specific.
pub(super) fn point_out(routes: &mut [Route]) {
    for index in 0..routes.len() {
        let (earlier, route) = (&routes[..index], &routes[index]);
        let hides = |first: &&Route| {
            let within = |broad: &[String], narrow: &[String]| {
                broad.is_empty()
                    || narrow.is_empty()
                    || narrow.iter().any(|item| broad.contains(item))
            };
            // On the same path a route with conditions wins here too.
            let takes = |broad: &PathPattern, path: &PathPattern| {
                covers(broad, path) && (first.values.is_empty() || !covers(path, broad))
            };
            let covered = |path: &PathPattern| first.paths.iter().any(|broad| takes(broad, path));
            (first.hosts.is_empty() || first.hosts == route.hosts)
                && within(&first.methods, &route.methods)
                && route.paths.iter().any(covered)
        };
        if let Some(first) = earlier.iter().find(hides) {
            let which = if first.values.is_empty() {
                "these requests"
            } else {
                "those of these requests that meet its conditions"
            };
            let text = format!(
                "order: the original gives the earlier route `{}` {which}; here the most specific route wins",
                first.name
            );
            routes[index].notes.approximated(text);
        }
    }
}

/// Here a host outranks a path, so a last route for all of one host would take that host's requests
/// from every earlier route that names none. Returns a twin of each such route for those hosts.
pub(in crate::offline::import) fn twins_for_hosts(routes: &[Route]) -> Vec<Route> {
    let twin = |(index, route): (usize, &Route)| {
        let takes_from_it = |later: &&Route| {
            let is_narrower = |path: &PathPattern| {
                later
                    .paths
                    .iter()
                    .any(|broad| covers(broad, path) && !covers(path, broad))
            };
            route.hosts.is_empty() && route.paths.iter().any(is_narrower)
        };
        let later = routes[index + 1..].iter().filter(takes_from_it);
        let hosts: BTreeSet<_> = later.flat_map(|it| it.hosts.iter().cloned()).collect();
        if hosts.is_empty() {
            return None;
        }
        let mut twin = Route {
            hosts: hosts.into_iter().collect(),
            ..route.clone()
        };
        twin.notes.approximated(format!(
            "order: this repeats `{}` for hosts that a later route names, which would otherwise win; breakers and limits count the two apart",
            route.name
        ));
        Some(twin)
    };
    routes.iter().enumerate().filter_map(twin).collect()
}
