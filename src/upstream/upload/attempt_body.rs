//! One attempt's reading of an upload.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::Progress;
use super::arriving::BrokenOff;
use super::source::UploadSource;

/// One attempt's reading of an [`Upload`](super::Upload).
pub struct AttemptBody {
    source: Option<Rc<RefCell<UploadSource>>>,
    attempt: u32,
    position: usize,
    sent_trailers: bool,
    watched: Option<Rc<()>>,
}

impl AttemptBody {
    /// A reading from the start, which breaks any earlier one.
    pub(super) fn new(source: Option<Rc<RefCell<UploadSource>>>) -> Self {
        Self {
            attempt: (source.as_ref()).map_or(0, |source| source.borrow_mut().next_attempt()),
            source,
            position: 0,
            sent_trailers: false,
            watched: None,
        }
    }

    /// A reference that lives for as long as this reading does.
    pub fn watch(&mut self) -> Weak<()> {
        Rc::downgrade(self.watched.get_or_insert_default())
    }

    /// Returns the first piece, of which nothing could be sent, for the next attempt.
    pub fn put_back(self, first: &[u8]) {
        if let Some(mut source) = self.source.as_deref().map(RefCell::borrow_mut)
            && source.kept.is_empty()
            && source.taken == first.len()
        {
            source.kept = first.to_vec();
        }
    }
}

impl Drop for AttemptBody {
    fn drop(&mut self) {
        if let Some(source) = &self.source {
            source.borrow_mut().wake_observer();
        }
    }
}

impl Body for AttemptBody {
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
            source.ahead = 0;
            Bytes::copy_from_slice(&source.kept[this.position..])
        } else if let Some(chunk) = ready!(source.poll_client(cx))? {
            source.copy(&chunk);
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
