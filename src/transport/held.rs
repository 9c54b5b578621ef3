//! Bytes that a socket holds for a moment. Most are gone within their batch, so they lie side by
//! side in one of the worker's two buffers, which stay in the processor's cache.

use std::cell::RefCell;
use std::ops::Range;

thread_local! {
    /// What the latest batch has read.
    pub(super) static INBOX: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    /// Each socket's first write since the last batch was sent.
    pub(super) static OUTBOX: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Bytes that lie in a worker's buffer, which its methods take as `common`, or in one of their own.
#[derive(Default)]
pub(super) struct Held {
    /// Where it lies in the worker's. At most one of `place` and `own` holds bytes.
    place: Range<usize>,
    own: Vec<u8>,
}

impl Held {
    pub(super) fn at(place: Range<usize>) -> Self {
        Self {
            place,
            own: Vec::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.place.len() + self.own.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn bytes<'a>(&'a self, common: &'a [u8]) -> &'a [u8] {
        if self.place.is_empty() {
            &self.own
        } else {
            &common[self.place.clone()]
        }
    }

    /// Drops its first `count` bytes.
    pub(super) fn advance(&mut self, count: usize) {
        if self.place.is_empty() {
            self.own.drain(..count);
        } else {
            self.place.start += count;
        }
    }

    /// Moves it to a buffer of its own. That must happen before the worker's is used again.
    pub(super) fn move_out(&mut self, common: &[u8]) -> &mut Vec<u8> {
        if !self.place.is_empty() {
            self.own = common[std::mem::take(&mut self.place)].to_vec();
        }
        &mut self.own
    }
}
