//! A lock-free cap on how often something is recorded.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const SECOND: u64 = 1_000_000_000;

/// Allows a steady rate, and a burst of one second's worth. Once it is used up, asking is only a
/// read, so a flood does not make the workers fight over it.
pub(super) struct RateCap {
    interval: u64,
    /// When, in nanoseconds of uptime, all that was allowed so far will have been paid for.
    paid_at: AtomicU64,
}

impl RateCap {
    pub(super) fn per_second(count: u32) -> Self {
        Self {
            interval: SECOND / u64::from(count.max(1)),
            paid_at: AtomicU64::new(0),
        }
    }

    pub(super) fn allows(&self, uptime: Duration) -> bool {
        let now = uptime.as_secs() * SECOND + u64::from(uptime.subsec_nanos());
        let spend = |paid_at: u64| {
            let next = paid_at.max(now) + self.interval;
            (next <= now + SECOND).then_some(next)
        };
        self.paid_at.fetch_update(Relaxed, Relaxed, spend).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_one_burst_and_then_the_rate() {
        let cap = RateCap::per_second(5);
        let flood = (0..=10_000).filter(|&ms| cap.allows(Duration::from_millis(ms)));
        assert_eq!(flood.count(), 5 + 50);
    }

    #[test]
    fn a_quiet_hour_saves_up_only_one_burst() {
        let cap = RateCap::per_second(5);
        let burst = (0..100).filter(|_| cap.allows(Duration::from_hours(1)));
        assert_eq!(burst.count(), 5);
    }
}
