//! One request's way from its client through a gateway to a service, and back.

use std::time::Duration;

use corelane::admission::Outcome;
use corelane::admission::breaker::FinishedCall;
use corelane::admission::overload::{self, CallEnd, Caller, Decision, Rank, Start};
use corelane::admission::shapes::Asked;

use super::{Event, Progress, Whereabouts, World};
use crate::judge::{Fate, Request};
use crate::scenario::Path;

/// The callers of traffic that names no number.
const CROWD: u64 = 20_000;
/// The seconds between the steps of a journey.
const THINKING: f64 = 0.3;

impl World<'_> {
    /// Sends a new request, or one that follows `earlier` as its retry or its next step.
    pub(super) fn send(&mut self, traffic: usize, closed_loop: bool, earlier: Option<usize>) {
        let (id, now, wiring) = (self.progress.len(), self.now, &self.traffic[traffic]);
        let number = match wiring.own.callers {
            Some(few) => CROWD * (traffic as u64 + 1) + self.random.u64(..few),
            None => self.random.u64(..CROWD),
        };
        let earlier =
            earlier.map(|earlier| (&mut self.record.requests[earlier], &self.progress[earlier]));
        let (caller, retries) = match earlier {
            Some((request, progress)) if request.fate == Fate::Served => {
                request.next = Some(id);
                (progress.caller, 0)
            }
            Some((_, progress)) => (progress.caller, progress.retries + 1),
            None => (Caller(fastrand::Rng::with_seed(number).u64(..)), 0),
        };
        self.progress.push(Progress {
            replica: self.random.usize(..self.replicas.len()),
            at: Whereabouts::Bypassing,
            pass: None,
            caller,
            closed_loop,
            retries,
            end: CallEnd::Answered,
        });
        self.record.requests.push(Request::new(traffic, now));
        let (patience, path) = (
            wiring.own.patience.unwrap_or(self.scenario.patience),
            wiring.work.path,
        );
        self.schedule(patience, Event::HangUp(id));
        match path {
            Path::Bypass => self.submit(id, 0),
            Path::Direct | Path::Fallback => self.admit(id),
        }
    }

    fn admit(&mut self, id: usize) {
        let (now, progress) = (self.now, &mut self.progress[id]);
        let (wiring, gateway) = (
            &mut self.traffic[self.record.requests[id].route],
            &mut self.replicas[progress.replica],
        );
        let (route, breakers) = &mut gateway.routes[wiring.route];
        let asked = Asked {
            method: &http::Method::GET,
            path: &wiring.path,
            grpc: false,
        };
        let (shape, pass, refusal) = breakers.admit(asked, Duration::from_secs_f64(now), |_, _| {});
        (progress.pass, wiring.shape) = (Some(pass), shape.id);
        let shadow = self.scenario.shadow && wiring.rank != Rank::Core;
        if refusal.is_some() && wiring.rank != Rank::Core && !shadow && !self.scenario.no_breakers {
            return self.settle(id, Fate::BreakerOpen);
        }
        let request = overload::Request {
            route: *route,
            shape,
            rank: wiring.rank,
            caller: progress.caller,
            address: None,
            may_wait: wiring.work.queues,
            swamped: None,
        };
        let upstream = &mut gateway.upstreams[wiring.upstream];
        let decision = if shadow {
            let (start, shed) = upstream.force(&request, &mut gateway.gate, now);
            self.record.requests[id].would_shed = shed.is_some();
            Decision::Start(start)
        } else {
            upstream.admit(&request, &mut gateway.gate, now)
        };
        match decision {
            Decision::Start(start) => self.start(id, start),
            Decision::Refuse(_) => self.settle(id, Fate::Shed),
            Decision::Wait(place) => {
                gateway.waiting.insert((wiring.upstream, place), id);
                progress.at = Whereabouts::Waiting(place);
            }
        }
    }

    fn start(&mut self, id: usize, start: Start) {
        self.progress[id].at = Whereabouts::Sent(start, self.now);
        let work = self.traffic[self.record.requests[id].route].work;
        if work.upload_ms > 0.0 {
            self.with_call(id, |upstream, call, _, now| {
                upstream.paced_by_client(call, now);
            });
            self.schedule(work.upload_ms / 1000.0, Event::Uploaded(id));
        }
        if work.upload_ms == 0.0 || work.blocking {
            self.submit(id, start.server.unwrap().0);
        }
    }

    pub(super) fn uploaded(&mut self, id: usize) {
        self.with_call(id, |upstream, call, _, now| upstream.restart(call, now));
        if let Whereabouts::Sent(start, _) = self.progress[id].at
            && !self.traffic[self.record.requests[id].route].work.blocking
        {
            self.submit(id, start.server.unwrap().0);
        }
    }

    /// A worker has taken the request up.
    pub(super) fn begun(&mut self, id: usize) {
        let request = &self.record.requests[id];
        let download = self.traffic[request.route].work.download_ms / 1000.0;
        if download > 0.0 {
            self.schedule(request.work - download, Event::Headers(id));
        }
    }

    pub(super) fn headers(&mut self, id: usize) {
        let downloads = self.traffic[self.record.requests[id].route]
            .work
            .download_ms
            > 0.0;
        self.with_call(id, |upstream, call, gate, now| {
            upstream.answering(call, gate, now);
            if downloads {
                upstream.paced_by_client(call, now);
            }
        });
    }

    fn with_call(
        &mut self,
        id: usize,
        tell: impl FnOnce(
            &mut overload::UpstreamLaw,
            overload::CallId,
            &mut crate::replica::SingleGate,
            f64,
        ),
    ) {
        if let Whereabouts::Sent(start, _) = self.progress[id].at {
            let gateway = &mut self.replicas[self.progress[id].replica];
            let upstream = self.traffic[self.record.requests[id].route].upstream;
            tell(
                &mut gateway.upstreams[upstream],
                start.call,
                &mut gateway.gate,
                self.now,
            );
        }
    }

    fn submit(&mut self, id: usize, server: u64) {
        let wiring = &self.traffic[self.record.requests[id].route];
        let (name, route) = (wiring.endpoint, wiring.work);
        let pool = wiring.pools[usize::try_from(server).unwrap() % wiring.pools.len()];
        let phase = &self.scenario.phases[self.scenario.phase_at(self.now).0];
        let mut happens =
            |share: Option<&f64>| share.is_some_and(|share| self.random.f64() < *share);
        if happens(phase.errors.get(name)) {
            self.progress[id].end = CallEnd::Failed;
        } else if happens(phase.unavailable.get(name)) || self.services[pool].is_full() {
            self.progress[id].end = CallEnd::Rejected;
        }
        if self.progress[id].end != CallEnd::Answered {
            return self.schedule(0.0005, Event::Answer(id));
        }
        let ms = match phase.slow_mode.get(name).copied().or(route.slow_mode) {
            Some((share, ms)) if self.random.f64() < share => ms,
            _ => *phase.ms.get(name).unwrap_or(&route.ms),
        };
        let slowness = phase
            .slow
            .get(self.scenario.pools.keys().nth(pool).unwrap())
            .unwrap_or(&1.0);
        let normal =
            self.exponential(2.0).sqrt() * (std::f64::consts::TAU * self.random.f64()).cos();
        let waiting = route.download_ms + if route.blocking { route.upload_ms } else { 0.0 };
        let work = (ms * slowness * (route.sigma * normal - route.sigma.powi(2) / 2.0).exp()
            + waiting)
            / 1000.0;
        (self.record.requests[id].work, self.record.requests[id].pool) = (work, pool);
        if route.stream {
            self.schedule(0.0005, Event::Headers(id));
        }
        self.services[pool].submit(id, work, self.now);
    }

    pub(super) fn end(&mut self, id: usize, end: CallEnd) {
        let Progress { replica, at, .. } = self.progress[id];
        let wiring = &self.traffic[self.record.requests[id].route];
        let (gateway, upstream) = (&mut self.replicas[replica], wiring.upstream);
        match at {
            Whereabouts::Gone => return,
            Whereabouts::Bypassing => {}
            Whereabouts::Waiting(place) => {
                gateway.waiting.remove(&(upstream, place));
                gateway.upstreams[upstream].cancel(place);
            }
            Whereabouts::Sent(start, since) => {
                let waited = if end == CallEnd::Answered {
                    wiring.work.download_ms / 1000.0
                } else {
                    0.0
                };
                let finished = FinishedCall {
                    outcome: match end {
                        CallEnd::Answered => Outcome::Success,
                        CallEnd::Abandoned => Outcome::Abandoned,
                        _ => Outcome::Failure,
                    },
                    latency: Duration::from_secs_f64(self.now - since),
                    path_known: (end != CallEnd::Abandoned).then_some(true),
                    queue_full: gateway.upstreams[upstream].finish(
                        start.call,
                        end,
                        waited,
                        &mut gateway.gate,
                        self.now,
                    ),
                };
                let (pass, now) = (
                    self.progress[id].pass.take().unwrap(),
                    Duration::from_secs_f64(self.now),
                );
                gateway.routes[wiring.route]
                    .1
                    .settle(pass, finished, now, |_, _| {});
                self.deliver_verdicts(replica, upstream);
            }
        }
        self.settle(
            id,
            if end == CallEnd::Answered {
                Fate::Served
            } else {
                Fate::Lost
            },
        );
    }

    pub(super) fn deliver_verdicts(&mut self, replica: usize, upstream: usize) {
        let wait_results: Vec<_> = self.replicas[replica].upstreams[upstream]
            .wait_results()
            .collect();
        for (place, result) in wait_results {
            let id = self.replicas[replica]
                .waiting
                .remove(&(upstream, place))
                .unwrap();
            match result {
                Ok(start) => self.start(id, start),
                Err(_) => self.settle(id, Fate::Shed),
            }
        }
    }

    fn settle(&mut self, id: usize, fate: Fate) {
        let (request, progress) = (&mut self.record.requests[id], &mut self.progress[id]);
        (request.fate, request.time) = (fate, self.now - request.sent);
        progress.at = Whereabouts::Gone;
        let (traffic, wiring) = (request.route, &mut self.traffic[request.route]);
        if let Some(pass) = progress.pass.take() {
            self.replicas[progress.replica].routes[wiring.route]
                .1
                .release(pass);
        }
        if progress.closed_loop && wiring.clients.0 > wiring.clients.1 {
            wiring.clients.0 -= 1.0;
        } else if progress.closed_loop {
            self.schedule(0.0002, Event::Send(traffic, true));
        } else if fate != Fate::Served && progress.retries < wiring.own.retries {
            self.schedule(0.05, Event::Follow(id, traffic));
        } else if let Some(next) = wiring.own.then.as_ref().filter(|_| fate == Fate::Served) {
            self.schedule(THINKING, Event::Follow(id, self.scenario.route_index(next)));
        }
    }
}
