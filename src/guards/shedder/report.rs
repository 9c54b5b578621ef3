//! What the controller sees and does, as `status`, the console and the metrics show it.
//!
//! Times are in seconds and shares run from 0 to 1. A figure that is not known is `None`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::station::Station;
use super::{Lane, Shedder};
pub use crate::admission::overload::{Cause, Signal};
use crate::admission::overload::{Ceilings, Seconds};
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

impl Shedder {
    /// The current limits and signals. It takes time in proportion to the number of routes.
    pub fn report(&self) -> Report {
        let now = self.entrance.now();
        let (last_second, experimenting) = {
            let controller = self.controller.lock();
            (controller.last_second(now), controller.is_experimenting())
        };
        let layout = self.layout.lock();
        let upstream =
            |(name, station): (&String, &Arc<Station>)| (name.clone(), station.report(now));
        let upstreams: BTreeMap<_, _> = layout.stations.iter().map(upstream).collect();
        let lanes = layout.lanes.iter();
        let routes = lanes
            .map(|(name, lanes)| (name.clone(), lanes[0].1.report(now)))
            .collect();
        let host = *self.host.lock();
        let signals = Signals {
            response_time_seconds: last_second.response_time(),
            in_flight: upstreams.values().map(|upstream| upstream.in_flight).sum(),
            rps: last_second.started.into(),
            cpu: host.cpu,
            load: host.load,
            cpu_pressure: host.pressure,
            cpu_throttled: host.throttled,
            scheduling_delay_seconds: self.slowest_worker().delay.as_secs_f64(),
            swamped: self.entrance.ceilings(|ceilings| ceilings.swamped(now)),
        };
        Report {
            ceilings: self
                .entrance
                .ceilings(|ceilings| signals.against(ceilings, now)),
            signals,
            experimenting,
            upstreams,
            routes,
        }
    }
}

impl Signals {
    fn against(&self, ceilings: &Ceilings, now: Seconds) -> Vec<CeilingReport> {
        let maxima = ceilings.maxima();
        let (in_flight, rps) = (maxima.in_flight.map(f64::from), maxima.rps.map(f64::from));
        let all = [
            ("cpu", Signal::CpuCeiling, maxima.cpu, self.cpu),
            ("load", Signal::LoadCeiling, maxima.load, self.load),
            (
                "rt",
                Signal::RtCeiling,
                maxima.response_time,
                self.response_time_seconds,
            ),
            (
                "in_flight",
                Signal::InFlightCeiling,
                in_flight,
                Some(self.in_flight.into()),
            ),
            ("rps", Signal::RpsCeiling, rps, Some(self.rps)),
        ];
        let set = all
            .into_iter()
            .filter_map(|(name, signal, ceiling, value)| {
                Some(CeilingReport {
                    name: name.to_owned(),
                    ceiling: ceiling?,
                    value,
                    shedding: ceilings.is_shedding(signal, now),
                })
            });
        set.collect()
    }
}

impl Station {
    fn report(&self, now: Seconds) -> UpstreamReport {
        let state = self.state.lock();
        let view = state.law.view(now);
        UpstreamReport {
            limit: view.limit,
            in_flight: view.in_flight,
            queued: view.queued,
            shedding: !view.shed.is_empty(),
            shed_priorities: view.shed,
            cause: view.cause,
            core_over_capacity: view.core_over_capacity,
            utilization: view.utilization,
            signal_problem: state.reports.problem(),
        }
    }
}

impl Lane {
    fn report(&self, now: Seconds) -> RouteReport {
        let view = self.0.station.state.lock().law.lane_view(self.0.id, now);
        RouteReport {
            baseline_seconds: view.baseline,
            response_time_seconds: view.response_time,
            in_flight: view.in_flight,
            contained: view.contained,
            shedding: view.shedding,
        }
    }
}
