//! When a limit is set, and where it starts.

use super::{HEADROOM, Limited, Regulator, SHADOW_MARGIN, roomy};
use crate::admission::overload::core_health::CoreState;
use crate::admission::overload::endpoint::Endpoint;
use crate::admission::overload::limit::Limit;
use crate::admission::overload::sharing::{CoreReport, telltale};
use crate::admission::overload::stats::{Samples, by_chance};
use crate::admission::overload::throttle::Throttle;
use crate::admission::overload::traffic::Traffic;
use crate::admission::overload::{Cause, NEVER, Rank, Seconds, Signal};

/// An upstream is judged after this many calls over this time. A handful is never an overload.
const ESTABLISHED_CALLS: u64 = 40;
const ESTABLISHED_TIME: Seconds = 0.5;
/// Baselines are taken to come from a calm time if there were this many round trips, and this much
/// time, before the limit was set.
const CALM_TRIPS: f64 = 15.0;
const CALM_TIME: Seconds = 5.0;
/// Fewer auxiliary calls than this delay no other upstream.
const FEW_CALLS: u32 = 4;
/// Its work has grown at this many times its mean of two minutes, plus this many Poisson
/// deviations, which is about what a mean of ten seconds scatters.
const GROWN_FACTOR: f64 = 1.15;
const GROWN_DEVIATIONS: f64 = 0.3;
/// With no growth, the stretch that makes it a suspect lies between what steering aims for and half
/// a doubling.
const MIN_TELLING: f64 = 0.1;
const MAX_TELLING: f64 = 0.35;
/// Core this much slower than its baseline is where another upstream's limit is holding it.
const STEERED: f64 = 1.12;
/// Shadow mode lets through bursts of this much work, as a waiting line would.
const SHADOW_BURST: Seconds = 0.5;
/// This many times the calls that a first limit would allow are a crowd.
const CROWD: f64 = 2.0;

impl Regulator {
    /// Sets a limit if endpoints are slow together, or if one has a queue of its `own`.
    pub(crate) fn heed(&mut self, traffic: &mut Traffic, own: bool, now: Seconds) {
        let (sums, symptoms, core) = (
            traffic.endpoints.sums(),
            traffic.symptoms(),
            traffic.core().state(),
        );
        // A crowd in flight is evidence too, and comes sooner than slow answers do.
        let crowded =
            || sums.capped == 0 && f64::from(sums.counted()) > CROWD * roomy(self.work.usual(now));
        let suspicious = symptoms.shared_alarm().is_suspicious() || core >= CoreState::Suspect;
        let together = symptoms.shared_alarm().is_ringing()
            || core >= CoreState::Hurt
            || (suspicious && crowded());
        let established =
            self.calls >= ESTABLISHED_CALLS && now - self.first_call > ESTABLISHED_TIME;
        if !(own || (together && established && sums.counted() > 0)) {
            return;
        }
        let cause = symptoms
            .worst()
            .unwrap_or_else(|| traffic.recent().cause(Signal::ResponseTime));
        if together && symptoms.are_answers_coming(now) {
            for id in traffic.endpoints.watched() {
                traffic.endpoints.update(id, Endpoint::hand_over_to_limit);
            }
        } else if !together && self.limited.is_none() {
            traffic.endpoints.update_all(|_, endpoint| {
                if !endpoint.alarm().is_suspicious() {
                    endpoint.membership().leave();
                }
            });
        }
        let limited = self.start(cause, traffic, now);
        (limited.alarmed_at, limited.cause) = (now, cause.or_worse(Some(limited.cause)));
    }

    /// Takes a limit if it may be why another upstream's core calls are slow: its own alarm would
    /// come too late, or never.
    pub(super) fn answer_complaints(
        &mut self,
        traffic: &Traffic,
        core: &[CoreReport],
        lowest: Option<Rank>,
        now: Seconds,
    ) {
        let sums = traffic.endpoints.sums();
        if core.is_empty() || sums.auxiliary.busy < FEW_CALLS || self.calls < ESTABLISHED_CALLS {
            return;
        }
        let (usual, lasting, stretch) = (
            self.work.usual(now),
            self.work.lasting(now),
            self.steady.stretch(),
        );
        let grown = usual > GROWN_FACTOR * lasting + GROWN_DEVIATIONS * lasting.sqrt();
        let suspected = core.iter().find(|core| {
            let telltale = telltale(self.steady.harmonic_typical(), core.figure);
            let shows = grown && stretch > telltale;
            if core.state >= CoreState::Hurt {
                shows
                    || f64::from(sums.counted()) > HEADROOM * roomy(usual)
                    || stretch > telltale.clamp(MIN_TELLING, MAX_TELLING)
            } else {
                shows
                    && lowest < core.lowest_held
                    && core.figure.value > STEERED * core.figure.baseline
            }
        });
        if let Some(core) = suspected {
            self.start(core.figure, traffic, now);
        }
    }

    pub(super) fn start(&mut self, cause: Cause, traffic: &Traffic, now: Seconds) -> &mut Limited {
        self.limited.get_or_insert_with(|| {
            let members = traffic.endpoints.iter().filter(|(_, it)| it.is_member());
            let (usual, current) = members
                .map(|(_, it)| it.work(now))
                .fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
            let calm_past = (CALM_TRIPS * traffic.recent().typical()).max(CALM_TIME);
            Limited {
                limit: Limit::new(
                    roomy(usual).max(by_chance(current)),
                    usual.min(self.work.lasting(now)),
                    now,
                ),
                cause,
                latest: None,
                alarmed_at: now,
                pressed_at: NEVER,
                pressed_for: 0.0,
                core_well_at: now,
                testimony: Samples::default(),
                bystander: false,
                experiment: None,
                ticked_at: f64::INFINITY,
                unchecked: now - self.first_call < calm_past,
                rose: false,
                together: false,
                shadow: Throttle::new(SHADOW_MARGIN * self.work.higher(now), SHADOW_BURST, now),
                ignored_at: NEVER,
            }
        })
    }
}
