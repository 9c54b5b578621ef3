//! Where the original's order of routes and the policy's most specific route disagree.

use std::collections::BTreeSet;

use crate::admission::shapes::segments;
use crate::offline::import::draft::{DraftRoute, common_methods, covers, segment_covers};
use crate::policy::{PathPattern, Segment};

/// In the original the first route that matches wins, and here the most specific.
pub(super) fn point_out(routes: &mut [DraftRoute]) {
    for index in 0..routes.len() {
        let (earlier, route) = (&routes[..index], &routes[index]);
        if let Some(text) = earlier.iter().find_map(|first| moved(first, route)) {
            routes[index].notes.approximated(text);
        }
    }
}

/// Says which requests `later` takes from `first`, if any.
fn moved(first: &DraftRoute, later: &DraftRoute) -> Option<String> {
    common_methods(&first.methods, &later.methods)?;
    if !(first.hosts.is_empty() || first.hosts == later.hosts) {
        return None;
    }
    let pairs = || (first.paths.iter()).flat_map(|own| later.paths.iter().map(move |it| (own, it)));
    // On the same path a route with conditions wins here too.
    let hides =
        |(broad, path)| covers(broad, path) && (first.values.is_empty() || !covers(path, broad));
    let requests = if pairs().any(hides) {
        "these requests".to_owned()
    } else {
        let mut contested = pairs().filter(|(own, other)| specificity(other) > specificity(own));
        let shared = contested.find_map(|(own, other)| overlap(own, other))?;
        format!("the requests for {shared}")
    };
    let which = if first.values.is_empty() {
        requests
    } else {
        format!("those of {requests} that meet its conditions")
    };
    Some(format!(
        "order: the original gives the earlier route `{}` {which}; here the most specific route wins",
        first.name
    ))
}

/// Of two patterns that match a path, the router takes the greater.
fn specificity(path: &PathPattern) -> (Vec<u8>, bool) {
    let segments = path.segments.iter().map(|segment| match segment {
        Segment::Any(_) => 0,
        Segment::Mixed(_) => 1,
        Segment::Literal(_) => 2,
    });
    (segments.collect(), !path.below)
}

/// A pattern for the paths that both match, if there are any.
fn overlap(a: &PathPattern, b: &PathPattern) -> Option<String> {
    let (short, long) = if a.segments.len() <= b.segments.len() {
        (a, b)
    } else {
        (b, a)
    };
    (short.below || short.segments.len() == long.segments.len()).then_some(())?;
    let (mut shared, mut others) = (String::new(), spelled(short));
    for own in spelled(long) {
        let (_, text) = others.next().map_or(Some(own), |other| {
            let narrower = segment_covers(own.0, other.0).then_some(other);
            narrower.or(segment_covers(other.0, own.0).then_some(own))
        })?;
        shared.extend(["/", text]);
    }
    Some(shared + if a.below && b.below { "/**" } else { "" })
}

fn spelled(path: &PathPattern) -> impl Iterator<Item = (&Segment, &str)> {
    path.segments.iter().zip(segments(path.as_str()))
}

/// Here a host outranks a path, so a last route for all of one host would take that host's requests
/// from every earlier route that names none. Returns a twin of each such route for those hosts.
pub(in crate::offline::import) fn twins_for_hosts(routes: &[DraftRoute]) -> Vec<DraftRoute> {
    let twin = |(index, route): (usize, &DraftRoute)| {
        let takes_from_it = |later: &&DraftRoute| {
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
        let mut twin = DraftRoute {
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
