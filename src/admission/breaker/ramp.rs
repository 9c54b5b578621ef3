//! Lets traffic back in gradually, so that a service that has just recovered stays up.

use std::time::Duration;

/// The share admitted at the start.
const FIRST_SHARE: f64 = 0.1;
/// Calls this far apart knock nothing down, so a quiet route is never refused by its ramp.
const HARMLESS_GAP: Duration = Duration::from_millis(100);

/// A share of calls that grows in a straight line to all of them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ramp {
    start: Duration,
    length: Duration,
    /// Each call asked for adds the share; each one admitted takes 1.
    credit: f64,
    last_admitted: Duration,
}

impl Ramp {
    pub(super) fn new(start: Duration, length: Duration) -> Self {
        Self {
            start,
            length,
            credit: 1.0,
            last_admitted: start,
        }
    }

    pub(super) fn ends(&self) -> Duration {
        self.start + self.length
    }

    /// The share of calls admitted, from 0 to 1.
    pub(super) fn share(&self, now: Duration) -> f64 {
        let progress = now.saturating_sub(self.start).div_duration_f64(self.length);
        (FIRST_SHARE + (1.0 - FIRST_SHARE) * progress).min(1.0)
    }

    pub(super) fn allows(&mut self, now: Duration) -> bool {
        if now >= self.ends() {
            return true;
        }
        self.credit = (self.credit + self.share(now)).min(2.0);
        self.credit >= 1.0 || now >= self.last_admitted + HARMLESS_GAP
    }

    pub(super) fn take(&mut self, now: Duration) {
        self.credit = (self.credit - 1.0).max(0.0);
        self.last_admitted = now;
    }
}
