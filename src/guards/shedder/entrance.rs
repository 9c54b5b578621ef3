//! What all upstreams share: the replica's ceilings, its count of calls, and the tick's bell.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::station::Station;
use crate::admission::overload::{Barred, Ceilings, Gate, RANKS, Rank, Seconds};
use crate::clock;

/// Its locks are taken last: a station's may be held at the time, never the reverse.
pub(super) struct Entrance {
    epoch: Instant,
    in_flight: [AtomicU32; RANKS],
    /// Whether the ceilings have nothing to do, so that requests can skip their lock.
    open: AtomicBool,
    ceilings: Mutex<Ceilings>,
    /// Stations that have had a request since they were last at rest, until the tick takes them.
    pub(super) woken: Mutex<Vec<Arc<Station>>>,
    pub(super) bell: Notify,
}

impl Entrance {
    pub(super) fn new() -> Self {
        Self {
            epoch: clock::now(),
            in_flight: Default::default(),
            open: AtomicBool::new(true),
            ceilings: Mutex::default(),
            woken: Mutex::default(),
            bell: Notify::new(),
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

impl Gate for &Entrance {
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
