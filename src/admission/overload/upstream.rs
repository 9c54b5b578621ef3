//! Everything that the controller knows about one upstream.

use slab::Slab;

use super::admission::{Place, Verdict};
use super::alarm::{Alarm, roomy};
use super::baseline::time_of;
use super::calls::Call;
use super::containment::Neighbours;
use super::explain::Shedding;
use super::lane::{Lane, LaneId, Recent};
use super::meter::{Meter, Totals};
use super::steering::Limit;
use super::utilization::Utilization;
use super::{Cause, NEVER, Rank, Seconds, Signal};

/// One upstream, with its lanes, calls, queue and limit.
///
/// After any method that takes a [`Door`](super::Door), collect [`Upstream::verdicts`].
#[derive(Debug)]
pub struct Upstream {
    pub(super) id: u64,
    pub(super) lanes: Slab<Lane>,
    pub(super) calls: Slab<Call>,
    /// Nothing about a call changes before this moment, unless it ends.
    pub(super) next_due: Seconds,
    /// Calls that it is working on, including those whose client has left.
    pub(super) busy: u32,
    pub(super) busy_auxiliary: u32,
    pub(super) late_auxiliary: u32,
    /// Calls that have not ended.
    pub(super) open: u32,
    /// The lanes that have a queue, those that are contained, and those that have a ration.
    pub(super) waiting: Vec<usize>,
    pub(super) contained: Vec<usize>,
    pub(super) rationed: Vec<usize>,
    pub(super) queued: [u32; 3],
    pub(super) places: u64,
    pub(super) verdicts: Vec<(Place, Verdict)>,
    pub(super) alarm: Alarm,
    pub(super) core_alarm: Alarm,
    /// Since when core calls have queued without the lanes being searched for the cause.
    pub(super) core_hurt_since: Option<Seconds>,
    pub(super) limit: Option<Limit>,
    /// The stretch and baseline level of its last answers, and of its last core answers.
    pub(super) recent: Slowdown<64>,
    pub(super) recent_core: Slowdown<16>,
    /// Their stretch over a longer time, precise enough to show another upstream's short queue.
    pub(super) steady_stretch: Recent<256>,
    pub(super) witnesses: Witnesses,
    /// Seconds of on-time answering per second: its healthy concurrency.
    pub(super) work: Meter,
    /// The same for all answering, which a route with a slow mode makes much more.
    pub(super) occupancy: Meter,
    pub(super) core_offered: Meter,
    /// The work that is asked of it, by the baselines.
    pub(super) demand: Meter,
    pub(super) totals: Totals,
    pub(super) history: History,
    pub(super) shedding: Shedding,
    pub(super) utilization: Utilization,
    /// What the last tick found in the rest of the gateway.
    pub(super) core_nearby: bool,
    pub(super) core_suffers: bool,
}

/// How much slower than their baselines some recent answers were.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Slowdown<const MEMORY: u32> {
    pub(super) stretch: Recent<MEMORY>,
    pub(super) level: Recent<MEMORY>,
}

impl<const MEMORY: u32> Slowdown<MEMORY> {
    pub(super) fn add(&mut self, stretch: f64, baseline_level: f64) {
        self.stretch.add(stretch);
        self.level.add(baseline_level);
    }

    pub(super) fn typical(&self) -> Seconds {
        time_of(self.level.mean)
    }

    pub(super) fn cause(&self, signal: Signal) -> Cause {
        Cause {
            signal,
            value: time_of(self.level.mean + self.stretch.mean),
            baseline: self.typical(),
        }
    }
}

/// The two lanes that answered last, so that any lane can be compared with one that is not itself.
#[derive(Debug)]
pub(super) struct Witnesses([Witness; 2]);

#[derive(Clone, Copy, Debug)]
struct Witness {
    lane: usize,
    answered_at: Seconds,
    prompt_start: Seconds,
}

impl Witnesses {
    pub(super) fn note(&mut self, lane: usize, prompt_start: Option<Seconds>, now: Seconds) {
        if self.0[0].lane != lane {
            self.0.swap(0, 1);
        }
        let witness = &mut self.0[0];
        if witness.lane != lane {
            witness.prompt_start = NEVER;
        }
        (witness.lane, witness.answered_at) = (lane, now);
        witness.prompt_start = witness.prompt_start.max(prompt_start.unwrap_or(NEVER));
    }
}

/// How much traffic it has had.
#[derive(Debug)]
pub(super) struct History {
    pub(super) calls: u64,
    pub(super) first_call: Seconds,
    pub(super) last_call: Seconds,
    /// When each rank last asked.
    pub(super) asked_at: [Seconds; 4],
}

impl History {
    /// The least important priority that has asked in the last second.
    pub(super) fn lowest_priority(&self, now: Seconds) -> Option<usize> {
        self.asked_at[..Rank::Core as usize]
            .iter()
            .position(|asked| now - asked < 1.0)
    }

    pub(super) fn last_core_call(&self) -> Seconds {
        self.asked_at[Rank::Core as usize]
    }
}

impl Upstream {
    /// An upstream with no lanes. `id` tells it from the gateway's other upstreams.
    pub fn new(id: u64) -> Self {
        let nobody = Witness {
            lane: usize::MAX,
            answered_at: NEVER,
            prompt_start: NEVER,
        };
        Self {
            id,
            lanes: Slab::new(),
            calls: Slab::new(),
            next_due: f64::INFINITY,
            busy: 0,
            busy_auxiliary: 0,
            late_auxiliary: 0,
            open: 0,
            waiting: Vec::new(),
            contained: Vec::new(),
            rationed: Vec::new(),
            queued: [0; 3],
            places: 0,
            verdicts: Vec::new(),
            alarm: Alarm::default(),
            core_alarm: Alarm::default(),
            core_hurt_since: None,
            limit: None,
            recent: Slowdown::default(),
            recent_core: Slowdown::default(),
            steady_stretch: Recent::default(),
            witnesses: Witnesses([nobody; 2]),
            work: Meter::default(),
            occupancy: Meter::default(),
            core_offered: Meter::default(),
            demand: Meter::default(),
            totals: Totals::default(),
            history: History {
                calls: 0,
                first_call: NEVER,
                last_call: NEVER,
                asked_at: [NEVER; 4],
            },
            shedding: Shedding::default(),
            utilization: Utilization::default(),
            core_nearby: false,
            core_suffers: false,
        }
    }

    /// Adds a lane. It starts from what `predecessor`, the same route at another rank, has learned.
    pub fn add_lane(&mut self, rank: Rank, fallback: bool, predecessor: Option<LaneId>) -> LaneId {
        let mut lane = Lane::new(rank, fallback);
        if let Some(LaneId(old)) = predecessor {
            let old = &self.lanes[old];
            (lane.baseline, lane.work) = (old.baseline.clone(), old.work);
        }
        LaneId(self.lanes.insert(lane))
    }

    /// Removes a lane whose calls have all ended, and whose places have all been given up.
    pub fn remove_lane(&mut self, LaneId(lane): LaneId) {
        self.forget_calls_of(lane);
        self.contained.retain(|other| *other != lane);
        self.rationed.retain(|other| *other != lane);
        self.waiting.retain(|other| *other != lane);
        self.shedding.forget(lane);
        self.lanes.remove(lane);
    }

    /// Whether ticks can stop until its next request.
    pub fn is_at_rest(&self, now: Seconds) -> bool {
        now - self.history.last_call > 1.0
            && self.calls.is_empty()
            && self.waiting.is_empty()
            && self.contained.is_empty()
            && self.rationed.is_empty()
            && self.limit.is_none()
            && self.shedding.is_over()
            && !self.utilization.is_throttling()
    }

    /// Whether it has had enough traffic to be judged. A handful of requests is never an overload.
    pub(super) fn is_established(&self, now: Seconds) -> bool {
        let History {
            calls, first_call, ..
        } = self.history;
        calls >= 250 || (calls >= 40 && now - first_call >= 3.0)
    }

    /// The limit that would leave its usual traffic alone.
    pub(super) fn usual_limit(&self, now: Seconds) -> f64 {
        let current = self.work.current(now);
        roomy(self.occupancy.usual(now)).max(current + 3.0 * current.sqrt())
    }

    /// Sets a limit if the alarm calls for one. A crowd in flight is evidence too, and comes
    /// sooner than slow answers do.
    pub(super) fn heed_alarm(&mut self, now: Seconds) {
        let suspicious = self.alarm.is_suspicious() || self.core_alarm.is_suspicious();
        if self.limit.is_some() || !suspicious || self.busy < 4 || !self.is_established(now) {
            return;
        }
        if self.is_alarmed() || f64::from(self.busy) > 2.0 * self.usual_limit(now) {
            let cause = if self.core_alarm.is_suspicious() {
                self.recent_core.cause(Signal::CoreResponseTime)
            } else {
                self.recent.cause(Signal::ResponseTime)
            };
            self.set_limit(self.usual_limit(now), cause, now);
        }
    }

    pub(super) fn is_alarmed(&self) -> bool {
        self.alarm.is_ringing() || self.core_alarm.is_ringing()
    }

    /// Whether answers can be taken as free of queueing.
    pub(super) fn is_calm(&self) -> bool {
        self.limit.is_none()
    }

    pub(super) fn neighbours_of(&self, lane: usize, now: Seconds) -> Neighbours {
        let witness = self.witnesses.0[usize::from(self.witnesses.0[0].lane == lane)];
        let other = self.lanes.get(witness.lane);
        let other = other.filter(|other| other.baseline.is_known());
        let slowdown = other
            .filter(|_| now - witness.answered_at < 10.0)
            .map(|other| {
                let delay = time_of(other.recent.mean) - other.baseline.typical();
                (other.recent.mean - other.baseline.level(), delay)
            });
        Neighbours {
            slowdown,
            prompt_start: witness.prompt_start,
            stretch: self.recent.stretch.mean,
            core_suffers: self.core_suffers,
        }
    }
}
