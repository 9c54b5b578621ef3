//! What a collector rejects while it answers with a success. The OTLP exporter tells of that only
//! in its own log, so each export runs with a subscriber that listens for it.

use std::fmt::Debug;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::field::{Field, Visit};
use tracing::instrument::WithSubscriber;
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};

/// How much of a collector's reason is logged.
const MAX_REASON: usize = 300;

/// Listens to the exports of one signal, which run one at a time.
#[derive(Debug)]
pub(super) struct Rejections {
    /// What is exported, in the plural.
    items: &'static str,
    listener: Dispatch,
    heard: SharedRejection,
    /// The reason that was logged last.
    logged: Mutex<Option<String>>,
}

#[derive(Clone, Debug, Default)]
struct SharedRejection(Arc<Mutex<Rejection>>);

#[derive(Debug, Default)]
struct Rejection {
    count: u64,
    reason: String,
}

impl Rejections {
    pub(super) fn of(items: &'static str) -> Self {
        let heard = SharedRejection::default();
        let listener = tracing_subscriber::registry().with(LevelFilter::WARN);
        Self {
            items,
            listener: listener.with(heard.clone()).into(),
            heard,
            logged: Mutex::default(),
        }
    }

    /// The result of `export`, and how many items were rejected. A run of rejections for one reason
    /// is logged once.
    pub(super) async fn during<T>(&self, export: impl Future<Output = T>) -> (T, u64) {
        let result = export.with_subscriber(self.listener.clone()).await;
        let Rejection { count, reason } = std::mem::take(&mut *self.heard.0.lock());
        let mut logged = self.logged.lock();
        if count > 0 && logged.as_ref() != Some(&reason) {
            tracing::warn!("the collector rejected {count} {}: {reason:?}", self.items);
        }
        *logged = (count > 0).then_some(reason);
        (result, count)
    }
}

impl<S: Subscriber> Layer<S> for SharedRejection {
    fn on_event(&self, event: &Event, _: Context<S>) {
        if event.metadata().name().ends_with(".PartialSuccess") {
            event.record(&mut *self.0.lock());
        }
    }
}

impl Visit for Rejection {
    fn record_i64(&mut self, field: &Field, value: i64) {
        if field.name().starts_with("rejected_") {
            self.count = value.try_into().unwrap_or(0);
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "error_message" {
            self.reason = value.chars().take(MAX_REASON).collect();
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}
