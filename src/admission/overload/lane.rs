//! One route's way to one upstream.

use std::collections::BTreeMap;

use super::baseline::Baseline;
use super::containment::Containment;
use super::meter::Meter;
use super::ration::Ration;
use super::readings::Readings;
use super::{Cause, NEVER, Rank, Seconds, Signal};

/// What a lane to a fallback upstream may have in flight beyond twice its healthy concurrency.
const FALLBACK_HEADROOM: f64 = 32.0;

/// Names a lane within its upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaneId(pub(super) usize);

/// The mean of about the last `MEMORY` values.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Recent<const MEMORY: u32> {
    pub(super) mean: f64,
    pub(super) count: u32,
}

impl<const MEMORY: u32> Recent<MEMORY> {
    pub(super) fn add(&mut self, value: f64) {
        self.count = (self.count + 1).min(MEMORY);
        self.mean += (value - self.mean) / f64::from(self.count);
    }
}

#[derive(Debug)]
pub(super) struct Lane {
    pub(super) rank: Rank,
    /// Whether it leads to a fallback upstream, and so may get a whole flood at once.
    pub(super) fallback: bool,
    pub(super) baseline: Baseline,
    pub(super) asked_at: Seconds,
    pub(super) first_start: Option<Seconds>,
    pub(super) first_answer: Option<Seconds>,
    /// The level of its last answers.
    pub(super) recent: Recent<10>,
    pub(super) offered: Meter,
    /// Seconds of on-time answering per second: its healthy concurrency.
    pub(super) work: Meter,
    /// Calls that the upstream is working on, including those whose client has left.
    pub(super) busy: u32,
    /// Those of them that are late.
    pub(super) late: u32,
    /// Calls that have not ended, including those that wait for an upload.
    pub(super) open: u32,
    pub(super) started_at: Seconds,
    /// When each waiting request came, by its number.
    pub(super) queue: BTreeMap<u64, Seconds>,
    pub(super) refused_at: Seconds,
    pub(super) containment: Containment,
    pub(super) ration: Option<Ration>,
    pub(super) rationed_at: Seconds,
    pub(super) readings: Readings,
}

impl Lane {
    pub(super) fn new(rank: Rank, fallback: bool) -> Self {
        Self {
            rank,
            fallback,
            baseline: Baseline::default(),
            asked_at: NEVER,
            first_start: None,
            first_answer: None,
            recent: Recent::default(),
            offered: Meter::default(),
            work: Meter::default(),
            busy: 0,
            late: 0,
            open: 0,
            started_at: NEVER,
            queue: BTreeMap::new(),
            refused_at: NEVER,
            containment: Containment::default(),
            ration: None,
            rationed_at: NEVER,
            readings: Readings::default(),
        }
    }

    /// Takes an answer into the baseline. While the upstream may be queueing, only a lane that has
    /// too little else to go by does.
    pub(super) fn learn(&mut self, level: f64, calm: bool, now: Seconds) {
        // A route's first answers are its quickest, since the slow ones are still on their way.
        let young = self.age(now) < (5.0 * self.baseline.typical()).min(3.0);
        if (calm && !self.containment.is_on()) || young || self.baseline.is_provisional() {
            self.baseline.learn(level, now, || self.offered.usual(now));
        }
    }

    /// Why a lane to a fallback upstream must earn more room by answering, if it must.
    pub(super) fn outrun_ramp(&self, now: Seconds) -> Option<Cause> {
        let room = self
            .fallback
            .then(|| FALLBACK_HEADROOM + 2.0 * self.work.higher(now))?;
        (f64::from(self.busy) >= room).then_some(Cause {
            signal: Signal::FallbackRamp,
            value: self.busy.into(),
            baseline: room,
        })
    }

    /// How long it has been answering.
    pub(super) fn age(&self, now: Seconds) -> Seconds {
        self.first_answer.map_or(0.0, |first| now - first)
    }

    /// Whether requests are coming faster than they can be served. The newest then goes first,
    /// since its client is the likeliest to be there still.
    pub(super) fn is_overflowing(&self, now: Seconds) -> bool {
        now - self.refused_at < 1.0
    }

    /// How long a request may wait: longer for a burst than for a lasting excess.
    pub(super) fn patience(&self, now: Seconds) -> Seconds {
        let least = if self.is_overflowing(now) { 0.25 } else { 0.5 };
        (2.0 * self.baseline.typical()).clamp(least, 1.0)
    }
}
