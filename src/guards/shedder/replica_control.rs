//! What all upstreams share: the law's clock, the replica's ceilings, and its count of calls.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Instant;

use parking_lot::Mutex;

use crate::admission::overload::Barred;
use crate::admission::overload::Ceilings;
use crate::admission::overload::Gate;
use crate::admission::overload::RANKS;
use crate::admission::overload::Rank;
use crate::admission::overload::Seconds;
use crate::clock;

/// Its locks are taken last: an upstream's may be held at the time, never the reverse.
pub(super) struct ReplicaControl {
    epoch: Instant,
    in_flight: [AtomicU32; RANKS],
    /// Whether the ceilings have nothing to do, so that requests can skip their lock.
    open: AtomicBool,
    ceilings: Mutex<Ceilings>,
}

impl ReplicaControl {
    pub(super) fn new() -> Self {
        Self {
            epoch: clock::now(),
            in_flight: Default::default(),
            open: AtomicBool::new(true),
            ceilings: Mutex::default(),
        }
    }

    /// A moment as the law counts it.
    pub(super) fn seconds(&self, at: Instant) -> Seconds {
        at.saturating_duration_since(self.epoch).as_secs_f64()
    }

    pub(super) fn now(&self) -> Seconds {
        self.seconds(clock::now())
    }

    pub(super) fn ceilings<T>(&self, work: impl FnOnce(&mut Ceilings) -> T) -> T {
        let mut ceilings = self.ceilings.lock();
        let result = work(&mut ceilings);
        self.open.store(ceilings.is_open(), Relaxed);
        result
    }

    pub(super) fn in_flight(&self) -> [u32; RANKS] {
        self.in_flight.each_ref().map(|count| count.load(Relaxed))
    }
}

impl Gate for &ReplicaControl {
    fn enter(&mut self, rank: Rank, now: Seconds) -> Result<(), Barred> {
        // The lock is held until the call is counted, so that two workers cannot take one place.
        let mut ceilings = (!self.open.load(Relaxed)).then(|| self.ceilings.lock());
        if let Some(ceilings) = &mut ceilings {
            ceilings.admit(rank, self.in_flight(), now)?;
        }
        self.in_flight[rank as usize].fetch_add(1, Relaxed);
        Ok(())
    }

    fn leave(&mut self, rank: Rank) {
        self.in_flight[rank as usize].fetch_sub(1, Relaxed);
    }
}
