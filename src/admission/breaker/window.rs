//! The recent results of a closed breaker: a ring with a slot for each call or step of time.

use std::time::Duration;

use super::{Tally, WindowSpan};

/// A sliding or tumbling window. It allocates only when it is made.
#[derive(Clone, Debug)]
pub struct Window {
    step: Option<Duration>,
    slots: Box<[Tally]>,
    current: usize,
    /// When the current step of time ends.
    ends: Duration,
    total: Tally,
}

impl Window {
    /// An empty window.
    pub fn new(span: WindowSpan) -> Self {
        let (step, slots) = match span {
            WindowSpan::Calls(count) => (None, count),
            WindowSpan::Time { step, steps } => (Some(step), steps),
        };
        Self {
            step,
            slots: (0..slots.max(1)).map(|_| Tally::default()).collect(),
            current: 0,
            ends: Duration::ZERO,
            total: Tally::default(),
        }
    }

    /// Adds a result, and returns all that the window then holds.
    pub fn record(&mut self, result: Tally, now: Duration) -> Tally {
        if self.step.is_none() {
            self.turn();
        }
        self.total(now);
        self.slots[self.current] += result;
        self.total += result;
        self.total
    }

    /// What the window holds. Workers' clocks are read before the lock, so `now` may be a little
    /// behind the last one; that counts as the current step.
    pub fn total(&mut self, now: Duration) -> Tally {
        if let Some(step) = self.step
            && now >= self.ends
        {
            let step = step.as_nanos().max(1);
            let passed = now.as_nanos() / step + 1 - self.ends.as_nanos() / step;
            match usize::try_from(passed) {
                Ok(passed) if passed < self.slots.len() => (0..passed).for_each(|_| self.turn()),
                _ => self.clear(),
            }
            self.ends = Duration::from_nanos_u128((now.as_nanos() / step + 1) * step);
        }
        self.total
    }

    pub(super) fn clear(&mut self) {
        if self.total.calls > 0 {
            self.slots.fill(Tally::default());
            self.total = Tally::default();
        }
    }

    fn turn(&mut self) {
        self.current = (self.current + 1) % self.slots.len();
        self.total -= std::mem::take(&mut self.slots[self.current]);
    }
}
