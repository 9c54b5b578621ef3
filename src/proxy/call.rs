//! The accounts of a request and of its admitted call. Each is settled exactly once, by `Drop` if
//! the client leaves.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;

use crate::admission::Outcome;
use crate::budget::Share;
use crate::clock;
use crate::gateway::Target;
use crate::guards::breakers::Permit;
use crate::guards::bulkhead::Place;
use crate::guards::shedder::{Ending, Slot};
use crate::telemetry::Observation;
use crate::upstream::Busy;

/// One request, from its headers to the end of its answer.
pub(super) struct Visit {
    pub(super) observation: Observation,
    /// Its call, until that is settled.
    pub(super) call: Option<Call>,
    /// Its part of the descriptors that auxiliary requests may hold.
    pub(super) descriptors: Option<Share>,
    /// Whether some upstream may have processed it.
    pub(super) maybe_processed: bool,
}

/// An admitted call to one upstream, over however many attempts.
pub(super) struct Call {
    pub(super) target: Arc<Target>,
    /// The server of the current attempt.
    pub(super) server: Option<Busy>,
    pub(super) started: Instant,
    permit: Option<Permit>,
    _places: [Option<Place>; 2],
    /// Held until the response headers only: a long body says nothing about overload.
    slot: Option<Slot>,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    Uploading,
    /// Latency counts from this moment.
    Waiting(Instant),
    Ended(Duration, StatusCode),
}

impl Call {
    pub(super) fn new(
        target: Arc<Target>,
        permit: Option<Permit>,
        places: [Option<Place>; 2],
        slot: Slot,
        now: Instant,
    ) -> Self {
        Self {
            target,
            server: None,
            started: now,
            permit,
            _places: places,
            slot: Some(slot),
            stage: Stage::Waiting(now),
        }
    }

    /// The upload is taking its time, which is not the upstream's doing.
    pub(super) fn uploading(&mut self, now: Instant) {
        if let (Stage::Waiting(_), Some(slot)) = (self.stage, &mut self.slot) {
            slot.uploading(now);
            self.stage = Stage::Uploading;
        }
    }

    pub(super) fn uploaded(&mut self, now: Instant) {
        self.uploading(now);
        if let Some(slot) = &mut self.slot {
            slot.uploaded(now);
            self.stage = Stage::Waiting(now);
        }
    }

    /// The wait for response headers is over. `status` is the upstream's, or else the gateway's.
    pub(super) fn end(&mut self, ending: Ending, status: StatusCode, now: Instant) {
        self.stage = Stage::Ended(self.latency(now), status);
        if let Some(slot) = self.slot.take() {
            slot.finish(ending, now);
        }
    }

    /// A half-open breaker must not wait for the end of a stream that started well.
    pub(super) fn settle_probe(&mut self, now: Instant) {
        if let Some(probe) = self.permit.take_if(|permit| permit.is_probe()) {
            probe.settle(Outcome::Success, self.latency(now), now);
        }
    }

    /// Gives up a call that was admitted but could not connect, outside any request.
    pub(super) fn fail(mut self, now: Instant) {
        self.end(Ending::NeverSent, StatusCode::BAD_GATEWAY, now);
        self.settle(Outcome::Failure, now);
    }

    fn latency(&self, now: Instant) -> Duration {
        match self.stage {
            Stage::Uploading => Duration::ZERO,
            Stage::Waiting(since) => now.saturating_duration_since(since),
            Stage::Ended(latency, _) => latency,
        }
    }

    fn settle(mut self, outcome: Outcome, now: Instant) {
        if let Some(permit) = self.permit.take() {
            permit.settle(outcome, self.latency(now), now);
        }
        if let (Some(Busy(server)), Outcome::Success | Outcome::Failure) = (&self.server, outcome) {
            self.target
                .upstream
                .record(server, outcome == Outcome::Failure);
        }
    }
}

impl Visit {
    pub(super) fn new(observation: Observation) -> Self {
        Self {
            observation,
            call: None,
            descriptors: None,
            maybe_processed: false,
        }
    }

    /// Tells the breakers, the balancer and the call log how the call went, and frees its places.
    pub(super) fn settle(&mut self, outcome: Outcome, now: Instant) {
        let Some(call) = self.call.take() else {
            return;
        };
        if !call.target.is_alternate {
            let status = match call.stage {
                Stage::Ended(_, status) => Some(status),
                Stage::Uploading | Stage::Waiting(_) => None,
            };
            self.observation
                .called(call.started, call.latency(now), status, outcome);
        }
        call.settle(outcome, now);
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if self.call.is_some() {
            self.settle(Outcome::Abandoned, clock::now());
        }
    }
}
