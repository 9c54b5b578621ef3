//! Routes, breakers, limits and signals.

mod endpoints;

use std::io;

use super::super::screen::{list, millis, or_dash, percent, span, table};
use crate::gateway::{BulkheadStatus, RouteStatus, Status, UpstreamStatus};
use crate::guards::breakers::{BreakerState, BreakerStatus};
use crate::guards::shedder::{Cause, CeilingReport, RouteReport, Signals, UpstreamReport};
use crate::policy::Mode;

pub(super) fn signals(signals: &Signals) -> String {
    format!(
        "cpu {}, load {}, response time {}, in flight {}, {:.0} req/s",
        or_dash(signals.cpu.map(percent)),
        or_dash(signals.load.map(|load| format!("{load:.2}"))),
        millis(signals.response_time_seconds.map(|it| it * 1000.0)),
        signals.in_flight,
        signals.rps,
    )
}

pub(super) fn tables(status: &Status) -> io::Result<()> {
    let Status {
        routes, overload, ..
    } = status;
    let header = [
        "ROUTE",
        "CLASS",
        "STATE",
        "REQ/S",
        "REFUSED/S",
        "FAILED/S",
        "LEFT/S",
        "FALLBACK/S",
        "IN FLIGHT",
        "P50",
        "P99",
        "BREAKERS",
    ];
    let mut ranked: Vec<_> = routes.iter().collect();
    ranked.sort_by_key(|route| route.rank());
    table(
        header,
        ranked
            .iter()
            .map(|it| route(it, overload.routes.get(&it.name))),
    )?;
    table(
        ["IN SHADOW", "WOULD HAVE REFUSED"],
        routes.iter().filter_map(shadow),
    )?;
    endpoints::table(status)?;
    let header = [
        "UPSTREAM",
        "SERVERS",
        "IN FLIGHT",
        "LIMIT",
        "QUEUED",
        "BULKHEAD",
        "SHEDDING",
    ];
    let unknown = UpstreamReport::default();
    let row =
        |it: &UpstreamStatus| upstream(it, overload.upstreams.get(&it.name).unwrap_or(&unknown));
    table(header, status.upstreams.iter().map(row))?;
    table(
        ["HELD BACK", "CAUSE", "NOW HOLDING", "AT FAULT"],
        overload.upstreams.iter().filter_map(reason),
    )?;
    table(
        ["CEILING", "LIMIT", "NOW", "SHEDDING"],
        overload.ceilings.iter().map(ceiling),
    )
}

fn route(route: &RouteStatus, control: Option<&RouteReport>) -> [String; 12] {
    let (traffic, class) = (&route.traffic, route.class.as_str());
    let state = match (&route.core, control) {
        (Some(core), _) if core.verdict.is_trouble() => &core.verdict.as_str().to_uppercase(),
        _ if route.switched_off => "OFF",
        (_, Some(control)) if control.contained => "CONTAINED",
        (_, Some(control)) if control.shedding => "SHEDDING",
        _ => "serving",
    };
    // Calls that hang have arrived, though they have not ended.
    let hanging = route.core.as_ref().filter(|core| core.verdict.is_trouble());
    let shadow = if route.mode == Mode::Shadow {
        " (shadow)"
    } else {
        ""
    };
    let rate = |rate: f64| format!("{rate:.1}");
    [
        route.name.clone(),
        (route.priority).map_or_else(|| class.into(), |it| format!("{class}/{}", it.as_str())),
        format!("{state}{shadow}"),
        rate(hanging.map_or(traffic.rate, |core| core.arriving)),
        rate(traffic.recent.shed),
        rate(traffic.recent.failed),
        rate(traffic.recent.abandoned),
        rate(traffic.recent.fallback),
        route
            .bulkhead
            .map_or_else(|| traffic.in_flight.to_string(), bulkhead),
        millis(traffic.p50_ms),
        millis(traffic.p99_ms),
        list(route.breakers.iter().map(|it| match &it.endpoint {
            Some(endpoint) => format!("{} for {endpoint}", breaker(it)),
            None => breaker(it),
        })),
    ]
}

fn breaker(breaker: &BreakerStatus) -> String {
    match (breaker.state, breaker.probe_in_ms) {
        (BreakerState::Open, Some(ms)) => format!("OPEN (probe in {})", span(ms as f64 / 1000.0)),
        (BreakerState::Closed, _) if breaker.admitting < 1.0 => {
            format!("closed (admits {})", percent(breaker.admitting))
        }
        (BreakerState::Closed, _) => "closed".into(),
        (state, _) => state.as_str().to_uppercase(),
    }
}

fn bulkhead(bulkhead: BulkheadStatus) -> String {
    let BulkheadStatus {
        in_flight,
        max_in_flight,
        queued,
    } = bulkhead;
    match queued {
        0 => format!("{in_flight} of {max_in_flight}"),
        _ => format!("{in_flight} of {max_in_flight}, {queued} queued"),
    }
}

fn shadow(route: &RouteStatus) -> Option<[String; 2]> {
    let counts = route.traffic.would_refuse.iter();
    let counts = counts.map(|(reason, count)| format!("{count} {}", reason.as_str()));
    (route.mode == Mode::Shadow).then(|| [route.name.clone(), list(counts)])
}

fn upstream(upstream: &UpstreamStatus, control: &UpstreamReport) -> [String; 7] {
    let in_use = upstream.servers.iter().filter(|server| !server.ejected);
    [
        upstream.name.clone(),
        format!("{} of {}", in_use.count(), upstream.servers.len()),
        control.in_flight.to_string(),
        or_dash(control.limit.map(|limit| format!("{limit:.0}"))),
        control.queued.to_string(),
        or_dash(upstream.bulkhead.map(bulkhead)),
        list(control.shed_priorities.iter().map(|it| it.as_str())),
    ]
}

fn reason((name, control): (&String, &UpstreamReport)) -> Option<[String; 4]> {
    let fault = control.at_fault.as_ref();
    Some([
        name.clone(),
        control.cause?.to_string(),
        or_dash(control.holding.map(Cause::as_held)),
        or_dash(fault.map(|it| format!("{} of {}", it.endpoint, it.route))),
    ])
}

fn ceiling(ceiling: &CeilingReport) -> [String; 4] {
    let in_unit = |value: f64| match &*ceiling.name {
        "cpu" => percent(value),
        "rt" => millis(Some(value * 1000.0)),
        "load" => format!("{value:.2}"),
        _ => format!("{value:.0}"),
    };
    [
        ceiling.name.clone(),
        in_unit(ceiling.ceiling),
        or_dash(ceiling.value.map(in_unit)),
        if ceiling.shedding { "YES" } else { "no" }.into(),
    ]
}
