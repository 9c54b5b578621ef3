//! A scenario as data: services, their traffic over time, and what must come of it.

use std::collections::BTreeMap;

use corelane::admission::overload::{Maxima, Rank, Seconds};
use corelane::policy::Priority;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scenario {
    pub(crate) pools: BTreeMap<String, Pool>,
    /// The pool behind each upstream that is not named after one.
    #[serde(default)]
    pub(crate) upstreams: BTreeMap<String, String>,
    pub(crate) routes: BTreeMap<String, Route>,
    pub(crate) phases: Vec<Phase>,
    pub(crate) expect: Vec<Expectation>,
    /// Gateways that share the traffic and nothing else.
    #[serde(default = "one")]
    pub(crate) replicas: usize,
    /// Seconds after which a client hangs up.
    #[serde(default = "two")]
    pub(crate) patience: Seconds,
    /// The mean seconds between pauses of the whole machine, each of 30 to 100 ms.
    pub(crate) stall_every: Option<Seconds>,
    #[serde(default)]
    pub(crate) system: System,
    /// Whether every auxiliary route is in shadow mode.
    #[serde(default)]
    pub(crate) shadow: bool,
}

fn one() -> usize {
    1
}

fn two() -> f64 {
    2.0
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pool {
    pub(crate) workers: u32,
    /// Whether all requests run at once on shared cores, where the default is a queue for threads.
    #[serde(default)]
    pub(crate) shared_cpu: bool,
    /// Whether it reports the share of its workers that were busy in the last second.
    #[serde(default)]
    pub(crate) reports: bool,
    /// Whether the gateway runs on the same processors, and so measures that share as its CPU.
    #[serde(default)]
    pub(crate) hosts_gateway: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct System {
    cpu: Option<f64>,
    load: Option<f64>,
    rt: Option<Seconds>,
    in_flight: Option<u32>,
    rps: Option<u32>,
}

impl From<System> for Maxima {
    fn from(system: System) -> Self {
        Self {
            cpu: system.cpu,
            load: system.load,
            response_time: system.rt,
            in_flight: system.in_flight,
            rps: system.rps,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Route {
    /// A route with no priority is core.
    pub(crate) priority: Option<Priority>,
    /// Default: the first pool.
    pub(crate) upstream: Option<String>,
    /// The mean service time, which is log-normal with deviation `sigma`.
    pub(crate) ms: f64,
    #[serde(default = "usual_sigma")]
    pub(crate) sigma: f64,
    /// Arrivals a second, from clients that do not slow down.
    #[serde(default)]
    pub(crate) rps: f64,
    /// How often a client tries again after a refusal or a timeout.
    #[serde(default)]
    pub(crate) retries: u32,
    /// A share of requests that take another time instead: `[share, ms]`.
    pub(crate) slow_mode: Option<(f64, f64)>,
    /// How long each client takes to upload.
    #[serde(default)]
    pub(crate) upload_ms: f64,
    #[serde(default)]
    pub(crate) path: Path,
}

fn usual_sigma() -> f64 {
    0.4
}

/// How a route's requests reach their upstream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Path {
    #[default]
    Direct,
    /// As another route's fallback.
    Fallback,
    /// Without passing the gateway.
    Bypass,
}

impl Route {
    pub(crate) fn rank(&self) -> Rank {
        self.priority.into()
    }
}

/// A stretch of time, with what differs from the routes' and pools' own figures while it lasts.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Phase {
    pub(crate) seconds: Seconds,
    pub(crate) rps: BTreeMap<String, f64>,
    /// Clients that each send their next request when the last has ended.
    pub(crate) clients: BTreeMap<String, f64>,
    /// Whether `rps` and `clients` are reached only at the end, from those of the phase before.
    pub(crate) ramp: bool,
    pub(crate) ms: BTreeMap<String, f64>,
    pub(crate) slow_mode: BTreeMap<String, (f64, f64)>,
    /// The share of requests that fail at once.
    pub(crate) errors: BTreeMap<String, f64>,
    pub(crate) workers: BTreeMap<String, u32>,
    /// How far the wall clock is off.
    pub(crate) wall_offset: Seconds,
}

/// Bounds on one figure over the requests that were sent `during` some seconds.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Expectation {
    #[serde(flatten)]
    pub(crate) figure: Figure,
    pub(crate) during: (Seconds, Seconds),
    pub(crate) min: Option<f64>,
    pub(crate) max: Option<f64>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Figure {
    /// The share of these routes' requests that were answered in time.
    Served(Vec<String>),
    /// The same, in whichever second it was lowest.
    ServedEachSecond(Vec<String>),
    /// Their p99 response time divided by their p99 service time.
    Slowdown(Vec<String>),
    /// The share of them that shadow mode would have shed.
    WouldShed(Vec<String>),
    /// The share of a pool's capacity that went into answers in time.
    Goodput(String),
    /// The share of the time in which an upstream was said to be over capacity from core alone.
    CoreOverCapacity(String),
    /// A route's baseline at the end, in milliseconds.
    BaselineMs(String),
}

impl Scenario {
    pub(crate) fn seconds(&self) -> Seconds {
        self.phases.iter().map(|phase| phase.seconds).sum()
    }

    /// The index of the phase at a moment, and how far through it that is, from 0 to 1.
    pub(crate) fn phase_at(&self, mut at: Seconds) -> (usize, f64) {
        for (index, phase) in self.phases.iter().enumerate() {
            if at < phase.seconds {
                return (index, at / phase.seconds);
            }
            at -= phase.seconds;
        }
        (self.phases.len() - 1, 1.0)
    }

    /// A figure that phases may change or ramp.
    pub(crate) fn ramped(&self, at: Seconds, of: impl Fn(&Phase) -> f64) -> f64 {
        let (index, progress) = self.phase_at(at);
        let phase = &self.phases[index];
        if phase.ramp {
            let from = of(&self.phases[index - 1]);
            from + (of(phase) - from) * progress
        } else {
            of(phase)
        }
    }

    pub(crate) fn upstream_of<'a>(&'a self, route: &'a Route) -> &'a str {
        let first = || self.pools.keys().next().unwrap();
        route.upstream.as_ref().unwrap_or_else(first)
    }

    pub(crate) fn pool_of<'a>(&'a self, route: &'a Route) -> &'a str {
        let upstream = self.upstream_of(route);
        self.upstreams.get(upstream).map_or(upstream, |pool| pool)
    }

    pub(crate) fn workers(&self, pool: &str, at: Seconds) -> u32 {
        let changed = self.phases[self.phase_at(at).0].workers.get(pool);
        changed.copied().unwrap_or(self.pools[pool].workers)
    }

    pub(crate) fn route_index(&self, name: &str) -> usize {
        let index = self.routes.keys().position(|route| route == name);
        index.unwrap_or_else(|| panic!("there is no route `{name}`"))
    }
}
