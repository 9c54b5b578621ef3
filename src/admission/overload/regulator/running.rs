//! A limit from tick to tick: steered, experimented with, and lifted.

use super::{Elsewhere, LINGER, Limited, Regulator, SHADOW_MARGIN, roomy};
use crate::admission::overload::core_health::CoreState;
use crate::admission::overload::endpoint::Endpoint;
use crate::admission::overload::experiment::{Experiment, Finding, Moment};
use crate::admission::overload::limit::Conditions;
use crate::admission::overload::sharing::lacks_delay;
use crate::admission::overload::stats::Samples;
use crate::admission::overload::traffic::Traffic;
use crate::admission::overload::{Cause, Rank, Seconds};

/// The time between experiments.
const PERIOD: Seconds = 10.0;
/// The same while baselines are in doubt.
const DOUBTFUL_PERIOD: Seconds = 1.0;
/// Both double for each doubling of the round trip beyond this, so slower upstreams start together
/// with quicker ones.
const QUICK_TRIP: Seconds = 0.2;
/// A smaller rise than this is what the queue that other replicas steer for would look like.
const CERTAIN_RISE: f64 = 0.6;
/// An alarm is still ringing if it was this recently.
const ALARMED: Seconds = 0.1;
/// A limit stays for this long and this many round trips after the alarm, to see it not return.
const SETTLING_TIME: Seconds = 1.0;
const SETTLING_TRIPS: f64 = 3.0;
/// A service that has proved slower gets a limit that is higher in proportion, by at most this factor
/// at once, and no lower than its usual concurrency divided by it.
const REBASED: f64 = 2.0;

impl Regulator {
    /// Steers or experiments, and lifts a limit that is no longer needed.
    pub(crate) fn tick(
        &mut self,
        traffic: &mut Traffic,
        elsewhere: &Elsewhere,
        wall: Seconds,
        now: Seconds,
    ) {
        let (sums, recent) = (traffic.endpoints.sums(), traffic.recent());
        let lowest = Rank::AUXILIARY
            .into_iter()
            .find(|rank| now - self.asked_at[*rank as usize] < 1.0);
        if self.limited.is_none() {
            return self.answer_complaints(traffic, &elsewhere.core, lowest, now);
        }
        let rush = self.is_in_a_rush(now);
        let Some(limited) = &mut self.limited else {
            return;
        };
        let own_core = limited.check_bystander(traffic, rush, now);
        let passive = limited.bystander;
        let at = Moment {
            counted: sums.counted(),
            bare: sums.auxiliary.busy <= 1,
            round_trip: own_core
                .filter(|_| passive)
                .map_or(recent.typical(), |core| core.value),
            bystander: passive,
            now,
        };
        if let Some(experiment) = &mut limited.experiment {
            self.last_tag = experiment.last_tag();
            if let Some(finding) = experiment.advance(at) {
                limited.conclude(&finding, rush, traffic, now);
            }
            return;
        }
        let doubt = passive || limited.unchecked || (limited.limit.is_futile() && !rush);
        let scale = (recent.typical() / QUICK_TRIP)
            .max(1.0)
            .log2()
            .ceil()
            .exp2();
        let period = scale * if doubt { DOUBTFUL_PERIOD } else { PERIOD };
        let last = std::mem::replace(&mut limited.ticked_at, wall);
        let draining = limited.limit.is_backlog(sums.auxiliary.busy.into()) && !passive;
        let wanted = !draining
            && (limited.limit.lowest_held(now).is_some() || now - limited.alarmed_at < ALARMED);
        if (wall / period).floor() > (last / period).floor()
            && wanted
            && traffic.core().state() != CoreState::OverCapacity
        {
            let common = scale * PERIOD;
            limited.together = passive || (wall / common).floor() > (last / common).floor();
            limited.experiment = Some(Experiment::new(
                limited.limit.value(),
                (!passive).then(|| limited.limit.in_use()),
                self.last_tag,
                limited.unchecked,
                now,
            ));
            return;
        }
        let conditions = Conditions {
            upstream: self.upstream,
            core: &elsewhere.core,
            core_calls: sums.core.busy,
            counted: sums.counted(),
            rush,
            trusted: !limited.unchecked,
            steady_stretch: self.steady.stretch(),
            lowest,
            lowest_shed: elsewhere.lowest_shed,
        };
        if let Some(figure) = limited.limit.steer(&conditions, now) {
            (limited.latest, limited.cause) = (Some(figure), figure.or_worse(Some(limited.cause)));
            let done = SHADOW_MARGIN * self.work.current(now);
            limited
                .shadow
                .set_rate(limited.shadow.rate().max(done), now);
        }
        limited
            .limit
            .lower_to(self.full_queue.bound(now).unwrap_or(f64::INFINITY));
        let complained_of = elsewhere
            .core
            .iter()
            .any(|core| core.state >= CoreState::Hurt);
        let settled = now - limited.alarmed_at > SETTLING_TIME + SETTLING_TRIPS * recent.typical();
        if settled && !(complained_of || limited.is_needed(now) || limited.limit.is_too_slow(now)) {
            self.limited = None;
            self.full_queue.forget();
            traffic
                .endpoints
                .update_all(|_, endpoint| endpoint.membership().join());
        }
    }
}

impl Limited {
    /// Leaves auxiliary calls alone while they show none of core's delay. Gives core's figure, if
    /// it is slow.
    fn check_bystander(&mut self, traffic: &Traffic, rush: bool, now: Seconds) -> Option<Cause> {
        let own_core = traffic
            .symptoms()
            .worst_core()
            .filter(|_| traffic.core().state() >= CoreState::Suspect);
        if own_core.is_none() {
            (self.core_well_at, self.testimony) = (now, Samples::default());
        }
        let auxiliary = traffic.symptoms().auxiliary_alarm();
        let hurt = if self.bystander {
            !auxiliary.is_ringing()
        } else {
            traffic.core().state() >= CoreState::Hurt && !auxiliary.is_suspicious()
        };
        self.bystander = hurt
            && !rush
            && own_core.is_some_and(|core| lacks_delay(self.testimony, core, self.bystander));
        if self.bystander {
            self.limit.resume(
                self.limit
                    .value()
                    .max(f64::from(traffic.endpoints.sums().core.busy) + roomy(self.limit.usual())),
                now,
            );
        }
        own_core
    }

    /// A higher baseline is the dangerous conclusion, since it would make a queue normal.
    pub(super) fn conclude(
        &mut self,
        finding: &Finding,
        rush: bool,
        traffic: &mut Traffic,
        now: Seconds,
    ) {
        self.experiment = None;
        let stretch = finding.stretch.unwrap_or(0.0);
        // Traffic that ignores the limit keeps its queue through every step.
        let ignored = traffic.is_suspecting_long_calls(now)
            || traffic.core().state() == CoreState::OverCapacity
            || now - self.ignored_at < LINGER;
        let clean = finding.clean && !(ignored && stretch > 0.0);
        let believed =
            clean && (stretch <= 0.0 || stretch > CERTAIN_RISE || (self.rose && self.together));
        if clean {
            self.rose = !believed;
            self.limit.tolerate(if believed { 0.0 } else { stretch });
        }
        let mut value = finding
            .limit
            .unwrap_or(f64::INFINITY)
            .min(self.limit.value());
        if believed {
            let rebase = |id, it: &mut Endpoint| {
                it.rebase(
                    finding.levels.get(&id).copied(),
                    finding.common,
                    stretch > 0.0,
                    now,
                );
            };
            traffic.endpoints.update_all(rebase);
            self.unchecked = stretch < 0.0;
            if finding.stretch.is_some() {
                traffic.forget_evidence();
            }
            if stretch > CERTAIN_RISE {
                let usual = self.limit.usual() * if rush { 1.0 } else { finding.mean.exp() };
                value =
                    (self.limit.value() * finding.mean.exp().clamp(1.0, REBASED)).max(roomy(usual));
            }
        }
        if clean && stretch > 0.0 {
            value = value
                .max(self.limit.value())
                .max(self.limit.usual() / REBASED);
        }
        self.limit.resume(value, now);
    }
}
