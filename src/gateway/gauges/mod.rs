//! Metrics that are read from the gateway's status when they are collected.

mod controller;
mod guards;
mod operation;

use std::sync::Arc;

use arc_swap::ArcSwap;
use opentelemetry::KeyValue;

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
        series.observe(1.0, &[KeyValue::new("version", env!("CARGO_PKG_VERSION"))]);
    });
    guards::register(&gauges);
    controller::register(&gauges);
    operation::register(&gauges);
}

struct Gauges<'a> {
    telemetry: &'a Telemetry,
    status: Arc<ArcSwap<Status>>,
}

/// A metric's name, unit and description, and how its value is read from a `T`.
type Reading<T> = (
    &'static str,
    &'static str,
    &'static str,
    fn(&T) -> Option<f64>,
);

impl Gauges<'_> {
    fn export(&self, instrument: Instrument, read: impl Fn(&Status, Out) + Send + Sync + 'static) {
        let status = self.status.clone();
        let read = move |series: Series| read(&status.load(), Out(series));
        self.telemetry.export(instrument, read);
    }

    /// Gauges with no labels.
    fn plain(&self, readings: &[Reading<Status>]) {
        self.each(readings, "", |status| vec![("", status)]);
    }

    /// Gauges with a series for each of `items`, whose name is the value of `label`.
    fn each<T: 'static>(
        &self,
        readings: &[Reading<T>],
        label: &'static str,
        items: fn(&Status) -> Vec<(&str, &T)>,
    ) {
        for &(name, unit, help, value) in readings {
            self.export(Instrument::Gauge(name, unit, help), move |status, out| {
                for (name, item) in items(status) {
                    if let Some(value) = value(item) {
                        out.put(value, &[(label, name)]);
                    }
                }
            });
        }
    }
}

#[derive(Clone, Copy)]
struct Out<'a>(Series<'a>);

impl Out<'_> {
    fn put(self, value: f64, labels: &[(&'static str, &str)]) {
        let labels = labels.iter().filter(|(key, _)| !key.is_empty());
        let labels = labels.map(|&(key, value)| KeyValue::new(key, value.to_owned()));
        self.0.observe(value, &labels.collect::<Vec<_>>());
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
