//! A route's way to an upstream, and a request's wait for a slot.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::addresses::Grant;
use super::lane_entry::LaneEntry;
use super::lane_lock::LaneLock;
use super::shed::Shed;
use super::slot::Slot;
use crate::admission::overload::{
    CallEnd, Caller, Cause, Decision, QueuePlace, Rank, Reporter, Request,
};
use crate::admission::shapes::Shape;
use crate::guards::caller::Who;
use crate::signals::orca;

/// One route's way to one upstream.
#[derive(Clone)]
pub struct Lane(pub(super) Arc<LaneEntry>);

/// A request for a slot.
#[derive(Clone, Copy)]
pub struct Asking<'a> {
    /// Its endpoint.
    pub endpoint: &'a Shape,
    /// How much it matters.
    pub rank: Rank,
    /// Who it is from.
    pub who: Who,
    /// Whether it may wait although it is core.
    pub may_wait: bool,
    /// Why its worker has no time for it, if that is so.
    pub swamped: Option<Cause>,
}

/// The answer to a request for a slot.
pub enum Admission {
    /// Go.
    Now(Slot),
    /// Wait for the answer.
    Wait(Waiting),
    /// Refused.
    Shed(Shed),
}

/// A place in the queue. Dropping it gives the place up.
pub struct Waiting {
    lane: Lane,
    caller: Caller,
    /// `None` once the result has been taken.
    place: Option<QueuePlace>,
    result: oneshot::Receiver<Result<Grant, Shed>>,
}

impl LaneLock<'_> {
    /// Asks for a slot. A core request gets one at once, unless it may wait.
    pub fn admit(mut self, asking: Asking, now: Instant) -> Admission {
        let (lane, state) = (self.lane, self.wake());
        let ((control, now), caller) = (lane.at(now), asking.who.source());
        match (state.law).admit(&asking.on(lane), &mut &*control.replica, now) {
            Decision::Start(start) => {
                Admission::Now(Slot::new(lane, caller, state.addresses.grant(start)))
            }
            Decision::Refuse(shed) => Admission::Shed(shed.into()),
            Decision::Wait(place) => {
                // It may have taken another's place.
                state.deliver();
                let (sender, result) = oneshot::channel();
                state.waiters.insert(place, sender);
                Admission::Wait(Waiting {
                    lane: Lane(lane.clone()),
                    caller,
                    place: Some(place),
                    result,
                })
            }
        }
    }

    /// For shadow mode: takes a slot, and says whether `admit` would have shed the request.
    pub fn force(mut self, asking: Asking, now: Instant) -> (Slot, Option<Shed>) {
        let (lane, state) = (self.lane, self.wake());
        let (control, now) = lane.at(now);
        let (start, shed) = (state.law).force(&asking.on(lane), &mut &*control.replica, now);
        (
            Slot::new(lane, asking.who.source(), state.addresses.grant(start)),
            shed.map(Shed::from),
        )
    }
}

impl Lane {
    /// The way to ask for a slot or to end a call. Nothing is locked until it is used.
    pub fn lock(&self) -> LaneLock<'_> {
        LaneLock::new(&self.0)
    }

    /// A request has reached its timeout while it waited.
    pub fn gave_up(&self, asking: Asking, now: Instant) -> Shed {
        let (request, (_, now)) = (asking.on(&self.0), self.0.at(now));
        self.lock().wake().law.turn_away(&request, now).into()
    }

    /// Counts a refusal against a caller.
    pub fn refused(&self, who: Who, now: Instant) {
        let (control, now) = self.0.at(now);
        control.state.lock().refusals.note(who, now);
    }

    /// Whether the route is being shed just now. Deferred delivery waits while it is.
    pub fn is_shedding(&self, now: Instant) -> bool {
        let (control, now) = self.0.at(now);
        let state = control.state.lock();
        state
            .law
            .endpoints(self.0.id, now)
            .any(|endpoint| endpoint.shedding)
    }

    /// Takes in the `endpoint-load-metrics` header that `server` sent.
    pub fn load_reported(&self, server: SocketAddr, header: &[u8], now: Instant) {
        let utilization = orca::utilization(header);
        let (mut lock, (_, now)) = (self.lock(), self.0.at(now));
        let state = lock.wake();
        state.reports.on_header(utilization.err(), now);
        state
            .law
            .utilization()
            .report(Reporter::Server(server), utilization.ok(), now);
    }
}

impl PartialEq for Lane {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<'a> Asking<'a> {
    fn on(self, lane: &LaneEntry) -> Request<'a> {
        Request {
            route: lane.id,
            shape: self.endpoint,
            rank: self.rank,
            caller: self.who.caller,
            address: self.who.address,
            may_wait: self.may_wait,
            swamped: self.swamped,
        }
    }
}

impl Future for Waiting {
    type Output = Result<Slot, Shed>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let result = ready!(Pin::new(&mut self.result).poll(context));
        self.place = None;
        let result = result.expect("a sender is dropped only with its `Waiting`");
        Poll::Ready(result.map(|grant| Slot::new(&self.lane.0, self.caller, grant)))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let Some(place) = self.place else { return };
        let mut state = self.lane.0.control.state.lock();
        state.law.cancel(place);
        state.waiters.remove(&place);
        drop(state);
        if let Ok(Ok(grant)) = self.result.try_recv() {
            Slot::new(&self.lane.0, self.caller, grant).finish(
                &mut self.lane.lock(),
                CallEnd::NeverSent,
                Duration::ZERO,
                crate::clock::now(),
            );
        }
    }
}
