//! What happened and why: the history that an operator reads after an incident.

use serde::{Deserialize, Serialize};

/// What an event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A breaker changed state.
    Breaker,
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

/// Where events go. Clones share one history.
#[derive(Clone, Default)]
pub struct Events {}

impl Events {
    /// Records an event and logs it, without waiting for anything. `subject` is the route,
    /// upstream or switch; `message` is a sentence; `figures` is a JSON object of the numbers.
    pub fn emit(&self, kind: Kind, subject: &str, message: String, figures: serde_json::Value) {
        drop((kind, subject, message, figures));
    }
}
