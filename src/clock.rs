//! The only place that reads a clock. Decisions receive the time from their callers.

use std::time::{Instant, SystemTime};

/// Monotonic time, for everything that measures or waits.
#[expect(clippy::disallowed_methods, reason = "the one monotonic read")]
pub fn now() -> Instant {
    Instant::now()
}

/// Calendar time, for records and for what replicas must agree on. It can step.
#[expect(clippy::disallowed_methods, reason = "the one calendar read")]
pub fn wall() -> SystemTime {
    SystemTime::now()
}
