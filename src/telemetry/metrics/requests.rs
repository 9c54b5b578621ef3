//! The counters of requests, and which of their series exist.
//!
//! `rate()` cannot see the step from no series to a first value, so series start at zero. In a
//! large policy that would be most of `/metrics`: there a route's outcomes appear with its first
//! request, and a reason or fallback with its first count.

use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::counts::Counters;
use super::{Exported, Routes, Sheets};
use super::{Instrument, Metrics};
use crate::policy::Class;
use crate::reason::{Doing, FallbackKind, Reason};
use crate::telemetry::facts::{ClientOutcome, is_failure};
use crate::telemetry::identity::RouteLabels;

/// The most routes for which every series starts at zero.
pub const SMALL_POLICY: usize = 200;

/// One series of a route: its label, its count, and whether the route can be expected to have it.
type SeriesRow = (&'static str, u64, bool);

/// A counter with one label beside the route's.
struct Breakdown {
    name: &'static str,
    help: &'static str,
    label: &'static str,
    rows: fn(&RouteLabels, &Counters) -> Vec<SeriesRow>,
}

const BREAKDOWNS: [Breakdown; 5] = [
    Breakdown {
        name: "corelane.requests",
        help: "Requests, by what the client got.",
        label: "outcome",
        rows: |_, counters| {
            let row =
                |ending: ClientOutcome| (ending.as_str(), counters.endings[ending as usize], true);
            ClientOutcome::ALL.map(row).into()
        },
    },
    Breakdown {
        name: "corelane.refusals",
        help: "Requests that the gateway refused, whether or not a fallback answered.",
        label: "reason",
        rows: |route, counters| {
            let expected = |reason: Reason| match reason.doing() {
                Doing::Client => route.class.is_none(),
                Doing::Gateway | Doing::Upstream => route.class == Some(Class::Auxiliary),
            };
            by_reason(&counters.causes, false, expected)
        },
    },
    Breakdown {
        name: "corelane.failures",
        help: "Requests whose upstream failed, whether or not a fallback answered.",
        label: "reason",
        rows: |route, counters| by_reason(&counters.causes, true, |_| route.class.is_some()),
    },
    Breakdown {
        name: "corelane.shadow_refusals",
        help: "Requests that shadow mode let through, and enforcing would have refused.",
        label: "reason",
        rows: |_, counters| by_reason(&counters.would_refuse, false, |_| false),
    },
    Breakdown {
        name: "corelane.fallbacks",
        help: "Requests that a fallback answered.",
        label: "kind",
        rows: |route, counters| {
            let row = |kind: FallbackKind| {
                let count = counters.fallbacks[kind as usize];
                (kind.as_str(), count, route.fallbacks.contains(&kind))
            };
            FallbackKind::ALL.map(row).into()
        },
    },
];

fn by_reason(counts: &[u64], failures: bool, expected: impl Fn(Reason) -> bool) -> Vec<SeriesRow> {
    let reasons = Reason::ALL
        .into_iter()
        .filter(|&reason| is_failure(reason) == failures);
    let row = |reason: Reason| (reason.as_str(), counts[reason as usize], expected(reason));
    reasons.map(row).collect()
}

/// Visits the routes that have series, and says whether the policy is small.
pub(super) fn each_route(
    routes: &Mutex<Routes>,
    sheets: &Sheets,
    mut visit: impl FnMut(&Exported, &Counters, bool),
) {
    sheets.collect();
    let routes: Vec<_> = routes.lock().values().cloned().collect();
    let small = routes.len() <= SMALL_POLICY + 1;
    for exported in routes {
        let counters = exported
            .counts
            .tally
            .lock()
            .as_ref()
            .map(|tally| tally.counters);
        if small || counters.is_some() || exported.counts.in_flight.load(Relaxed) > 0 {
            visit(&exported, &counters.unwrap_or_default(), small);
        }
    }
}

impl Metrics {
    pub(super) fn export_requests(&self) {
        for Breakdown {
            name,
            help,
            label,
            rows,
        } in BREAKDOWNS
        {
            let (routes, sheets) = (self.routes.clone(), self.sheets.clone());
            self.export(Instrument::Counter(name, "", help), move |series| {
                each_route(&routes, &sheets, |exported, counters, small| {
                    for (value, count, expected) in rows(&exported.route, counters) {
                        if count > 0 || expected && (small || label == "outcome") {
                            let [class, priority, route] = exported.route.labels();
                            series(count as f64, &[class, priority, route, (label, value)]);
                        }
                    }
                });
            });
        }
        let (routes, sheets) = (self.routes.clone(), self.sheets.clone());
        let help = "Requests that have arrived and whose response has not ended.";
        let instrument = Instrument::Gauge("corelane.requests_in_flight", "", help);
        self.export(instrument, move |series| {
            each_route(&routes, &sheets, |exported, _, _| {
                let in_flight = exported.counts.in_flight.load(Relaxed);
                series(in_flight.into(), &exported.route.labels());
            });
        });
    }
}
