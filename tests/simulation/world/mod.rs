//! Clients, gateways and services in virtual time. The same seed gives the same run.

mod requests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use corelane::admission::breaker::Pass;
use corelane::admission::overload::{
    CallEnd, Caller, LawNotice, QueuePlace, Rank, Reporter, Seconds, Start, TICK,
};

use crate::judge::{Record, Snapshot};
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
    /// After a request, its retry or its next step.
    Follow(usize, usize),
    Pause(usize, bool),
    Uploaded(usize),
    Headers(usize),
    Answer(usize),
    HangUp(usize),
}

/// Where a request is, as its gateway sees it.
#[derive(Clone, Copy)]
enum Whereabouts {
    Waiting(QueuePlace),
    Sent(Start, Seconds),
    Bypassing,
    Gone,
}

struct Progress {
    replica: usize,
    at: Whereabouts,
    pass: Option<Pass>,
    caller: Caller,
    closed_loop: bool,
    retries: u32,
    /// How the service answers it.
    end: CallEnd,
}

/// One kind of traffic, joined to the gateway and the pools.
struct Wiring<'a> {
    name: &'a str,
    own: &'a Route,
    /// The traffic whose work it has.
    endpoint: &'a str,
    work: &'a Route,
    path: String,
    /// The endpoint that a gateway last took it for.
    shape: u64,
    rank: Rank,
    route: usize,
    upstream: usize,
    /// The pool behind each server.
    pools: Vec<usize>,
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
    traffic: Vec<Wiring<'a>>,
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
    for (index, pool) in scenario.pools.values().enumerate() {
        if let Some((every, _)) = pool.pauses {
            let first = every * (0.5 + world.random.f64());
            world.schedule(first, Event::Pause(index, true));
        }
    }
    let patience = scenario.routes.values().filter_map(|route| route.patience);
    let end = scenario.seconds() + patience.fold(scenario.patience, f64::max) + 0.2;
    while world.now < end {
        world.next();
    }
    world.record
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario, seed: u64) -> Self {
        let names = || scenario.routes.keys();
        let mut upstreams: Vec<_> = names().map(|name| scenario.upstream_of(name)).collect();
        upstreams.sort_unstable();
        upstreams.dedup();
        let wire = |name: &'a String| {
            let (route, endpoint) = (scenario.route_of(name), scenario.endpoint_of(name));
            let (upstream, work) = (scenario.upstream_of(name), &scenario.routes[endpoint]);
            Wiring {
                name,
                own: &scenario.routes[name],
                endpoint,
                work,
                path: format!("/{route}/{endpoint}/42"),
                shape: 0,
                rank: scenario.rank_of(name),
                route: scenario.route_index(route),
                upstream: upstreams.binary_search(&upstream).unwrap(),
                pools: scenario.servers_of(work.pool.as_deref().unwrap_or(upstream)),
                clients: (0.0, 0.0),
            }
        };
        let traffic: Vec<_> = names().map(wire).collect();
        let routes: Vec<_> = traffic
            .iter()
            .map(|it| (it.upstream, it.work.path == Path::Fallback))
            .collect();
        let servers: Vec<_> = upstreams
            .iter()
            .map(|name| scenario.servers_of(name).len())
            .collect();
        let replica = |index| {
            Replica::new(
                &servers,
                &routes,
                scenario.system.into(),
                1000 * seed + 10 * index as u64,
            )
        };
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            scenario,
            wall_start: 1.7e9 + 1000.0 * random.f64(),
            random,
            now: 0.0,
            stalled_until: 0.0,
            events: BinaryHeap::new(),
            traffic,
            services: scenario.pools.values().copied().map(Service::new).collect(),
            replicas: (0..scenario.replicas).map(replica).collect(),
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
        for index in 0..self.services.len() {
            while let Some(id) = self.services[index].begun.pop() {
                self.begun(id);
            }
        }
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
            Event::Pause(pool, paused) => {
                self.services[pool].pause(paused, self.now);
                let (every, ms) = self.services[pool].pool.pauses.unwrap();
                let next = if paused {
                    ms / 1000.0
                } else {
                    every * (0.5 + self.random.f64())
                };
                self.schedule(next, Event::Pause(pool, !paused));
            }
            Event::Send(traffic, closed_loop) => self.send(traffic, closed_loop, None),
            Event::Follow(id, traffic) => self.send(traffic, false, Some(id)),
            Event::Uploaded(id) => self.uploaded(id),
            Event::Headers(id) => self.headers(id),
            Event::Answer(id) => self.end(id, self.progress[id].end),
            Event::HangUp(id) => self.end(id, CallEnd::Abandoned),
        }
    }

    fn step(&mut self) {
        let (scenario, now) = (self.scenario, self.now);
        self.schedule(STEP, Event::Step);
        for (name, service) in scenario.pools.keys().zip(&mut self.services) {
            service.advance(now);
            service.pool.workers = scenario.workers(name, now + 1e-6);
        }
        for index in 0..self.traffic.len() {
            let Wiring {
                name, own: route, ..
            } = self.traffic[index];
            let middle = now + STEP / 2.0;
            let rps = scenario.ramped(middle, |phase| *phase.rps.get(name).unwrap_or(&route.rps));
            let mut after = self.exponential(1.0 / rps);
            while after < STEP && middle < scenario.seconds() {
                self.schedule(after, Event::Send(index, false));
                after += self.exponential(1.0 / rps);
            }
            let wanted = scenario.ramped(middle, |phase| *phase.clients.get(name).unwrap_or(&0.0));
            self.traffic[index].clients.1 = wanted.floor();
            while self.traffic[index].clients.0 < wanted.floor() {
                self.traffic[index].clients.0 += 1.0;
                self.schedule(0.0, Event::Send(index, true));
            }
        }
        self.sample_signals();
        let first = &self.replicas[0];
        let baseline = |it: &Wiring| {
            let mut endpoints =
                first.upstreams[it.upstream].endpoints(first.routes[it.route].0, now);
            endpoints
                .find(|endpoint| endpoint.shape.id == it.shape)?
                .baseline
        };
        self.record.snapshots.push(Snapshot {
            at: now,
            upstreams: first
                .upstreams
                .iter()
                .map(|upstream| upstream.view(now))
                .collect(),
            baselines: self.traffic.iter().map(baseline).collect(),
        });
    }

    fn sample_signals(&mut self) {
        let now = self.now;
        for replica in &mut self.replicas {
            let ceilings = &mut replica.gate.ceilings;
            ceilings.observe_traffic(replica.controller.last_second(now), now);
            for route in &self.traffic {
                let service = &self.services[route.pools[0]];
                if service.pool.reports {
                    let upstream = &mut replica.upstreams[route.upstream];
                    upstream
                        .utilization()
                        .report(Reporter::Scrape, Some(service.utilization), now);
                }
            }
            for (upstream, name) in replica.upstreams.iter_mut().zip(&self.record.upstreams) {
                // The gateway's own probe is answered by a server that has any worker.
                for server in upstream.stranded_servers(now) {
                    let pool = self.scenario.servers_of(name)[usize::try_from(server.0).unwrap()];
                    if self
                        .scenario
                        .workers(self.scenario.pools.keys().nth(pool).unwrap(), now)
                        > 0
                    {
                        upstream.servers().judge(server, None, now);
                    }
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
                .extend(notices.map(|notice: LawNotice| (now, notice)));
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
