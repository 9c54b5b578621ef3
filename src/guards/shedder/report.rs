//! What the controller sees and does, as `status`, the console and the metrics show it.
//!
//! Times are in seconds and shares run from 0 to 1. A figure that is not known is `None`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use crate::admission::overload::{Cause, Signal};
use crate::policy::Priority;

/// The controller at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The whole replica's signals.
    pub signals: Signals,
    /// The `system` ceilings that the policy sets.
    pub ceilings: Vec<CeilingReport>,
    /// Whether limits are lowered for a moment, to tell queueing from a slower service.
    pub experimenting: bool,
    /// Every upstream, by name.
    pub upstreams: BTreeMap<String, UpstreamReport>,
    /// Every route, by name.
    pub routes: BTreeMap<String, RouteReport>,
}

/// The signals of the whole replica.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Signals {
    /// The mean upstream response time over the last second.
    pub response_time_seconds: Option<f64>,
    /// Requests waiting for an upstream's response headers.
    pub in_flight: u32,
    /// Requests admitted in the last second.
    pub rps: f64,
    /// The share in use of the CPU that the gateway may use.
    pub cpu: Option<f64>,
    /// The one-minute load average per core.
    pub load: Option<f64>,
    /// The share of time in which the gateway's cgroup waited for a CPU.
    pub cpu_pressure: Option<f64>,
    /// The share of its cgroup's periods in which the gateway was throttled.
    pub cpu_throttled: Option<f64>,
    /// How long a task that is ready waits for the busiest worker.
    pub scheduling_delay_seconds: f64,
    /// Set while the gateway holds auxiliary requests back because its own workers are behind.
    pub swamped: Option<Cause>,
}

/// One `system` ceiling.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CeilingReport {
    /// Its key in the policy: `cpu`, `load`, `rt`, `in_flight` or `rps`.
    pub name: String,
    /// The ceiling.
    pub ceiling: f64,
    /// The signal's value, in the same unit.
    pub value: Option<f64>,
    /// Whether it is shedding.
    pub shedding: bool,
}

/// One upstream.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UpstreamReport {
    /// Auxiliary requests start while fewer than this are in flight. Usually there is no limit.
    pub limit: Option<f64>,
    /// Requests waiting for its response headers.
    pub in_flight: u32,
    /// Auxiliary requests waiting for a slot.
    pub queued: u32,
    /// Whether requests to it were shed in the last two seconds.
    pub shedding: bool,
    /// The priorities of those requests, lowest first.
    pub shed_priorities: Vec<Priority>,
    /// The signal that set the limit, or that is shedding without one.
    pub cause: Option<Cause>,
    /// Whether core traffic alone exceeds its capacity.
    pub core_over_capacity: bool,
    /// The utilisation that it reports, while the report is fresh.
    pub utilization: Option<f64>,
    /// Why its load reports are being ignored.
    pub signal_problem: Option<String>,
}

/// One route, on the way to its own upstream.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RouteReport {
    /// Its typical response time when nothing queues.
    pub baseline_seconds: Option<f64>,
    /// Its typical response time over its last few answers.
    pub response_time_seconds: Option<f64>,
    /// Requests waiting for response headers.
    pub in_flight: u32,
    /// Whether it is held back because its own requests hang.
    pub contained: bool,
    /// Whether its requests were shed in the last two seconds.
    pub shedding: bool,
}
