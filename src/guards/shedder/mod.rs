//! The overload controller, shared among workers.

mod report;

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

pub use self::report::*;
use crate::events::Events;
use crate::policy::Policy;

/// The gateway's one controller.
pub struct Shedder {}

/// One route's way to one upstream.
pub struct Lane {}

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
pub struct Waiting {}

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
pub struct Slot {}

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

impl Shedder {
    /// A controller with no routes.
    pub fn new(_events: Events) -> Arc<Self> {
        Arc::new(Self {})
    }

    /// Applies a policy, at the start and on each reload. What was learned carries over by name.
    pub fn configure(&self, _policy: &Policy) {}

    /// The lane of a route to its upstream, or to one of its fallback upstreams (`alternate` is
    /// then the index in `fallback`). Asked once per load, after `configure`.
    pub fn lane(self: &Arc<Self>, _route: &str, _alternate: Option<usize>) -> Lane {
        Lane {}
    }

    /// Ticks, samples the host and scrapes, for ever. Runs on the control runtime.
    pub async fn run(self: Arc<Self>) {}

    /// Measures the scheduling delay of the worker that it is spawned on, for ever.
    pub async fn watch_worker(self: Arc<Self>) {}

    /// The current limits and signals.
    pub fn report(&self) -> Report {
        Report::default()
    }
}

impl Lane {
    /// Asks for a slot. A core route always gets one at once.
    pub fn admit(&self, _now: Instant) -> Admission {
        Admission::Now(Slot {})
    }

    /// For shadow mode: takes a slot, and says whether `admit` would have shed the request.
    pub fn force(&self, _now: Instant) -> (Slot, Option<Shed>) {
        (Slot {}, None)
    }

    /// Whether the route is being shed just now. Deferred delivery waits while it is.
    pub fn is_shedding(&self, _now: Instant) -> bool {
        false
    }

    /// Takes in the `endpoint-load-metrics` header that `server` sent.
    pub fn load_reported(&self, _server: SocketAddr, _header: &[u8], _now: Instant) {}
}

impl Future for Waiting {
    type Output = Result<Slot, Shed>;

    fn poll(self: Pin<&mut Self>, _: &mut Context) -> Poll<Self::Output> {
        Poll::Ready(Ok(Slot {}))
    }
}

impl Slot {
    /// The call is waiting for its client's upload, which is not the upstream's doing.
    pub fn uploading(&mut self, _now: Instant) {}

    /// The upload that `uploading` announced has ended; latency counts from here.
    pub fn uploaded(&mut self, _now: Instant) {}

    /// Ends the call. It may still be uploading.
    pub fn finish(self, _ending: Ending, _now: Instant) {}
}
