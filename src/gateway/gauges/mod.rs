//! Metrics that are read from the gateway's status when they are collected.

mod controller;
mod core;
mod guards;
mod operation;

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::{Gateway, RouteStatus, Status};
use crate::telemetry::{Instrument, SMALL_POLICY, Series, Telemetry, Totals};

/// Called once, when the gateway starts.
pub(super) fn register(gateway: &Arc<Gateway>) {
    let gauges = Gauges {
        telemetry: &gateway.telemetry,
        status: Arc::default(),
    };
    // Readers run in order, so this first one takes the status for all the rest.
    let (latest, weak) = (gauges.status.clone(), Arc::downgrade(gateway));
    let info = Instrument::Gauge("corelane.build.info", "", "Always 1, with the version.");
    gateway.telemetry.export(info, move |series| {
        if let Some(gateway) = weak.upgrade() {
            latest.store(Arc::new(gateway.status()));
        }
        series(1.0, &[("version", env!("CARGO_PKG_VERSION"))]);
    });
    core::register(&gauges);
    guards::register(&gauges);
    controller::register(&gauges);
    operation::register(&gauges);
}

struct Gauges<'a> {
    telemetry: &'a Telemetry,
    status: Arc<ArcSwap<Status>>,
}

/// A metric's name, unit and description, and how its value is read from a `T`.
type GaugeSpec<T> = (
    &'static str,
    &'static str,
    &'static str,
    fn(&T) -> Option<f64>,
);

impl Gauges<'_> {
    fn export(
        &self,
        instrument: Instrument,
        read: impl Fn(&Status, Series) + Send + Sync + 'static,
    ) {
        let status = self.status.clone();
        let read = move |series: Series| read(&status.load(), series);
        self.telemetry.export(instrument, read);
    }

    /// Gauges with no labels, which are read from one `part` of the status.
    fn plain<T: 'static>(&self, readings: &[GaugeSpec<T>], part: fn(&Status) -> &T) {
        for &(name, unit, help, value) in readings {
            self.export(Instrument::Gauge(name, unit, help), move |status, out| {
                if let Some(value) = value(part(status)) {
                    out(value, &[]);
                }
            });
        }
    }

    /// Gauges with a series for each of `items`, whose name is the value of `label`.
    fn each<T: 'static>(
        &self,
        readings: &[GaugeSpec<T>],
        label: &'static str,
        items: fn(&Status) -> Vec<(&str, &T)>,
    ) {
        for &(name, unit, help, value) in readings {
            self.export(Instrument::Gauge(name, unit, help), move |status, out| {
                for (name, item) in items(status) {
                    if let Some(value) = value(item) {
                        out(value, &[(label, name)]);
                    }
                }
            });
        }
    }
}

fn is_small(status: &Status) -> bool {
    status.routes.len() <= SMALL_POLICY
}

/// The routes that have series: in a large policy, only those that have had a request.
fn used_routes(status: &Status) -> impl Iterator<Item = &RouteStatus> {
    status.routes.iter().filter(|route| {
        let traffic = &route.traffic;
        is_small(status) || traffic.in_flight > 0 || traffic.totals != Totals::default()
    })
}
