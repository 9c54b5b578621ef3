//! What the controller sees and does, as `status`, the console and the metrics show it.
//!
//! Times are in seconds and shares run from 0 to 1. A figure that is not known is `None`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::announce::at_fault;
use super::upstream_control::UpstreamControl;
use super::{HeldBack, Lane, PRIORITIES, Shedder};
pub use crate::admission::overload::{Cause, Signal};
use crate::admission::overload::{Ceilings, EndpointView, Seconds};
use crate::policy::Priority;

/// An endpoint with fewer requests a second than this has had none lately.
const IDLE_RATE: f64 = 0.01;

/// The controller at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OverloadReport {
    /// The whole replica's signals.
    pub signals: Signals,
    /// The `system` ceilings that the policy sets.
    pub ceilings: Vec<CeilingReport>,
    /// Whether some limit is lowered for a moment, to tell queueing from a slower service.
    pub experimenting: bool,
    /// Every upstream, by name.
    pub upstreams: BTreeMap<String, UpstreamReport>,
    /// Every route, by name.
    pub routes: BTreeMap<String, RouteReport>,
}

/// The signals of the whole replica.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
    /// Set while the gateway holds auxiliary requests back because one of its workers is behind.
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
pub struct UpstreamReport {
    /// Auxiliary requests start while fewer than this are in flight. Usually there is no limit.
    pub limit: Option<f64>,
    /// Requests waiting for its response headers.
    pub in_flight: u32,
    /// Requests waiting for a slot.
    pub queued: u32,
    /// Whether requests to it were shed in the last two seconds.
    pub shedding: bool,
    /// The priorities of those requests, lowest first.
    pub shed_priorities: Vec<Priority>,
    /// The figure that started the shedding, or that is behind a limit which sheds nothing.
    pub cause: Option<Cause>,
    /// The endpoint at fault: the one that is held back alone, or that asks most of the limit.
    pub at_fault: Option<AtFault>,
    /// The response time that the limit is holding now.
    pub holding: Option<Cause>,
    /// Whether the limit is lowered for a moment, to tell queueing from a slower service.
    pub experimenting: bool,
    /// The callers whose requests are refused most.
    pub held_back: Vec<HeldBack>,
    /// Whether core traffic alone exceeds its capacity.
    pub core_over_capacity: bool,
    /// The utilisation that it reports, while the report is fresh.
    pub utilization: Option<f64>,
    /// Why its load reports are being ignored.
    pub signal_problem: Option<String>,
}

/// An endpoint that is to blame.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AtFault {
    /// Its route.
    pub route: String,
    /// Its method and the shape of its path.
    pub endpoint: String,
}

/// One route, on the way to its own upstream.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RouteReport {
    /// The typical response time of its busiest endpoint when nothing queues.
    pub baseline_seconds: Option<f64>,
    /// The same over that endpoint's last few answers.
    pub response_time_seconds: Option<f64>,
    /// The work that one of its requests is: their mean time when nothing queues.
    pub work_seconds: Option<f64>,
    /// Calls that the service is taken to be working on.
    pub in_flight: u32,
    /// Whether one of its endpoints is held back because its own requests hang or hold the service.
    pub contained: bool,
    /// Whether its requests were shed in the last two seconds.
    pub shedding: bool,
    /// Its endpoints: those in trouble, then the busiest.
    pub endpoints: Vec<EndpointReport>,
}

/// One endpoint of a route.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EndpointReport {
    /// Its method and the shape of its path, such as `GET /users/{id}/orders`.
    pub shape: String,
    /// Its requests a second, lately.
    pub rate: f64,
    /// Its typical response time when nothing queues.
    pub baseline_seconds: Option<f64>,
    /// Its typical response time over its last few answers.
    pub response_time_seconds: Option<f64>,
    /// Calls that the service is taken to be working on.
    pub in_flight: u32,
    /// The most calls that it may have, while its trouble is its own.
    pub cap: Option<f64>,
    /// Whether its upstream's limit, when there is one, counts and holds its calls.
    pub shares_limit: bool,
    /// Whether its requests were shed in the last two seconds.
    pub shedding: bool,
}

impl Shedder {
    /// The current limits and signals. It takes time in proportion to the number of routes.
    pub fn report(&self) -> OverloadReport {
        let now = self.replica.now();
        let last_second = self.controller.lock().last_second(now);
        let layout = self.layout.lock();
        let upstream =
            |(name, control): (&String, &Arc<UpstreamControl>)| (name.clone(), control.report(now));
        let upstreams: BTreeMap<_, _> = layout.controls.iter().map(upstream).collect();
        let lanes = layout.lanes.iter();
        let routes = lanes
            .map(|(name, lanes)| (name.clone(), lanes[0].1.report(now)))
            .collect();
        let host = *self.host.lock();
        let workers: Vec<_> = self
            .workers
            .lock()
            .iter()
            .map(|pace| pace.report(now))
            .collect();
        let delay = workers.iter().map(|(delay, _)| *delay).max();
        let signals = Signals {
            response_time_seconds: last_second.response_time(),
            in_flight: upstreams.values().map(|upstream| upstream.in_flight).sum(),
            rps: last_second.started.into(),
            cpu: host.cpu,
            load: host.load,
            cpu_pressure: host.pressure,
            cpu_throttled: host.throttled,
            scheduling_delay_seconds: delay.unwrap_or_default().as_secs_f64(),
            swamped: workers.iter().find_map(|(_, cause)| *cause),
        };
        OverloadReport {
            ceilings: self
                .replica
                .ceilings(|ceilings| signals.against(ceilings, now)),
            signals,
            experimenting: upstreams.values().any(|upstream| upstream.experimenting),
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

impl UpstreamControl {
    fn report(&self, now: Seconds) -> UpstreamReport {
        let mut state = self.state.lock();
        let held_back = state.refusals.heaviest(now);
        let view = state.law.view(now);
        let fault = view
            .reason
            .as_ref()
            .and_then(|shed| at_fault(shed, &state.routes));
        UpstreamReport {
            limit: view.limit,
            in_flight: view.in_flight,
            queued: view.queued,
            shedding: !view.shed.is_empty(),
            shed_priorities: view
                .shed
                .iter()
                .filter_map(|rank| PRIORITIES.get(*rank as usize).copied())
                .collect(),
            cause: view.reason.as_ref().map(|shed| shed.cause),
            at_fault: fault.map(|(route, endpoint)| AtFault {
                route: route.to_owned(),
                endpoint: endpoint.to_owned(),
            }),
            holding: view.holding,
            experimenting: view.experimenting,
            held_back,
            core_over_capacity: view.core_over_capacity,
            utilization: view.utilization,
            signal_problem: state.reports.problem(),
        }
    }
}

impl Lane {
    fn report(&self, now: Seconds) -> RouteReport {
        let mut views: Vec<_> = self
            .0
            .control
            .state
            .lock()
            .law
            .endpoints(self.0.id, now)
            .collect();
        views.sort_by(|a, b| b.rate.total_cmp(&a.rate));
        let busiest = views.iter().find(|view| view.baseline.is_some());
        let (baseline_seconds, response_time_seconds) =
            busiest.map_or((None, None), |view| (view.baseline, view.response_time));
        let is_contained =
            |view: &EndpointView| view.contained || (view.shedding && view.cap.is_some());
        views.sort_by_key(|view| (!is_contained(view), !view.shedding));
        RouteReport {
            baseline_seconds,
            response_time_seconds,
            work_seconds: mean_cost(&views),
            in_flight: views.iter().map(|view| view.busy).sum(),
            contained: views.iter().any(is_contained),
            shedding: views.iter().any(|view| view.shedding),
            endpoints: views.into_iter().map(EndpointReport::from).collect(),
        }
    }
}

/// By their recent rates, or if the route has been idle or off, by their requests so far.
fn mean_cost(views: &[EndpointView]) -> Option<f64> {
    let is_idle = views.iter().all(|view| view.rate < IDLE_RATE);
    let (mut work, mut requests) = (0.0, 0.0);
    for view in views {
        let Some(cost) = view.cost else { continue };
        let weight = if is_idle {
            view.requests as f64
        } else {
            view.rate
        };
        (work, requests) = (work + weight * cost, requests + weight);
    }
    (requests > 0.0).then(|| work / requests)
}

impl From<EndpointView> for EndpointReport {
    fn from(view: EndpointView) -> Self {
        Self {
            shape: view.shape.text.to_string(),
            rate: view.rate,
            baseline_seconds: view.baseline,
            response_time_seconds: view.response_time,
            in_flight: view.busy,
            cap: view.cap,
            shares_limit: view.member,
            shedding: view.shedding,
        }
    }
}
