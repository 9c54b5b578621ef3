//! Clients, gateways and services in virtual time. The same seed gives the same run.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use corelane::admission::overload::{
    CallId, Decision, End, Notice, Place, Reporter, Seconds, TICK,
};

use crate::judge::{Fate, Record, Request, Snapshot};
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

    fn send(&mut self, route: usize, closed_loop: bool, retries: u32) {
        let (id, now) = (self.progress.len(), self.now);
        let replica = self.random.usize(..self.replicas.len());
        self.progress.push(Progress {
            replica,
            at: Whereabouts::Bypassing,
            closed_loop,
            retries,
            fails: false,
        });
        self.record.requests.push(Request::new(route, now));
        self.schedule(self.scenario.patience, Event::HangUp(id));
        let (wiring, gateway) = (&self.routes[route], &mut self.replicas[replica]);
        let (upstream, lane) = (
            &mut gateway.upstreams[wiring.upstream],
            gateway.lanes[route],
        );
        if wiring.route.path == Path::Bypass {
            return self.submit(id);
        }
        let decision = if self.scenario.shadow && wiring.route.priority.is_some() {
            let (call, cause) = upstream.force(lane, &mut gateway.door, now);
            self.record.requests[id].would_shed = cause.is_some();
            Decision::Start(call)
        } else {
            upstream.admit(lane, &mut gateway.door, now)
        };
        match decision {
            Decision::Start(call) => self.start(id, call),
            Decision::Refuse(_) => self.settle(id, Fate::Refused),
            Decision::Wait(place) => {
                gateway.waiting.insert((wiring.upstream, place), id);
                self.progress[id].at = Whereabouts::Waiting(place);
            }
        }
    }

    fn start(&mut self, id: usize, call: CallId) {
        self.progress[id].at = Whereabouts::Sent(call);
        let wiring = &self.routes[self.record.requests[id].route];
        if wiring.route.upload_ms > 0.0 {
            self.replicas[self.progress[id].replica].upstreams[wiring.upstream]
                .uploading(call, self.now);
            self.schedule(wiring.route.upload_ms / 1000.0, Event::Uploaded(id));
        } else {
            self.submit(id);
        }
    }

    fn uploaded(&mut self, id: usize) {
        if let Whereabouts::Sent(call) = self.progress[id].at {
            let upstream = self.routes[self.record.requests[id].route].upstream;
            self.replicas[self.progress[id].replica].upstreams[upstream].uploaded(call, self.now);
            self.submit(id);
        }
    }

    fn submit(&mut self, id: usize) {
        let Wiring {
            name,
            route,
            service,
            ..
        } = self.routes[self.record.requests[id].route];
        let phase = &self.scenario.phases[self.scenario.phase_at(self.now).0];
        if phase
            .errors
            .get(name)
            .is_some_and(|share| self.random.f64() < *share)
        {
            self.progress[id].fails = true;
            return self.schedule(0.0005, Event::Answer(id));
        }
        let ms = match phase.slow_mode.get(name).copied().or(route.slow_mode) {
            Some((share, ms)) if self.random.f64() < share => ms,
            _ => *phase.ms.get(name).unwrap_or(&route.ms),
        };
        let normal =
            self.exponential(2.0).sqrt() * (std::f64::consts::TAU * self.random.f64()).cos();
        let work = ms / 1000.0 * (route.sigma * normal - route.sigma.powi(2) / 2.0).exp();
        self.record.requests[id].work = work;
        self.services[service].submit(id, work, self.now);
    }

    fn end(&mut self, id: usize, end: End, fate: Fate) {
        let Progress { replica, at, .. } = self.progress[id];
        let upstream = self.routes[self.record.requests[id].route].upstream;
        let gateway = &mut self.replicas[replica];
        match at {
            Whereabouts::Gone => return,
            Whereabouts::Bypassing => {}
            Whereabouts::Waiting(place) => {
                gateway.waiting.remove(&(upstream, place));
                gateway.upstreams[upstream].cancel(place);
            }
            Whereabouts::Sent(call) => {
                gateway.upstreams[upstream].finish(call, end, &mut gateway.door, self.now);
                self.deliver_verdicts(replica, upstream);
            }
        }
        self.settle(id, fate);
    }

    fn deliver_verdicts(&mut self, replica: usize, upstream: usize) {
        let verdicts: Vec<_> = self.replicas[replica].upstreams[upstream]
            .verdicts()
            .collect();
        for (place, verdict) in verdicts {
            let id = self.replicas[replica]
                .waiting
                .remove(&(upstream, place))
                .unwrap();
            match verdict {
                Ok(call) => self.start(id, call),
                Err(_) => self.settle(id, Fate::Refused),
            }
        }
    }

    fn settle(&mut self, id: usize, fate: Fate) {
        let (request, progress) = (&mut self.record.requests[id], &mut self.progress[id]);
        (request.fate, request.time) = (fate, self.now - request.sent);
        progress.at = Whereabouts::Gone;
        let (route, wiring) = (request.route, &mut self.routes[request.route]);
        if !progress.closed_loop {
            if fate != Fate::Served && progress.retries < wiring.route.retries {
                self.schedule(0.05, Event::Retry(id));
            }
        } else if wiring.clients.0 > wiring.clients.1 {
            wiring.clients.0 -= 1.0;
        } else {
            self.schedule(0.0002, Event::Send(route, true));
        }
    }
}
