//! The instruments of one route, resolved when the policy loads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use opentelemetry::metrics::BoundHistogram;

use super::facts::Facts;
use super::identity::RouteLabels;
use super::logs::RequestLogs;
use super::metrics::{LiveCounts, Push, Sheets, TrafficReport};
use super::rate_cap::RateCap;
use super::traces::Tracer;
use crate::clock;

/// What all routes have in common.
pub(super) struct CommonMeters {
    pub(super) epoch: Instant,
    pub(super) push: Option<Arc<Push>>,
    pub(super) sheets: Arc<Sheets>,
    /// The seconds of uptime when activity was last taken: a coarse clock that costs one read.
    pub(super) second: AtomicU64,
    pub(super) tracer: Option<Tracer>,
    /// How often a failed core request is written to the process's log.
    pub(super) core_failures: RateCap,
}

impl CommonMeters {
    pub(super) fn new(push: Option<Arc<Push>>, tracer: Option<Tracer>) -> Self {
        Self {
            epoch: clock::now(),
            push,
            sheets: Arc::default(),
            second: AtomicU64::new(0),
            tracer,
            core_failures: RateCap::per_second(1),
        }
    }

    pub(super) fn uptime(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.epoch)
    }
}

/// The instruments of one route.
pub struct Meters {
    pub(super) route: RouteLabels,
    pub(super) counts: Arc<LiveCounts>,
    pub(super) shared: Arc<CommonMeters>,
    pub(super) logs: RequestLogs,
    durations: OnceLock<Option<BoundHistogram<f64>>>,
}

impl Meters {
    pub(super) fn new(
        route: RouteLabels,
        counts: Arc<LiveCounts>,
        shared: &Arc<CommonMeters>,
        logs: RequestLogs,
    ) -> Self {
        Self {
            route,
            counts,
            shared: shared.clone(),
            logs,
            durations: OnceLock::new(),
        }
    }

    /// The route's traffic, as of the last [`Telemetry::collect`](super::Telemetry::collect).
    pub fn traffic(&self) -> TrafficReport {
        let tally = self.counts.tally.lock().clone();
        let traffic = tally.map(|tally| tally.traffic(self.shared.uptime(clock::now())));
        TrafficReport {
            in_flight: self.counts.in_flight.load(Relaxed),
            ..traffic.unwrap_or_default()
        }
    }

    /// Counts a request that was answered or left at `now`, after `took`.
    pub(super) fn count(&self, facts: Facts, took: Duration, now: Instant) {
        // Refusals take no time, and would make a drowning route look fast.
        let latency = facts.admitted().then_some(took);
        // A long response is settled at its end, well after `now`.
        let second = Duration::from_secs(self.shared.second.load(Relaxed));
        let uptime = self.shared.uptime(now).max(second);
        (self.shared.sheets).write(&self.counts, |tally| tally.add(facts, latency, uptime));
        if let (Some(push), Some(latency)) = (&self.shared.push, latency)
            && let Some(durations) = self
                .durations
                .get_or_init(|| push.durations(&self.route.labels()))
        {
            durations.record(latency.as_secs_f64());
        }
    }
}
