//! One request's way from its client through a gateway to a service, and back.

use corelane::admission::overload::{CallId, Decision, End};

use super::{Event, Progress, Whereabouts, Wiring, World};
use crate::judge::{Fate, Request};
use crate::scenario::Path;

impl World<'_> {
    pub(super) fn send(&mut self, route: usize, closed_loop: bool, retries: u32) {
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

    pub(super) fn uploaded(&mut self, id: usize) {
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

    pub(super) fn end(&mut self, id: usize, end: End, fate: Fate) {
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

    pub(super) fn deliver_verdicts(&mut self, replica: usize, upstream: usize) {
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
