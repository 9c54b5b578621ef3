//! Keeps a route that has been very slow from its first call to the slots that core can spare.
//!
//! Such a route has no quicker past to be late against, so containment misses it. Nor does the
//! upstream's limit help: steering finds the end of a pool by passing it, and by then the slots
//! have gone to calls that keep them for seconds.

use super::baseline::time_of;
use super::lane::Lane;
use super::{Cause, NEVER, Rank, Seconds, Signal, Upstream};

/// A route is no suspect once core has been well for this many of its response times, by when it
/// holds all the slots that it will, or for this long.
const TURNOVERS: f64 = 3.0;
const PROBATION: Seconds = 60.0;
/// How long core must queue before a route is rationed. A pause of the machine clears sooner.
const LASTING: Seconds = 0.5;
/// Fewer calls than this are neither a queue nor the cause of one.
const HANDFUL: u32 = 4;
/// The room that one answer earns.
const EARNED: f64 = 0.4;
/// The share that a route keeps of the slots with which it hurt core, and for how long.
const SAFE_SHARE: f64 = 0.7;
const SAFE_FOR: Seconds = 300.0;
/// If core recovers while a route still has this share of its calls, they were not the cause.
const UNCHANGED: f64 = 0.95;

#[derive(Debug)]
pub(super) struct Ration {
    room: f64,
    /// When core last began to suffer after the route had earned room. It earns none for a while.
    cut_at: Seconds,
    /// Whether its calls have fitted its room, with core well, since that was last set.
    settled: bool,
    held_at: Seconds,
    /// The calls that it had when it was rationed, until core has recovered. A route that is
    /// rationed again has had the benefit of the doubt, and no number clears it.
    suspected_with: Option<f64>,
}

impl Lane {
    /// Whether its ration keeps the next request from starting.
    pub(super) fn exceeded_ration(&self) -> Option<Cause> {
        let room = self.ration.as_ref()?.room.floor();
        (f64::from(self.busy) >= room).then_some(Cause {
            signal: Signal::Overdue,
            value: self.busy.into(),
            baseline: room,
        })
    }

    /// One of its calls has been answered after `time`.
    pub(super) fn earn_ration(&mut self, time: Seconds, now: Seconds) {
        if let Some(ration) = &mut self.ration
            && ration.settled
            && now - ration.held_at < time
            && now - ration.cut_at > SAFE_FOR
        {
            ration.room += EARNED;
        }
    }

    fn has_answered_lately_within(&self, time: Seconds) -> bool {
        self.recent.count > 0 && time_of(self.recent.mean) < time
    }

    /// Whether it is new, but old enough to have shown a call that takes `slow`.
    fn is_on_probation(&self, slow: Seconds, now: Seconds) -> bool {
        let age = self.first_start.map_or(0.0, |first| now - first);
        let probation = if self.baseline.is_known() {
            (TURNOVERS * self.baseline.typical()).min(PROBATION)
        } else {
            PROBATION
        };
        (slow..probation).contains(&age)
    }

    /// Whether it is auxiliary, and is not known to take less than `slow`.
    fn is_slow(&self, slow: Seconds) -> bool {
        self.rank != Rank::Core
            && !(self.baseline.is_known() && self.baseline.typical() < slow)
            && !self.has_answered_lately_within(slow)
    }

    fn review_ration(&mut self, slow: Seconds, core_hurt: bool, core_well: bool, now: Seconds) {
        let (full, busy) = (self.exceeded_ration().is_some(), f64::from(self.busy));
        let quick = self.has_answered_lately_within(slow);
        let Some(ration) = &mut self.ration else {
            return;
        };
        if full && now - self.asked_at < 1.0 {
            ration.held_at = now;
        }
        if core_hurt && ration.settled && self.busy >= HANDFUL {
            (ration.room, ration.cut_at) = (SAFE_SHARE * busy, now);
        }
        let mut cleared = false;
        if let Some(before) = ration.suspected_with.take_if(|_| core_well) {
            // Calls whose client has left may have ended, so they prove no room.
            let open = f64::from(self.open.min(self.busy));
            ration.room = (SAFE_SHARE * open).max(1.0);
            cleared = open >= UNCHANGED * before;
        }
        ration.settled = !core_hurt && (ration.settled || (core_well && busy <= ration.room));
        if quick || cleared || now - ration.held_at.max(self.refused_at) > PROBATION {
            self.ration = None;
        }
    }
}

impl Upstream {
    /// Starts, cuts and ends rations.
    pub(super) fn review_rations(&mut self, now: Seconds) {
        let slow = (8.0 * self.recent_core.typical()).max(1.0);
        let hurt = self.core_alarm.is_ringing() && self.busy - self.busy_auxiliary >= HANDFUL;
        let well = !self.core_alarm.is_suspicious();
        for lane in &self.rationed {
            self.lanes[*lane].review_ration(slow, hurt, well, now);
        }
        self.rationed
            .retain(|lane| self.lanes[*lane].ration.is_some());
        let begins = hurt && self.core_hurt_since.is_none();
        self.core_hurt_since = hurt.then(|| self.core_hurt_since.unwrap_or(now));
        let since = self
            .core_hurt_since
            .take_if(|since| now - *since >= LASTING);
        if !begins && since.is_none() {
            return;
        }
        for (index, lane) in &mut self.lanes {
            let again = now - lane.rationed_at < SAFE_FOR;
            let suspect = again || (since.is_some() && lane.is_on_probation(slow, now));
            if suspect && lane.ration.is_none() && lane.busy >= HANDFUL && lane.is_slow(slow) {
                lane.ration = Some(Ration {
                    room: 1.0,
                    cut_at: NEVER,
                    settled: false,
                    held_at: now,
                    suspected_with: Some(if again {
                        f64::INFINITY
                    } else {
                        lane.busy.into()
                    }),
                });
                lane.rationed_at = now;
                self.rationed.push(index);
            }
        }
    }
}
