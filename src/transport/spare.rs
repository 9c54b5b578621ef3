//! Buffers that are used for a moment. The one that was used last is still in the processor's cache.

use std::cell::RefCell;

/// The size of each: the most that is read ahead, and the most that waits to be sent.
pub(super) const SMALL: usize = 8 << 10;
/// How many a worker keeps.
const KEPT: usize = 128;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// An empty one.
pub(super) fn take() -> Vec<u8> {
    (SPARE.with_borrow_mut(Vec::pop)).unwrap_or_else(|| Vec::with_capacity(SMALL))
}

pub(super) fn give_back(mut buffer: Vec<u8>) {
    buffer.clear();
    SPARE.with_borrow_mut(|spare| spare.extend((spare.len() < KEPT).then_some(buffer)));
}
