//! Follows each call from its start to its end, and tells the parts that it is evidence for.
//!
//! A late call is blamed on the narrowest thing that explains it: its server, then its endpoint,
//! then the upstream. Nothing here holds a request back, apart from an endpoint's own cap.

mod accusing;
mod ageing;
mod evidence;

use super::alarm::DEPARTURE;
use super::calls::{CallEnd, CallId, Calls, TrackedCall};
use super::cap::PROBE_INTERVAL;
use super::core_health::{CoreHealth, CoreState};
use super::endpoint::Endpoint;
use super::endpoints::Endpoints;
use super::stats::{Reading, Samples};
use super::symptoms::Symptoms;
use super::{Caller, EndpointId, NEVER, Rank, RouteId, Seconds};
use crate::admission::servers::{ServerId, ServerNeeds, Servers, Sign};

/// A call is stuck at this many times the age at which it was late, or this much later.
const STUCK_FACTOR: f64 = 3.0;
const STUCK_AFTER: Seconds = 1.0;
/// The answers that show the upstream's round trip.
const RECENT: f64 = 64.0;
/// A client that leaves sooner than this was not kept waiting.
const KEPT_WAITING: Seconds = 0.25;
/// Calls may be what blocks core if they are this many core round trips old, and this long, and
/// there are this many of them.
const HOLDING_TRIPS: f64 = 8.0;
const HOLDING_TIME: Seconds = 0.5;
const HOLDING_CALLS: f64 = 4.0;
/// While core queues, the calls are searched this often.
const SEARCH: Seconds = 0.1;
/// Core is alone beside one auxiliary call, and one more for every so many of its own.
const ALONE: u32 = 8;

/// A call that has ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ended {
    pub(super) call: TrackedCall,
    /// Its time, if that says anything about the queue that the limit's members share.
    pub(super) reading: Option<Reading>,
    /// The same, if it is fit to steer by.
    pub(super) sample: Option<Samples>,
}

#[derive(Debug)]
pub(super) struct Traffic {
    pub(super) endpoints: Endpoints,
    pub(super) servers: Servers,
    core: CoreHealth,
    symptoms: Symptoms,
    calls: Calls,
    /// The last answers of the limit's members.
    recent: Samples,
    searched_at: Seconds,
    accused_at: Seconds,
    context: TrafficContext,
}

/// What is known of the rest of the gateway.
#[derive(Clone, Copy, Debug, Default)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each can be true whatever the others are"
)]
pub(super) struct TrafficContext {
    pub(super) limited: bool,
    pub(super) shedding: bool,
    pub(super) queue_full: bool,
    /// Whether core is slow for a reason that auxiliary calls do not share.
    pub(super) bystander: bool,
    /// Whether any limit is needed, and whether one has been for a while.
    pub(super) limited_elsewhere: bool,
    pub(super) overloaded: bool,
    /// The worst state of core on any upstream, if there is core traffic.
    pub(super) core: Option<CoreState>,
}

fn stuck_after(late_after: Seconds) -> Seconds {
    (STUCK_FACTOR * late_after).min(late_after + STUCK_AFTER)
}

impl Traffic {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            endpoints: Endpoints::default(),
            servers: Servers::new(seed),
            core: CoreHealth::default(),
            symptoms: Symptoms::default(),
            calls: Calls::default(),
            recent: Samples::default(),
            searched_at: NEVER,
            accused_at: NEVER,
            context: TrafficContext::default(),
        }
    }

    pub(super) fn core(&self) -> &CoreHealth {
        &self.core
    }

    pub(super) fn symptoms(&self) -> &Symptoms {
        &self.symptoms
    }

    pub(super) fn recent(&self) -> Samples {
        self.recent
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &TrackedCall> {
        self.calls.iter().map(|(_, call)| call)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.calls.is_empty() && self.endpoints.is_quiet()
    }

    pub(super) fn set_context(&mut self, context: TrafficContext) {
        self.context = context;
    }

    pub(super) fn core_arrived(&mut self, now: Seconds) {
        self.core.arrived(now);
    }

    /// Baselines have changed, so what was slow by the old ones is not evidence.
    pub(super) fn forget_evidence(&mut self) {
        self.symptoms.forget_evidence();
        self.core.forget_evidence();
    }

    pub(super) fn start(
        &mut self,
        endpoint: EndpointId,
        rank: Rank,
        (caller, address): (Caller, Option<Caller>),
        entered: bool,
        now: Seconds,
    ) -> (CallId, &mut TrackedCall) {
        let own = &self.endpoints[endpoint];
        let telling = own.baseline().is_known() && own.cap().is_none();
        let wish = ServerNeeds {
            core: rank == Rank::Core,
            telling,
            caller: caller.0,
            address: address.map(|it| it.0),
            ..ServerNeeds::default()
        };
        let server = self.servers.pick(wish, now);
        server.inspect(|server| self.servers.occupy(*server));
        let call = TrackedCall {
            endpoint,
            server,
            rank,
            caller,
            address,
            admitted: now,
            started: now,
            late: false,
            stuck: false,
            long: false,
            paced: false,
            answering: false,
            excused: server.is_some_and(|server| self.servers.is_blamed(server)),
            entered,
            debut: self.endpoints.update(endpoint, |it| it.started(now)),
            lingers_until: None,
            crowd: self.endpoints.sums().counted(),
            delay: self.symptoms.delay_beside(endpoint),
            tag: 0,
        };
        self.endpoints.update(endpoint, |it| it.count(&call, 1));
        let id = self.calls.insert(call);
        self.calls.set_timer(id, self.next_look(&call, now));
        (id, self.calls.get(id))
    }

    /// Changes a call that is in flight.
    pub(super) fn change(
        &mut self,
        id: CallId,
        now: Seconds,
        change: impl FnOnce(&mut TrackedCall),
    ) -> TrackedCall {
        let call = self.calls.get(id);
        self.endpoints.update(call.endpoint, |endpoint| {
            endpoint.count(call, -1);
            change(call);
            endpoint.count(call, 1);
        });
        let call = *call;
        self.calls.set_timer(id, self.next_look(&call, now));
        call
    }

    /// Moves a call to a server that is not in `avoid`, after its own has `failed` it or refused.
    pub(super) fn reassign(
        &mut self,
        id: CallId,
        avoid: &[ServerId],
        failed: bool,
        now: Seconds,
    ) -> Option<ServerId> {
        let call = *self.calls.get(id);
        let (core, caller, leaving) = (call.rank == Rank::Core, call.caller.0, call.server);
        let server = self.servers.pick(
            ServerNeeds {
                core,
                telling: false,
                caller,
                address: call.address.map(|it| it.0),
                avoid,
                leaving,
            },
            now,
        )?;
        if failed {
            self.tell_server(&call, Sign::Failed, now);
        }
        self.move_to(id, server, now);
        Some(server)
    }

    pub(super) fn move_to(&mut self, id: CallId, server: ServerId, now: Seconds) {
        if let Some(old) = self.calls.get(id).server {
            self.servers.release(old, None);
        }
        self.servers.occupy(server);
        let excused = self.servers.is_blamed(server);
        self.change(id, now, |call| {
            (call.server, call.excused, call.started) = (Some(server), excused, now);
            (call.late, call.stuck) = (false, false);
        });
    }

    /// Ends a call that has spent `waited` of its time waiting for its client to read.
    pub(super) fn finish(
        &mut self,
        id: CallId,
        end: CallEnd,
        waited: Seconds,
        now: Seconds,
    ) -> Ended {
        let call = self.calls.remove(id);
        self.endpoints
            .update(call.endpoint, |endpoint| endpoint.count(&call, -1));
        let time = (now - call.started - waited).max(0.0);
        let mut reading = self.endpoints[call.endpoint].baseline().read(time);
        let (uploading, left) = (
            call.paced && !call.answering,
            matches!(end, CallEnd::TimedOut | CallEnd::Abandoned),
        );
        // An early failure or departure says only that the work would have taken longer.
        let telling = !uploading
            && end != CallEnd::NeverSent
            && (end == CallEnd::Answered || reading.late || (call.long && !call.excused));
        reading.late &= telling;
        if let Some(server) = call.server {
            self.servers
                .release(server, (end == CallEnd::Answered).then_some(time));
        }
        self.tell_server_of_end(&call, end, &reading, now);
        if !left && end != CallEnd::NeverSent {
            self.symptoms.answered(now);
        }
        if call.debut {
            let time = (end == CallEnd::Answered && !call.excused).then_some(time);
            self.endpoints
                .update(call.endpoint, |it| it.settle_debut(&call, time, now));
        }
        let evidence = telling && !call.excused;
        if evidence {
            self.observe(&call, end, &reading, now);
        } else if left && !reading.known && !call.answering && !uploading && time > KEPT_WAITING {
            self.symptoms.weigh(DEPARTURE);
        }
        if left && !uploading && !call.excused && !(call.answering && (call.long || call.paced)) {
            self.linger(call, time, now);
        } else {
            self.endpoints.update(call.endpoint, Endpoint::left);
        }
        let shared = evidence && !call.long && self.endpoints[call.endpoint].is_member();
        let sample =
            shared && reading.known && !reading.quick && call.started >= self.symptoms.resumed();
        let sample = sample.then(|| Samples::of(&reading));
        if let Some(sample) = sample {
            self.recent.follow(sample, RECENT);
        }
        if call.rank == Rank::Core && !call.excused {
            self.core.ended(sample, left && reading.late, now);
        }
        Ended {
            call,
            reading: shared.then_some(reading),
            sample,
        }
    }

    /// Moves on the calls that are due, and reviews the endpoints in trouble. `rush` says that more
    /// is asked of the upstream than usual, and `core_excused` that something other than its own
    /// number explains why core is slow. Says whether an endpoint has a queue of its own.
    pub(super) fn review(&mut self, rush: bool, core_excused: bool, now: Seconds) -> bool {
        for id in self.calls.due(now) {
            self.look_at(id, now);
        }
        let (watched, mut own_queue) = (self.endpoints.watched(), false);
        for id in &watched {
            let others = self.neighbours(*id, now);
            own_queue |= self
                .endpoints
                .update(*id, |endpoint| endpoint.review(&others, now));
        }
        self.symptoms.survey(&watched, &self.endpoints, now);
        let sums = self.endpoints.sums();
        let alone = sums.auxiliary.busy <= 1 + sums.core.busy / ALONE
            && f64::from(sums.capped) < HOLDING_CALLS
            && !core_excused;
        self.core
            .review(self.symptoms.core_alarm(), sums.core, alone, now);
        if let Some(since) = self.core.queueing_since()
            && now - self.searched_at > SEARCH
            && !self.context.bystander
            && !watched.iter().any(|id| {
                self.endpoints[*id]
                    .cap()
                    .is_some_and(|cap| cap.is_alone() && now - cap.since() < PROBE_INTERVAL)
            })
        {
            self.searched_at = now;
            self.accuse_holder(
                now - since,
                rush || core_excused || self.context.overloaded,
                now,
            );
        }
        own_queue
    }

    /// Removes a route whose calls have all ended.
    pub(super) fn remove_route(&mut self, route: RouteId) {
        let lingering = self
            .calls
            .iter()
            .filter(|(_, call)| self.endpoints[call.endpoint].name().0 == route);
        for id in lingering.map(|(id, _)| id).collect::<Vec<_>>() {
            self.forget(id);
        }
        self.endpoints.remove_route(route);
    }
}
