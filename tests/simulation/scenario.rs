//! A scenario as data: services, their traffic over time, and what must come of it.

use std::collections::BTreeMap;

use corelane::admission::overload::{Maxima, Rank, Seconds};
use corelane::policy::Priority;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scenario {
    pub(crate) pools: BTreeMap<String, Pool>,
    /// The pool behind each server of each upstream that is not named after a pool.
    #[serde(default)]
    pub(crate) upstreams: BTreeMap<String, Vec<String>>,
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
    /// Whether routes have `breakers: []`.
    #[serde(default)]
    pub(crate) no_breakers: bool,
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
    /// It answers 503 at once while this many requests wait.
    pub(crate) queue: Option<usize>,
    /// It stops the world about every so many seconds, for so many milliseconds.
    pub(crate) pauses: Option<(Seconds, f64)>,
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

/// One kind of traffic: a route of the gateway, unless it is `under` or `like` another.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Route {
    /// It is another endpoint of that route.
    pub(crate) under: Option<String>,
    /// It is the same endpoint as that route, asked for by others.
    pub(crate) like: Option<String>,
    /// Its work is done in this pool, behind its upstream.
    pub(crate) pool: Option<String>,
    /// It comes from so few callers.
    pub(crate) callers: Option<u64>,
    /// What a caller who is served asks for next.
    pub(crate) then: Option<String>,
    /// Whether it is core with `over_capacity: queue`.
    #[serde(default)]
    pub(crate) queues: bool,
    /// Whether the headers come at once, and the work is done in the body.
    #[serde(default)]
    pub(crate) stream: bool,
    /// Seconds after which its clients hang up, if not the scenario's.
    pub(crate) patience: Option<Seconds>,
    /// A route with no priority is core.
    pub(crate) priority: Option<Priority>,
    /// Default: the first pool.
    pub(crate) upstream: Option<String>,
    /// The mean service time, which is log-normal with deviation `sigma`.
    #[serde(default)]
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
    /// How long each client takes to upload and to download, and whether a worker waits for it.
    #[serde(default)]
    pub(crate) upload_ms: f64,
    #[serde(default)]
    pub(crate) download_ms: f64,
    #[serde(default)]
    pub(crate) blocking: bool,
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
    /// The share of requests that get a 500 at once, and a 503.
    pub(crate) errors: BTreeMap<String, f64>,
    pub(crate) unavailable: BTreeMap<String, f64>,
    pub(crate) workers: BTreeMap<String, u32>,
    /// How many times slower a pool works.
    pub(crate) slow: BTreeMap<String, f64>,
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
    /// The share that waited less than 100 ms beyond their own work.
    Prompt(Vec<String>),
    /// Of the callers who were served on this route, the share who got through their last step.
    Finished(String),
    /// The share that a breaker refused.
    BreakerOpen(Vec<String>),
    /// The share of the capacity of a pool, or of an upstream's pools, that went into answers in time.
    Goodput(String),
    /// The share of the time in which an upstream was said to be over capacity from core alone.
    CoreOverCapacity(String),
    /// An endpoint's baseline at the end, in milliseconds.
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

    /// The name of the gateway's route on which some traffic travels.
    pub(crate) fn route_of<'a>(&'a self, name: &'a str) -> &'a str {
        let route = &self.routes[name];
        route
            .under
            .as_deref()
            .or(route.like.as_deref())
            .unwrap_or(name)
    }

    /// The name of the traffic whose path and work it has.
    pub(crate) fn endpoint_of<'a>(&'a self, name: &'a str) -> &'a str {
        self.routes[name].like.as_deref().unwrap_or(name)
    }

    pub(crate) fn rank_of(&self, name: &str) -> Rank {
        match self.routes[self.route_of(name)].priority {
            Some(Priority::Low) => Rank::Low,
            Some(Priority::Normal) => Rank::Normal,
            Some(Priority::High) => Rank::High,
            None => Rank::Core,
        }
    }

    pub(crate) fn upstream_of(&self, name: &str) -> &str {
        let first = || {
            self.upstreams
                .keys()
                .next()
                .or(self.pools.keys().next())
                .unwrap()
        };
        let route = &self.routes[self.route_of(name)];
        route.upstream.as_ref().unwrap_or_else(first)
    }

    /// The pool behind each of an upstream's servers.
    pub(crate) fn servers_of(&self, upstream: &str) -> Vec<usize> {
        match self.upstreams.get(upstream) {
            Some(pools) => pools.iter().map(|pool| self.pool_index(pool)).collect(),
            None => vec![self.pool_index(upstream)],
        }
    }

    pub(crate) fn pool_index(&self, name: &str) -> usize {
        let index = self.pools.keys().position(|pool| pool == name);
        index.unwrap_or_else(|| panic!("there is no pool `{name}`"))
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
