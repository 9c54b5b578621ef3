//! Makes a draft a valid policy: classes, placeholders, timeouts, and routes that would tie.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::bail;

use super::draft::{Draft, PLACEHOLDER, Route};
use crate::offline::whole;
use crate::policy::{MAX_BREAKERS, PathPattern, Segment, Time, unknown};

/// Stands in for no time limit: twice Resilience4j's default slow-call threshold.
const GENEROUS_TIMEOUT: Duration = Duration::from_mins(2);

pub(super) fn finish(draft: &mut Draft, core: &[String]) -> anyhow::Result<()> {
    mark_core(draft, core)?;
    separate_ties(&mut draft.routes);
    let mut unplaced = false;
    for route in &mut draft.routes {
        unplaced |= route.upstream.is_none();
        route.upstream.get_or_insert_with(|| PLACEHOLDER.into());
        if route.breakers.len() > MAX_BREAKERS {
            route.breakers.truncate(MAX_BREAKERS);
            (route.notes).dropped(format!("every breaker after the first {MAX_BREAKERS}"));
        }
        if route.breakers.is_empty() {
            route
                .notes
                .note("the source has no breaker values for this route, so it has no breaker");
        }
        choose_timeout(route);
    }
    if unplaced {
        (draft.upstreams.entry(PLACEHOLDER.into())).or_default();
    }
    Ok(())
}

fn mark_core(draft: &mut Draft, core: &[String]) -> anyhow::Result<()> {
    for name in core {
        let is_meant = |route: &&mut Route| route.name == *name || route.aliases.contains(name);
        let marked = draft
            .routes
            .iter_mut()
            .filter(is_meant)
            .map(make_core)
            .count();
        if marked == 0 {
            let names = draft.routes.iter().map(|route| &route.name);
            bail!("--core: {}", unknown("route", name, names));
        }
    }
    Ok(())
}

fn make_core(route: &mut Route) {
    if std::mem::replace(&mut route.core, true) {
        return;
    }
    for (key, present) in [
        ("bulkhead", route.bulkhead.take().is_some()),
        ("rate_limit", route.rate_limit.take().is_some()),
        ("fallback", !std::mem::take(&mut route.fallbacks).is_empty()),
    ] {
        if present {
            (route.notes).dropped(format!("the {key} above: a core route is always forwarded"));
        }
    }
    if !route.breakers.is_empty() {
        (route.notes).note("on a core route, breakers watch and report, and refuse nothing");
    }
}

/// A timeout must not change what the breakers decide, nor leave a rule that can never fire.
fn choose_timeout(route: &mut Route) {
    if route.timeout.is_none() {
        let thresholds = route.breakers.iter().filter_map(|one| one.slow_call);
        let longest = thresholds.max().map_or(Duration::ZERO, |time| time.0);
        let seconds = whole((longest * 2).max(GENEROUS_TIMEOUT).as_secs_f64().ceil());
        let timeout = Time::secs(u64::from(seconds).min(365 * 86_400));
        route.timeout = Some(timeout.0);
        route.notes.approximated(format!(
            "no time limit -> timeout: {}; every call has one here, so lower it, or let `corelane tune` choose",
            timeout.spelled()
        ));
    }
    let timeout = route.timeout.map(Time);
    for breaker in &mut route.breakers {
        let by_default = breaker.slow_call == Some(Time::secs(60))
            && breaker.slow_ratio.is_some_and(|ratio| ratio.0 >= 100.0);
        if by_default && breaker.error_ratio.is_some() && timeout <= breaker.slow_call {
            (breaker.slow_call, breaker.slow_ratio) = (None, None);
            (route.notes).note("the slow-call rule of 60s at 100% is left out: calls time out sooner, so it never fires");
        }
    }
    if let Some(bulkhead) = route.bulkhead.as_mut().filter(|own| own.queue > 0) {
        bulkhead.max_wait = bulkhead.max_wait.or(timeout);
    }
}

/// A path pattern without the names of its wildcards.
fn shape(path: &PathPattern) -> (Vec<Option<Vec<u8>>>, bool) {
    let segments = path.segments.iter().map(|segment| match segment {
        Segment::Literal(bytes) => Some(bytes.clone()),
        Segment::Any(_) => None,
    });
    (segments.collect(), path.below)
}

/// Of two routes that claim the same requests, the first keeps them.
fn separate_ties(routes: &mut [Route]) {
    let mut claims = HashMap::<_, Vec<usize>>::new();
    for index in 0..routes.len() {
        for path in std::mem::take(&mut routes[index].paths) {
            let rivals = claims.entry(shape(&path)).or_default();
            let ties = |rival: &&usize| **rival != index && tie(&routes[**rival], &routes[index]);
            if let Some(&rival) = rivals.iter().find(ties) {
                let why = format!("the path {path}: the route `{}` has it", routes[rival].name);
                routes[index].notes.dropped(why);
            } else {
                rivals.push(index);
                routes[index].paths.push(path);
            }
        }
    }
}

fn tie(a: &Route, b: &Route) -> bool {
    let meet = |a: &[String], b: &[String]| {
        (a.is_empty() && b.is_empty()) || a.iter().any(|item| b.contains(item))
    };
    let exact = |route: &Route| route.headers.values().filter(|value| *value != "*").count();
    let compatible = a.headers.iter().all(|(name, own)| {
        (b.headers.get(name)).is_none_or(|theirs| theirs == own || theirs == "*" || own == "*")
    });
    meet(&a.hosts, &b.hosts)
        && meet(&a.methods, &b.methods)
        && (a.headers.len(), exact(a)) == (b.headers.len(), exact(b))
        && compatible
}
