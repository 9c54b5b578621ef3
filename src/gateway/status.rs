//! The gateway at one moment: the body of `GET /api/v1/status`.

use std::net::SocketAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::guards::{breakers::BreakerStatus, shedder};
use crate::policy::{Class, Mode, Priority};
use crate::reason::FallbackKind;
use crate::state;
use crate::telemetry::Traffic;

/// The gateway at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    /// The version of corelane.
    pub version: String,
    /// When it started.
    pub started: Timestamp,
    /// Whether it wants traffic.
    pub ready: bool,
    /// Open client connections.
    pub connections: usize,
    /// The policy file.
    pub policy: PolicyStatus,
    /// Each route, by name.
    pub routes: Vec<RouteStatus>,
    /// Each upstream, by name.
    pub upstreams: Vec<UpstreamStatus>,
    /// The controller's limits and signals.
    pub overload: shedder::Report,
    /// Switches, the level, replicas and the deferred queue.
    #[serde(flatten)]
    pub state: state::Report,
}

/// How reading the policy has gone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PolicyStatus {
    /// The file.
    pub path: String,
    /// When the policy in force was read.
    pub loaded: Timestamp,
    /// Reloads that took effect.
    pub reloads: u64,
    /// Reloads that were rejected.
    pub failed_reloads: u64,
    /// Why the file as it now stands is not in force.
    pub error: Option<String>,
    /// Keys that have changed but take effect only after a restart.
    pub needs_restart: Vec<String>,
}

/// One route.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RouteStatus {
    /// Its name.
    pub name: String,
    /// Its class.
    pub class: Class,
    /// Its priority, if auxiliary.
    pub priority: Option<Priority>,
    /// Its upstream.
    pub upstream: String,
    /// Whether decisions are acted on.
    pub mode: Mode,
    /// Its switch, if auxiliary.
    pub switch: Option<String>,
    /// Whether a switch or the level has turned it off.
    pub switched_off: bool,
    /// Its requests.
    pub traffic: Traffic,
    /// Its breakers.
    pub breakers: Vec<BreakerStatus>,
    /// Its bulkhead.
    pub bulkhead: Option<BulkheadStatus>,
    /// Its fallbacks, in order.
    pub fallbacks: Vec<FallbackKind>,
    /// Its cached fallback.
    pub cache: Option<CacheStatus>,
}

/// A bulkhead.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BulkheadStatus {
    /// Requests inside.
    pub in_flight: u32,
    /// The most that may be.
    pub max_in_flight: u32,
    /// Requests waiting.
    pub queued: usize,
}

/// A cached fallback.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CacheStatus {
    /// Answers stored so far.
    pub stored: u64,
    /// Answers that could not be stored.
    pub skipped: u64,
    /// Why the last of those could not.
    pub skipped_because: Option<String>,
}

/// One upstream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UpstreamStatus {
    /// Its name.
    pub name: String,
    /// The addresses that it resolves to.
    pub servers: Vec<ServerStatus>,
    /// Its bulkhead.
    pub bulkhead: Option<BulkheadStatus>,
}

/// One server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerStatus {
    /// Its address.
    pub address: SocketAddr,
    /// Calls that are waiting for it.
    pub in_flight: u32,
    /// Whether it is being avoided.
    pub ejected: bool,
}
