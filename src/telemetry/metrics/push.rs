//! Metrics over OTLP.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, BoundHistogram, Histogram, Meter, MeterProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{self as sdk, InstrumentKind, SdkMeterProvider, Stream};

use super::{BUCKETS, DURATION, DURATION_HELP, Instrument, Reader};
use crate::telemetry::otlp::Env;
use crate::telemetry::rejection::Rejections;

/// The series that a metric may have beside those of the routes at the start.
const SPARE_SERIES: usize = 2000;

/// Exists only when metrics are pushed.
pub(in crate::telemetry) struct Push {
    provider: SdkMeterProvider,
    meter: Meter,
    routes: Arc<OnceLock<usize>>,
    /// The SDK cannot be handed buckets, so it gets each latency as well.
    durations: OnceLock<Histogram<f64>>,
}

impl Push {
    pub(in crate::telemetry) fn new(env: &Env) -> anyhow::Result<Option<Self>> {
        let Some(exporter) = env.metric_exporter()? else {
            return Ok(None);
        };
        let routes = Arc::<OnceLock<usize>>::default();
        let known = routes.clone();
        // The SDK allocates for its whole limit at once, so that cannot simply be huge.
        let limit = move |instrument: &sdk::Instrument| {
            let counts = instrument.kind() == InstrumentKind::ObservableCounter;
            let of_routes = known.get()? * if counts { 8 } else { 2 };
            let stream = Stream::builder().with_cardinality_limit(SPARE_SERIES + of_routes);
            stream.build().ok()
        };
        let provider = SdkMeterProvider::builder()
            .with_resource(env.resource())
            .with_periodic_exporter(LoggingExporter(exporter, Rejections::of("data points")))
            .with_view(limit)
            .build();
        Ok(Some(Self {
            meter: provider.meter("corelane"),
            provider,
            routes,
            durations: OnceLock::new(),
        }))
    }

    pub(super) fn make_room_for(&self, routes: usize) {
        let _ = self.routes.set(routes);
        let durations = self.meter.f64_histogram(DURATION).with_unit("s");
        let durations = durations.with_description(DURATION_HELP);
        let _ = self
            .durations
            .set(durations.with_boundaries(BUCKETS.into()).build());
    }

    pub(in crate::telemetry) fn durations(
        &self,
        labels: &[(&'static str, &str)],
    ) -> Option<BoundHistogram<f64>> {
        Some(self.durations.get()?.bind(&attributes(labels)))
    }

    pub(super) fn export(&self, instrument: Instrument, read: Reader) {
        let read = move |series: &dyn AsyncInstrument<f64>| {
            read(&mut |value, labels| series.observe(value, &attributes(labels)));
        };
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

    pub(in crate::telemetry) fn shutdown(&self) {
        let _ = self.provider.shutdown();
    }
}

/// Logs what the collector rejects.
struct LoggingExporter(opentelemetry_otlp::MetricExporter, Rejections);

impl PushMetricExporter for LoggingExporter {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        self.1.during(self.0.export(metrics)).await.0
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> sdk::Temporality {
        self.0.temporality()
    }
}

fn attributes(labels: &[(&'static str, &str)]) -> Vec<KeyValue> {
    let attribute = |&(key, value): &(_, &str)| KeyValue::new(key, value.to_owned());
    labels.iter().map(attribute).collect()
}
