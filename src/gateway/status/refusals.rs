//! What is being refused, in words. The sentences start from the routes' own figures, so every route
//! that shows a refusal is in one, and none claims more than the figures show.

use std::collections::{BTreeMap, BTreeSet};

use super::{Notice, RouteStatus, Status, Tone};
use crate::admission::overload::Brake;
use crate::guards::breakers::{BreakerState, BreakerStatus};
use crate::guards::shedder::{AtFault, UpstreamReport};
use crate::reason::Reason;

pub(super) fn notices(status: &Status) -> Vec<Notice> {
    let mut notices = breakers(&status.routes);
    let mut alone = Vec::new();
    let mut limited = BTreeMap::<&str, Vec<&RouteStatus>>::new();
    let mut others = BTreeMap::<&str, Vec<&str>>::new();
    for route in status
        .routes
        .iter()
        .filter(|route| route.traffic.recent.shed > 0.0)
    {
        let control = status.overload.routes.get(&route.name);
        let upstream = status.overload.upstreams.get(&route.upstream);
        let cause = upstream.filter(|it| it.shedding).and_then(|it| it.cause);
        let what = match route.traffic.last_refusal {
            Some(Reason::Overload) if control.is_some_and(|it| it.contained) => {
                alone.push((&route.name, contained(route, status)));
                continue;
            }
            Some(Reason::Overload)
                if route.core.is_none()
                    && cause.is_some_and(|it| it.signal.brake() != Brake::Cap) =>
            {
                limited.entry(&route.upstream).or_default().push(route);
                continue;
            }
            Some(Reason::BreakerOpen) if refusing(route).next().is_some() => continue,
            Some(Reason::SwitchedOff) if route.switched_off => continue,
            Some(Reason::BulkheadFull) => "bulkhead full",
            Some(Reason::RateLimited) => "rate-limited",
            _ => "refused in the last few seconds",
        };
        others.entry(what).or_default().push(&route.name);
    }
    notices.extend(Tone::Warn.each(alone, "likewise shed for their own calls"));
    for (upstream, routes) in limited {
        notices.push(shedding(
            upstream,
            &status.overload.upstreams[upstream],
            &routes,
        ));
    }
    notices.extend(
        others
            .into_iter()
            .filter_map(|(what, names)| Tone::Warn.listing(what, names)),
    );
    notices
}

/// The breakers of an auxiliary route that refuse calls: its own, or else its endpoints'.
fn refusing(route: &RouteStatus) -> impl Iterator<Item = &BreakerStatus> {
    let refuses = |it: &&BreakerStatus| it.state != BreakerState::Closed || it.admitting < 1.0;
    let own = route
        .breakers
        .iter()
        .filter(refuses)
        .filter(|it| it.endpoint.is_none());
    let own = own.max_by_key(|it| {
        (
            it.state == BreakerState::Open,
            it.state == BreakerState::HalfOpen,
        )
    });
    let endpoints = route
        .endpoint_breakers
        .iter()
        .filter(move |_| own.is_none());
    own.into_iter()
        .chain(endpoints)
        .filter(|_| route.core.is_none())
}

fn breakers(routes: &[RouteStatus]) -> Vec<Notice> {
    let words = [
        (BreakerState::Open, Tone::Bad, "breaker open"),
        (BreakerState::HalfOpen, Tone::Bad, "breaker half-open"),
        (
            BreakerState::Closed,
            Tone::Warn,
            "breaker letting traffic back gradually",
        ),
    ];
    let listed = words.into_iter().filter_map(|(state, tone, text)| {
        let names = routes.iter().flat_map(|route| {
            refusing(route)
                .filter(move |it| it.state == state)
                .map(|it| match &it.endpoint {
                    Some(endpoint) => format!("{endpoint} of {}", route.name),
                    None => route.name.clone(),
                })
        });
        tone.listing(text, names)
    });
    listed.collect()
}

/// A route that is held back for its own calls, whatever its priority.
fn contained(route: &RouteStatus, Status { overload, .. }: &Status) -> String {
    let RouteStatus { name, upstream, .. } = route;
    let endpoints = overload.routes[name]
        .endpoints
        .iter()
        .filter(|it| it.cap.is_some());
    let shapes: Vec<_> = endpoints.map(|it| &*it.shape).collect();
    let what = match shapes[..] {
        [only] => format!("{only} of {name}"),
        _ => format!("{} endpoints of {name}", shapes.len()),
    };
    let report = overload.upstreams.get(upstream);
    let report = report.filter(|it| {
        it.at_fault
            .as_ref()
            .is_some_and(|fault| fault.route == *name)
    });
    let cause = report
        .and_then(|it| it.cause)
        .filter(|cause| cause.signal.brake() == Brake::Cap);
    let why = cause.map_or("its calls hang or hold the service".into(), |it| {
        it.to_string()
    });
    format!("shedding {what} on {upstream}, for its own calls: {why}")
}

fn shedding(name: &str, upstream: &UpstreamReport, routes: &[&RouteStatus]) -> Notice {
    let priorities: BTreeSet<_> = routes.iter().filter_map(|route| route.priority).collect();
    let priorities: Vec<_> = priorities.iter().map(|it| it.as_str()).collect();
    let priorities = match &priorities[..] {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        one => one.concat(),
    };
    let sentences = [
        upstream
            .cause
            .map(|cause| format!("shedding {priorities} priority on {name}: {cause}")),
        upstream
            .holding
            .map(|held| format!("The limit now holds {}", held.as_held())),
        (upstream.at_fault.as_ref())
            .map(|AtFault { route, endpoint }| format!("{endpoint} of {route} asks for the most")),
    ];
    Tone::Warn.of(sentences
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(". "))
}
