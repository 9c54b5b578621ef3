//! Stops an auxiliary route that hangs by itself before it takes the threads that it shares.
//!
//! A pool may have only ten threads, so containment begins on little evidence. That is affordable
//! because requests first wait: if the late calls come back, nothing has been refused.

use super::baseline::Moments;
use super::lane::{Lane, Recent};
use super::{Cause, NEVER, Seconds, Signal};

/// So many calls turning late, with no answer between them, start containment.
const SILENCE: u32 = 3;
/// The most that a contained route waits between probes, and the least for which the service is
/// assumed to go on with a hung call whose client has left.
pub(super) const PROBE_INTERVAL: Seconds = 10.0;
/// How long a route stays at one call at a time, after its response time has exploded or it has
/// hurt its neighbours, before it is given room to show that it is merely slower.
const QUARANTINE: Seconds = 60.0;

/// How the other routes of the upstream are doing.
#[derive(Clone, Copy, Debug)]
pub(super) struct Neighbours {
    /// Their recent stretch and delay, if they have had traffic lately.
    pub(super) slowdown: Option<(f64, Seconds)>,
    /// When the latest of their calls to be answered on time began.
    pub(super) prompt_start: Seconds,
    /// Whether a core route is slow on any upstream.
    pub(super) core_suffers: bool,
}

#[derive(Debug)]
pub(super) struct Containment {
    /// Calls that have turned late since the last answer.
    silence: u32,
    /// How long its calls usually stay late, per call; a route with a slow mode has some always.
    usual_lateness: Recent<4096>,
    first_answer: Option<Seconds>,
    /// Until then, its lateness is known to be the whole upstream's.
    excused_until: Seconds,
    hold: Option<Hold>,
}

#[derive(Debug)]
struct Hold {
    since: Seconds,
    /// Calls that may be in flight, however slow.
    room: f64,
    /// More that may be, earned by answers on time.
    credit: f64,
    /// Whether neighbours answered promptly while its calls hung.
    blamed: bool,
    /// Whether its last call to end was hopelessly late.
    hanging: bool,
    quarantined_at: Seconds,
    held_at: Seconds,
    answers: Moments,
}

impl Default for Containment {
    fn default() -> Self {
        Self {
            silence: 0,
            usual_lateness: Recent::default(),
            first_answer: None,
            excused_until: NEVER,
            hold: None,
        }
    }
}

impl Containment {
    pub(super) fn is_on(&self) -> bool {
        self.hold.is_some()
    }

    /// Whether the route's lateness is its own, and so says nothing about the upstream.
    pub(super) fn is_blamed(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.blamed)
    }
}

impl Lane {
    /// How many late calls the route may have.
    fn allowance(&self, now: Seconds) -> f64 {
        let usual = self.containment.usual_lateness.mean * self.offered.higher(now);
        6.0 + self.work.usual(now) + 2.0 * usual + 3.0 * usual.sqrt()
    }

    pub(super) fn overdue(&self, now: Seconds) -> Cause {
        let room = self.containment.hold.as_ref().map(|hold| hold.room.floor());
        Cause {
            signal: Signal::Overdue,
            value: f64::from(self.late),
            baseline: room.unwrap_or_else(|| self.allowance(now)),
        }
    }

    /// Whether containment keeps the next request from starting.
    pub(super) fn is_held(&mut self, now: Seconds) -> bool {
        let Some(hold) = &self.containment.hold else {
            return false;
        };
        let (busy, late) = (f64::from(self.busy), f64::from(self.late));
        let full = busy + 1.0 > hold.room + hold.credit
            || (late >= hold.room && late >= self.allowance(now));
        let held = full && now - self.started_at < PROBE_INTERVAL;
        if let (true, Some(hold)) = (held, &mut self.containment.hold) {
            hold.held_at = now;
        }
        held
    }

    /// A call that began at `started` has turned late.
    pub(super) fn on_late(&mut self, started: Seconds, others: Neighbours, now: Seconds) {
        self.containment.silence += 1;
        if !self.containment.is_on() && self.should_be_contained(now) {
            self.containment.hold = Some(Hold {
                since: now,
                room: f64::from(self.busy).min(self.allowance(now)),
                credit: 0.0,
                blamed: false,
                hanging: false,
                quarantined_at: NEVER,
                held_at: now,
                answers: Moments::default(),
            });
        }
        let sudden = self.recent.mean - self.baseline.level() < 0.5;
        if let Some(hold) = &mut self.containment.hold {
            hold.credit = (hold.credit - 2.0).max(0.0);
            hold.blamed |= match others.slowdown {
                Some((stretch, _)) => others.prompt_start > started && stretch < 0.5,
                None => sudden && self.containment.silence >= SILENCE,
            };
        }
    }

    fn should_be_contained(&self, now: Seconds) -> bool {
        let own = &self.containment;
        if !self.baseline.is_known() {
            return f64::from(self.late) >= self.allowance(now);
        }
        // Some of its calls may hang while the rest answer. Telling that from a slow mode that it
        // has always had takes a few seconds of history.
        let familiar = own.first_answer.is_some_and(|first| now - first > 5.0);
        (own.silence >= SILENCE && self.baseline.samples() >= 20.0)
            || (familiar && now > own.excused_until && f64::from(self.late) >= self.allowance(now))
    }

    /// The upstream has answered a call, well or badly, after `time`.
    pub(super) fn on_answer(&mut self, time: Seconds, level: f64, calm: bool, now: Seconds) {
        let lateness = (time - self.baseline.late_after()).max(0.0);
        let own = &mut self.containment;
        own.silence = 0;
        own.first_answer.get_or_insert(now);
        match &mut own.hold {
            Some(hold) => {
                hold.answers.add(level);
                if lateness <= 0.0 && now - time >= hold.since {
                    hold.credit += 1.0;
                    hold.hanging = false;
                }
            }
            None if calm && self.baseline.is_known() => own.usual_lateness.add(lateness),
            None => {}
        }
    }

    /// A late call has been answered after `time`: decides whose fault that was.
    pub(super) fn on_late_answer(
        &mut self,
        time: Seconds,
        stretch: f64,
        others: Neighbours,
        now: Seconds,
    ) {
        let typical = self.baseline.typical();
        let exploded = self.baseline.is_known() && time > (8.0 * typical).max(1.0);
        let shared = others.slowdown.is_none_or(|(their_stretch, their_delay)| {
            their_stretch > 0.6 * stretch || their_delay > 0.5 * (time - typical)
        });
        let own = &mut self.containment;
        if shared && !(exploded && own.is_blamed()) {
            own.excused_until = now + (2.0 * time).max(1.0);
            own.hold = None;
        }
        let Some(hold) = &mut own.hold else { return };
        let hurting = others.core_suffers || others.slowdown.is_some_and(|(their, _)| their > 0.15);
        if exploded && (hurting || hold.quarantined_at == NEVER) {
            hold.quarantined_at = now;
        }
        hold.hanging = exploded && now - hold.quarantined_at < QUARANTINE;
        let change = match (hold.hanging, hurting, exploded) {
            (true, ..) => -1.0,
            (false, true, _) => -0.3,
            (false, false, true) => 0.2,
            (false, false, false) if now - hold.held_at < time => 0.4,
            (false, false, false) => 0.0,
        };
        hold.room = (hold.room + change).max(1.0);
    }

    /// A late call that began at `started` has ended with no answer.
    pub(super) fn on_lost(&mut self, started: Seconds, others: Neighbours) {
        if let Some(hold) = &mut self.containment.hold {
            hold.blamed |= others.prompt_start > started;
            hold.hanging = true;
            hold.room = (hold.room - 1.0).max(1.0);
        }
    }

    /// Ends containment once it holds nothing back. A route that has had all the room it wants,
    /// and has hurt nobody, is just slower: that becomes its baseline.
    pub(super) fn review_containment(&mut self, now: Seconds) {
        let Some(hold) = &self.containment.hold else {
            return;
        };
        let unneeded = now - hold.held_at > (3.0 * hold.answers.mean.exp()).clamp(1.0, 30.0);
        let answering = !hold.hanging && self.containment.silence < SILENCE;
        let idle = self.busy == 0 && now - self.started_at > 3.0 * PROBE_INTERVAL;
        if idle || (unneeded && answering) {
            let slower = self.recent.mean - self.baseline.level() > 0.5;
            if slower && !idle && hold.answers.count >= 20.0 {
                self.baseline.replace(hold.answers, now);
                self.provisional = true;
            }
            self.containment.hold = None;
        }
    }
}
