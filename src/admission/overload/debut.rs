//! An endpoint's first calls, from which its baseline starts.
//!
//! The first answers to arrive are the quickest, since the slow ones are still on their way. So
//! the baseline starts from the first calls to *begin*, once nearly all of them have ended.

use super::Seconds;
use super::stats::{Mean, level_of};

/// The calls that are waited for, and the share of them that need not be.
const CALLS: u32 = 20;
const STRAGGLERS: u32 = 10;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Debut {
    begun: u32,
    open: u32,
    levels: Mean,
    times: Mean,
}

impl Debut {
    /// Whether a call that begins now is one of them. If so, it must be settled once.
    pub(super) fn takes(&mut self) -> bool {
        // Calls that fail or are given up show nothing, and make way for others.
        let takes = self.levels.count + f64::from(self.open) < f64::from(CALLS);
        self.begun = self.begun.saturating_add(takes.into());
        self.open += u32::from(takes);
        takes
    }

    /// One of them is no longer waited for, having been answered in some `time` or not. Returns the
    /// levels and times of all, once there are `enough`.
    pub(super) fn settle(&mut self, time: Option<Seconds>, enough: f64) -> Option<(Mean, Mean)> {
        self.open = self.open.saturating_sub(1);
        if let Some(time) = time {
            self.levels.add(level_of(time));
            self.times.add(time);
        }
        let complete = self.open * STRAGGLERS <= self.begun.min(CALLS);
        (complete && self.levels.count >= enough).then_some((self.levels, self.times))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_answers_wait_for_the_slow_ones_that_began_with_them() {
        let mut debut = Debut::default();
        assert_eq!((0..100).filter(|_| debut.takes()).count(), 20);
        assert!((0..10).all(|_| debut.settle(Some(0.01), 5.0).is_none()));
        let (_, times) = (0..10).find_map(|_| debut.settle(Some(1.0), 5.0)).unwrap();
        assert!(times.value > 0.4, "{times:?}");
    }
}
