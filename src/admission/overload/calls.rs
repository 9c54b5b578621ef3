//! A call's life: it starts, may wait for its upload, may turn late, and ends.

use super::alarm::Alarm;
use super::baseline::level_of;
use super::containment::PROBE_INTERVAL;
use super::{Door, Rank, Seconds, Upstream};

/// An upload keeps its slot for this long. Most bodies follow their headers within it, and giving
/// up each slot at once would let a flood of them past the limit.
const UPLOAD_GRACE: Seconds = 0.1;
/// The longest that the service is assumed to go on with a call whose client has left.
const MAX_LINGER: Seconds = 10.0;

/// Names a call in flight within its upstream. End it exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallId(pub(super) usize);

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// With an answer that is not a failure.
    Answered,
    /// With a failure. A quick one says nothing about how long real work takes.
    Failed,
    /// The client or the gateway stopped waiting; the service is probably still at work.
    Abandoned,
    /// The upstream never got it.
    NeverSent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Working,
    /// Waiting for its client's upload, and still holding a slot.
    Uploading,
    /// The same, for so long that it has given the slot up.
    Aside,
    /// Abandoned, and presumed to occupy the service until it is due.
    Lingering,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) lane: usize,
    pub(super) started: Seconds,
    pub(super) stage: Stage,
    /// When its stage runs out, or it turns late.
    due: Seconds,
    late: bool,
    /// Whether it went through the door, and so has to leave by it.
    entered: bool,
    /// How many calls counted against the limit when it started.
    crowd: u32,
    /// The step of an experiment that measures it, or 0.
    pub(super) tag: u32,
}

impl Upstream {
    pub(super) fn start(&mut self, index: usize, entered: bool, now: Seconds) -> CallId {
        let (tag, crowd) = (self.tag(index), self.counted());
        let lane = &mut self.lanes[index];
        let call = Call {
            lane: index,
            started: now,
            stage: Stage::Working,
            due: now + lane.baseline.late_after(),
            late: false,
            entered,
            crowd,
            tag,
        };
        lane.started_at = now;
        lane.first_start.get_or_insert(now);
        lane.containment.on_start(now);
        lane.open += 1;
        self.open += 1;
        self.totals.started += 1;
        self.totals.auxiliary += u32::from(lane.rank != Rank::Core);
        if self.history.calls == 0 {
            self.history.first_call = now;
        }
        self.history.calls += 1;
        self.occupy(&call);
        CallId(self.calls.insert(call))
    }

    /// The call is waiting for its client's upload, which is not the upstream's doing.
    pub fn uploading(&mut self, CallId(id): CallId, now: Seconds) {
        if self.calls[id].stage == Stage::Working {
            self.restart(id, Stage::Uploading, now, UPLOAD_GRACE);
        }
    }

    /// The upload has ended, and the response time counts from here.
    pub fn uploaded(&mut self, CallId(id): CallId, now: Seconds) {
        let call = &self.calls[id];
        if matches!(call.stage, Stage::Uploading | Stage::Aside) {
            let late_after = self.lanes[call.lane].baseline.late_after();
            self.restart(id, Stage::Working, now, late_after);
        }
    }

    fn restart(&mut self, id: usize, stage: Stage, now: Seconds, due_in: Seconds) {
        let mut call = self.calls[id];
        self.vacate(&call);
        (call.stage, call.started, call.due, call.late) = (stage, now, now + due_in, false);
        self.occupy(&call);
        self.calls[id] = call;
    }

    /// Ends a call, and passes its slot on.
    pub fn finish(&mut self, CallId(id): CallId, end: End, door: &mut impl Door, now: Seconds) {
        let mut call = self.calls.remove(id);
        let lane = &mut self.lanes[call.lane];
        lane.open -= 1;
        self.open -= 1;
        if call.entered {
            door.leave(lane.rank);
        }
        self.vacate(&call);
        let time = (now - call.started).max(0.0);
        if call.stage == Stage::Working && end != End::NeverSent {
            self.observe(&call, end, time, now);
            if end == End::Abandoned {
                let mut linger = (2.0 * time).min(MAX_LINGER);
                let lane = &self.lanes[call.lane];
                if (call.late && lane.containment.is_blamed()) || lane.ration.is_some() {
                    linger = linger.max(PROBE_INTERVAL - time);
                }
                (call.stage, call.due, call.tag) = (Stage::Lingering, now + linger, 0);
                self.occupy(&call);
                self.calls.insert(call);
            }
        } else {
            self.read_tagged(&call, None, false);
        }
        self.dispatch(door, now);
    }

    /// Tells each part of the law what a call's end says.
    fn observe(&mut self, call: &Call, end: End, time: Seconds, now: Seconds) {
        let (level, unqueued) = (level_of(time), self.is_calm());
        let lane = &mut self.lanes[call.lane];
        let overdue = call.late || time > lane.baseline.late_after();
        let stretch = level - lane.baseline.level();
        // An early failure or departure says only that the work would have taken longer.
        let telling = end == End::Answered || overdue;
        if end != End::Abandoned {
            lane.on_answer(time, level, unqueued, now);
        }
        if end != End::Abandoned || overdue {
            self.totals.timed += 1;
            self.totals.time += time;
        }
        if overdue && lane.rank != Rank::Core {
            let others = self.neighbours_of(call.lane, now);
            match end {
                End::Abandoned => self.lanes[call.lane].on_lost(),
                _ => self.lanes[call.lane].on_late_answer(time, stretch, others, now),
            }
        }
        self.read_tagged(call, telling.then_some(level), end == End::Abandoned);
        if !telling {
            if end == End::Abandoned {
                self.alarm.note_departure(time);
            }
            return;
        }
        if !call.late {
            self.weigh(call.lane, time, stretch);
        }
        self.sample(call, stretch, end, now);
        let lane = &mut self.lanes[call.lane];
        lane.recent.add(level);
        if !lane.containment.is_blamed() {
            let prompt_start = (!overdue).then_some(call.started);
            self.witnesses.note(call.lane, prompt_start, now);
        }
        if end == End::Answered {
            let work = if overdue {
                lane.baseline.typical()
            } else {
                time
            };
            lane.earn_ration(time, now);
            lane.work.add(work, now);
            self.work.add(work, now);
            let usual = unqueued && !lane.containment.is_on();
            self.occupancy.add(if usual { time } else { work }, now);
            lane.learn(level, unqueued, now);
        }
    }

    fn weigh(&mut self, lane: usize, time: Seconds, stretch: f64) {
        let lane = &self.lanes[lane];
        if lane.baseline.is_known() && !lane.containment.is_blamed() {
            let weight = Alarm::weigh(&lane.baseline, time, stretch);
            self.alarm.add(weight);
            if lane.rank == Rank::Core {
                self.core_alarm.add(weight);
            }
        }
    }

    fn sample(&mut self, call: &Call, stretch: f64, end: End, now: Seconds) {
        let lane = &self.lanes[call.lane];
        if !lane.baseline.is_known() || lane.containment.is_blamed() {
            return;
        }
        let (core, stretch) = (lane.rank == Rank::Core, stretch.clamp(-2.0, 2.0));
        self.recent.add(stretch, lane.baseline.level());
        if self
            .limit
            .as_ref()
            .is_none_or(|limit| limit.probe.resting_limit().is_none())
        {
            self.steady_stretch.add(stretch);
        }
        if core {
            self.recent_core.add(stretch, lane.baseline.level());
        }
        if let Some(limit) = &mut self.limit {
            limit.sample(&lane.baseline, stretch, core, call.crowd);
            if core && end == End::Abandoned {
                limit.capacity.lost_at = now;
            }
        }
    }

    /// Moves on every call that is due.
    pub(super) fn sweep(&mut self, now: Seconds) {
        if now < self.next_due {
            return;
        }
        self.next_due = f64::INFINITY;
        let mut due = Vec::new();
        for (id, call) in &self.calls {
            if call.due <= now {
                due.push(id);
            } else {
                self.next_due = self.next_due.min(call.due);
            }
        }
        for id in due {
            let mut call = self.calls[id];
            self.vacate(&call);
            match call.stage {
                Stage::Lingering => {
                    self.calls.remove(id);
                    continue;
                }
                Stage::Uploading | Stage::Aside => call.stage = Stage::Aside,
                Stage::Working => call.late = true,
            }
            call.due = f64::INFINITY;
            self.occupy(&call);
            self.calls[id] = call;
            if call.late {
                self.turn_late(&call, now);
            }
        }
        if self.calls.is_empty() && self.calls.capacity() > 256 {
            self.calls.shrink_to_fit();
        }
    }

    fn turn_late(&mut self, call: &Call, now: Seconds) {
        let age = now - call.started;
        let lane = &self.lanes[call.lane];
        // It will take longer still: on average, by this much of a deviation.
        let stretch = level_of(age) - lane.baseline.level() + 0.4 * lane.baseline.deviation();
        let auxiliary = lane.rank != Rank::Core;
        self.weigh(call.lane, age, stretch);
        let others = self.neighbours_of(call.lane, now);
        let protects = self.core_nearby || others.slowdown.is_some();
        if auxiliary && protects && self.is_established(now) {
            let lane = &mut self.lanes[call.lane];
            lane.on_late(call.started, others, now);
            if lane.containment.is_on() && !self.contained.contains(&call.lane) {
                self.contained.push(call.lane);
            }
        }
    }

    pub(super) fn forget_calls_of(&mut self, lane: usize) {
        if self.lanes[lane].busy > 0 {
            let calls = self.calls.iter().filter(|(_, call)| call.lane == lane);
            for id in calls.map(|(id, _)| id).collect::<Vec<_>>() {
                let call = self.calls.remove(id);
                self.vacate(&call);
            }
        }
    }

    fn occupy(&mut self, call: &Call) {
        self.next_due = self.next_due.min(call.due);
        self.count(call, |count| *count += 1);
    }

    fn vacate(&mut self, call: &Call) {
        self.count(call, |count| *count -= 1);
    }

    fn count(&mut self, call: &Call, change: impl Fn(&mut u32)) {
        if call.stage == Stage::Aside {
            return;
        }
        let lane = &mut self.lanes[call.lane];
        change(&mut lane.busy);
        change(&mut self.busy);
        if call.late {
            change(&mut lane.late);
        }
        if lane.rank != Rank::Core {
            change(&mut self.busy_auxiliary);
            if call.late {
                change(&mut self.late_auxiliary);
            }
        }
    }
}
