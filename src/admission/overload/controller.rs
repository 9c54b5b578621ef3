//! The tick: what has to be decided on the clock, or with several upstreams in view.

use super::meter::{LastSecond, MeterTotals};
use super::survey::Survey;
use super::{Gate, NEVER, Seconds, UpstreamLaw};

/// The time between ticks, while any upstream is not at rest.
pub const TICK: Seconds = 0.005;
/// A tick that is this late shows that the machine stood still.
const STALL: Seconds = 0.1;
/// Stalls that follow each other within this time are not excused, or no wait would ever end.
const STALL_GAP: Seconds = 1.0;
/// There is core traffic to protect for this long after the last request.
const CORE_MEMORY: Seconds = 60.0;

/// The upstreams that are not at rest. They are visited one at a time, so that each can have a
/// lock of its own.
pub trait Upstreams {
    /// Calls `visit` with each.
    fn each(&mut self, visit: impl FnMut(&mut UpstreamLaw));
}

impl Upstreams for Vec<UpstreamLaw> {
    fn each(&mut self, visit: impl FnMut(&mut UpstreamLaw)) {
        self.iter_mut().for_each(visit);
    }
}

/// The state that belongs to no one upstream.
#[derive(Debug)]
pub struct Controller {
    last_second: LastSecond,
    ticked_at: Seconds,
    stalled_at: Seconds,
    core_seen_at: Seconds,
    backlogs: u32,
}

impl Default for Controller {
    fn default() -> Self {
        Self {
            last_second: LastSecond::default(),
            ticked_at: NEVER,
            stalled_at: NEVER,
            core_seen_at: NEVER,
            backlogs: 0,
        }
    }
}

impl Controller {
    /// Moves the law on. `wall` is the time of day, which only aligns replicas and may step.
    pub fn tick(
        &mut self,
        all: &mut impl Upstreams,
        gate: &mut impl Gate,
        wall: Seconds,
        now: Seconds,
    ) {
        if now - std::mem::replace(&mut self.ticked_at, now) > STALL
            && now - self.stalled_at > STALL_GAP
        {
            self.stalled_at = now;
        }
        let mut survey = Survey::default();
        all.each(|upstream| upstream.review(self.backlogs, &mut survey, now));
        self.last_second.add(survey.totals, now);
        self.backlogs = survey.backlogs;
        self.core_seen_at = self.core_seen_at.max(survey.core_seen_at.unwrap_or(NEVER));
        let core = (now - self.core_seen_at < CORE_MEMORY).then_some(survey.core);
        let patient = now - self.stalled_at <= STALL;
        all.each(|upstream| upstream.act(&survey.elsewhere, core, patient, gate, (wall, now)));
    }

    /// The whole replica's traffic in the last second.
    pub fn last_second(&self, now: Seconds) -> MeterTotals {
        self.last_second.totals(now)
    }
}
