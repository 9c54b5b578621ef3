//! One route's figures, as `status` shows them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::reason::{FallbackKind, Reason};

/// One route's traffic, as `status` shows it. Counts run from the start of the process, and
/// "recent" means the last five seconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TrafficReport {
    /// Requests whose response has not ended.
    pub in_flight: u32,
    /// Requests a second, recently, whatever became of them.
    pub rate: f64,
    /// Parts of that rate.
    pub recent: Recent,
    /// The median time to the response headers of recent admitted requests, in milliseconds.
    pub p50_ms: Option<f64>,
    /// The 99th percentile of the same.
    pub p99_ms: Option<f64>,
    /// Requests by what the client got.
    pub totals: Totals,
    /// Requests that the gateway refused, whether or not a fallback answered.
    pub refusals: BTreeMap<Reason, u64>,
    /// The reason of the latest of those.
    pub last_refusal: Option<Reason>,
    /// Requests whose upstream failed, whether or not a fallback answered.
    pub failures: BTreeMap<Reason, u64>,
    /// Requests that shadow mode let through, and enforcing would have refused.
    pub would_refuse: BTreeMap<Reason, u64>,
    /// Requests that a fallback answered.
    pub fallbacks: BTreeMap<FallbackKind, u64>,
}

/// Requests by what the client got. Each is in exactly one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// The upstream's answer, which was not a failure.
    pub ok: u64,
    /// The upstream's failure, or the gateway's 502 or 504.
    pub failed: u64,
    /// The gateway's refusal.
    pub refused: u64,
    /// A fallback's answer.
    pub fallback: u64,
    /// Nothing, since it left first.
    pub abandoned: u64,
}

/// Requests a second, recently. One request can be in several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recent {
    /// Let through to the upstream.
    pub admitted: f64,
    /// Turned away by a guard or a switch, whether or not a fallback answered.
    pub shed: f64,
    /// Failed by the upstream, whether or not a fallback answered.
    pub failed: f64,
    /// Answered by a fallback.
    pub fallback: f64,
    /// Left by the client before the answer.
    pub abandoned: f64,
    /// Let through only because of shadow mode.
    pub would_refuse: f64,
}
