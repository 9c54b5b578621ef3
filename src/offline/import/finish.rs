//! Makes a draft a valid policy: classes, placeholders, timeouts, and routes that would tie.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::str::FromStr;
use std::time::Duration;

use anyhow::bail;

use super::draft::{Draft, DraftRoute, distinct};
use super::{gateway, nesting, rewriting};
use crate::offline::{printable, whole};
use crate::policy::{List, MAX_BREAKERS, Match, PLACEHOLDER, Time, Value, unknown};

/// Stands in for no time limit: twice Resilience4j's default slow-call threshold.
const GENEROUS_TIMEOUT: Duration = Duration::from_mins(2);

/// `gateways` is how many of the draft's first routes are Spring Cloud Gateway's.
pub(super) fn finish(draft: &mut Draft, gateways: usize, core: &[String]) -> anyhow::Result<()> {
    // Only now, so that a twin has the Sentinel rules that name its route.
    let twins = gateway::twins_for_hosts(&draft.routes[..gateways]);
    let with_twins = gateways + twins.len();
    draft.routes.splice(gateways..gateways, twins);
    nesting::nest(draft, with_twins);
    mark_core(draft, core)?;
    let routes = std::mem::take(&mut draft.routes).into_iter();
    draft.routes = routes.flat_map(rewriting::resolve).collect();
    name_apart(&mut draft.routes);
    separate_ties(&mut draft.routes);
    let mut unplaced = false;
    for route in &mut draft.routes {
        if route.redirect.is_some() {
            if !route.breakers.is_empty() || route.bulkhead.is_some() || route.rate_limit.is_some()
            {
                (route.notes).dropped("its breakers and limits: a redirect is never refused");
            }
            continue;
        }
        unplaced |= route.upstream.is_none();
        route.upstream.get_or_insert_with(|| PLACEHOLDER.into());
        if route.breakers.len() > MAX_BREAKERS {
            route.breakers.truncate(MAX_BREAKERS);
            (route.notes).dropped(format!("every breaker after the first {MAX_BREAKERS}"));
        }
        if route.breakers.is_empty() && route.keeps_defaults {
            continue;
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
        let is_meant =
            |route: &&mut DraftRoute| route.name == *name || route.aliases.contains(name);
        let marked = draft
            .routes
            .iter_mut()
            .filter(is_meant)
            .map(make_core)
            .count();
        if marked == 0 {
            let names = draft
                .routes
                .iter()
                .flat_map(|it| it.aliases.iter().chain([&it.name]));
            let names: BTreeSet<_> = names.map(|name| printable(name)).collect();
            bail!(
                "--core: {}",
                unknown("route, operation or tag", name, names)
            );
        }
    }
    let core = draft.routes.iter().filter(|route| route.core);
    let core: HashSet<_> = core.map(|route| route.name.clone()).collect();
    for route in draft.routes.iter_mut().filter(|route| !route.core) {
        if let Some(host) = route.inside.as_ref().filter(|host| core.contains(*host)) {
            route.notes.todo(format!(
                "this auxiliary route takes requests from the core route `{host}`; if they must never be refused, add --core {}",
                route.name
            ));
        }
    }
    Ok(())
}

/// The parts of a route that was split all have its name so far. The first keeps it.
fn name_apart(routes: &mut [DraftRoute]) {
    let mut taken: HashSet<_> = routes.iter().map(|route| route.name.clone()).collect();
    let mut seen = HashSet::new();
    for route in routes {
        if !seen.insert(route.name.clone()) {
            route.name = distinct(&route.name, |name| !taken.contains(name));
            taken.insert(route.name.clone());
        }
    }
}

fn make_core(route: &mut DraftRoute) {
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
fn choose_timeout(route: &mut DraftRoute) {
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

/// Of two routes that claim the same requests, the first keeps them.
fn separate_ties(routes: &mut [DraftRoute]) {
    let mut claims = HashMap::<_, Vec<usize>>::new();
    for index in 0..routes.len() {
        for path in std::mem::take(&mut routes[index].paths) {
            let rivals = claims.entry(path.shape()).or_default();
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

fn tie(a: &DraftRoute, b: &DraftRoute) -> bool {
    let same_host =
        (a.hosts.is_empty() && b.hosts.is_empty()) || a.hosts.iter().any(|it| b.hosts.contains(it));
    let (a, b) = (conditions(a), conditions(b));
    same_host && a.rank() == b.rank() && a.overlaps(&b)
}

/// The route's `match`, less its hosts and paths.
fn conditions(route: &DraftRoute) -> Match {
    fn values<K: FromStr + Ord>(route: &DraftRoute, key: &str) -> BTreeMap<K, Value> {
        let written = route.values.get(key).into_iter().flatten();
        let read = written.filter_map(|(name, value)| name.parse().ok().zip(value.parse().ok()));
        read.collect()
    }
    Match {
        methods: List(route.methods.iter().flat_map(|it| it.parse()).collect()),
        headers: values(route, "headers"),
        query: values(route, "query"),
        cookies: values(route, "cookies"),
        ..Match::default()
    }
}
