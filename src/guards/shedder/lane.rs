//! A route's way to an upstream, and a request's wait for a slot.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::slot::{Grant, Slot};
use super::station::Station;
use crate::admission::overload::{
    self, Caller, Cause, Decision, End, Place, Rank, Reporter, Request, RouteId, Seconds, Signal,
};
use crate::admission::shapes::Shape;
use crate::guards::caller::Who;
use crate::signals::orca;

/// One route's way to one upstream.
#[derive(Clone)]
pub struct Lane(pub(super) Arc<Track>);

/// A lane's entry in its station. It goes when the last policy, place and slot that use it do.
pub(super) struct Track {
    pub(super) station: Arc<Station>,
    pub(super) id: RouteId,
}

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
    /// `None` once the verdict has been taken.
    place: Option<Place>,
    verdict: oneshot::Receiver<Result<Grant, Shed>>,
}

/// Why a request was shed.
#[derive(Clone, Debug)]
pub struct Shed {
    /// The signal that set the limit.
    pub signal: Signal,
    /// The limit.
    pub limit: f64,
    /// The endpoint at fault.
    pub endpoint: Option<Arc<str>>,
}

impl From<overload::Shed> for Shed {
    fn from(shed: overload::Shed) -> Self {
        Self {
            signal: shed.cause.signal,
            limit: shed.limit,
            endpoint: shed.endpoint.map(|(_, shape)| shape.text),
        }
    }
}

impl Shed {
    /// When it is worth asking again. It varies, so that those refused together do not return together.
    pub fn retry_after(&self) -> Duration {
        Duration::from_millis(match self.signal {
            Signal::Overdue | Signal::LongCalls | Signal::LoadCeiling => fastrand::u64(3000..8000),
            _ => fastrand::u64(500..4000),
        })
    }
}

impl Lane {
    /// Asks for a slot. A core request gets one at once, unless it may wait.
    pub fn admit(&self, asking: Asking, now: Instant) -> Admission {
        let (station, now) = self.at(now);
        let mut state = station.wake();
        match state
            .law
            .admit(&self.request(asking), &mut &*station.entrance, now)
        {
            Decision::Start(start) => Admission::Now(Slot::new(
                self,
                asking.who.source(),
                state.roll.grant(start),
            )),
            Decision::Refuse(shed) => Admission::Shed(shed.into()),
            Decision::Wait(place) => {
                // It may have taken another's place.
                state.deliver();
                let (sender, verdict) = oneshot::channel();
                state.waiters.insert(place, sender);
                Admission::Wait(Waiting {
                    lane: self.clone(),
                    caller: asking.who.source(),
                    place: Some(place),
                    verdict,
                })
            }
        }
    }

    /// For shadow mode: takes a slot, and says whether `admit` would have shed the request.
    pub fn force(&self, asking: Asking, now: Instant) -> (Slot, Option<Shed>) {
        let (station, now) = self.at(now);
        let mut state = station.wake();
        let (start, shed) = state
            .law
            .force(&self.request(asking), &mut &*station.entrance, now);
        (
            Slot::new(self, asking.who.source(), state.roll.grant(start)),
            shed.map(Shed::from),
        )
    }

    /// A request has reached its timeout while it waited.
    pub fn gave_up(&self, asking: Asking, now: Instant) -> Shed {
        let (station, now) = self.at(now);
        station
            .wake()
            .law
            .turn_away(&self.request(asking), now)
            .into()
    }

    /// Counts a refusal against a caller.
    pub fn refused(&self, who: Who, now: Instant) {
        let (station, now) = self.at(now);
        station.state.lock().refusals.note(who, now);
    }

    /// Whether the route is being shed just now. Deferred delivery waits while it is.
    pub fn is_shedding(&self, now: Instant) -> bool {
        let (station, now) = self.at(now);
        let state = station.state.lock();
        state
            .law
            .endpoints(self.0.id, now)
            .any(|endpoint| endpoint.shedding)
    }

    /// Takes in the `endpoint-load-metrics` header that `server` sent.
    pub fn load_reported(&self, server: SocketAddr, header: &[u8], now: Instant) {
        let utilization = orca::utilization(header);
        let (station, now) = self.at(now);
        let mut state = station.wake();
        state.reports.on_header(utilization.err(), now);
        state
            .law
            .utilization()
            .report(Reporter::Server(server), utilization.ok(), now);
    }

    pub(super) fn at(&self, now: Instant) -> (&Arc<Station>, Seconds) {
        (&self.0.station, self.0.station.entrance.seconds(now))
    }

    fn request<'a>(&self, asking: Asking<'a>) -> Request<'a> {
        Request {
            route: self.0.id,
            shape: asking.endpoint,
            rank: asking.rank,
            caller: asking.who.caller,
            address: asking.who.address,
            may_wait: asking.may_wait,
            swamped: asking.swamped,
        }
    }
}

impl Drop for Track {
    fn drop(&mut self) {
        let mut state = self.station.state.lock();
        state.law.remove_route(self.id);
        state.routes.remove(&self.id);
    }
}

impl Future for Waiting {
    type Output = Result<Slot, Shed>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let verdict = ready!(Pin::new(&mut self.verdict).poll(context));
        self.place = None;
        let verdict = verdict.expect("a sender is dropped only with its `Waiting`");
        Poll::Ready(verdict.map(|grant| Slot::new(&self.lane, self.caller, grant)))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let Some(place) = self.place else { return };
        let mut state = self.lane.0.station.state.lock();
        state.law.cancel(place);
        state.waiters.remove(&place);
        drop(state);
        if let Ok(Ok(grant)) = self.verdict.try_recv() {
            Slot::new(&self.lane, self.caller, grant).finish(
                End::NeverSent,
                Duration::ZERO,
                crate::clock::now(),
            );
        }
    }
}
