//! The overload controller's signals and limits.

use super::{GaugeSpec, Gauges, used_routes};
use crate::guards::shedder::{CeilingReport, RouteReport, Signals, UpstreamReport};
use crate::telemetry::Instrument::Gauge;

const SIGNALS: [GaugeSpec<Signals>; 8] = [
    (
        "corelane.response_time",
        "s",
        "The mean upstream response time over the last second.",
        |s| s.response_time_seconds,
    ),
    (
        "corelane.calls_in_flight",
        "",
        "Requests waiting for any upstream's response headers.",
        |s| Some(s.in_flight.into()),
    ),
    (
        "corelane.cpu.usage",
        "1",
        "The share in use of the CPU that the gateway may use.",
        |s| s.cpu,
    ),
    (
        "corelane.load_per_core",
        "",
        "The machine's one-minute load average per core.",
        |s| s.load,
    ),
    (
        "corelane.cpu.pressure",
        "1",
        "The share of time spent waiting for a CPU.",
        |s| s.cpu_pressure,
    ),
    (
        "corelane.cpu.throttled",
        "1",
        "The share of cgroup periods that were throttled.",
        |s| s.cpu_throttled,
    ),
    (
        "corelane.scheduling_delay",
        "s",
        "How long a ready task waits for the busiest worker.",
        |s| Some(s.scheduling_delay_seconds),
    ),
    (
        "corelane.swamped",
        "",
        "1 while the gateway sheds because its own workers are behind.",
        |s| Some(s.swamped.is_some().into()),
    ),
];

const CEILINGS: [GaugeSpec<CeilingReport>; 3] = [
    ("corelane.ceiling.limit", "", "A `system` ceiling.", |c| {
        Some(c.ceiling)
    }),
    (
        "corelane.ceiling.value",
        "",
        "The value that is held against a `system` ceiling.",
        |c| c.value,
    ),
    (
        "corelane.ceiling.shedding",
        "",
        "1 while a `system` ceiling sheds.",
        |c| Some(c.shedding.into()),
    ),
];

const UPSTREAMS: [GaugeSpec<UpstreamReport>; 6] = [
    (
        "corelane.upstream.in_flight",
        "",
        "Requests waiting for an upstream's response headers.",
        |u| Some(u.in_flight.into()),
    ),
    (
        "corelane.upstream.limit",
        "",
        "The controller's limit on requests in flight, while it has one.",
        |u| u.limit,
    ),
    (
        "corelane.upstream.queued",
        "",
        "Requests waiting for a slot.",
        |u| Some(u.queued.into()),
    ),
    (
        "corelane.upstream.shedding",
        "",
        "1 while requests to an upstream are shed.",
        |u| Some(u.shedding.into()),
    ),
    (
        "corelane.upstream.core_over_capacity",
        "",
        "1 while core traffic alone overloads an upstream.",
        |u| Some(u.core_over_capacity.into()),
    ),
    (
        "corelane.upstream.utilization",
        "1",
        "The utilisation that an upstream reports.",
        |u| u.utilization,
    ),
];

const ROUTES: [GaugeSpec<RouteReport>; 3] = [
    (
        "corelane.route.baseline",
        "s",
        "The learned response time of a route's busiest endpoint when nothing queues.",
        |r| r.baseline_seconds,
    ),
    (
        "corelane.route.response_time",
        "s",
        "The response time of a route's busiest endpoint over its last few answers.",
        |r| r.response_time_seconds,
    ),
    (
        "corelane.route.contained",
        "",
        "1 while one of a route's endpoints is held back because its calls hang or hold the service.",
        |r| Some(r.contained.into()),
    ),
];

pub(super) fn register(gauges: &Gauges) {
    gauges.plain(&SIGNALS, |status| &status.overload.signals);
    gauges.each(&CEILINGS, "ceiling", |status| {
        let ceilings = status.overload.ceilings.iter();
        ceilings.map(|ceiling| (&*ceiling.name, ceiling)).collect()
    });
    gauges.each(&UPSTREAMS, "upstream", |status| {
        let upstreams = status.overload.upstreams.iter();
        upstreams.map(|(name, report)| (&**name, report)).collect()
    });
    gauges.each(&ROUTES, "route", |status| {
        let names = used_routes(status).map(|route| &*route.name);
        names
            .filter_map(|name| Some((name, status.overload.routes.get(name)?)))
            .collect()
    });
    let help = "1 for the signal that limits an upstream, while one does.";
    gauges.export(
        Gauge("corelane.upstream.limited_by", "", help),
        |status, out| {
            for (name, upstream) in &status.overload.upstreams {
                if let Some(cause) = upstream.cause {
                    out(
                        1.0,
                        &[("signal", cause.signal.as_str()), ("upstream", name)],
                    );
                }
            }
        },
    );
}
