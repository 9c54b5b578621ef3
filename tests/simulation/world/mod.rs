//! Clients, gateways and services in virtual time. The same seed gives the same run.

mod requests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use corelane::admission::overload::{CallId, End, Notice, Place, Reporter, Seconds, TICK};

use crate::judge::{Fate, Record, Snapshot};
use crate::replica::Replica;
use crate::scenario::{Path, Route, Scenario};
use crate::service::Service;

/// Clients, signals and the record are brought up to date this often.
const STEP: Seconds = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Step,
    Tick,
    Stall,
    /// A new request on a route; from a client that waits for its answers, if so marked.
    Send(usize, bool),
    Retry(usize),
    Uploaded(usize),
    Answer(usize),
    HangUp(usize),
}

/// Where a request is, as its gateway sees it.
#[derive(Clone, Copy)]
enum Whereabouts {
    Waiting(Place),
    Sent(CallId),
    Bypassing,
    Gone,
}

struct Progress {
    replica: usize,
    at: Whereabouts,
    closed_loop: bool,
    retries: u32,
    fails: bool,
}

struct Wiring<'a> {
    name: &'a str,
    route: &'a Route,
    upstream: usize,
    service: usize,
    /// Clients that wait for their answers: how many there are, and how many there should be.
    clients: (f64, f64),
}

struct World<'a> {
    scenario: &'a Scenario,
    random: fastrand::Rng,
    now: Seconds,
    wall_start: Seconds,
    stalled_until: Seconds,
    events: BinaryHeap<Reverse<(u64, Event)>>,
    routes: Vec<Wiring<'a>>,
    services: Vec<Service>,
    replicas: Vec<Replica>,
    progress: Vec<Progress>,
    record: Record,
}

/// Plays a scenario to its end.
pub(crate) fn run(scenario: &Scenario, seed: u64) -> Record {
    let mut world = World::new(scenario, seed);
    world.schedule(0.0, Event::Step);
    world.schedule(0.0, Event::Tick);
    if let Some(mean) = scenario.stall_every {
        let first = world.exponential(mean);
        world.schedule(first, Event::Stall);
    }
    let end = scenario.seconds() + scenario.patience + 0.2;
    while world.now < end {
        world.next();
    }
    world.record
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario, seed: u64) -> Self {
        let mut upstreams: Vec<_> = scenario
            .routes
            .values()
            .map(|route| scenario.upstream_of(route))
            .collect();
        upstreams.sort_unstable();
        upstreams.dedup();
        let wire = |(name, route): (&'a String, &'a Route)| Wiring {
            name,
            route,
            upstream: upstreams
                .binary_search(&scenario.upstream_of(route))
                .unwrap(),
            service: scenario
                .pools
                .keys()
                .position(|pool| pool == scenario.pool_of(route))
                .unwrap(),
            clients: (0.0, 0.0),
        };
        let routes: Vec<_> = scenario.routes.iter().map(wire).collect();
        let lane = |wiring: &Wiring| {
            (
                wiring.upstream,
                wiring.route.rank(),
                wiring.route.path == Path::Fallback,
            )
        };
        let lanes: Vec<_> = routes.iter().map(lane).collect();
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            scenario,
            wall_start: 1.7e9 + 1000.0 * random.f64(),
            random,
            now: 0.0,
            stalled_until: 0.0,
            events: BinaryHeap::new(),
            routes,
            services: scenario.pools.values().copied().map(Service::new).collect(),
            replicas: (0..scenario.replicas)
                .map(|_| Replica::new(&lanes, scenario.system.into()))
                .collect(),
            progress: Vec::new(),
            record: Record {
                upstreams: upstreams.iter().map(ToString::to_string).collect(),
                ..Record::default()
            },
        }
    }

    fn schedule(&mut self, after: Seconds, event: Event) {
        self.events
            .push(Reverse(((self.now + after).to_bits(), event)));
    }

    fn exponential(&mut self, mean: f64) -> f64 {
        -mean * (1.0 - self.random.f64()).ln()
    }

    fn next(&mut self) {
        let Reverse((at, event)) = *self.events.peek().unwrap();
        let mut first = (f64::from_bits(at), None);
        for (index, service) in self.services.iter().enumerate() {
            if service.next_done() < first.0 {
                first = (service.next_done(), Some(index));
            }
        }
        self.now = self.now.max(first.0);
        if let Some(service) = first.1 {
            let request = self.services[service].take_done(self.now);
            let network = 0.0002 + 0.001 * self.random.f64().powi(2);
            return self.schedule(network, Event::Answer(request));
        }
        self.events.pop();
        if self.now < self.stalled_until && event != Event::Step {
            let backlog = 0.002 * self.random.f64();
            return self.schedule(self.stalled_until - self.now + backlog, event);
        }
        match event {
            Event::Step => self.step(),
            Event::Tick => self.tick(),
            Event::Stall => {
                self.stalled_until = self.now + 0.03 + 0.07 * self.random.f64();
                let next = self.exponential(self.scenario.stall_every.unwrap());
                self.schedule(next, Event::Stall);
            }
            Event::Send(route, closed_loop) => self.send(route, closed_loop, 0),
            Event::Retry(id) => self.send(
                self.record.requests[id].route,
                false,
                self.progress[id].retries + 1,
            ),
            Event::Uploaded(id) => self.uploaded(id),
            Event::Answer(id) if self.progress[id].fails => self.end(id, End::Failed, Fate::Lost),
            Event::Answer(id) => self.end(id, End::Answered, Fate::Served),
            Event::HangUp(id) => self.end(id, End::Abandoned, Fate::Lost),
        }
    }

    fn step(&mut self) {
        let (scenario, now) = (self.scenario, self.now);
        self.schedule(STEP, Event::Step);
        for (name, service) in scenario.pools.keys().zip(&mut self.services) {
            service.advance(now);
            service.pool.workers = scenario.workers(name, now + 1e-6);
        }
        for index in 0..self.routes.len() {
            let Wiring { name, route, .. } = self.routes[index];
            let middle = now + STEP / 2.0;
            let rps = scenario.ramped(middle, |phase| *phase.rps.get(name).unwrap_or(&route.rps));
            let mut after = self.exponential(1.0 / rps);
            while after < STEP && middle < scenario.seconds() {
                self.schedule(after, Event::Send(index, false));
                after += self.exponential(1.0 / rps);
            }
            let wanted = scenario.ramped(middle, |phase| *phase.clients.get(name).unwrap_or(&0.0));
            self.routes[index].clients.1 = wanted.floor();
            while self.routes[index].clients.0 < wanted.floor() {
                self.routes[index].clients.0 += 1.0;
                self.schedule(0.0, Event::Send(index, true));
            }
        }
        self.sample_signals();
        let first = &self.replicas[0];
        let lanes = self.routes.iter().zip(&first.lanes);
        self.record.snapshots.push(Snapshot {
            at: now,
            upstreams: first
                .upstreams
                .iter()
                .map(|upstream| upstream.view(now))
                .collect(),
            lanes: lanes
                .map(|(route, lane)| first.upstreams[route.upstream].lane_view(*lane, now))
                .collect(),
        });
    }

    fn sample_signals(&mut self) {
        let now = self.now;
        for replica in &mut self.replicas {
            let ceilings = &mut replica.door.ceilings;
            ceilings.observe_traffic(replica.controller.last_second(now), now);
            for route in &self.routes {
                let service = &self.services[route.service];
                if service.pool.reports {
                    let upstream = &mut replica.upstreams[route.upstream];
                    upstream.report_utilization(Reporter::Scrape, Some(service.utilization), now);
                }
            }
            if let Some(host) = self
                .services
                .iter()
                .find(|service| service.pool.hosts_gateway)
            {
                ceilings.observe_host(Some(host.utilization), Some(host.load), now);
            }
        }
        for upstream in &mut self.replicas[0].upstreams {
            let notices = upstream.notices(now).into_iter();
            self.record
                .notices
                .extend(notices.map(|notice: Notice| (now, notice)));
        }
    }

    fn tick(&mut self) {
        let jitter = 0.001 * self.random.f64();
        self.schedule(TICK + jitter, Event::Tick);
        let offset = self.scenario.phases[self.scenario.phase_at(self.now).0].wall_offset;
        for replica in 0..self.replicas.len() {
            // Clocks that NTP keeps are a few milliseconds apart.
            let wall = self.wall_start + self.now + offset + 0.003 * replica as f64;
            self.replicas[replica].tick(wall, self.now);
            for upstream in 0..self.record.upstreams.len() {
                self.deliver_verdicts(replica, upstream);
            }
        }
    }
}
