//! The last five minutes of traffic by priority, so that a console opened in the middle of an
//! incident shows how it began.

use std::collections::VecDeque;
use std::sync::Weak;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::MissedTickBehavior;

use crate::clock;
use crate::policy::Priority;
use crate::telemetry::facts::Facts;

const SECONDS: usize = 300;

/// The body of `GET /api/v1/history`.
#[derive(Clone, Debug, Serialize)]
pub struct History {
    /// Up to five minutes, oldest first.
    pub seconds: VecDeque<Second>,
}

/// One second's requests, each in the order core, high, normal, low.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Second {
    /// When it ended.
    pub at: Timestamp,
    /// Those that were let through and did not fail.
    pub served: [u32; 4],
    /// Those that were let through and failed.
    pub failed: [u32; 4],
    /// Those that a guard or a switch turned away.
    pub shed: [u32; 4],
}

#[derive(Default)]
pub(in crate::telemetry) struct Recorder {
    served: [AtomicU32; 4],
    failed: [AtomicU32; 4],
    shed: [AtomicU32; 4],
    past: Mutex<VecDeque<Second>>,
    uptime: AtomicU64,
}

impl Recorder {
    /// Counts a request. A core route has no priority.
    pub(in crate::telemetry) fn add(&self, priority: Option<Priority>, facts: Facts) {
        let counts = if facts.failed() {
            &self.failed
        } else if facts.admitted() {
            &self.served
        } else if facts.shed() && priority.is_some() {
            &self.shed
        } else {
            return;
        };
        counts[priority.map_or(0, |priority| 3 - priority as usize)].fetch_add(1, Relaxed);
    }

    /// The seconds of uptime at the last tick: a coarse clock that costs one read.
    pub(in crate::telemetry) fn uptime(&self) -> u64 {
        self.uptime.load(Relaxed)
    }

    fn end_second(&self, at: Timestamp) {
        let take = |counts: &[AtomicU32; 4]| counts.each_ref().map(|count| count.swap(0, Relaxed));
        let mut past = self.past.lock();
        if past.len() == SECONDS {
            past.pop_front();
        }
        past.push_back(Second {
            at,
            served: take(&self.served),
            failed: take(&self.failed),
            shed: take(&self.shed),
        });
    }

    pub(in crate::telemetry) fn read(&self) -> History {
        History {
            seconds: self.past.lock().clone(),
        }
    }
}

/// Ends a second every second, for as long as the recorder exists.
pub(in crate::telemetry) async fn keep_history(recorder: Weak<Recorder>, epoch: Instant) {
    let mut ticks = tokio::time::interval(Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let Some(recorder) = recorder.upgrade() else {
            return;
        };
        let uptime = clock::now().saturating_duration_since(epoch);
        recorder.uptime.store(uptime.as_secs(), Relaxed);
        recorder.end_second(clock::wall().try_into().unwrap_or_default());
    }
}
