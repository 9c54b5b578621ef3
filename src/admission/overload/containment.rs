//! Stops an auxiliary route that hangs by itself before it takes the threads that it shares.
//!
//! A pool may have only ten threads, so containment begins on little evidence. That is affordable
//! because requests first wait: if the late calls come back, nothing has been refused.

use super::baseline::Moments;
use super::lane::{Lane, Recent};
use super::{Cause, NEVER, Seconds, Signal};

/// Containment starts on a run of late calls that chance would make this seldom.
const FALSE_ALARMS: f64 = 3e-5;
/// The shortest run that is asked for, and the longest of a route that is seldom very late.
const SILENCE: (f64, f64) = (2.0, 8.0);
/// A route's habits are not known until it has answered for this long.
const ACQUAINTANCE: Seconds = 5.0;
/// A route that is slow in one of this many first calls has never been seen without that.
const DEBUT_CALLS: u32 = 10;
/// A client that waits this long for its answer expects to. A shorter wait, even on a route's
/// first calls, may be a hang in the middle of which the gateway has started.
const LONG_POLL: Seconds = 15.0;
/// The stretch of a route's neighbours that shows that it has had too much room.
const HURT: f64 = 0.15;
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
    /// The stretch of all of them over a longer time, and whether a core route is slow anywhere.
    pub(super) stretch: f64,
    pub(super) core_suffers: bool,
}

impl Neighbours {
    fn are_hurt(&self) -> bool {
        self.core_suffers || (self.slowdown.is_some() && self.stretch > HURT)
    }

    /// Whether they are well, and have answered on time a call that began after `moment`. No
    /// queue that they share would have let it overtake.
    fn are_prompt_since(&self, moment: Seconds) -> bool {
        self.prompt_start > moment && self.slowdown.is_some_and(|(stretch, _)| stretch < 0.4)
    }
}

#[derive(Debug)]
pub(super) struct Containment {
    /// Calls that have turned late since the last answer, with no later call answered.
    silence: u32,
    latest_answered_start: Seconds,
    /// The share of its calls that are late for long enough to get a waiting request refused.
    very_late: Recent<4096>,
    /// How long its calls usually stay late, per call; a route with a slow mode has some always.
    usual_lateness: Recent<4096>,
    /// How many of its first calls have started, and when the last of them did.
    debut: (u32, Seconds),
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
    /// Whether the route has had a slow mode from its first calls, as long polls do, and has hurt
    /// nobody. That is a habit to learn, and no explosion.
    habit: bool,
    quarantined_at: Seconds,
    /// When its neighbours were last hurt, and the room that it is kept to for a while after.
    safe: (Seconds, f64),
    held_at: Seconds,
    answers: Moments,
}

impl Default for Containment {
    fn default() -> Self {
        Self {
            silence: 0,
            latest_answered_start: NEVER,
            very_late: Recent::default(),
            usual_lateness: Recent::default(),
            debut: (0, NEVER),
            excused_until: NEVER,
            hold: None,
        }
    }
}

impl Containment {
    pub(super) fn is_on(&self) -> bool {
        self.hold.is_some()
    }

    pub(super) fn on_start(&mut self, now: Seconds) {
        if self.debut.0 < DEBUT_CALLS {
            self.debut = (self.debut.0 + 1, now);
        }
    }

    /// Ends containment, unless the route hangs. Says whether it did.
    pub(super) fn excuse(&mut self) -> bool {
        self.hold
            .take_if(|hold| !hold.hanging && self.silence == 0)
            .is_some()
    }

    /// Whether the route's lateness is its own, and so says nothing about the upstream.
    pub(super) fn is_blamed(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.blamed)
    }
}

impl Lane {
    /// How many late calls its traffic usually brings.
    fn usually_late(&self, now: Seconds) -> f64 {
        self.containment.usual_lateness.mean * self.offered.higher(now)
    }

    /// How many late calls the route may have.
    fn allowance(&self, now: Seconds) -> f64 {
        let usual = self.usually_late(now);
        6.0 + self.work.higher(now) + 2.0 * usual + 3.0 * usual.sqrt()
    }

    pub(super) fn overdue(&self, now: Seconds) -> Cause {
        let room = self.containment.hold.as_ref().map(|hold| hold.room.floor());
        Cause {
            signal: Signal::Overdue,
            // Once it is contained, every call counts against its room.
            value: f64::from(if room.is_some() { self.busy } else { self.late }),
            baseline: room.unwrap_or_else(|| self.allowance(now)),
        }
    }

    /// Whether containment keeps the next request from starting.
    pub(super) fn is_out_of_room(&self, now: Seconds) -> bool {
        let Some(hold) = &self.containment.hold else {
            return false;
        };
        let (busy, late) = (f64::from(self.busy), f64::from(self.late));
        let full = busy + 1.0 > hold.room + hold.credit
            || (late >= hold.room && late >= self.allowance(now));
        full && now - self.started_at < PROBE_INTERVAL
    }

    /// The same, for a request that is waiting: containment lasts while it is needed.
    pub(super) fn is_held(&mut self, now: Seconds) -> bool {
        let waits = self.is_out_of_room(now);
        if let (true, Some(hold)) = (waits, &mut self.containment.hold) {
            hold.held_at = now;
        }
        waits
    }

    /// A call that began at `started` has turned late.
    pub(super) fn on_late(&mut self, started: Seconds, others: Neighbours, now: Seconds) {
        self.containment.silence += u32::from(started > self.containment.latest_answered_start);
        if !self.containment.is_on() && self.should_be_contained(now) {
            self.containment.hold = Some(Hold {
                since: now,
                room: f64::from(self.busy).min(self.allowance(now)),
                credit: 0.0,
                blamed: false,
                hanging: false,
                habit: false,
                quarantined_at: NEVER,
                safe: (NEVER, 0.0),
                held_at: now,
                answers: Moments::default(),
            });
        }
        let sudden = self.recent.mean - self.baseline.level() < 0.5
            && self.is_silent(now)
            && self.is_familiar(now);
        if let Some(hold) = &mut self.containment.hold {
            hold.credit = (hold.credit - 2.0).max(0.0);
            hold.blamed |= match others.slowdown {
                Some(_) => others.are_prompt_since(started.midpoint(now)),
                None => sudden,
            };
        }
    }

    fn is_familiar(&self, now: Seconds) -> bool {
        self.age(now) > ACQUAINTANCE
    }

    /// Whether more calls in a row are late than its habits explain.
    fn is_silent(&self, now: Seconds) -> bool {
        let Recent { mean, count } = self.containment.very_late;
        let chance = (mean + 0.5 / f64::from(count + 1)).min(0.99);
        // A route that is often very late has long runs of that.
        let longest = FALSE_ALARMS.log(mean.min(0.99)).max(SILENCE.1);
        let needed = if self.is_familiar(now) {
            FALSE_ALARMS.log(chance).clamp(SILENCE.0, longest)
        } else {
            SILENCE.1
        };
        f64::from(self.containment.silence) >= needed
    }

    fn should_be_contained(&self, now: Seconds) -> bool {
        let too_many = f64::from(self.late) >= self.allowance(now);
        if !self.baseline.is_known() {
            return too_many;
        }
        // Some of its calls may hang while the rest answer, and then it is never silent.
        self.is_silent(now)
            || (too_many && self.is_familiar(now) && now > self.containment.excused_until)
    }

    /// The upstream has answered a call, well or badly, after `time`.
    pub(super) fn on_answer(&mut self, time: Seconds, level: f64, calm: bool, now: Seconds) {
        let lateness = (time - self.baseline.late_after()).max(0.0);
        let own = &mut self.containment;
        own.silence = 0;
        own.latest_answered_start = own.latest_answered_start.max(now - time);
        self.first_answer.get_or_insert(now);
        if let Some(hold) = &mut own.hold {
            hold.answers.add(level);
            if lateness <= 0.0 && now - time >= hold.since {
                hold.credit += 1.0;
                hold.hanging = false;
            }
        }
        if calm && self.baseline.is_known() && own.hold.as_ref().is_none_or(|hold| hold.habit) {
            own.usual_lateness.add(lateness);
            own.very_late.add(f64::from(lateness > 0.25));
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
        let hurting = others.are_hurt();
        if hold.habit && hurting {
            (own.usual_lateness, own.very_late) = Default::default();
        }
        let from_the_start = time > LONG_POLL && now - time <= own.debut.1;
        hold.habit = (hold.habit || from_the_start) && !hurting && hold.safe.0 == NEVER;
        let exploded = exploded && !hold.habit;
        if hurting && now - hold.safe.0 > 3.0 * time {
            hold.safe = (now, 0.7 * hold.room);
        }
        if exploded && (hurting || hold.quarantined_at == NEVER) {
            hold.quarantined_at = now;
        }
        hold.hanging = exploded && now - hold.quarantined_at < QUARANTINE;
        let change = match (hold.hanging, hurting, exploded) {
            (true, ..) => -1.0,
            (false, false, true) => 0.2,
            (false, false, false) if now - hold.held_at < time => 0.4,
            (false, ..) => 0.0,
        };
        let most = if now - hold.safe.0 < QUARANTINE / 4.0 {
            hold.safe.1
        } else {
            f64::INFINITY
        };
        hold.room = (hold.room + change).min(most).max(1.0);
    }

    /// A late call has ended with no answer.
    pub(super) fn on_lost(&mut self) {
        if let Some(hold) = &mut self.containment.hold {
            hold.hanging = true;
            hold.room = (hold.room - 1.0).max(1.0);
        }
    }

    /// Ends containment once it holds nothing back. A route that has had all the room it wants,
    /// and has hurt nobody, is just slower: that becomes its baseline.
    pub(super) fn review_containment(&mut self, others: Neighbours, now: Seconds) {
        let usual = self.usually_late(now);
        let Some(hold) = &mut self.containment.hold else {
            return;
        };
        hold.blamed |=
            self.containment.silence > 0 && self.open > 0 && others.are_prompt_since(hold.since);
        let unneeded = now - hold.held_at > (3.0 * hold.answers.mean.exp()).clamp(1.0, 30.0);
        let answering = !hold.hanging && self.containment.silence == 0;
        let slower = self.recent.mean - self.baseline.level() > 0.5;
        let drained = self.busy == 0 && self.queue.is_empty() && hold.quarantined_at == NEVER;
        let as_usual = !slower && f64::from(self.late) <= usual + 2.0 * usual.sqrt();
        let passed = drained || (as_usual && !hold.habit);
        let idle = self.busy == 0 && now - self.started_at > 3.0 * PROBE_INTERVAL;
        if idle || (answering && (unneeded || passed)) {
            if slower && unneeded && !idle && hold.answers.count >= 20.0 {
                self.baseline.replace(hold.answers, now);
            }
            self.containment.hold = None;
        }
    }
}
