//! What a request holds: its route's lane, then perhaps a place in the queue, then a slot.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::station::Station;
use crate::admission::overload::{CallId, Decision, End, LaneId, Place, Rank, Reporter, Seconds};
use crate::signals::orca;

/// One route's way to one upstream.
#[derive(Clone)]
pub struct Lane(pub(super) Arc<Track>);

/// A lane's entry in its station. It goes when the last policy, place and slot that use it do.
pub(super) struct Track {
    pub(super) station: Arc<Station>,
    pub(super) id: LaneId,
    pub(super) rank: Rank,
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
    /// `None` once the verdict has been taken.
    place: Option<Place>,
    verdict: oneshot::Receiver<Result<CallId, Shed>>,
}

/// Why a request was shed.
#[derive(Clone, Copy, Debug)]
pub struct Shed {
    /// The signal that set the limit.
    pub signal: &'static str,
    /// The limit.
    pub limit: f64,
    /// When it is worth asking again.
    pub retry_after: Duration,
}

/// One call in flight, until its response headers. Dropping it means that the client left.
#[must_use = "dropping a slot abandons the call"]
pub struct Slot {
    lane: Lane,
    /// `None` once it has ended.
    call: Option<CallId>,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// With response headers that are not a failure.
    Answered,
    /// With a failing answer or a broken connection.
    Failed,
    /// The gateway stopped waiting; the service is probably still at work.
    TimedOut,
    /// The upstream never got it, or never got all of it.
    NeverSent,
}

impl Lane {
    /// Asks for a slot. A core route always gets one at once.
    pub fn admit(&self, now: Instant) -> Admission {
        let (station, now) = self.at(now);
        let mut state = station.wake();
        match state.law.admit(self.0.id, &mut &*station.entrance, now) {
            Decision::Start(call) => Admission::Now(self.slot(call)),
            Decision::Refuse(cause) => {
                Admission::Shed(Shed::new(cause, state.law.limit_in_force()))
            }
            Decision::Wait(place) => {
                let (sender, verdict) = oneshot::channel();
                state.waiters.insert(place, sender);
                Admission::Wait(Waiting {
                    lane: self.clone(),
                    place: Some(place),
                    verdict,
                })
            }
        }
    }

    /// For shadow mode: takes a slot, and says whether `admit` would have shed the request.
    pub fn force(&self, now: Instant) -> (Slot, Option<Shed>) {
        let (station, now) = self.at(now);
        let mut state = station.wake();
        let (call, cause) = state.law.force(self.0.id, &mut &*station.entrance, now);
        let shed = cause.map(|cause| Shed::new(cause, state.law.limit_in_force()));
        (self.slot(call), shed)
    }

    /// Whether the route is being shed just now. Deferred delivery waits while it is.
    pub fn is_shedding(&self, now: Instant) -> bool {
        let (station, now) = self.at(now);
        station.state.lock().law.lane_view(self.0.id, now).shedding
    }

    /// Takes in the `endpoint-load-metrics` header that `server` sent.
    pub fn load_reported(&self, server: SocketAddr, header: &[u8], now: Instant) {
        let utilization = orca::utilization(header);
        let (station, now) = self.at(now);
        let mut state = station.wake();
        state.reports.on_header(utilization.err(), now);
        state
            .law
            .report_utilization(Reporter::Server(server), utilization.ok(), now);
    }

    fn at(&self, now: Instant) -> (&Arc<Station>, Seconds) {
        (&self.0.station, self.0.station.entrance.seconds(now))
    }

    fn slot(&self, call: CallId) -> Slot {
        Slot {
            lane: self.clone(),
            call: Some(call),
        }
    }
}

impl Drop for Track {
    fn drop(&mut self) {
        let mut state = self.station.state.lock();
        state.law.remove_lane(self.id);
        state.routes.remove(&self.id);
    }
}

impl Future for Waiting {
    type Output = Result<Slot, Shed>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let verdict = ready!(Pin::new(&mut self.verdict).poll(context));
        self.place = None;
        let verdict = verdict.expect("a sender is dropped only with its `Waiting`");
        Poll::Ready(verdict.map(|call| self.lane.slot(call)))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let Some(place) = self.place else { return };
        let station = &self.lane.0.station;
        let mut state = station.state.lock();
        state.law.cancel(place);
        state.waiters.remove(&place);
        drop(state);
        if let Ok(Ok(call)) = self.verdict.try_recv() {
            self.lane
                .slot(call)
                .end(End::NeverSent, station.entrance.now());
        }
    }
}

impl Slot {
    /// The call is waiting for its client's upload, which is not the upstream's doing.
    pub fn uploading(&mut self, now: Instant) {
        let (station, now) = self.lane.at(now);
        if let Some(call) = self.call {
            station.state.lock().law.uploading(call, now);
        }
    }

    /// The upload that `uploading` announced has ended; latency counts from here.
    pub fn uploaded(&mut self, now: Instant) {
        let (station, now) = self.lane.at(now);
        if let Some(call) = self.call {
            station.state.lock().law.uploaded(call, now);
        }
    }

    /// Ends the call. It may still be uploading.
    pub fn finish(mut self, ending: Ending, now: Instant) {
        let end = match ending {
            Ending::Answered => End::Answered,
            Ending::Failed => End::Failed,
            Ending::TimedOut => End::Abandoned,
            Ending::NeverSent => End::NeverSent,
        };
        self.end(end, self.lane.at(now).1);
    }

    fn end(&mut self, end: End, now: Seconds) {
        let Some(call) = self.call.take() else { return };
        let station = &self.lane.0.station;
        let mut state = station.state.lock();
        state.law.finish(call, end, &mut &*station.entrance, now);
        if end == End::Answered {
            state.reports.on_answer(now);
        }
        if !state.waiters.is_empty() {
            state.deliver();
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.call.is_some() {
            self.end(End::Abandoned, self.lane.0.station.entrance.now());
        }
    }
}
