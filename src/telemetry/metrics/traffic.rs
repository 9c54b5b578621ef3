//! One route's counts.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::recent::{Recent, Window};
use super::{Activity, BUCKETS};
use crate::reason::{FallbackKind, Reason};
use crate::telemetry::facts::{Facts, is_failure};

/// One route's traffic, as `status` shows it. Counts run from the start of the process, and
/// "recent" means the last five seconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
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

/// Counts since the start, indexed by discriminant.
#[derive(Clone, Copy, Default)]
pub(super) struct Counters {
    pub(super) endings: [u64; 5],
    pub(super) causes: [u64; Reason::ALL.len()],
    pub(super) would_refuse: [u64; Reason::ALL.len()],
    pub(super) fallbacks: [u64; FallbackKind::ALL.len()],
    /// Latencies by bucket, and their sum.
    pub(super) durations: [u64; BUCKETS.len() + 1],
    pub(super) seconds: f64,
}

/// All that is counted for one route.
#[derive(Clone, Default)]
pub(in crate::telemetry) struct Tally {
    pub(super) counters: Counters,
    last_refusal: Option<Reason>,
    window: Window,
    /// Since it was last taken.
    activity: Activity,
}

impl Tally {
    /// Counts a request that was settled in `second` of the uptime.
    pub(in crate::telemetry) fn add(
        &mut self,
        facts: Facts,
        latency: Option<Duration>,
        second: u64,
    ) {
        let counters = &mut self.counters;
        counters.endings[facts.ending() as usize] += 1;
        if let Some(reason) = facts.cause() {
            counters.causes[reason as usize] += 1;
        }
        if let Some(reason) = facts.would_refuse {
            counters.would_refuse[reason as usize] += 1;
        }
        if let Some(kind) = facts.fallback {
            counters.fallbacks[kind as usize] += 1;
        }
        if let Some(seconds) = latency.map(|latency| latency.as_secs_f64()) {
            counters.durations[BUCKETS.partition_point(|&bound| bound < seconds)] += 1;
            counters.seconds += seconds;
        }
        if facts.refused() {
            self.last_refusal = facts.reason;
        }
        self.window.add(facts, latency, second);
        self.activity.count(facts, latency);
    }

    pub(in crate::telemetry) fn take_activity(&mut self) -> Option<Activity> {
        (self.activity.outcomes.total() > 0).then(|| std::mem::take(&mut self.activity))
    }

    pub(in crate::telemetry) fn traffic(&self, uptime: Duration) -> Traffic {
        let counters = &self.counters;
        let [ok, failed, refused, fallback, abandoned] = counters.endings;
        let (failures, refusals) =
            counted(Reason::ALL, counters.causes).partition(|&(reason, _)| is_failure(reason));
        Traffic {
            totals: Totals {
                ok,
                failed,
                refused,
                fallback,
                abandoned,
            },
            refusals,
            last_refusal: self.last_refusal,
            failures,
            would_refuse: counted(Reason::ALL, counters.would_refuse).collect(),
            fallbacks: counted(FallbackKind::ALL, counters.fallbacks).collect(),
            ..self.window.traffic(uptime)
        }
    }
}

fn counted<K, const N: usize>(keys: [K; N], counts: [u64; N]) -> impl Iterator<Item = (K, u64)> {
    keys.into_iter().zip(counts).filter(|&(_, count)| count > 0)
}
