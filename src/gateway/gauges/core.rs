//! The verdict on each core route.

use super::{GaugeSpec, Gauges, used_routes};
use crate::findings::{RouteVerdict, Verdict};
use crate::gateway::Status;
use crate::telemetry::Instrument::Gauge;

const FIGURES: [GaugeSpec<RouteVerdict>; 2] = [
    (
        "corelane.core.overdue_calls",
        "",
        "Calls of a core route that have waited far too long for an answer.",
        |it| Some(it.overdue as f64),
    ),
    (
        "corelane.core.usual_response_time",
        "s",
        "A core route's median time to the response headers over its healthy hours.",
        |it| Some(it.usual_ms? / 1000.0),
    ),
];

pub(super) fn register(gauges: &Gauges) {
    let help = "1 for the verdict on a core route, and 0 for the others.";
    gauges.export(Gauge("corelane.core.verdict", "", help), |status, out| {
        for (route, core) in verdicts(status) {
            for verdict in Verdict::ALL {
                out(
                    (core.verdict == verdict).into(),
                    &[("route", route), ("verdict", verdict.as_str())],
                );
            }
        }
    });
    gauges.each(&FIGURES, "route", verdicts);
}

fn verdicts(status: &Status) -> Vec<(&str, &RouteVerdict)> {
    used_routes(status)
        .filter_map(|route| Some((&*route.name, route.core.as_ref()?)))
        .collect()
}
