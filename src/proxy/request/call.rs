//! The accounts of a request and of its admitted call. Each is settled exactly once, by `Drop` if
//! the client leaves.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;

use crate::admission::Outcome;
use crate::admission::overload::CallEnd;
use crate::budget::Share;
use crate::clock;
use crate::gateway::Target;
use crate::guards::breakers::FinishedCall;
use crate::guards::breakers::Permit;
use crate::guards::bulkhead::BulkheadPlace;
use crate::guards::shedder::Slot;
use crate::telemetry::Observation;

/// An answer of more than this is a download, whose pace may be its client's. A smaller one fits
/// in the buffers on the way, so no client can make the service wait for it.
const DOWNLOAD: usize = 64 << 10;

/// One request, from its headers to the end of its answer.
pub(super) struct Accounts {
    pub(super) observation: Observation,
    /// Its call, until that is settled.
    pub(super) call: Option<Call>,
    /// Its endpoint on its own upstream, once the breakers have been asked.
    pub(super) endpoint: Option<u64>,
    /// Its part of the descriptors that auxiliary requests may hold.
    pub(super) descriptors: Option<Share>,
    /// Whether some upstream may have processed it.
    pub(super) maybe_processed: bool,
}

/// An admitted call to one upstream, over however many attempts.
pub(super) struct Call {
    pub(super) target: Arc<Target>,
    pub(super) slot: Slot,
    pub(super) started: Instant,
    permit: Option<Permit>,
    _places: [Option<BulkheadPlace>; 2],
    stage: CallStage,
    /// The bytes of its answer so far, and the time that those have waited for the client.
    relayed: usize,
    waited: Duration,
}

#[derive(Clone, Copy)]
enum CallStage {
    Uploading,
    /// Latency counts from this moment.
    Waiting(Instant),
    Ended(Duration, Heard),
}

/// What the wait for response headers came to.
#[derive(Clone, Copy)]
pub(super) struct Heard {
    pub(super) end: CallEnd,
    /// The upstream's, or else the gateway's.
    pub(super) status: StatusCode,
    /// Whether the service knew the path, if it answered.
    pub(super) path_known: Option<bool>,
}

impl Call {
    pub(super) fn new(
        target: Arc<Target>,
        permit: Permit,
        places: [Option<BulkheadPlace>; 2],
        slot: Slot,
        now: Instant,
    ) -> Self {
        Self {
            target,
            slot,
            started: now,
            permit: Some(permit),
            _places: places,
            stage: CallStage::Waiting(now),
            relayed: 0,
            waited: Duration::ZERO,
        }
    }

    /// The upload is taking its time, which is not the upstream's doing.
    pub(super) fn uploading(&mut self, now: Instant) {
        if let CallStage::Waiting(_) = self.stage {
            self.slot.paced_by_client(now);
            self.stage = CallStage::Uploading;
        }
    }

    /// The controller hears only of an upload that took its time, which saves the others a lock.
    pub(super) fn uploaded(&mut self, now: Instant) {
        if let CallStage::Uploading = self.stage {
            self.slot.uploaded(now);
        }
        self.stage = CallStage::Waiting(now);
    }

    /// The wait for response headers is over.
    pub(super) fn heard(&mut self, heard: Heard, now: Instant) {
        self.stage = CallStage::Ended(self.latency(now), heard);
    }

    /// No answer came, and the client gets `status`.
    pub(super) fn missed(&mut self, end: CallEnd, status: StatusCode, now: Instant) {
        self.heard(
            Heard {
                end,
                status,
                path_known: None,
            },
            now,
        );
    }

    /// A piece of the answer has been handed on.
    pub(super) fn relayed(&mut self, bytes: usize, now: Instant) {
        let before = self.relayed;
        self.relayed = before.saturating_add(bytes);
        if before <= DOWNLOAD && self.relayed > DOWNLOAD {
            self.slot.paced_by_client(now);
        }
    }

    /// The client took this long to ask for the next piece.
    pub(super) fn waited_for_client(&mut self, time: Duration) {
        self.waited += time;
    }

    /// A half-open breaker must not wait for the end of a stream that started well.
    pub(super) fn settle_probe(&mut self, now: Instant) {
        if let Some(probe) = self.permit.take_if(|permit| permit.is_probe()) {
            let result = self.result(Outcome::Success, false, now);
            (self.target.breakers).settle(&mut self.target.lane.lock(), probe, result, now);
        }
    }

    /// Gives up a call that was admitted but could not connect, outside any request.
    pub(super) fn fail(mut self, now: Instant) {
        self.missed(CallEnd::NeverSent, StatusCode::BAD_GATEWAY, now);
        self.settle(Outcome::Failure, now);
    }

    fn latency(&self, now: Instant) -> Duration {
        match self.stage {
            CallStage::Uploading => Duration::ZERO,
            CallStage::Waiting(since) => now.saturating_duration_since(since),
            CallStage::Ended(latency, _) => latency,
        }
    }

    fn what_was_heard(&self) -> Option<Heard> {
        match self.stage {
            CallStage::Ended(_, heard) => Some(heard),
            CallStage::Uploading | CallStage::Waiting(_) => None,
        }
    }

    fn result(&self, outcome: Outcome, queue_full: bool, now: Instant) -> FinishedCall {
        FinishedCall {
            outcome,
            latency: self.latency(now),
            path_known: self.what_was_heard().and_then(|heard| heard.path_known),
            queue_full,
        }
    }

    fn settle(mut self, outcome: Outcome, now: Instant) {
        let end = match (self.what_was_heard().map(|heard| heard.end), outcome) {
            (None | Some(CallEnd::Answered), Outcome::Abandoned) => CallEnd::Abandoned,
            (None | Some(CallEnd::Answered), Outcome::Failure) => CallEnd::Failed,
            (end, _) => end.unwrap_or(CallEnd::Answered),
        };
        let mut lock = self.target.lane.lock();
        let queue_full = self.slot.finish(&mut lock, end, self.waited, now);
        if let Some(permit) = self.permit.take() {
            let result = self.result(outcome, queue_full, now);
            self.target.breakers.settle(&mut lock, permit, result, now);
        }
    }
}

impl Accounts {
    pub(super) fn new(observation: Observation) -> Self {
        Self {
            observation,
            call: None,
            endpoint: None,
            descriptors: None,
            maybe_processed: false,
        }
    }

    /// Tells the breakers, the controller and the call log how the call went, and frees its places.
    pub(super) fn settle(&mut self, outcome: Outcome, now: Instant) {
        let Some(call) = self.call.take() else {
            return;
        };
        if !call.target.is_alternate {
            let status = call.what_was_heard().map(|heard| heard.status);
            self.observation
                .called(call.started, call.latency(now), status, outcome);
        }
        call.settle(outcome, now);
    }
}

impl Drop for Accounts {
    fn drop(&mut self) {
        if self.call.is_some() {
            self.settle(Outcome::Abandoned, clock::now());
        }
    }
}
