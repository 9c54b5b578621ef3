//! What an upstream's endpoints show together: who is slow, and who has overtaken whom.

use super::alarm::Alarm;
use super::endpoint::{Endpoint, STALE};
use super::endpoints::Endpoints;
use super::membership::Delay;
use super::stats::Mean;
use super::{Cause, EndpointId, NEVER, Seconds, Signal};

/// A slow endpoint is taken to share its queue unless another has been prompt within this time.
const WITNESS_FRESH: Seconds = 1.0;
/// Answers have paused after this many of their usual gaps, and at least this long.
const PAUSE_GAPS: f64 = 20.0;
const MIN_PAUSE: Seconds = 0.05;
const GAPS_REMEMBERED: f64 = 200.0;

#[derive(Debug)]
pub(super) struct Symptoms {
    /// The evidence of endpoints that are not suspect by themselves, so that thinly used ones add up.
    alarm: Alarm,
    /// The two endpoints whose prompt calls began last, so that each has one that is not itself.
    witnesses: [(Option<EndpointId>, Seconds); 2],
    gaps: Mean,
    answered_at: Seconds,
    resumed: Seconds,
    overview: Overview,
}

/// The slow endpoints whose trouble is not their own, as of the last tick.
#[derive(Debug, Default)]
struct Overview {
    suspects: Vec<EndpointId>,
    /// The two members with the least delay.
    delayed: [Option<(EndpointId, Delay)>; 2],
    /// The worst evidence among core endpoints, and among those that nothing shows to be alone.
    core: Alarm,
    shared: Alarm,
    worst: Option<Cause>,
    worst_core: Option<Cause>,
    auxiliary: Alarm,
}

impl Default for Symptoms {
    fn default() -> Self {
        Self {
            alarm: Alarm::default(),
            witnesses: [(None, NEVER); 2],
            gaps: Mean::default(),
            answered_at: NEVER,
            resumed: NEVER,
            overview: Overview::default(),
        }
    }
}

impl Symptoms {
    pub(super) fn weigh(&mut self, weight: f64) {
        self.alarm.add(weight);
    }

    pub(super) fn forget_evidence(&mut self) {
        (self.alarm, self.overview) = Default::default();
    }

    pub(super) fn answered(&mut self, now: Seconds) {
        let gap = (now - self.answered_at).max(0.0);
        if gap > (PAUSE_GAPS * self.gaps.value).max(MIN_PAUSE) && self.gaps.count > 0.0 {
            self.resumed = now;
        }
        if gap.is_finite() {
            self.gaps.follow(gap.min(STALE), GAPS_REMEMBERED);
        }
        self.answered_at = now;
    }

    /// When answers last resumed after a pause, such as a garbage collection.
    pub(super) fn resumed(&self) -> Seconds {
        self.resumed
    }

    pub(super) fn are_answers_coming(&self, now: Seconds) -> bool {
        now - self.answered_at < MIN_PAUSE
    }

    /// A healthy endpoint has answered on time a call that began at `started`.
    pub(super) fn witness(&mut self, id: EndpointId, started: Seconds) {
        let own = self
            .witnesses
            .iter()
            .position(|(other, _)| *other == Some(id));
        let slot = &mut self.witnesses[own.unwrap_or(1)];
        if started > slot.1 {
            *slot = (Some(id), started);
        }
        if self.witnesses[1].1 > self.witnesses[0].1 {
            self.witnesses.swap(0, 1);
        }
    }

    /// When the latest prompt call began, of any endpoint but `id` that is still well.
    pub(super) fn prompt_start(&self, id: EndpointId, endpoints: &Endpoints) -> Seconds {
        let well = |other| {
            endpoints
                .get(other)
                .is_some_and(|it| !it.alarm().is_suspicious())
        };
        let mut witnesses = self.witnesses.iter();
        let witness =
            witnesses.find(|(other, _)| other.is_some_and(|other| other != id && well(other)));
        witness.map_or(NEVER, |(_, started)| *started)
    }

    /// Whether an endpoint other than `id` has ever answered.
    pub(super) fn has_neighbours(&self, id: EndpointId) -> bool {
        self.witnesses
            .iter()
            .any(|(other, _)| other.is_some_and(|other| other != id))
    }

    pub(super) fn hurts_others_than(&self, id: EndpointId) -> bool {
        self.overview.suspects.iter().any(|other| *other != id)
    }

    /// The delay of a member other than `id`.
    pub(super) fn delay_beside(&self, id: EndpointId) -> Delay {
        let mut delayed = self.overview.delayed.iter().flatten();
        delayed
            .find(|(other, _)| *other != id)
            .map_or_else(Delay::default, |(_, delay)| *delay)
    }

    pub(super) fn core_alarm(&self) -> Alarm {
        self.overview.core
    }

    /// The evidence that endpoints are slow together.
    pub(super) fn shared_alarm(&self) -> Alarm {
        self.overview.shared
    }

    /// The figure of the endpoint that is most stretched.
    pub(super) fn worst(&self) -> Option<Cause> {
        self.overview.worst
    }

    /// The worst of the auxiliary endpoints.
    pub(super) fn auxiliary_alarm(&self) -> Alarm {
        self.overview.auxiliary
    }

    pub(super) fn worst_core(&self) -> Option<Cause> {
        self.overview.worst_core
    }

    pub(super) fn survey(&mut self, watched: &[EndpointId], endpoints: &Endpoints, now: Seconds) {
        if now - self.answered_at > STALE && endpoints.sums().counted() == 0 {
            self.alarm = Alarm::default();
        }
        let is_suspect = |it: &Endpoint| it.alarm().is_suspicious() && !it.is_alone();
        let mut overview = Overview::default();
        overview
            .suspects
            .extend(watched.iter().filter(|id| is_suspect(&endpoints[**id])));
        let explained = matches!(overview.suspects[..], [only] if self.prompt_start(only, endpoints) > now - WITNESS_FRESH);
        if !explained {
            overview.shared = self.alarm;
        }
        let mut delayed = Vec::new();
        for id in &overview.suspects {
            let endpoint = &endpoints[*id];
            let signal = if endpoint.is_core() {
                Signal::CoreResponseTime
            } else {
                Signal::ResponseTime
            };
            if endpoint.is_core() {
                overview.core = overview.core.max(endpoint.alarm());
            } else {
                overview.auxiliary = overview.auxiliary.max(endpoint.alarm());
            }
            if !explained {
                overview.shared = overview.shared.max(endpoint.alarm());
            }
            let figure = Cause::new(
                signal,
                endpoint.recent_time(),
                endpoint.baseline().typical(),
            );
            if endpoint.is_core() {
                overview.worst_core = Some(figure.or_worse(overview.worst_core));
            }
            overview.worst = Some(figure.or_worse(overview.worst));
            delayed.extend(
                endpoint
                    .delay()
                    .filter(|_| endpoint.is_member())
                    .map(|delay| (*id, delay)),
            );
        }
        delayed.sort_unstable_by(|a, b| a.1.time.total_cmp(&b.1.time));
        overview.delayed = [0, 1].map(|place| delayed.get(place).copied());
        self.overview = overview;
    }
}
