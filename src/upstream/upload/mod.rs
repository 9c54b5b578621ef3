//! A request's body on its way to an upstream.
//!
//! It streams, and a bounded copy may be kept so that it can be sent again. Only the newest
//! [`AttemptBody`] can read it: an abandoned attempt breaks rather than finishing behind our back.

mod arriving;
mod attempt_body;
mod source;

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::HeaderMap;
use http_body::Body;
use tokio::time::{sleep, timeout};

pub use self::arriving::Arriving;
pub use self::attempt_body::AttemptBody;
use self::source::{RoomToKeep, Unread, UploadSource};
use crate::budget::Share;
use crate::clock;
use crate::stall::{Inflow, STALLED};

/// A small body without a length gets one if it ends within this time.
const MEASURED_TIME: Duration = Duration::from_millis(50);
/// How often a body that is being collected asks for room, and how long: until the uploads that
/// were already silent count as stalled.
const ASK_AGAIN: Duration = Duration::from_millis(10);
const ROOM_WAIT: Duration = STALLED.saturating_add(Duration::from_millis(200));

/// The body of a request. An empty one costs nothing.
#[derive(Default)]
pub struct Upload(Option<Rc<RefCell<UploadSource>>>);

/// Where an upload stands, and since when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It is the upstream's turn to take more.
    Flowing(Instant),
    /// It is the client's turn to send more.
    Starved(Instant),
    /// The client has sent all of it.
    Finished(Instant),
    /// The client broke it off, or sent more than its limit.
    Broken,
}

impl Upload {
    /// A client's body, whose trailers pass through `clean`.
    pub fn new(body: Arriving, clean: fn(&mut HeaderMap), now: Instant) -> Self {
        if body.is_end_stream() {
            return Self(None);
        }
        Self::of(
            body.size_hint().exact(),
            Some((body, clean)),
            Vec::new(),
            Progress::Flowing(now),
        )
    }

    /// A body that is already whole.
    pub fn whole(body: Bytes, now: Instant) -> Self {
        Self::of(
            Some(body.len() as u64),
            None,
            body.into(),
            Progress::Finished(now),
        )
    }

    fn of(length: Option<u64>, body: Option<Unread>, kept: Vec<u8>, progress: Progress) -> Self {
        let source = UploadSource::new(length, body, kept, progress);
        Self(Some(Rc::new(RefCell::new(source))))
    }

    /// Cuts it where it passes `most` bytes. False if it is already known to be longer.
    pub fn limit(&self, most: u64) -> bool {
        self.0
            .as_deref()
            .map(RefCell::borrow_mut)
            .is_none_or(|mut source| {
                source.most = most;
                source.length.is_none_or(|length| length <= most)
            })
    }

    /// Whether it was cut at its limit.
    pub fn is_too_large(&self) -> bool {
        (self.0.as_deref().map(RefCell::borrow)).is_some_and(|source| source.is_too_large())
    }

    /// The body for whoever looks for room; none if there is no body.
    pub fn inflow(&self) -> Option<Weak<dyn Inflow>> {
        Some(Rc::<RefCell<UploadSource>>::downgrade(self.0.as_ref()?))
    }

    /// Whether it has no length, and none of it has been read.
    pub fn is_unmeasured(&self) -> bool {
        let source = self.0.as_deref().map(RefCell::borrow);
        source.is_some_and(|source| source.length.is_none() && source.taken == 0)
    }

    /// Reads ahead, to find the length of a small body that ends soon. WSGI servers, among others,
    /// take a chunked body for an empty one.
    pub async fn measure(&self) {
        let Some(source) = &self.0 else {
            return;
        };
        let reading = poll_fn(|cx| source.borrow_mut().poll_ahead(cx));
        let ended = timeout(MEASURED_TIME, reading).await;
        let mut source = source.borrow_mut();
        if ended == Ok(true) && source.trailers.is_none() {
            source.length = Some(source.taken as u64);
        }
        source.next_attempt();
    }

    /// Reads as much as may be kept while its request is queued, since over HTTP/1.1 a client's
    /// leaving shows only behind its body. If that is not all, the last piece is held for a moment.
    pub fn watch_client(&self, cx: &mut Context) {
        if let Some(mut source) = self.0.as_deref().map(RefCell::borrow_mut) {
            source.pauses_at_end = false;
            _ = source.poll_ahead(cx);
            source.pauses_at_end = true;
        }
    }

    /// Keeps a copy from the start, if it turns out to fit in `limit` and in the budget of `share`.
    pub fn keep(&self, limit: usize, share: impl FnOnce(usize) -> Share) {
        if let Some(mut source) = self.0.as_deref().map(RefCell::borrow_mut)
            && !matches!(source.room, RoomToKeep::Some(..))
            && source.kept.len() == source.taken
            && source.length.unwrap_or(source.taken as u64) <= limit as u64
        {
            source.room = RoomToKeep::Some(share(source.taken), limit);
        }
    }

    /// Says that no further attempt will be made, so a copy that has been read can go.
    pub fn stop_keeping(&self) {
        if let Some(source) = &self.0 {
            source.borrow_mut().room = RoomToKeep::None;
        }
    }

    /// Whether it could not be kept because other bodies needed the budget.
    pub fn was_crowded_out(&self) -> bool {
        let source = self.0.as_deref().map(RefCell::borrow);
        source.is_some_and(|source| matches!(source.room, RoomToKeep::Lost))
    }

    /// What the client has yet to send, if that is known to be at most `limit`. No body is left.
    pub fn take_rest(&mut self, limit: u64) -> Option<Arriving> {
        let modest =
            |(body, _): &mut Unread| body.size_hint().exact().is_some_and(|left| left <= limit);
        let (rest, _) = self.0.as_ref()?.borrow_mut().body.take_if(modest)?;
        *self = Self::default();
        Some(rest)
    }

    /// Where it stands; none if there is no body.
    pub fn progress(&self) -> Option<Progress> {
        self.0.as_ref().map(|source| source.borrow().progress)
    }

    /// Whether the client has more to send, or has failed to.
    pub fn is_unfinished(&self) -> bool {
        !matches!(self.progress(), None | Some(Progress::Finished(_)))
    }

    /// Whether an attempt has yet to send some of it, though the client may have finished.
    pub fn is_being_sent(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|source| Rc::strong_count(source) > 1)
    }

    /// Ready once the client has sent all of it. An HTTP/2 upstream reads it in another task.
    pub fn poll_finished(&self, cx: &mut Context) -> Poll<()> {
        let Some(source) = self.0.as_ref().filter(|_| self.is_unfinished()) else {
            return Poll::Ready(());
        };
        source.borrow_mut().observer = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Ready once no attempt is sending it.
    pub fn poll_sent(&self, cx: &mut Context) -> Poll<()> {
        let Some(source) = self.0.as_ref().filter(|_| self.is_being_sent()) else {
            return Poll::Ready(());
        };
        source.borrow_mut().observer = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Whether it can be read from its start.
    pub fn is_intact(&self) -> bool {
        self.0.as_deref().map(RefCell::borrow).is_none_or(|source| {
            source.kept.len() == source.taken && source.progress != Progress::Broken
        })
    }

    /// A reading from the start, which breaks any earlier one.
    pub fn attempt_body(&self) -> Option<AttemptBody> {
        self.is_intact().then(|| AttemptBody::new(self.0.clone()))
    }

    /// The whole body, unless it cannot be kept, has trailers, breaks, or stalls for `patience`.
    pub async fn collect(&self, patience: Duration) -> Option<Bytes> {
        let Some(source) = &self.0 else {
            return Some(Bytes::new());
        };
        self.attempt_body()?;
        let has_room = || matches!(source.borrow().room, RoomToKeep::Some(..));
        loop {
            let next = poll_fn(|cx| {
                if has_room() {
                    source.borrow_mut().poll_client(cx).map(Result::ok)
                } else {
                    Poll::Ready(None)
                }
            });
            let Some(chunk) = timeout(patience, next).await.ok()?? else {
                let source = source.borrow();
                return (source.trailers.is_none()).then(|| Bytes::copy_from_slice(&source.kept));
            };
            // A piece that does not fit stays too, so that the next fallback can still send it.
            source.borrow_mut().kept.extend_from_slice(&chunk);
            let asked = clock::now();
            while !source.borrow_mut().pay_for(chunk.len()) {
                if !has_room() || clock::now() >= asked + ROOM_WAIT {
                    source.borrow_mut().lose_room();
                    return None;
                }
                sleep(ASK_AGAIN).await;
            }
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(source) = &self.0 {
            source.borrow_mut().next_attempt();
        }
    }
}
