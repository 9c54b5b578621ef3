//! A request's body on its way to an upstream.
//!
//! It streams, and a bounded copy may be kept so that it can be sent again. Only the newest
//! [`Replay`] can read it: an abandoned attempt breaks rather than finishing behind our back.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use crate::budget::Share;
use crate::clock;

/// The body of a request. An empty one costs nothing.
#[derive(Default)]
pub struct Upload(Option<Rc<RefCell<Source>>>);

/// One attempt's reading of an [`Upload`].
pub struct Replay {
    source: Option<Rc<RefCell<Source>>>,
    attempt: u32,
    position: usize,
    sent_trailers: bool,
}

/// Where an upload stands, and since when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It is the upstream's turn to take more.
    Flowing(Instant),
    /// It is the client's turn to send more.
    Starved(Instant),
    /// The client has sent all of it.
    Finished(Instant),
    /// The client broke it off.
    Broken,
}

#[derive(Debug, thiserror::Error)]
#[error("the request body was broken off")]
pub struct BrokenOff;

/// The rest of a body, and what cleans its trailers.
type Unread = (Incoming, fn(&mut HeaderMap));

struct Source {
    /// None once it has ended.
    body: Option<Unread>,
    length: Option<u64>,
    progress: Progress,
    /// Bytes taken from the client.
    taken: usize,
    /// All of those, or nothing. A copy, since a slice would pin hyper's whole read buffer.
    kept: Vec<u8>,
    trailers: Option<HeaderMap>,
    /// Present while more may be kept, up to this size.
    room: Option<(Share, usize)>,
    attempt: u32,
    reader: Option<Waker>,
    observer: Option<Waker>,
}

impl Upload {
    /// A client's body, whose trailers pass through `clean`.
    pub fn new(body: Incoming, clean: fn(&mut HeaderMap), now: Instant) -> Self {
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
        Self(Some(Rc::new(RefCell::new(Source {
            body,
            length,
            progress,
            taken: kept.len(),
            kept,
            trailers: None,
            room: None,
            attempt: 0,
            reader: None,
            observer: None,
        }))))
    }

    /// Keeps a copy from the start, if it turns out to fit in `limit` and in the budget of `share`.
    pub fn keep(&self, limit: usize, share: impl FnOnce() -> Share) {
        if let Some(mut source) = self.0.as_deref().map(RefCell::borrow_mut)
            && source.taken == 0
            && source.length.is_none_or(|length| length <= limit as u64)
        {
            source.room = Some((share(), limit));
        }
    }

    /// Says that no further attempt will be made, so a copy that has been read can go.
    pub fn stop_keeping(&self) {
        if let Some(source) = &self.0 {
            source.borrow_mut().room = None;
        }
    }

    /// What the client has yet to send, if that is known to be at most `limit`. No body is left.
    pub fn take_rest(&mut self, limit: u64) -> Option<Incoming> {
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

    /// Whether it can be read from its start.
    pub fn is_intact(&self) -> bool {
        self.0.as_deref().map(RefCell::borrow).is_none_or(|source| {
            source.kept.len() == source.taken && source.progress != Progress::Broken
        })
    }

    /// A reading from the start, which breaks any earlier one.
    pub fn replay(&self) -> Option<Replay> {
        self.is_intact().then(|| Replay {
            attempt: self
                .0
                .as_ref()
                .map_or(0, |source| source.borrow_mut().next_attempt()),
            source: self.0.clone(),
            position: 0,
            sent_trailers: false,
        })
    }

    /// The whole body, unless it is too large to keep, has trailers, breaks, or stalls for `patience`.
    pub async fn collect(&self, patience: Duration) -> Option<Bytes> {
        let Some(source) = &self.0 else {
            return Some(Bytes::new());
        };
        self.replay()?;
        while source.borrow().room.is_some() {
            let next = std::future::poll_fn(|cx| source.borrow_mut().poll_client(cx));
            let chunk = tokio::time::timeout(patience, next).await.ok()?.ok()?;
            let mut source = source.borrow_mut();
            let Some(chunk) = chunk else {
                return source
                    .trailers
                    .is_none()
                    .then(|| Bytes::copy_from_slice(&source.kept));
            };
            // The piece that does not fit stays too, so that the next fallback can still send it.
            source.make_room(chunk.len());
            source.kept.extend_from_slice(&chunk);
        }
        None
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(source) = &self.0 {
            source.borrow_mut().next_attempt();
        }
    }
}

impl Source {
    fn next_attempt(&mut self) -> u32 {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
        if let Progress::Starved(since) = self.progress {
            self.progress = Progress::Flowing(since);
        }
        self.attempt += 1;
        self.attempt
    }

    fn make_room(&mut self, length: usize) -> bool {
        let taken = self.taken;
        self.room
            .take_if(|(share, limit)| taken > *limit || !share.grow(length));
        self.room.is_some()
    }

    /// The next piece from the client; none at the end.
    fn poll_client(&mut self, cx: &mut Context) -> Poll<Result<Option<Bytes>, BrokenOff>> {
        let Some((body, clean)) = &mut self.body else {
            return Poll::Ready(if self.progress == Progress::Broken {
                Err(BrokenOff)
            } else {
                Ok(None)
            });
        };
        let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx) else {
            if let Progress::Flowing(_) = self.progress {
                self.progress = Progress::Starved(clock::now());
            }
            self.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        let Ok(frame) = frame.transpose() else {
            self.end(Progress::Broken);
            return Poll::Ready(Err(BrokenOff));
        };
        let mut chunk = None;
        match frame.map(Frame::into_data) {
            Some(Ok(data)) => chunk = Some(data),
            Some(Err(frame)) => clean(
                self.trailers
                    .insert(frame.into_trailers().unwrap_or_default()),
            ),
            None => {}
        }
        self.taken += chunk.as_ref().map_or(0, Bytes::len);
        if chunk.is_none() || body.is_end_stream() {
            self.end(Progress::Finished(clock::now()));
        } else {
            self.progress = Progress::Flowing(clock::now());
        }
        Poll::Ready(Ok(chunk))
    }

    fn end(&mut self, progress: Progress) {
        (self.body, self.reader, self.progress) = (None, None, progress);
        if let Some(observer) = self.observer.take() {
            observer.wake();
        }
    }
}

impl Body for Replay {
    type Data = Bytes;
    type Error = BrokenOff;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BrokenOff>>> {
        let this = self.get_mut();
        let Some(mut source) = this.source.as_deref().map(RefCell::borrow_mut) else {
            return Poll::Ready(None);
        };
        if source.attempt != this.attempt {
            return Poll::Ready(Some(Err(BrokenOff)));
        }
        let chunk = if this.position < source.taken {
            Bytes::copy_from_slice(&source.kept[this.position..])
        } else if let Some(chunk) = ready!(source.poll_client(cx))? {
            if source.make_room(chunk.len()) {
                source.kept.extend_from_slice(&chunk);
            } else {
                source.kept = Vec::new();
            }
            chunk
        } else {
            let first_time = !std::mem::replace(&mut this.sent_trailers, true);
            let trailers = source.trailers.clone().filter(|_| first_time);
            return Poll::Ready(trailers.map(Frame::trailers).map(Ok));
        };
        this.position += chunk.len();
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.source
            .as_deref()
            .map(RefCell::borrow)
            .is_none_or(|source| {
                matches!(source.progress, Progress::Finished(_))
                    && self.position == source.taken
                    && (self.sent_trailers || source.trailers.is_none())
            })
    }

    fn size_hint(&self) -> SizeHint {
        let length = self
            .source
            .as_ref()
            .map_or(Some(0), |source| source.borrow().length);
        length.map_or_else(SizeHint::new, |length| {
            SizeHint::with_exact(length.saturating_sub(self.position as u64))
        })
    }
}
