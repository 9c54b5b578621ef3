//! Why a request was refused, and what an operator is told.

use super::{Request, UpstreamLaw};
use crate::admission::overload::cap::Cap;
use crate::admission::overload::endpoint::Endpoint;
use crate::admission::overload::episodes::{LawNotice, ShedGrounds};
use crate::admission::overload::queue::LineId;
use crate::admission::overload::{
    Brake, Cause, EndpointView, Rank, RouteId, Seconds, Signal, UpstreamView,
};

/// The endpoint at fault for a limit is looked for this often.
const CULPRIT_FRESH: Seconds = 1.0;
/// A ceiling that told a request to wait is taken to be the reason for this long.
const PACED: Seconds = 0.1;

impl UpstreamLaw {
    /// Records that a request which gave up its place at its timeout is refused.
    pub fn turn_away(&mut self, request: &Request, now: Seconds) -> ShedGrounds {
        let id = self.traffic.endpoints.arrive(request, now);
        self.refuse((request.rank, id), None, now)
    }

    /// What has changed since this was last asked.
    pub fn notices(&mut self, now: Seconds) -> Vec<LawNotice> {
        self.episodes
            .notices(self.exceeded.map(|(_, figure)| figure), now)
    }

    /// Its state.
    pub fn view(&self, now: Seconds) -> UpstreamView {
        let limit = self.regulator.limit();
        let of_limit = || {
            limit.map(|(limit, cause)| ShedGrounds {
                cause,
                limit,
                endpoint: None,
            })
        };
        UpstreamView {
            limit: limit.map(|(limit, _)| limit),
            experimenting: self.regulator.is_experimenting(),
            in_flight: self.in_flight,
            counted: self.traffic.endpoints.sums().counted(),
            queued: self.queue.len(),
            shed: Rank::AUXILIARY
                .into_iter()
                .filter(|rank| self.episodes.is_shedding(*rank, now))
                .collect(),
            reason: self.episodes.latest().cloned().or_else(of_limit),
            holding: self.regulator.holding(),
            core_over_capacity: self.exceeded.is_some(),
            utilization: self.utilization.value(now),
        }
    }

    /// The state of a route's endpoints.
    pub fn endpoints(&self, route: RouteId, now: Seconds) -> impl Iterator<Item = EndpointView> {
        self.traffic
            .endpoints
            .of_route(route)
            .map(move |it| it.view(now))
    }

    /// Refuses a request for `cause`, or else for whatever has kept its line waiting.
    pub(super) fn refuse(
        &mut self,
        line: LineId,
        cause: Option<Cause>,
        now: Seconds,
    ) -> ShedGrounds {
        let endpoint = &self.traffic.endpoints[line.1];
        let cap = endpoint
            .cap()
            .filter(|cap| f64::from(endpoint.busy()) >= cap.room());
        let paced = self
            .paced
            .filter(|(_, at)| now - at < PACED)
            .map(|(cause, _)| cause);
        let limit = self.regulator.limit().map(|(_, cause)| cause);
        let own = cap
            .filter(|cap| cap.is_alone() || limit.is_none())
            .map(Cap::cause);
        let cause = cause.or(own).or(paced).or(limit);
        let cause = cause.unwrap_or_else(|| self.traffic.recent().cause(Signal::ResponseTime));
        if cause.signal.brake() == Brake::Limit {
            self.regulator.press(now);
        }
        self.traffic.endpoints.update(line.1, Endpoint::left);
        self.shed(line, cause, false, now)
    }

    pub(super) fn shed(
        &mut self,
        (rank, id): LineId,
        cause: Cause,
        shadow: bool,
        now: Seconds,
    ) -> ShedGrounds {
        let named = |endpoint: &Endpoint| (endpoint.name().0, endpoint.name().1.clone());
        self.traffic.endpoints.update(id, |it| it.refused(now));
        let endpoints = &self.traffic.endpoints;
        let (limit, endpoint) = match cause.signal.brake() {
            Brake::Limit => {
                if now - self.culprit.1 > CULPRIT_FRESH {
                    self.culprit = (endpoints.heaviest(now).map(named), now);
                }
                (
                    self.regulator.limit().map(|(limit, _)| limit),
                    self.culprit.0.clone(),
                )
            }
            Brake::Cap => (
                endpoints[id].cap().map(Cap::room),
                Some(named(&endpoints[id])),
            ),
            Brake::Own => (None, None),
        };
        let mut shed = ShedGrounds {
            cause,
            limit: limit.unwrap_or(cause.baseline),
            endpoint,
        };
        // Core is refused only while it is over capacity, which has its own notice.
        if rank != Rank::Core {
            self.episodes.note(&mut shed, rank, shadow, now);
        }
        shed
    }
}
