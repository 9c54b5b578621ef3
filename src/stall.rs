//! Telling a client that has stopped from one that is merely slow.

use std::time::{Duration, Instant};

/// A client that is this far behind gives way when something runs short.
pub const STALLED: Duration = Duration::from_millis(500);
/// What one byte makes up for. A client that sends less than 1,000 bytes a second falls behind.
const BYTE_TIME: Duration = Duration::from_millis(1);

/// A request's body, as seen by whoever looks for room.
pub trait Inflow {
    /// How far behind its client is, if it is the client's turn to send.
    fn lag(&self, now: Instant) -> Option<Duration>;

    /// Whether it has a length, unlike a stream, which may rightly fall silent.
    fn is_owed(&self) -> bool;

    /// Drops the copy that is kept of it. It still streams, but cannot be sent again or deferred.
    fn give_up_copy(&self);
}

/// The lag that is left when `bytes` arrive, so that a trickle does not hide a stall.
pub fn catch_up(lag: Duration, bytes: usize) -> Duration {
    lag.saturating_sub(BYTE_TIME.saturating_mul(u32::try_from(bytes).unwrap_or(u32::MAX)))
}
