//! Breakers, bulkheads, caches and servers.

use super::{GaugeSpec, Gauges, used_routes};
use crate::gateway::{BulkheadStatus, Status, UpstreamStatus};
use crate::guards::breakers::{BreakerState, BreakerStatus};
use crate::telemetry::Instrument::{Counter, Gauge};

const BULKHEAD: [GaugeSpec<BulkheadStatus>; 3] = [
    (
        "corelane.bulkhead.in_flight",
        "",
        "Requests inside a bulkhead.",
        |b| Some(b.in_flight.into()),
    ),
    (
        "corelane.bulkhead.limit",
        "",
        "The most requests that a bulkhead holds.",
        |b| Some(b.max_in_flight.into()),
    ),
    (
        "corelane.bulkhead.queued",
        "",
        "Requests waiting for a bulkhead.",
        |b| Some(b.queued as f64),
    ),
];

const SERVERS: [GaugeSpec<UpstreamStatus>; 2] = [
    (
        "corelane.upstream.servers",
        "",
        "Addresses that an upstream resolves to.",
        |u| Some(u.servers.len() as f64),
    ),
    (
        "corelane.upstream.ejected_servers",
        "",
        "Servers that are being avoided.",
        |u| Some(u.servers.iter().filter(|server| server.ejected).count() as f64),
    ),
];

pub(super) fn register(gauges: &Gauges) {
    breakers(gauges);
    for (name, unit, help, value) in BULKHEAD {
        gauges.export(Gauge(name, unit, help), move |status, out| {
            let routes = used_routes(status).map(|r| ("route", &r.name, r.bulkhead));
            let upstreams = status
                .upstreams
                .iter()
                .map(|u| ("upstream", &u.name, u.bulkhead));
            for (label, name, bulkhead) in routes.chain(upstreams) {
                if let Some(value) = bulkhead.as_ref().and_then(value) {
                    out(value, &[(label, name)]);
                }
            }
        });
    }
    gauges.each(&SERVERS, "upstream", |status| {
        status.upstreams.iter().map(|u| (&*u.name, u)).collect()
    });
    let help = "Answers offered to a cached fallback, by whether it could store them.";
    gauges.export(
        Counter("corelane.cache.answers", "", help),
        |status, out| {
            for route in used_routes(status) {
                let Some(cache) = &route.cache else { continue };
                for (result, count) in [("stored", cache.stored), ("skipped", cache.skipped)] {
                    out(count as f64, &[("result", result), ("route", &route.name)]);
                }
            }
        },
    );
}

fn breakers(gauges: &Gauges) {
    let help = "A breaker's state: 0 closed, 1 half-open, 2 open. For the default breaker, the worst endpoint's.";
    gauges.export(Gauge("corelane.breaker.state", "", help), |status, out| {
        each_breaker(status, |breaker, labels| {
            let state = match breaker.state {
                BreakerState::Closed => 0.0,
                BreakerState::HalfOpen => 1.0,
                BreakerState::Open => 2.0,
            };
            out(state, &labels);
        });
    });
    let help = "Changes of a breaker's state, by the state entered.";
    gauges.export(
        Counter("corelane.breaker.transitions", "", help),
        |status, out| {
            each_breaker(status, |breaker, [index, class, route]| {
                for (state, count) in [
                    (BreakerState::Open, breaker.opened),
                    (BreakerState::HalfOpen, breaker.half_opened),
                    (BreakerState::Closed, breaker.closed),
                ] {
                    if count > 0 || super::is_small(status) {
                        out(count as f64, &[index, class, route, ("to", state.as_str())]);
                    }
                }
            });
        },
    );
}

/// Visits each breaker with its labels. A route's breakers are numbered from 1.
fn each_breaker(status: &Status, mut visit: impl FnMut(&BreakerStatus, [(&'static str, &str); 3])) {
    for route in used_routes(status) {
        for (breaker, number) in route.breakers.iter().zip(1..) {
            let (number, class) = (u32::to_string(&number), route.class.as_str());
            visit(
                breaker,
                [
                    ("breaker", &number),
                    ("class", class),
                    ("route", &route.name),
                ],
            );
        }
    }
}
