//! One upstream: who starts, who waits and who is refused.
//!
//! Core starts at once. An auxiliary request starts if its endpoint's cap, the upstream's limit and
//! the ceilings have room, and otherwise waits briefly for a slot.

mod output;
mod progress;
mod reasons;
mod tick;

use std::cmp::Reverse;

use super::baseline::HARMLESS_DELAY;
use super::callers::{Caller, Callers};
use super::calls::CallId;
use super::core_health::CoreState;
use super::endpoint::Endpoint;
use super::episodes::{Episodes, ShedGrounds};
use super::meter::MeterTotals;
use super::queue::{LineId, QueuePlace, WaitQueue};
use super::regulator::Regulator;
use super::traffic::Traffic;
use super::utilization::Utilization;
use super::{Barred, Cause, Gate, NEVER, Output, Rank, Request, RouteId, Seconds};
use crate::admission::servers::{ServerId, Servers};
use crate::admission::shapes::Shape;

/// While all auxiliary calls are late, one more starts this often.
const TRICKLE: Seconds = 1.0;

/// A call that may go.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    /// Its name.
    pub call: CallId,
    /// Its server, unless the upstream has none.
    pub server: Option<ServerId>,
}

/// The answer to a request for a slot.
#[derive(Clone, Debug)]
pub enum Decision {
    /// Go.
    Start(Start),
    /// Wait for a [`WaitResult`].
    Wait(QueuePlace),
    /// Refused.
    Refuse(ShedGrounds),
}

/// How a wait ends.
pub type WaitResult = Result<Start, ShedGrounds>;

/// Everything that the controller knows about one upstream.
///
/// After any method that takes a [`Gate`], collect [`UpstreamLaw::wait_results`].
#[derive(Debug)]
pub struct UpstreamLaw {
    traffic: Traffic,
    regulator: Regulator,
    queue: WaitQueue,
    callers: Callers,
    utilization: Utilization,
    episodes: Episodes,
    wait_results: Vec<(QueuePlace, WaitResult)>,
    totals: MeterTotals,
    output: Output,
    /// Calls that wait for their response headers.
    in_flight: u32,
    asked_at: Seconds,
    member_started_at: Seconds,
    /// When core was last over capacity, or last had to wait because of that, and its figure.
    exceeded: Option<(Seconds, Cause)>,
    backlog: bool,
    /// Why a ceiling last told a request to wait, and when.
    paced: Option<(Cause, Seconds)>,
    culprit: (Option<(RouteId, Shape)>, Seconds),
}

impl UpstreamLaw {
    /// An upstream with no routes or servers. `id` tells it from the gateway's other upstreams.
    pub fn new(id: u64, seed: u64) -> Self {
        Self {
            traffic: Traffic::new(seed),
            regulator: Regulator::new(id),
            queue: WaitQueue::default(),
            callers: Callers::default(),
            utilization: Utilization::default(),
            episodes: Episodes::default(),
            wait_results: Vec::new(),
            totals: MeterTotals::default(),
            output: Output::default(),
            in_flight: 0,
            asked_at: NEVER,
            member_started_at: NEVER,
            exceeded: None,
            backlog: false,
            paced: None,
            culprit: (None, NEVER),
        }
    }

    /// Adds a route, of which this is the own upstream or a `fallback`.
    pub fn add_route(&mut self, fallback: bool) -> RouteId {
        self.traffic.endpoints.add_route(fallback)
    }

    /// Removes a route whose calls have all ended, and whose places have all been given up.
    pub fn remove_route(&mut self, route: RouteId) {
        self.traffic.remove_route(route);
        self.episodes.forget(route);
        self.culprit = (None, NEVER);
    }

    /// Its servers.
    pub fn servers(&mut self) -> &mut Servers {
        &mut self.traffic.servers
    }

    /// The ejected servers that only a probe of the gateway's own can bring back.
    pub fn stranded_servers(&self, now: Seconds) -> Vec<ServerId> {
        let strained = self.traffic.core().state() >= CoreState::Hurt;
        self.traffic.servers.stranded(strained, now)
    }

    /// Its reports of its own load.
    pub fn utilization(&mut self) -> &mut Utilization {
        &mut self.utilization
    }

    /// Decides on a request.
    pub fn admit(&mut self, request: &Request, gate: &mut impl Gate, now: Seconds) -> Decision {
        let line = self.arrive(request, now);
        if request.swamped.is_some() && request.rank != Rank::Core {
            return Decision::Refuse(self.refuse(line, request.swamped, now));
        }
        let contended = self.regulator.limit().is_some() || self.queue.len() > 0;
        let claim = contended.then(|| self.callers.claim(request.caller, request.address));
        let unheld = line.0 == Rank::Core && !request.may_wait;
        if unheld || (!self.queue.has_line(line) && self.has_room(line, now)) {
            match self.enter(line.0, gate, now) {
                Ok(()) => {
                    if contended {
                        self.callers.served(request.caller);
                    }
                    return Decision::Start(self.start(
                        line,
                        (request.caller, request.address),
                        true,
                        now,
                    ));
                }
                Err(Barred::Refuse(cause)) => {
                    return Decision::Refuse(self.refuse(line, Some(cause), now));
                }
                Err(Barred::Wait(cause)) => self.paced = Some((cause, now)),
            }
        }
        let claim = claim.unwrap_or_else(|| self.callers.claim(request.caller, request.address));
        if let Some(pushed_out) = self.queue.make_room(line, claim) {
            let shed = self.refuse(line, None, now);
            self.wait_results.push((pushed_out.place, Err(shed)));
        }
        match self
            .queue
            .join(line, (request.caller, request.address), claim, now)
        {
            Some(place) => Decision::Wait(place),
            None => Decision::Refuse(self.refuse(line, None, now)),
        }
    }

    /// For shadow mode: starts a request whatever the state, and says why it would have been shed.
    pub fn force(
        &mut self,
        request: &Request,
        gate: &mut impl Gate,
        now: Seconds,
    ) -> (Start, Option<ShedGrounds>) {
        let line @ (rank, id) = self.arrive(request, now);
        let capped = !self.traffic.endpoints.update(id, |it| it.has_room(now));
        let endpoint = &self.traffic.endpoints[id];
        let cause = match endpoint.cap() {
            _ if rank == Rank::Core => None,
            _ if request.swamped.is_some() => request.swamped,
            Some(cap) if capped && cap.is_alone() => Some(cap.cause()),
            _ if endpoint.is_member() => self.regulator.would_shed(rank, endpoint.cost(), now),
            _ => None,
        };
        let cause = cause.or_else(|| self.enter(rank, gate, now).err().map(Barred::cause));
        let shed = cause.map(|cause| self.shed(line, cause, true, now));
        (
            self.start(line, (request.caller, request.address), shed.is_none(), now),
            shed,
        )
    }

    /// Gives up a place. It is harmless if its result is already out.
    pub fn cancel(&mut self, place: QueuePlace) {
        if self.queue.leave(place).is_some() {
            self.traffic
                .endpoints
                .update(place.endpoint(), Endpoint::left);
        }
    }

    /// The waits that have ended since this was last asked.
    pub fn wait_results(&mut self) -> impl ExactSizeIterator<Item = (QueuePlace, WaitResult)> {
        self.wait_results.drain(..)
    }

    fn arrive(&mut self, request: &Request, now: Seconds) -> LineId {
        let id = self.traffic.endpoints.arrive(request, now);
        self.regulator
            .arrived(&self.traffic.endpoints[id], request.rank, now);
        if request.rank == Rank::Core {
            self.traffic.core_arrived(now);
        }
        self.asked_at = now;
        (request.rank, id)
    }

    fn has_room(&mut self, (rank, id): LineId, now: Seconds) -> bool {
        if rank == Rank::Core {
            return self.has_room_for_core(now);
        }
        if !self.traffic.endpoints.update(id, |it| it.has_room(now)) {
            return false;
        }
        let (endpoint, sums) = (&self.traffic.endpoints[id], self.traffic.endpoints.sums());
        // One auxiliary call may always be on its way, so that the limit has something to go by,
        // and one of each endpoint while it could show that it does not share the queue.
        !endpoint.is_member()
            || self.regulator.admits(rank, sums.counted(), now)
            || sums.auxiliary.busy == 0
            || (sums.auxiliary.busy == sums.auxiliary.late
                && now - self.member_started_at > TRICKLE)
            || (endpoint.busy() == 0
                && !endpoint.alarm().is_suspicious()
                && self.traffic.symptoms().delay_beside(id).time > 0.0)
    }

    /// Core that may wait is held to the limit like any other, but only by its own calls.
    fn has_room_for_core(&mut self, now: Seconds) -> bool {
        let core = self.traffic.endpoints.sums().core;
        self.exceeded.is_none()
            || self.regulator.admits(Rank::Core, core.busy, now)
            || (core.busy == core.late && now - self.member_started_at > TRICKLE)
    }

    fn enter(&mut self, rank: Rank, gate: &mut impl Gate, now: Seconds) -> Result<(), Barred> {
        self.utilization.check(rank, now).map_err(Barred::Refuse)?;
        gate.enter(rank, now)?;
        self.utilization.charge(rank, now);
        Ok(())
    }

    fn start(
        &mut self,
        (rank, id): LineId,
        caller: (Caller, Option<Caller>),
        entered: bool,
        now: Seconds,
    ) -> Start {
        self.in_flight += 1;
        self.totals.started += 1;
        self.totals.auxiliary += u32::from(rank != Rank::Core);
        let member = self.traffic.endpoints[id].is_member();
        if member && (rank != Rank::Core || self.exceeded.is_some()) {
            self.member_started_at = now;
        }
        let (name, call) = self.traffic.start(id, rank, caller, entered, now);
        if member && !call.excused {
            call.tag = self.regulator.tag(id);
        }
        Start {
            call: name,
            server: call.server,
        }
    }

    /// Starts waiting requests for as long as there is room.
    fn dispatch(&mut self, gate: &mut impl Gate, now: Seconds) {
        while let Some(line) = self.next_line(now) {
            let entered = self.enter(line.0, gate, now);
            if let Err(Barred::Wait(cause)) = entered {
                return self.paced = Some((cause, now));
            }
            let Some(waiter) = self.queue.next(line, now) else {
                return;
            };
            let endpoint = &self.traffic.endpoints[line.1];
            if now - waiter.came > endpoint.baseline().typical() + HARMLESS_DELAY
                && endpoint.is_member()
                && endpoint.cap().is_none()
            {
                self.regulator.press(now);
            }
            let result = match entered {
                Ok(()) => {
                    self.callers.served(waiter.caller);
                    Ok(self.start(line, (waiter.caller, waiter.address), true, now))
                }
                Err(barred) => Err(self.refuse(line, Some(barred.cause()), now)),
            };
            self.wait_results.push((waiter.place, result));
        }
    }

    fn next_line(&mut self, now: Seconds) -> Option<LineId> {
        if self.queue.len() == 0 {
            return None;
        }
        let mut lines: Vec<_> = self.queue.lines().collect();
        lines.sort_unstable_by_key(|(rank, id)| {
            let busy = self.traffic.endpoints[*id].busy();
            (Reverse(*rank), busy, *id)
        });
        lines.into_iter().find(|line| self.has_room(*line, now))
    }
}
