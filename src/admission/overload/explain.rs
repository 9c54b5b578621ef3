//! What the law says about itself: its state at any moment, and notices when that changes.

use super::baseline::time_of;
use super::{Cause, LaneId, NEVER, Rank, Seconds, Signal, Upstream};
use crate::policy::Priority;

/// Shedding is over once nothing has been refused for this long.
const QUIET: Seconds = 2.0;

/// A change that an operator should hear of.
#[derive(Clone, Copy, Debug)]
pub enum Notice {
    /// Requests are being shed, on one contained lane or on the upstream as a whole.
    Shedding {
        /// The lane, if it is contained.
        lane: Option<LaneId>,
        /// Why.
        cause: Cause,
        /// The upstream's limit.
        limit: Option<f64>,
        /// Whether the first of them was in shadow mode, and so went through.
        shadow: bool,
    },
    /// That has ended.
    Recovered {
        /// The lane, if it was contained.
        lane: Option<LaneId>,
        /// How many were shed.
        shed: u64,
        /// From the first to the last.
        lasted: Seconds,
        /// Whether it began in shadow mode.
        shadow: bool,
    },
    /// Core traffic alone exceeds capacity; this is its response time.
    CoreOverCapacity(Cause),
    /// It no longer does.
    CoreWithinCapacity,
}

impl Notice {
    /// The contained lane that it is about, if it is not about the whole upstream.
    pub fn lane(&self) -> Option<LaneId> {
        match self {
            Self::Shedding { lane, .. } | Self::Recovered { lane, .. } => *lane,
            Self::CoreOverCapacity(_) | Self::CoreWithinCapacity => None,
        }
    }
}

/// An upstream at one moment.
#[derive(Clone, Debug)]
pub struct UpstreamView {
    /// Its limit, as steering has set it.
    pub limit: Option<f64>,
    /// Calls that have not ended.
    pub in_flight: u32,
    /// Calls that it is taken to be working on, including abandoned ones.
    pub busy: u32,
    /// Requests that wait.
    pub queued: u32,
    /// The priorities being shed, lowest first.
    pub shed: Vec<Priority>,
    /// The signal that is shedding, or else the one that set the limit.
    pub cause: Option<Cause>,
    /// Whether core traffic alone exceeds its capacity.
    pub core_over_capacity: bool,
    /// The utilisation that it reports.
    pub utilization: Option<f64>,
}

/// A lane at one moment.
#[derive(Clone, Copy, Debug)]
pub struct LaneView {
    /// Its typical response time when nothing queues.
    pub baseline: Option<Seconds>,
    /// Its typical response time lately.
    pub response_time: Option<Seconds>,
    /// Calls that have not ended.
    pub in_flight: u32,
    /// Whether it is held back because its own calls hang.
    pub contained: bool,
    /// Whether its requests are being shed.
    pub shedding: bool,
}

/// A run of refusals with no long gap.
#[derive(Debug)]
struct Episode {
    lane: Option<usize>,
    cause: Cause,
    shadow: bool,
    first: Seconds,
    last: Seconds,
    shed: u64,
    announced: bool,
}

#[derive(Debug)]
pub(super) struct Shedding {
    episodes: Vec<Episode>,
    refused_at: [Seconds; 3],
    /// Why the door last told a request to wait, and when.
    pub(super) paced: Option<(Cause, Seconds)>,
    over_capacity: bool,
}

impl Default for Shedding {
    fn default() -> Self {
        Self {
            episodes: Vec::new(),
            refused_at: [NEVER; 3],
            paced: None,
            over_capacity: false,
        }
    }
}

impl Shedding {
    pub(super) fn note(
        &mut self,
        lane: usize,
        rank: Rank,
        cause: Cause,
        shadow: bool,
        now: Seconds,
    ) {
        self.refused_at[rank as usize] = now;
        let lane = (cause.signal == Signal::Overdue).then_some(lane);
        match self
            .episodes
            .iter_mut()
            .find(|episode| episode.lane == lane)
        {
            Some(episode) => {
                (episode.cause, episode.last) = (cause, now);
                episode.shed += 1;
            }
            None => self.episodes.push(Episode {
                lane,
                cause,
                shadow,
                first: now,
                last: now,
                shed: 1,
                announced: false,
            }),
        }
    }

    pub(super) fn forget(&mut self, lane: usize) {
        self.episodes.retain(|episode| episode.lane != Some(lane));
    }

    pub(super) fn is_over(&self) -> bool {
        self.episodes.is_empty() && !self.over_capacity
    }
}

impl Upstream {
    /// What has changed since this was last asked. Ask after each tick.
    pub fn notices(&mut self, now: Seconds) -> Vec<Notice> {
        let mut notices = Vec::new();
        let limit = self.limit_in_force();
        self.shedding.episodes.retain_mut(|episode| {
            let (lane, shadow) = (episode.lane.map(LaneId), episode.shadow);
            if !std::mem::replace(&mut episode.announced, true) {
                let cause = episode.cause;
                notices.push(Notice::Shedding {
                    lane,
                    cause,
                    limit,
                    shadow,
                });
            }
            let over = now - episode.last >= QUIET;
            if over {
                let (shed, lasted) = (episode.shed, episode.last - episode.first);
                notices.push(Notice::Recovered {
                    lane,
                    shed,
                    lasted,
                    shadow,
                });
            }
            !over
        });
        let exceeded = self.core_is_over_capacity();
        match (
            std::mem::replace(&mut self.shedding.over_capacity, exceeded),
            exceeded,
        ) {
            (false, true) => notices.push(Notice::CoreOverCapacity(self.core_cause())),
            (true, false) => notices.push(Notice::CoreWithinCapacity),
            _ => {}
        }
        notices
    }

    /// Its state.
    pub fn view(&self, now: Seconds) -> UpstreamView {
        let priorities = [Priority::Low, Priority::Normal, Priority::High].into_iter();
        let shed = priorities.zip(self.shedding.refused_at);
        let episodes = self.shedding.episodes.iter();
        let latest = episodes.max_by(|a, b| a.last.total_cmp(&b.last));
        let of_limit = self.limit.as_ref().map(|limit| limit.cause);
        UpstreamView {
            limit: self.limit_in_force(),
            in_flight: self.open,
            busy: self.busy,
            queued: self.queued.iter().sum(),
            shed: shed
                .filter_map(|(priority, at)| (now - at < QUIET).then_some(priority))
                .collect(),
            cause: latest.map(|episode| episode.cause).or(of_limit),
            core_over_capacity: self.core_is_over_capacity(),
            utilization: self.utilization.value(now),
        }
    }

    /// The state of one of its lanes.
    pub fn lane_view(&self, LaneId(lane): LaneId, now: Seconds) -> LaneView {
        let lane = &self.lanes[lane];
        LaneView {
            baseline: lane.baseline.is_known().then(|| lane.baseline.typical()),
            response_time: (lane.recent.count > 0).then(|| time_of(lane.recent.mean)),
            in_flight: lane.open,
            contained: lane.containment.is_blamed(),
            shedding: now - lane.refused_at < QUIET,
        }
    }

    /// Its limit, leaving aside any experiment.
    pub fn limit_in_force(&self) -> Option<f64> {
        let limit = self.limit.as_ref()?;
        Some(limit.probe.resting_limit().unwrap_or(limit.value))
    }

    pub(super) fn core_cause(&self) -> Cause {
        self.recent_core.cause(Signal::CoreResponseTime)
    }

    fn core_is_over_capacity(&self) -> bool {
        self.limit
            .as_ref()
            .is_some_and(|limit| limit.capacity.is_exceeded())
    }
}
