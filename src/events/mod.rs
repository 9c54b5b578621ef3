//! What happened and why: the history that an operator reads after an incident.

mod history;
mod probes;

use std::fmt;
use std::sync::Arc;

use clap::ValueEnum;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use self::history::History;
pub use self::history::{KEPT, Page, Query, Repeats};
use crate::clock;

/// The most bytes of a message that are kept.
const MAX_MESSAGE: usize = 2000;

/// What an event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    /// A breaker changed state.
    Breaker,
    /// The verdict on a core route turned bad, or well again.
    Core,
    /// Shedding started or stopped.
    Shedding,
    /// Core traffic alone exceeds capacity, or no longer does.
    CoreOverCapacity,
    /// A load signal went missing or came back.
    Signal,
    /// A server was ejected or returned, or a name stopped resolving.
    Server,
    /// A switch changed.
    Switch,
    /// The level changed.
    Level,
    /// The policy or a certificate was read again, or could not be.
    Reload,
    /// Something happened to the deferred queue.
    Deferred,
    /// The shared store was lost or came back.
    Cluster,
    /// The gateway started or stopped.
    Gateway,
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let word = self.to_possible_value().unwrap_or_default();
        f.pad(word.get_name())
    }
}

/// Something that happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// Its place in this replica's history. Ids rise, with gaps, and across restarts.
    pub id: u64,
    /// When it happened.
    pub time: Timestamp,
    /// What it is about.
    pub kind: EventKind,
    /// The route, upstream or switch.
    pub subject: String,
    /// What happened, in a sentence.
    pub message: String,
    /// The numbers behind it.
    pub figures: serde_json::Value,
    /// The process that recorded it.
    pub replica: String,
}

/// Where events go. Clones share one history.
#[derive(Clone, Default)]
pub struct Events(Arc<EventLog>);

#[derive(Default)]
struct EventLog {
    replica: String,
    history: Mutex<History>,
    grown: Notify,
}

/// The calendar time, as records hold it.
pub fn timestamp() -> Timestamp {
    Timestamp::try_from(clock::wall()).unwrap_or_default()
}

impl Events {
    /// The history of the process called `replica`, which continues `earlier`.
    pub fn new(replica: &str, earlier: Vec<Event>) -> Self {
        Self(Arc::new(EventLog {
            replica: replica.to_owned(),
            history: Mutex::new(History::continuing(earlier)),
            grown: Notify::new(),
        }))
    }

    /// Records an event and logs it, without waiting for anything. `subject` is the route,
    /// upstream or switch; `message` is a sentence; `figures` is a JSON object of the numbers.
    /// Figures that include an `error` make the log line a warning, whatever the kind.
    pub fn emit(
        &self,
        kind: EventKind,
        subject: &str,
        message: String,
        figures: serde_json::Value,
    ) {
        self.emit_at(timestamp(), kind, subject, message, figures);
    }

    /// Like `emit`, for something that every replica sees happen at one known time. Their records
    /// of it become one.
    pub fn emit_at(
        &self,
        time: Timestamp,
        kind: EventKind,
        subject: &str,
        mut message: String,
        figures: serde_json::Value,
    ) {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        let routine = matches!(
            kind,
            EventKind::Switch | EventKind::Level | EventKind::Reload | EventKind::Gateway
        );
        if routine && figures["error"].is_null() {
            tracing::info!(%kind, subject, %figures, "{message}");
        } else {
            tracing::warn!(%kind, subject, %figures, "{message}");
        }
        self.add(Event {
            id: 0,
            time,
            kind,
            subject: subject.to_owned(),
            message,
            figures,
            replica: self.0.replica.clone(),
        });
    }

    /// Adds another replica's event under a new id, unless the history has or has had it.
    pub fn adopt(&self, event: Event) {
        if !self.has_outgrown(event.time) {
            self.add(event);
        }
    }

    fn add(&self, event: Event) {
        let now = timestamp();
        if self.0.history.lock().push(event, now) {
            self.0.grown.notify_one();
        }
    }

    /// The events that `query` asks for.
    pub fn page(&self, query: &Query) -> Page {
        self.0.history.lock().page(query)
    }

    /// Whether events from `time` on may have made way for later ones.
    pub fn has_outgrown(&self, time: Timestamp) -> bool {
        self.0.history.lock().has_outgrown(time)
    }

    /// Waits until there is a new event. For one waiter: the one that saves them.
    pub async fn grown(&self) {
        self.0.grown.notified().await;
    }
}
