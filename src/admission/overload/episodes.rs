//! Runs of refusals, and the notices that tell an operator when one begins and ends.

use super::{Brake, Cause, NEVER, RANKS, Rank, RouteId, Seconds};
use crate::admission::shapes::Shape;

/// Shedding is over once nothing has been refused for this long.
pub(super) const QUIET: Seconds = 2.0;
/// The most capped endpoints of one upstream that have an episode of their own at one time.
const MAX_EPISODES: usize = 64;

/// Why a request was shed.
#[derive(Clone, Debug)]
pub struct ShedGrounds {
    /// The figure that called for the shedding.
    pub cause: Cause,
    /// The limit, cap or ceiling that held the request back.
    pub limit: f64,
    /// The endpoint at fault: the one with the cap, or the one that asks most of a limit.
    pub endpoint: Option<(RouteId, Shape)>,
}

/// A change that an operator should hear of.
#[derive(Clone, Debug)]
pub enum LawNotice {
    /// Requests are being shed.
    Shedding {
        /// The first of them.
        first: ShedGrounds,
        /// Whether it was in shadow mode, and so went through.
        shadow: bool,
    },
    /// That has ended.
    Recovered {
        /// The first that was shed.
        first: ShedGrounds,
        /// How many were.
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

#[derive(Debug)]
struct Spell {
    /// The capped endpoint, unless it is about the whole upstream.
    capped: Option<(RouteId, u64)>,
    first: ShedGrounds,
    latest: ShedGrounds,
    /// The figure for which the limit first refused a request.
    started_limit: Option<Cause>,
    shadow: bool,
    span: (Seconds, Seconds),
    shed: u64,
    announced: bool,
}

#[derive(Debug)]
pub(super) struct Episodes {
    running: Vec<Spell>,
    /// When each priority was last refused.
    refused_at: [Seconds; RANKS],
    over_capacity: bool,
}

impl Default for Episodes {
    fn default() -> Self {
        Self {
            running: Vec::new(),
            refused_at: [NEVER; RANKS],
            over_capacity: false,
        }
    }
}

impl Episodes {
    /// Adds a refusal to its episode. All of an episode's refusals by the limit get the figure of
    /// the first, so that events, `status` and spans agree.
    pub(super) fn note(&mut self, shed: &mut ShedGrounds, rank: Rank, shadow: bool, now: Seconds) {
        let by_limit = shed.cause.signal.brake() == Brake::Limit;
        let capped = shed
            .endpoint
            .as_ref()
            .filter(|_| shed.cause.signal.brake() == Brake::Cap);
        let capped = capped.map(|(route, shape)| (*route, shape.id));
        self.refused_at[rank as usize] = now;
        if let Some(episode) = self.running.iter_mut().find(|it| it.capped == capped) {
            (episode.span.1, episode.shed) = (now, episode.shed + 1);
            if by_limit {
                shed.cause = *episode.started_limit.get_or_insert(shed.cause);
            }
            episode.latest.clone_from(shed);
        } else if self.running.len() < MAX_EPISODES || capped.is_none() {
            self.running.push(Spell {
                capped,
                first: shed.clone(),
                latest: shed.clone(),
                started_limit: by_limit.then_some(shed.cause),
                shadow,
                span: (now, now),
                shed: 1,
                announced: false,
            });
        }
    }

    /// The latest refusal: by the limit or a ceiling if there is one, and otherwise by a cap.
    pub(super) fn latest(&self) -> Option<&ShedGrounds> {
        let order = |it: &Spell| (it.capped.is_none(), it.span.1);
        let latest = self
            .running
            .iter()
            .reduce(|a, b| if order(b) > order(a) { b } else { a });
        latest.map(|episode| &episode.latest)
    }

    pub(super) fn is_shedding(&self, rank: Rank, now: Seconds) -> bool {
        now - self.refused_at[rank as usize] < QUIET
    }

    pub(super) fn forget(&mut self, route: RouteId) {
        self.running
            .retain(|it| it.capped.is_none_or(|(other, _)| other != route));
        let sheds = self
            .running
            .iter_mut()
            .flat_map(|it| [&mut it.first, &mut it.latest]);
        sheds.for_each(|shed| drop(shed.endpoint.take_if(|(other, _)| *other == route)));
    }

    pub(super) fn is_over(&self) -> bool {
        self.running.is_empty() && !self.over_capacity
    }

    /// What has changed since this was last asked. `over_capacity` has core's figure, if it is.
    pub(super) fn notices(&mut self, over_capacity: Option<Cause>, now: Seconds) -> Vec<LawNotice> {
        let mut notices = Vec::new();
        self.running.retain_mut(|episode| {
            let (first, shadow) = (episode.first.clone(), episode.shadow);
            let over = now - episode.span.1 >= QUIET;
            if !std::mem::replace(&mut episode.announced, true) {
                notices.push(LawNotice::Shedding {
                    first: first.clone(),
                    shadow,
                });
            }
            if over {
                let (shed, lasted) = (episode.shed, episode.span.1 - episode.span.0);
                notices.push(LawNotice::Recovered {
                    first,
                    shed,
                    lasted,
                    shadow,
                });
            }
            !over
        });
        if std::mem::replace(&mut self.over_capacity, over_capacity.is_some())
            != over_capacity.is_some()
        {
            notices.push(
                over_capacity.map_or(LawNotice::CoreWithinCapacity, LawNotice::CoreOverCapacity),
            );
        }
        notices
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admission::overload::Signal;

    fn refuse(episodes: &mut Episodes, signal: Signal, value: f64, now: Seconds) -> Cause {
        let mut shed = ShedGrounds {
            cause: Cause::new(signal, value, 0.1),
            limit: 20.0,
            endpoint: None,
        };
        episodes.note(&mut shed, Rank::Low, false, now);
        assert_eq!(episodes.latest().unwrap().cause, shed.cause);
        shed.cause
    }

    #[test]
    fn a_limit_is_explained_by_the_figure_that_started_its_episode() {
        let mut episodes = Episodes::default();
        let first = refuse(&mut episodes, Signal::ResponseTime, 0.3, 0.0);
        let ceiling = refuse(&mut episodes, Signal::CpuCeiling, 0.9, 0.5);
        assert_eq!(ceiling.signal, Signal::CpuCeiling);
        assert_eq!(
            refuse(&mut episodes, Signal::CoreResponseTime, 2.0, 1.0),
            first
        );

        let notices = episodes.notices(None, 1.0 + QUIET);
        assert!(matches!(
            notices[..],
            [
                LawNotice::Shedding { .. },
                LawNotice::Recovered { shed: 3, .. }
            ]
        ));
        assert_ne!(refuse(&mut episodes, Signal::ResponseTime, 0.5, 9.0), first);
    }
}
