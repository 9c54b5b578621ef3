//! Hands finished spans to the SDK's batch thread, and keeps count of those that get no further.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor,
};

use crate::telemetry::rejection::Rejections;

/// The most spans that wait for the collector. Further ones are dropped.
const MAX_WAITING: usize = 4096;

pub(super) struct Outbox {
    processor: BatchSpanProcessor,
    counts: Arc<ExportCounts>,
}

#[derive(Debug, Default)]
struct ExportCounts {
    waiting: AtomicUsize,
    dropped: AtomicU64,
    failing: AtomicBool,
}

impl Outbox {
    pub(super) fn new(mut exporter: opentelemetry_otlp::SpanExporter, resource: &Resource) -> Self {
        exporter.set_resource(resource);
        let counts = Arc::<ExportCounts>::default();
        let config = BatchConfigBuilder::default().with_max_queue_size(MAX_WAITING);
        Self {
            processor: BatchSpanProcessor::new(
                Counted(exporter, counts.clone(), Rejections::of("spans")),
                config.build(),
            ),
            counts,
        }
    }

    /// Never waits. The SDK would drop the span too, but without a count that can be read.
    pub(super) fn send(&self, span: SpanData) {
        let take_place = |waiting| (waiting < MAX_WAITING).then_some(waiting + 1);
        if self
            .counts
            .waiting
            .fetch_update(Relaxed, Relaxed, take_place)
            .is_ok()
        {
            self.processor.on_end(span);
        } else {
            self.counts.dropped.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn dropped(&self) -> u64 {
        self.counts.dropped.load(Relaxed)
    }

    pub(super) fn shutdown(&self) {
        let _ = self.processor.shutdown();
    }
}

/// Logs when the collector is lost and when it is back, where the SDK would log every batch.
#[derive(Debug)]
struct Counted(
    opentelemetry_otlp::SpanExporter,
    Arc<ExportCounts>,
    Rejections,
);

impl SpanExporter for Counted {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let (Self(exporter, counts, rejections), spans) = (self, batch.len());
        let (result, rejected) = rejections.during(exporter.export(batch)).await;
        counts
            .dropped
            .fetch_add(rejected.min(spans as u64), Relaxed);
        counts.waiting.fetch_sub(spans, Relaxed);
        if result.is_err() {
            counts.dropped.fetch_add(spans as u64, Relaxed);
        }
        match (counts.failing.swap(result.is_err(), Relaxed), result) {
            (false, Err(error)) => tracing::error!("spans are being dropped: {error}"),
            (true, Ok(())) => tracing::info!("the collector takes spans again"),
            _ => {}
        }
        Ok(())
    }
}
