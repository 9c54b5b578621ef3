//! What outlives a process: switches, events and deferred requests, in the state folder or Redis.

mod report;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};

pub use self::report::*;
use crate::events::Events;
use crate::policy::Policy;

/// The gateway's lasting state.
pub struct State {
    folder: PathBuf,
    events: Events,
}

/// One switch, with the level taken into account.
pub struct Switch {}

/// A request to deliver later, exactly as the upstream is to get it.
#[derive(Clone, Debug)]
pub struct Parcel {
    /// Its route.
    pub route: String,
    /// Its method.
    pub method: Method,
    /// The path and query, already rewritten.
    pub target: http::uri::PathAndQuery,
    /// The headers, with `Host`. The queue adds `Idempotency-Key` if the client sent none.
    pub headers: HeaderMap,
    /// The whole body.
    pub body: Bytes,
    /// The `traceparent` of the span that accepted it.
    pub accepted_in: Option<String>,
}

/// Why a request was not deferred.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotStored(String);

/// Why a delivery cannot start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// The policy no longer has the route.
    NoRoute,
    /// The route is shed, open, full or switched off.
    Refused,
    /// No connection could be made.
    Unreachable,
}

/// What became of a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The upstream answered.
    Answered(StatusCode),
    /// It certainly was not processed.
    NeverSent,
    /// It may have been processed.
    Unknown,
}

/// Carries deferred requests to upstreams. The proxy is one; the queue's tests have another.
pub trait Courier {
    /// An admitted call with an open connection, on which nothing has been sent.
    type Call;

    /// Whether the route says `idempotent: true`.
    fn is_idempotent(&self, route: &str) -> bool;

    /// Passes the route's admission and connects.
    fn connect(&self, route: &str) -> impl Future<Output = Result<Self::Call, Hold>>;

    /// Sends the request once, within the route's timeout.
    fn send(&self, call: Self::Call, parcel: Parcel) -> impl Future<Output = Fate>;
}

impl State {
    /// Locks and opens the state folder, and learns the cluster's switches if there is one.
    /// Called on the control runtime, where it spawns its own background work.
    pub async fn open(policy: &Policy) -> anyhow::Result<Arc<Self>> {
        let folder = policy.path(policy.state_dir.as_deref().unwrap_or(Path::new("state")));
        std::fs::create_dir_all(&folder)?;
        Ok(Arc::new(Self {
            folder,
            events: Events::default(),
        }))
    }

    /// The state folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The history.
    pub fn events(&self) -> &Events {
        &self.events
    }

    /// Applies a policy, at the start and on each reload.
    pub fn configure(&self, _policy: &Policy) {}

    /// The switch called `name`. Asked once per load, after `configure`.
    pub fn switch(&self, _name: &str) -> Switch {
        Switch {}
    }

    /// How many replicas are live, this one included. One atomic read.
    pub fn replicas(&self) -> u32 {
        1
    }

    /// Stores a request durably and returns its id. Callable from any runtime.
    pub async fn defer(&self, _parcel: Parcel) -> Result<String, NotStored> {
        Err(NotStored("no queue".into()))
    }

    /// Delivers deferred requests until `stop` is cancelled, then finishes the deliveries under
    /// way and returns. Runs on a single-threaded runtime, where `spawn_local` works.
    pub async fn deliver(
        self: Arc<Self>,
        _courier: impl Courier + 'static,
        _stop: tokio_util::sync::CancellationToken,
    ) {
    }

    /// The current state. It waits for nothing.
    pub fn report(&self) -> Report {
        Report::default()
    }

    /// Flushes events and leaves the cluster, quickly even if Redis is down.
    pub async fn close(&self) {}
}

impl Switch {
    /// Whether it is off. One atomic read.
    pub fn is_off(&self) -> bool {
        false
    }
}
