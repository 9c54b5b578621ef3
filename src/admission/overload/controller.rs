//! The tick: what has to be decided on the clock, or with several upstreams in view.

use super::baseline::level_of;
use super::experiment::{Demand, Experiments};
use super::meter::{LastSecond, Totals};
use super::steering::Tally;
use super::{Cause, Door, NEVER, Seconds, Signal, Upstream};

/// The time between ticks, while any upstream is not at rest.
pub const TICK: Seconds = 0.005;
/// A limit stays for this long after it was last needed, since overloads come back.
const LINGER: Seconds = 30.0;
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
    core: Vec<(u64, Tally)>,
    /// The response time of the worst core routes whose alarm rings.
    core_alarm: Option<Cause>,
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
            self.core_seen_at = self.core_seen_at.max(upstream.history.last_core_call);
            survey.include(upstream, now);
        });
        self.last_second.add(survey.totals, now);
        self.experiments.tick(all, survey.demand, wall, now);
        let experimenting = self.experiments.is_running();
        all.each(|upstream| {
            upstream.core_nearby = now - self.core_seen_at < 60.0;
            upstream.core_suffers = survey.core_suffers;
            if let Some(core) = survey.core_alarm {
                upstream.suspect_of_sharing(core, now);
            }
            upstream.judge_capacity(survey.backlog, now);
            if !experimenting {
                upstream.steer(&survey.core, survey.lowest_shed, now);
                upstream.drop_unneeded_limit(survey.pressed, now);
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
        let has_core = now - upstream.history.last_core_call < 1.0 + upstream.recent_core.typical();
        self.core_suffers |= has_core && upstream.core_alarm.is_suspicious();
        self.demand.include(upstream, now);
        let (core, ringing) = (upstream.core_alarm.is_ringing(), upstream.is_alarmed());
        let Some(limit) = &mut upstream.limit else {
            return;
        };
        if ringing && upstream.busy > 0 {
            limit.alarmed_at = now;
        }
        let fresh = std::mem::take(&mut limit.fresh_core);
        if has_core && self.core.len() < MAX_WATCHED {
            self.core.push((upstream.id, fresh));
        }
        self.pressed |= now - limit.pressed_at < LINGER;
        self.backlog |= upstream.late_auxiliary > 4 + upstream.busy / 8;
        if let Some(margin) = limit
            .margin(now)
            .filter(|_| limit.value > limit.usual.max(2.0))
        {
            self.lowest_shed = Some(self.lowest_shed.map_or(margin, |low| low.min(margin)));
        }
        if has_core && core {
            let cause = upstream.core_cause();
            if self
                .core_alarm
                .is_none_or(|worst| cause.value > worst.value)
            {
                self.core_alarm = Some(cause);
            }
        }
    }
}

impl Upstream {
    fn review_contained(&mut self, now: Seconds) {
        self.contained.retain(|lane| {
            self.lanes[*lane].review_containment(now);
            self.lanes[*lane].containment.is_on()
        });
    }

    /// Core routes are slow somewhere. An upstream that is crowded, or that shows the same delay,
    /// may share something with them, and its own alarm would come too late.
    fn suspect_of_sharing(&mut self, core: Cause, now: Seconds) {
        if self.limit.is_some() || self.busy_auxiliary < 4 || !self.is_established(now) {
            return;
        }
        let (typical, usual) = (self.recent.typical(), self.usual_limit(now));
        let if_queued =
            level_of(typical + (core.value - core.baseline).max(0.0)) - level_of(typical);
        let delayed = self.recent.stretch.mean > (0.5 * if_queued).clamp(0.1, 0.35);
        if delayed || f64::from(self.busy) > 1.5 * usual {
            self.set_limit(usual, Signal::ResponseTime, now);
            if let Some(limit) = &mut self.limit {
                limit.cause = core;
            }
        }
    }

    /// An upstream with core routes keeps its limit while any is needed: it is what freezes its
    /// baselines, and makes its core routes steer the others.
    fn drop_unneeded_limit(&mut self, pressed_anywhere: bool, now: Seconds) {
        let watched = pressed_anywhere && now - self.history.last_core_call < LINGER;
        let settling = 1.0 + 3.0 * self.recent.typical();
        self.limit.take_if(|limit| {
            now - limit.alarmed_at > settling && now - limit.pressed_at > LINGER && !watched
        });
    }
}
