//! An upstream's body on its way to the client. It owns the call's accounts, and settles them once:
//! at its end, its trailers, an error, a stall, or when it is dropped.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use slab::Slab;

use super::call::Accounts;
use super::early;
use crate::admission::Outcome;
use crate::clock;
use crate::fallback::cache::CacheCopy;
use crate::gateway::Route;
use crate::memory::Fill;
use crate::proxy::context::active::Active;
use crate::proxy::context::active::Turn;
use crate::proxy::message::grpc;
use crate::proxy::message::headers;
use crate::upstream::Lease;
use crate::upstream::Progress;
use crate::upstream::Upload;

thread_local! {
    /// The flows of this worker.
    static FLOWS: RefCell<Slab<Weak<Flow>>> = const { RefCell::new(Slab::new()) };
}

/// The client must see the answer as broken, never as complete.
#[derive(Debug, thiserror::Error)]
#[error("the upstream's answer was broken off")]
pub(crate) struct Broken;

pub(super) struct Relay {
    pub(super) lease: Lease,
    pub(super) accounts: Accounts,
    /// The request's body, if it is still on its way.
    pub(super) upload: Upload,
    /// Whether the upstream is to get the rest of that even after its answer has ended.
    pub(super) sends_rest: bool,
    pub(super) recording: Option<Box<CacheCopy>>,
    pub(super) grpc: Option<GrpcCall>,
    pub(super) active: Active,
}

/// A gRPC answer is judged by its trailers.
pub(super) struct GrpcCall {
    pub(super) route: Arc<Route>,
    pub(super) callers_deadline: Option<Instant>,
    /// The one that the server was given, which may be the route's.
    pub(super) deadline: Option<Instant>,
}

impl GrpcCall {
    fn outcome(&self, trailers: Option<&HeaderMap>, now: Instant) -> Outcome {
        let (status, failure) = (trailers.and_then(grpc::status), &self.route.spec.failure);
        grpc::outcome(status, failure, self.callers_deadline, now)
    }
}

/// A relay that the worker's sweep can reach, and cut.
pub(crate) struct Flow {
    /// None once it has ended, well or badly.
    relay: RefCell<Option<Relay>>,
    complete: Cell<bool>,
    /// Whether hyper has been handed a piece, and may not have tried to write it.
    awaits_write: Cell<bool>,
    /// When it was handed that piece, until it asks for the next.
    handed_at: Cell<Option<Instant>>,
    /// What ends a gRPC answer that was broken off.
    last_words: Cell<Option<Box<HeaderMap>>>,
    /// Set while it waits for the upstream rather than the client.
    reader: Cell<Option<Waker>>,
    /// The first sweep that found nothing to have moved.
    quiet_since: Cell<Option<Instant>>,
    key: usize,
}

impl Relay {
    /// Ends at once with the whole body, if that has arrived, and otherwise goes on as a flow.
    pub(super) fn begin(mut self, now: Instant) -> ControlFlow<Bytes, Rc<Flow>> {
        // Most bodies come with their headers, and hyper may never poll an empty one.
        if let Some(body) = self.lease.take_whole() {
            self.recording = self.recording.and_then(|recording| recording.append(&body));
            self.complete(None, now);
            return ControlFlow::Break(body);
        }
        if let Some(call) = &mut self.accounts.call {
            call.slot.answering(now);
        }
        self.active.awaits(Turn::Body);
        ControlFlow::Continue(Rc::new_cyclic(|weak| {
            let key = FLOWS.with_borrow_mut(|all| all.insert(weak.clone()));
            Flow {
                relay: RefCell::new(Some(self)),
                complete: Cell::new(false),
                awaits_write: Cell::new(false),
                handed_at: Cell::new(None),
                last_words: Cell::new(None),
                reader: Cell::new(None),
                quiet_since: Cell::new(None),
                key,
            }
        }))
    }

    fn complete(mut self, trailers: Option<&HeaderMap>, now: Instant) {
        let grpc = self.grpc.as_ref();
        let outcome = grpc.map_or(Outcome::Success, |call| call.outcome(trailers, now));
        self.accounts.settle(outcome, now);
        if let Some(recording) = self.recording.take() {
            recording.finish(now);
        }
        if self.sends_rest && self.lease.is_sending(&self.upload) {
            self.active.awaits(Turn::Request);
            let place = self.active.place();
            place.runs_in(&tokio::task::spawn_local(self.send_rest()));
        } else {
            self.lease.release(now);
            self.active.end(now);
        }
    }

    async fn send_rest(mut self) {
        let client = self.active.client.clone();
        let patience = client.worker.gateway.policy().limits.stalled_body.0;
        if early::send_rest(&mut self.lease, &self.upload, patience).await {
            self.lease.release(clock::now());
            client.skip_body(&mut self.upload);
        }
        client.unread_body.set(self.upload.is_unfinished());
    }

    fn blame(&mut self, now: Instant) {
        let outcome = match &self.grpc {
            _ if self.upload.progress() == Some(Progress::Broken) => Outcome::Abandoned,
            Some(call) => call.outcome(None, now),
            None => Outcome::Failure,
        };
        self.accounts.settle(outcome, now);
    }

    /// Trailers that tell the client of a break, if it is sure to get them.
    fn last_words(&self, now: Instant) -> Option<Box<HeaderMap>> {
        let call = self.grpc.as_ref()?;
        (self.active.client.is_http2() && self.lease.size_hint().exact().is_none())
            .then(|| Box::new(grpc::broken_off(call.deadline, now)))
    }
}

impl Flow {
    /// Those of this worker. It is a copy, so that they can end while they are being visited.
    pub(crate) fn all() -> Vec<Rc<Self>> {
        FLOWS.with_borrow(|all| all.iter().filter_map(|(_, it)| it.upgrade()).collect())
    }

    pub(super) fn poll_frame(
        &self,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        let mut slot = self.relay.borrow_mut();
        let Some(Relay {
            lease,
            recording,
            active,
            accounts,
            ..
        }) = &mut *slot
        else {
            if let Some(trailers) = self.last_words.take() {
                self.complete.set(true);
                return Poll::Ready(Some(Ok(Frame::trailers(*trailers))));
            }
            return Poll::Ready((!self.complete.get()).then_some(Err(Broken)));
        };
        let client = &active.client;
        if client.worker.memory.is(Fill::Half) {
            lease.read_little();
            // Over HTTP/1.1 hyper would queue many pieces before it tried to write one. It asks
            // again when a blocked write has gone through.
            if !client.is_http2() && client.is_blocked() {
                return Poll::Pending;
            } else if !client.is_http2() && self.awaits_write.take() {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        let now = clock::now();
        if let (Some(call), Some(since)) = (&mut accounts.call, self.handed_at.take()) {
            call.waited_for_client(now - since);
        }
        let Poll::Ready(frame) = lease.poll_frame(cx) else {
            active.awaits(Turn::Body);
            self.reader.set(Some(cx.waker().clone()));
            return Poll::Pending;
        };
        active.awaits(Turn::Reader(now));
        self.reader.set(None);
        self.quiet_since.set(None);
        let Ok(mut frame) = frame.transpose() else {
            if let Some(mut relay) = slot.take() {
                self.last_words.set(relay.last_words(now));
                relay.blame(now);
            }
            // hyper discards what it has not flushed. A client that got no byte at all would take
            // this for an idle connection closing, and might send its request again.
            cx.waker().wake_by_ref();
            return Poll::Pending;
        };
        if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
            headers::strip(trailers, headers::is_load_report);
        }
        let data = frame.as_ref().and_then(Frame::data_ref);
        if let Some(data) = data {
            client.worker.memory.count(data.len());
            self.awaits_write.set(true);
            self.handed_at.set(Some(now));
            if let Some(call) = &mut accounts.call {
                call.relayed(data.len(), now);
            }
            *recording = recording
                .take()
                .and_then(|recording| recording.append(data));
        }
        if data.is_none() || lease.is_end_stream() {
            self.complete.set(true);
            let trailers = frame.as_ref().and_then(Frame::trailers_ref);
            if let Some(relay) = slot.take() {
                relay.complete(trailers, now);
            }
        }
        Poll::Ready(frame.map(Ok))
    }

    pub(super) fn is_complete(&self) -> bool {
        self.complete.get()
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        self.relay
            .borrow()
            .as_ref()
            .map_or_else(SizeHint::new, |relay| relay.lease.size_hint())
    }

    /// Cuts the relay if nothing has moved in either direction for `patience`.
    pub(crate) fn sweep(&self, patience: Duration, now: Instant) {
        let mut slot = self.relay.borrow_mut();
        let Some(relay) = &mut *slot else {
            return;
        };
        if let Some(call) = &mut relay.accounts.call {
            call.settle_probe(now);
        }
        let mut since = self.quiet_since.get().unwrap_or(now);
        if let Some(Progress::Flowing(at) | Progress::Starved(at) | Progress::Finished(at)) =
            relay.upload.progress()
        {
            since = since.max(at);
        }
        self.quiet_since.set(Some(since));
        let Some(mut relay) = slot.take_if(|_| now >= since + patience) else {
            return;
        };
        self.last_words.set(relay.last_words(now));
        if let Some(reader) = self.reader.take() {
            reader.wake();
            // A stream may rightly fall silent, but a body of known length is owed.
            if relay.lease.size_hint().exact().is_some() {
                relay.blame(now);
            }
        }
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        FLOWS.with_borrow_mut(|all| all.remove(self.key));
    }
}
