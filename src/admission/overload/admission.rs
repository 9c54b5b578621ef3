//! Who starts, who waits and who is refused.
//!
//! Core starts at once. An auxiliary request starts if there is room, and otherwise waits briefly
//! for a slot. Slots go by strict priority, and within one to the route with the fewest in flight,
//! so that a flood on one route leaves its equals alone.

use std::cmp::Reverse;

use super::baseline::HARMLESS_DELAY;
use super::{Barred, CallId, Cause, Door, LaneId, Rank, Seconds, Signal, Upstream};

/// The most requests of one priority that wait for one upstream. More are refused at once.
pub const MAX_QUEUED: u32 = 10_000;
/// How long requests wait while the gateway's own workers are behind. A refusal costs a worker
/// almost as much as an answer, so only waiting slows a flood down.
const SWAMPED_PATIENCE: Seconds = 1.0;

/// The answer to a request for a slot.
#[derive(Clone, Copy, Debug)]
pub enum Decision {
    /// Go.
    Start(CallId),
    /// Wait for a [`Verdict`].
    Wait(Place),
    /// Refused.
    Refuse(Cause),
}

/// Names a waiting request within its upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    lane: usize,
    number: u64,
}

/// How a wait ends.
pub type Verdict = Result<CallId, Cause>;

impl Upstream {
    /// Decides on a request.
    pub fn admit(&mut self, LaneId(index): LaneId, door: &mut impl Door, now: Seconds) -> Decision {
        let rank = self.arrive(index, now);
        if self.lanes[index].queue.is_empty() && self.has_room_for(index, now) {
            match self.enter(rank, door, now) {
                Ok(()) => return Decision::Start(self.start(index, true, now)),
                Err(Barred::Refuse(cause)) => {
                    return Decision::Refuse(self.refuse(index, cause, now));
                }
                Err(Barred::Wait(cause)) => self.shedding.paced = Some((cause, now)),
            }
        }
        if self.queued[rank as usize] >= MAX_QUEUED {
            let cause = self.obstacle(index, now);
            return Decision::Refuse(self.refuse(index, cause, now));
        }
        let queue = &mut self.lanes[index].queue;
        if queue.is_empty() && !self.waiting.contains(&index) {
            self.waiting.push(index);
        }
        self.places += 1;
        self.queued[rank as usize] += 1;
        queue.insert(self.places, now);
        Decision::Wait(Place {
            lane: index,
            number: self.places,
        })
    }

    /// Starts a request whatever the state, and says why it would have been shed.
    ///
    /// Nothing is held back, so calls in flight pile up and say nothing about what a limit would
    /// do. The estimate is instead the work that is offered beyond the work that gets done.
    pub fn force(
        &mut self,
        LaneId(index): LaneId,
        door: &mut impl Door,
        now: Seconds,
    ) -> (CallId, Option<Cause>) {
        let rank = self.arrive(index, now);
        let lane = &mut self.lanes[index];
        let cost = lane.baseline.typical();
        let cause = if lane.containment.is_blamed() && lane.is_held(now) {
            Some(lane.overdue(now))
        } else if let Some(limit) = &mut self.limit
            && rank != Rank::Core
            && !limit.shadow.admit(rank, cost, now)
        {
            limit.ignored_at = now;
            Some(limit.cause)
        } else {
            self.enter(rank, door, now).err().map(Barred::cause)
        };
        if let Some(cause) = cause {
            self.shedding.note(index, rank, cause, true, now);
            self.lanes[index].refused_at = now;
        }
        (self.start(index, cause.is_none(), now), cause)
    }

    /// Gives up a place. It is harmless if the verdict is already out.
    pub fn cancel(&mut self, place: Place) {
        let lane = &mut self.lanes[place.lane];
        if lane.queue.remove(&place.number).is_some() {
            self.queued[lane.rank as usize] -= 1;
        }
    }

    /// The waits that have ended since this was last asked.
    pub fn verdicts(&mut self) -> impl ExactSizeIterator<Item = (Place, Verdict)> {
        self.verdicts.drain(..)
    }

    fn arrive(&mut self, index: usize, now: Seconds) -> Rank {
        if now - self.history.last_call > 10.0 && self.calls.is_empty() {
            (self.alarm, self.core_alarm) = Default::default();
        }
        self.history.last_call = now;
        let lane = &mut self.lanes[index];
        lane.asked_at = now;
        lane.offered.add(1.0, now);
        self.demand.add(lane.baseline.typical(), now);
        self.history.asked_at[lane.rank as usize] = now;
        if lane.rank == Rank::Core {
            self.core_offered.add(1.0, now);
            if let Some(limit) = &mut self.limit {
                limit.shadow.take(lane.baseline.typical(), now);
            }
        }
        lane.rank
    }

    /// The calls that count against the limit. Those that hang on a contained route do not,
    /// nor those of a rationed one: no limit brings them back, and they would starve the others.
    pub(super) fn counted(&self) -> u32 {
        let lanes = self.contained.iter().map(|lane| &self.lanes[*lane]);
        let blamed = lanes.filter(|lane| lane.containment.is_blamed() && lane.ration.is_none());
        let rationed = self.rationed.iter().map(|lane| self.lanes[*lane].busy);
        self.busy - blamed.map(|lane| lane.late).chain(rationed).sum::<u32>()
    }

    fn has_room_for(&mut self, index: usize, now: Seconds) -> bool {
        let rank = self.lanes[index].rank;
        rank == Rank::Core || (!self.lane_is_full(index, now) && self.is_under_limit(rank, now))
    }

    fn lane_is_full(&mut self, index: usize, now: Seconds) -> bool {
        let lane = &mut self.lanes[index];
        lane.is_held(now) || lane.outrun_ramp(now).is_some() || lane.exceeded_ration().is_some()
    }

    /// One auxiliary call may always be on its way, so that the limit has something to go by.
    fn is_under_limit(&mut self, rank: Rank, now: Seconds) -> bool {
        let Some(limit) = &self.limit else {
            return true;
        };
        let under =
            f64::from(self.counted()) < limit.value || self.busy_auxiliary == self.late_auxiliary;
        if let (false, Some(limit)) = (under, &mut self.limit) {
            limit.hold(rank, now);
        }
        under
    }

    fn enter(&mut self, rank: Rank, door: &mut impl Door, now: Seconds) -> Result<(), Barred> {
        self.utilization.check(rank, now).map_err(Barred::Refuse)?;
        door.enter(rank, now)?;
        self.utilization.charge(rank, now);
        Ok(())
    }

    /// Starts waiting requests for as long as there is room.
    pub(super) fn dispatch(&mut self, door: &mut impl Door, now: Seconds) {
        while let Some(index) = self.next_lane(now) {
            let rank = self.lanes[index].rank;
            if !self.is_under_limit(rank, now) {
                return;
            }
            let verdict = match self.enter(rank, door, now) {
                Ok(()) => Ok(self.start(index, true, now)),
                Err(Barred::Refuse(cause)) => Err(self.refuse(index, cause, now)),
                Err(Barred::Wait(cause)) => return self.shedding.paced = Some((cause, now)),
            };
            let newest = self.lanes[index].is_overflowing(now);
            self.end_wait(index, newest, verdict, now);
        }
    }

    fn next_lane(&mut self, now: Seconds) -> Option<usize> {
        let mut best = None;
        for position in 0..self.waiting.len() {
            let index = self.waiting[position];
            let lane = &self.lanes[index];
            let claim = Some((
                self.needs_samples_of(lane),
                lane.rank,
                Reverse(lane.busy),
                index,
            ));
            if !lane.queue.is_empty() && claim > best && !self.lane_is_full(index, now) {
                best = claim;
            }
        }
        best.map(|(.., index)| index)
    }

    /// Refuses the requests that have waited too long.
    pub(super) fn expire(&mut self, now: Seconds) {
        self.waiting
            .retain(|lane| !self.lanes[*lane].queue.is_empty());
        for position in 0..self.waiting.len() {
            let index = self.waiting[position];
            let cause = self.obstacle(index, now);
            let patience = match cause.signal {
                Signal::SchedulingDelay => SWAMPED_PATIENCE,
                _ => self.lanes[index].patience(now),
            };
            while let Some((_, came)) = self.lanes[index].queue.first_key_value()
                && now - came > patience
            {
                self.refuse(index, cause, now);
                self.end_wait(index, false, Err(cause), now);
            }
        }
    }

    fn end_wait(&mut self, index: usize, newest: bool, verdict: Verdict, now: Seconds) {
        let lane = &mut self.lanes[index];
        let waiter = if newest {
            lane.queue.pop_last()
        } else {
            lane.queue.pop_first()
        };
        let Some((number, came)) = waiter else { return };
        self.queued[lane.rank as usize] -= 1;
        if let Some(limit) = &mut self.limit
            && now - came > lane.baseline.typical() + HARMLESS_DELAY
            && limit.held_at >= came
        {
            limit.press(now);
        }
        self.verdicts.push((
            Place {
                lane: index,
                number,
            },
            verdict,
        ));
    }

    /// What keeps a lane's requests waiting.
    fn obstacle(&self, index: usize, now: Seconds) -> Cause {
        let lane = &self.lanes[index];
        if let Some(cause) = lane.outrun_ramp(now).or_else(|| lane.exceeded_ration()) {
            return cause;
        }
        match (&self.limit, self.shedding.paced) {
            _ if lane.containment.is_blamed() && lane.is_out_of_room(now) => lane.overdue(now),
            (_, Some((cause, at))) if now - at < 0.1 => cause,
            (Some(limit), _) => limit.cause,
            _ => lane.overdue(now),
        }
    }

    fn refuse(&mut self, index: usize, cause: Cause, now: Seconds) -> Cause {
        let lane = &mut self.lanes[index];
        lane.refused_at = now;
        self.shedding.note(index, lane.rank, cause, false, now);
        if let Some(limit) = &mut self.limit
            && cause.signal.steers_limit()
        {
            limit.press(now);
        }
        cause
    }
}
