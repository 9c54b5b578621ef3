//! What has arrived of a request's body, and the copy that is kept of it.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame};
use tokio::time::{Sleep, sleep};

use super::Progress;
use super::arriving::{Arriving, BrokenOff};
use crate::budget::Share;
use crate::clock;
use crate::stall::{self, Inflow};

/// This much of a body may be read ahead without room to keep it.
const SMALL: usize = 64 << 10;
/// Time for the worker to hear of a close that was sent right behind the body.
const CLOSE_TIME: Duration = Duration::from_millis(10);

/// The rest of a body, and what cleans its trailers.
pub(super) type Unread = (Arriving, fn(&mut HeaderMap));

/// Whether more of a body may be kept.
pub(super) enum RoomToKeep {
    None,
    /// Up to this size.
    Some(Share, usize),
    /// No longer, since other bodies needed the budget.
    Lost,
}

pub(super) struct UploadSource {
    /// None once it has ended.
    pub(super) body: Option<Unread>,
    pub(super) length: Option<u64>,
    /// The most bytes that may be taken.
    pub(super) most: u64,
    pub(super) progress: Progress,
    /// Bytes taken from the client.
    pub(super) taken: usize,
    /// All of those, or nothing. A copy, since a slice would pin hyper's whole read buffer.
    pub(super) kept: Vec<u8>,
    pub(super) trailers: Option<HeaderMap>,
    pub(super) room: RoomToKeep,
    pub(super) attempt: u32,
    /// Woken when the client has finished, or an attempt has.
    pub(super) observer: Option<Waker>,
    /// Whether the last piece waits for [`CLOSE_TIME`], and that piece while it does.
    pub(super) pauses_at_end: bool,
    last: Option<(Pin<Box<Sleep>>, Option<Bytes>)>,
    /// How much was read ahead that no attempt has had, and whether the room covers it.
    pub(super) ahead: usize,
    is_paid_for: bool,
    reader: Option<Waker>,
    /// How far behind the client was when its latest piece came.
    lag: Duration,
}

impl UploadSource {
    pub(super) fn new(
        length: Option<u64>,
        body: Option<Unread>,
        kept: Vec<u8>,
        progress: Progress,
    ) -> Self {
        Self {
            body,
            length,
            most: u64::MAX,
            progress,
            taken: kept.len(),
            kept,
            trailers: None,
            room: RoomToKeep::None,
            attempt: 0,
            observer: None,
            pauses_at_end: false,
            last: None,
            ahead: 0,
            is_paid_for: true,
            reader: None,
            lag: Duration::ZERO,
        }
    }

    pub(super) fn next_attempt(&mut self) -> u32 {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
        if let Progress::Starved(since) = self.progress {
            self.progress = Progress::Flowing(since);
        }
        self.attempt += 1;
        self.attempt
    }

    /// Whether the budget now covers the `length` bytes that were taken last.
    pub(super) fn pay_for(&mut self, length: usize) -> bool {
        match &mut self.room {
            RoomToKeep::Some(_, limit) if self.taken > *limit => self.room = RoomToKeep::None,
            RoomToKeep::Some(share, _) => return share.grow(length),
            RoomToKeep::None | RoomToKeep::Lost => {}
        }
        false
    }

    /// Adds the piece that was taken last to the copy, or else drops the copy.
    pub(super) fn copy(&mut self, chunk: &[u8]) {
        if self.pay_for(chunk.len()) {
            self.kept.extend_from_slice(chunk);
        } else {
            self.lose_room();
            self.kept = Vec::new();
        }
    }

    pub(super) fn lose_room(&mut self) {
        if let RoomToKeep::Some(..) = self.room {
            self.room = RoomToKeep::Lost;
        }
    }

    /// Reads what is small or has room, before any attempt has. Says whether that was all of it.
    pub(super) fn poll_ahead(&mut self, cx: &mut Context) -> Poll<bool> {
        while self.taken <= SMALL || self.is_paid_for {
            let chunk = match ready!(self.poll_client(cx)) {
                Ok(Some(chunk)) => chunk,
                end => return Poll::Ready(end.is_ok()),
            };
            self.kept.extend_from_slice(&chunk);
            self.ahead += chunk.len();
            self.is_paid_for &= match &mut self.room {
                RoomToKeep::Some(share, limit) => self.taken <= *limit && share.grow(chunk.len()),
                RoomToKeep::None | RoomToKeep::Lost => false,
            };
        }
        Poll::Ready(false)
    }

    /// The next piece from the client; none at the end.
    pub(super) fn poll_client(
        &mut self,
        cx: &mut Context,
    ) -> Poll<Result<Option<Bytes>, BrokenOff>> {
        if let Some((pause, chunk)) = &mut self.last {
            ready!(pause.as_mut().poll(cx));
            let chunk = chunk.take();
            self.last = None;
            return Poll::Ready(self.take(chunk, true));
        }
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
        let has_ended = chunk.is_none() || body.is_end_stream();
        if has_ended && self.pauses_at_end {
            self.last = Some((Box::pin(sleep(CLOSE_TIME)), chunk));
            return self.poll_client(cx);
        }
        Poll::Ready(self.take(chunk, has_ended))
    }

    fn take(&mut self, chunk: Option<Bytes>, is_last: bool) -> Result<Option<Bytes>, BrokenOff> {
        let (length, now) = (chunk.as_ref().map_or(0, Bytes::len), clock::now());
        self.taken += length;
        if self.is_too_large() {
            self.end(Progress::Broken);
            return Err(BrokenOff);
        }
        self.lag = stall::catch_up(self.lag_at(now).unwrap_or(self.lag), length);
        if is_last {
            self.end(Progress::Finished(now));
        } else {
            self.progress = Progress::Flowing(now);
        }
        Ok(chunk)
    }

    pub(super) fn is_too_large(&self) -> bool {
        self.taken as u64 > self.most
    }

    fn end(&mut self, progress: Progress) {
        (self.body, self.reader, self.progress) = (None, None, progress);
        self.wake_observer();
    }

    pub(super) fn wake_observer(&mut self) {
        if let Some(observer) = self.observer.take() {
            observer.wake();
        }
    }

    fn lag_at(&self, now: Instant) -> Option<Duration> {
        match self.progress {
            Progress::Starved(since) => Some(self.lag + now.saturating_duration_since(since)),
            Progress::Flowing(_) | Progress::Finished(_) | Progress::Broken => None,
        }
    }
}

impl Inflow for RefCell<UploadSource> {
    fn lag(&self, now: Instant) -> Option<Duration> {
        self.borrow().lag_at(now)
    }

    fn is_owed(&self) -> bool {
        self.borrow().length.is_some()
    }

    fn give_up_copy(&self) {
        let mut source = self.borrow_mut();
        // While it is the client's turn, an attempt has read all of the copy, if there is one.
        if matches!(
            (&source.room, source.progress),
            (RoomToKeep::Some(..), Progress::Starved(_))
        ) && !source.kept.is_empty()
            && source.ahead == 0
        {
            (source.room, source.kept) = (RoomToKeep::Lost, Vec::new());
            if let Some(reader) = source.reader.take() {
                reader.wake();
            }
        }
    }
}
