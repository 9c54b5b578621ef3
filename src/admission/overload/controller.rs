//! The tick: what has to be decided on the clock, or with several upstreams in view.

use super::experiment::{Demand, Experiments};
use super::meter::{LastSecond, Totals};
use super::sharing::{Complaint, CoreSamples};
use super::steering::LINGER;
use super::{Door, NEVER, Seconds, Upstream};

/// The time between ticks, while any upstream is not at rest.
pub const TICK: Seconds = 0.005;
/// The most upstreams whose core routes steer the others at one time.
const MAX_WATCHED: usize = 16;

/// The upstreams that are not at rest. They are visited one at a time, so that each can have a
/// lock of its own.
pub trait Upstreams {
    /// Calls `visit` with each.
    fn each(&mut self, visit: impl FnMut(&mut Upstream));
}

impl Upstreams for Vec<Upstream> {
    fn each(&mut self, visit: impl FnMut(&mut Upstream)) {
        self.iter_mut().for_each(visit);
    }
}

/// The state that belongs to no one upstream.
#[derive(Debug)]
pub struct Controller {
    experiments: Experiments,
    last_second: LastSecond,
    ticked_at: Seconds,
    stalled_at: Seconds,
    core_seen_at: Seconds,
}

/// What one pass over the upstreams found.
#[derive(Default)]
struct Survey {
    totals: Totals,
    /// New core samples from the upstreams that have a limit.
    core: Vec<CoreSamples>,
    /// That of the core routes that are delayed most.
    complaint: Option<Complaint>,
    core_suffers: bool,
    /// Whether any limit is needed, and whether auxiliary calls are piled up under one.
    pressed: bool,
    backlog: bool,
    /// The lowest priority held back by a limit that has not yet taken all of a surge away.
    lowest_shed: Option<usize>,
    demand: Demand,
}

impl Default for Controller {
    fn default() -> Self {
        Self {
            experiments: Experiments::default(),
            last_second: LastSecond::default(),
            ticked_at: NEVER,
            stalled_at: NEVER,
            core_seen_at: NEVER,
        }
    }
}

impl Controller {
    /// Moves the law on. `wall` is the time of day, which only aligns experiments and may step.
    pub fn tick(
        &mut self,
        all: &mut impl Upstreams,
        door: &mut impl Door,
        wall: Seconds,
        now: Seconds,
    ) {
        // Stalls that follow each other closely are not excused, or no wait would ever end.
        if now - std::mem::replace(&mut self.ticked_at, now) > 0.1 && now - self.stalled_at > 1.0 {
            self.stalled_at = now;
        }
        let mut survey = Survey::default();
        all.each(|upstream| {
            upstream.sweep(now);
            upstream.heed_alarm(now);
            upstream.utilization.review(now);
            upstream.review_contained(now);
            upstream.review_rations(now);
            self.core_seen_at = self.core_seen_at.max(upstream.history.last_core_call());
            survey.include(upstream, now);
        });
        self.last_second.add(survey.totals, now);
        self.experiments.tick(all, survey.demand, wall, now);
        let experimenting = self.experiments.is_running();
        all.each(|upstream| {
            upstream.core_nearby = now - self.core_seen_at < 60.0;
            upstream.core_suffers = survey.core_suffers;
            if let Some(complaint) = survey.complaint {
                upstream.answer_complaint(complaint, now);
            }
            upstream.judge_capacity(survey.backlog, now);
            if !experimenting {
                upstream.steer(&survey.core, survey.lowest_shed, now);
                if survey.complaint.is_none() {
                    upstream.drop_unneeded_limit(survey.pressed, now);
                }
            }
            upstream.dispatch(door, now);
            // After the machine has stood still, the answers that free slots are not read yet.
            if now - self.stalled_at > 0.1 {
                upstream.expire(now);
            }
        });
    }

    /// The whole replica's traffic in the last second.
    pub fn last_second(&self, now: Seconds) -> Totals {
        self.last_second.totals(now)
    }

    /// Whether limits are lowered for an experiment.
    pub fn is_experimenting(&self) -> bool {
        self.experiments.is_running()
    }
}

impl Survey {
    fn include(&mut self, upstream: &mut Upstream, now: Seconds) {
        self.totals.add(std::mem::take(&mut upstream.totals));
        let has_core =
            now - upstream.history.last_core_call() < 1.0 + upstream.recent_core.typical();
        self.core_suffers |= has_core && upstream.core_alarm.is_suspicious();
        self.demand.include(upstream, now);
        let complaint = upstream.complaint(now).filter(|_| has_core);
        self.complaint = complaint
            .into_iter()
            .chain(self.complaint)
            .max_by(Complaint::compare);
        let ringing = upstream.is_alarmed();
        let Some(limit) = &mut upstream.limit else {
            return;
        };
        if ringing && upstream.busy > 0 {
            limit.alarmed_at = now;
        }
        let samples = CoreSamples {
            upstream: upstream.id,
            tally: std::mem::take(&mut limit.fresh_core),
            own_margin: limit.margin(now).filter(|_| upstream.busy_auxiliary > 2),
        };
        if has_core && self.core.len() < MAX_WATCHED {
            self.core.push(samples);
        }
        self.pressed |= limit.is_needed(now);
        self.backlog |= upstream.late_auxiliary > 4 + upstream.busy / 8;
        if let Some(margin) = limit
            .margin(now)
            .filter(|_| limit.value > limit.usual.max(2.0))
        {
            self.lowest_shed = Some(self.lowest_shed.map_or(margin, |low| low.min(margin)));
        }
    }
}

impl Upstream {
    fn review_contained(&mut self, now: Seconds) {
        for lane in &self.contained {
            let others = self.neighbours_of(*lane, now);
            self.lanes[*lane].review_containment(others, now);
        }
        self.contained
            .retain(|lane| self.lanes[*lane].containment.is_on());
    }

    /// An upstream with core routes keeps its limit while any is needed: it is what freezes its
    /// baselines, and makes its core routes steer the others.
    fn drop_unneeded_limit(&mut self, pressed_anywhere: bool, now: Seconds) {
        let watched = pressed_anywhere && now - self.history.last_core_call() < LINGER;
        let settling = 1.0 + 3.0 * self.recent.typical();
        self.limit.take_if(|limit| {
            now - limit.alarmed_at > settling
                && !limit.is_needed(now)
                && !watched
                && !limit.is_too_slow(now)
        });
    }
}
