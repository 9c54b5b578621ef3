//! Metrics for Prometheus and OTLP.
//!
//! Requests are counted in the gateway's own [`Tally`], which `status` reads too, and the SDK
//! reads that at each collection. So a route that a reload removes stops being exported. Only the
//! latency histogram lives in the SDK, which cannot be handed buckets.

mod history;
mod recent;
mod requests;
mod traffic;

use std::sync::Arc;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Histogram, Meter, MeterProvider};
use opentelemetry_sdk::metrics::{SdkMeterProvider, Stream};

pub use self::history::{History, Second};
pub(super) use self::history::{Recorder, keep_history};
pub use self::recent::Recent;
pub use self::requests::SMALL_POLICY;
pub(super) use self::traffic::Tally;
pub use self::traffic::{Totals, Traffic};
use super::meters::Shared;
use super::{logs, otlp};

/// The most series of one metric. The SDK folds any more into one marked `otel_metric_overflow`.
const MAX_SERIES: usize = 50_000;

/// The bounds of the latency histogram, in seconds.
const BUCKETS: [f64; 14] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
];

/// A metric's name, unit and description, as OTLP has them. For Prometheus, dots become
/// underscores, and the unit and a counter's `_total` are appended.
#[derive(Clone, Copy)]
pub enum Instrument {
    /// It only grows.
    Counter(&'static str, &'static str, &'static str),
    /// It goes up and down.
    Gauge(&'static str, &'static str, &'static str),
}

/// Takes the value of each series of one metric.
pub type Series<'a> = &'a dyn AsyncInstrument<f64>;

#[derive(Clone)]
pub(super) struct Metrics {
    provider: SdkMeterProvider,
    meter: Meter,
    registry: prometheus::Registry,
}

impl Metrics {
    pub(super) fn new(env: &otlp::Env) -> anyhow::Result<Self> {
        let registry = prometheus::Registry::new();
        let scraped = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .without_target_info()
            .scope_info_enabled(false)
            .build()?;
        let mut provider = SdkMeterProvider::builder()
            .with_resource(env.resource())
            .with_reader(scraped)
            .with_view(|_| {
                Stream::builder()
                    .with_cardinality_limit(MAX_SERIES)
                    .build()
                    .ok()
            });
        if let Some(exporter) = env.metric_exporter()? {
            provider = provider.with_periodic_exporter(exporter);
        }
        let provider = provider.build();
        Ok(Self {
            meter: provider.meter("corelane"),
            provider,
            registry,
        })
    }

    pub(super) fn durations(&self) -> Histogram<f64> {
        self.meter
            .f64_histogram("corelane.request.duration")
            .with_unit("s")
            .with_description("Time from an admitted request to its response headers.")
            .with_boundaries(BUCKETS.into())
            .build()
    }

    pub(super) fn export(
        &self,
        instrument: Instrument,
        read: impl Fn(Series) + Send + Sync + 'static,
    ) {
        match instrument {
            Instrument::Counter(name, unit, help) => {
                let counter = self.meter.f64_observable_counter(name).with_unit(unit);
                counter.with_description(help).with_callback(read).build();
            }
            Instrument::Gauge(name, unit, help) => {
                let gauge = self.meter.f64_observable_gauge(name).with_unit(unit);
                gauge.with_description(help).with_callback(read).build();
            }
        }
    }

    pub(super) fn export_losses(&self, shared: &Arc<Shared>) {
        let shared = Arc::downgrade(shared);
        let help = "Spans and log lines that were dropped because they could not be written.";
        let instrument = Instrument::Counter("corelane.telemetry.dropped", "", help);
        self.export(instrument, move |series| {
            let spans = || Some(shared.upgrade()?.tracer.as_ref()?.dropped());
            for (kind, count) in [("span", spans().unwrap_or(0)), ("line", logs::dropped())] {
                series.observe(count as f64, &[KeyValue::new("kind", kind)]);
            }
        });
    }

    pub(super) fn prometheus(&self) -> String {
        let text = prometheus::TextEncoder::new().encode_to_string(&self.registry.gather());
        text.unwrap_or_else(|error| {
            tracing::error!("cannot encode the metrics: {error}");
            String::new()
        })
    }

    pub(super) fn shutdown(&self) {
        let _ = self.provider.shutdown();
    }
}
