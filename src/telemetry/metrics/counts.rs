//! One route's counts.

use std::iter::zip;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use parking_lot::Mutex;

use super::recent::RecentSeconds;
use super::{Activity, BUCKETS, Totals, TrafficReport};
use crate::reason::{FallbackKind, Reason};
use crate::telemetry::facts::{Facts, is_failure};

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

/// The counts of one route, which outlive a reload.
#[derive(Default)]
pub(in crate::telemetry) struct LiveCounts {
    pub(in crate::telemetry) in_flight: AtomicU32,
    /// Made by the first request, so that an idle route costs almost nothing.
    pub(in crate::telemetry) tally: Mutex<Option<Box<RouteTally>>>,
}

/// All that is counted for one route.
#[derive(Clone, Default)]
pub(in crate::telemetry) struct RouteTally {
    pub(super) counters: Counters,
    /// With the uptime at which it was.
    last_refusal: Option<(Duration, Reason)>,
    window: RecentSeconds,
    /// Since it was last taken.
    activity: Activity,
}

impl RouteTally {
    /// Counts a request that was settled at `uptime`.
    pub(in crate::telemetry) fn add(
        &mut self,
        facts: Facts,
        latency: Option<Duration>,
        uptime: Duration,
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
            self.last_refusal = facts.reason.map(|reason| (uptime, reason));
        }
        self.window.add(facts, latency, uptime.as_secs());
        self.activity.count(facts, latency);
    }

    /// Counts all the requests of `other`.
    pub(super) fn merge(&mut self, other: &Self) {
        let (own, more) = (&mut self.counters, &other.counters);
        let add = |own: &mut [u64], more: &[u64]| {
            zip(own, more).for_each(|(own, more)| *own += more);
        };
        add(&mut own.endings, &more.endings);
        add(&mut own.causes, &more.causes);
        add(&mut own.would_refuse, &more.would_refuse);
        add(&mut own.fallbacks, &more.fallbacks);
        add(&mut own.durations, &more.durations);
        own.seconds += more.seconds;
        self.last_refusal = self.last_refusal.max(other.last_refusal);
        self.window.merge(&other.window);
        self.activity.add(&other.activity);
    }

    pub(in crate::telemetry) fn take_activity(&mut self) -> Option<Activity> {
        (self.activity.outcomes.total() > 0).then(|| std::mem::take(&mut self.activity))
    }

    pub(in crate::telemetry) fn traffic(&self, uptime: Duration) -> TrafficReport {
        let counters = &self.counters;
        let [ok, failed, refused, fallback, abandoned] = counters.endings;
        let (failures, refusals) =
            counted(Reason::ALL, counters.causes).partition(|&(reason, _)| is_failure(reason));
        TrafficReport {
            totals: Totals {
                ok,
                failed,
                refused,
                fallback,
                abandoned,
            },
            refusals,
            last_refusal: self.last_refusal.map(|(_, reason)| reason),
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
