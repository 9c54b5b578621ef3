//! A bound on one endpoint's calls in flight, which the endpoint raises by answering.
//!
//! A cap starts on little evidence, since a pool may have only ten threads. That is affordable
//! because requests wait before they are refused, and room doubles with each round trip.

use super::holding::{Core, HoldingResult, SAFE_SHARE, Suspicion};
use super::stats::UNLIKELY;
use super::stats::{Mean, Reading};
use super::{Cause, NEVER, Seconds, Signal};

/// However full it is, one call goes this long after the last, to see if the trouble has passed.
pub(super) const PROBE_INTERVAL: Seconds = 10.0;
/// An answer that takes this many baselines, and this long, hung. It takes a place away.
const HUNG_BASELINES: f64 = 10.0;
const HUNG_TIME: Seconds = 2.5;
/// After this long, an endpoint that still hangs may be just slow for good, and earns room again.
const QUARANTINE: Seconds = 60.0;
/// The place that an answer earns if it took up to [`MODERATE`] baselines; if it took more, and
/// would hold a thread too many for longer; and if it hung.
const EARNED: [f64; 3] = [1.0, 0.4, 0.2];
const MODERATE: f64 = 6.0;
/// Answers on time in a row that end it.
const RECOVERED: u32 = 8;
/// An endpoint that has hurt others earns no room for this many of its response times, within these
/// bounds.
const SAFE_TRIPS: f64 = 15.0;
const MIN_SAFE: Seconds = 15.0;
const MAX_SAFE: Seconds = 300.0;
/// The time that core needs to work off its queue after a cut.
const SETTLING: Seconds = 1.0;
/// A suspected endpoint is cleared once it has had all the room it wants for this long.
const PROBATION: Seconds = 1.0;
/// The answers whose mean shows whether more room has made the endpoint slower.
const TREND_ANSWERS: f64 = 10.0;
/// The stretch at which it has.
const TREND_STRETCH: f64 = 0.3;
/// Room is still wanted for this long after a request found none, however quick the calls.
const WANTED: Seconds = 0.2;
/// The bounds on the wait before it counts as idle: a chance gap in arrivals, and three probes.
const MIN_IDLE: Seconds = 0.3;
const MAX_IDLE: Seconds = 3.0 * PROBE_INTERVAL;
/// While late calls remain, a recovery takes this many times the answers.
const DOUBTFUL: u32 = 3;

/// How the endpoint and its neighbours are doing.
#[derive(Clone, Copy, Debug)]
pub(super) struct Situation {
    pub(super) busy: u32,
    pub(super) late: u32,
    /// Whether other endpoints are slow, and whether core calls are waiting for threads.
    pub(super) others_hurt: bool,
    pub(super) core: Core,
    pub(super) shedding: bool,
}

#[derive(Debug)]
pub(super) struct Cap {
    room: f64,
    /// The figure that started it.
    cause: Cause,
    since: Seconds,
    needed_at: Seconds,
    probe_at: Seconds,
    /// Whether the endpoint's trouble is its own, and so says nothing about the upstream.
    alone: bool,
    /// When it first hung, or last hung while others were hurt.
    hung_at: Seconds,
    /// Until when it earns no room, and whether that is for the harm that is still going on.
    safe_until: Seconds,
    harming: bool,
    /// The room to which it was last cut for harm, and when.
    safe: (f64, Seconds),
    suspicion: Option<Suspicion>,
    /// How long its calls last.
    time: Seconds,
    on_time: u32,
    late_answer_at: Seconds,
    /// The levels of its first answers, of its latest, and of all since the last that hung.
    first: Mean,
    latest: Mean,
    answers: Mean,
}

impl Cap {
    /// A cap at the baseline of `cause`.
    pub(super) fn new(cause: Cause, now: Seconds) -> Self {
        Self {
            room: cause.baseline.max(1.0),
            cause,
            since: now,
            needed_at: now,
            probe_at: now + PROBE_INTERVAL,
            alone: false,
            hung_at: NEVER,
            safe_until: NEVER,
            harming: false,
            safe: (0.0, NEVER),
            suspicion: None,
            time: 0.0,
            on_time: 0,
            late_answer_at: NEVER,
            first: Mean::default(),
            latest: Mean::default(),
            answers: Mean::default(),
        }
    }

    /// Stops an endpoint whose calls, of about this `age`, may be what blocks core.
    pub(super) fn accuse(cause: Cause, held: f64, age: Seconds, now: Seconds) -> Self {
        Self {
            alone: true,
            harming: true,
            suspicion: Some(Suspicion::new(cause.value, held, now)),
            room: 1.0,
            time: age,
            ..Self::new(cause, now)
        }
    }

    pub(super) fn cause(&self) -> Cause {
        self.cause
    }

    pub(super) fn room(&self) -> f64 {
        self.room.floor()
    }

    pub(super) fn since(&self) -> Seconds {
        self.since
    }

    pub(super) fn is_alone(&self) -> bool {
        self.alone
    }

    /// Whether a queue could be all that is wrong with the endpoint.
    pub(super) fn may_be_a_queue(&self) -> bool {
        self.hung_at == NEVER && self.suspicion.is_none()
    }

    fn is_on_trial(&self) -> bool {
        self.suspicion.is_some_and(Suspicion::is_open)
    }

    pub(super) fn drop_charge(&mut self, now: Seconds) {
        self.suspicion.iter_mut().for_each(|it| it.drop_charge(now));
    }

    /// Another endpoint has overtaken its calls.
    pub(super) fn blame(&mut self) {
        self.alone = true;
    }

    /// The levels of its answers since the last that hung.
    pub(super) fn answers(&self) -> Mean {
        Mean {
            value: self.latest.value.max(self.answers.value),
            ..self.answers
        }
    }

    /// Whether one more call may start.
    pub(super) fn admits(&mut self, busy: u32, now: Seconds) -> bool {
        let admits = f64::from(busy + 1) <= self.room || now >= self.probe_at;
        if !admits {
            self.needed_at = now;
        }
        admits
    }

    pub(super) fn started(&mut self, now: Seconds) {
        self.probe_at = now + PROBE_INTERVAL;
    }

    pub(super) fn turned_late(&mut self) {
        self.on_time = 0;
    }

    /// A call has ended: with an answer, or `lost` because its caller stopped waiting.
    pub(super) fn ended(
        &mut self,
        reading: &Reading,
        age: Seconds,
        lost: bool,
        situation: Situation,
        now: Seconds,
    ) {
        let fresh = now - age > self.since;
        let long = age > HUNG_TIME;
        let hung = lost || (long && reading.time > HUNG_BASELINES * reading.typical);
        if long || self.suspicion.is_none() {
            self.time += (age - self.time) / TREND_ANSWERS;
        }
        if long {
            self.on_time = 0;
        } else if fresh && !reading.late && !lost {
            self.on_time += 1;
            if situation.late > 0 {
                self.probe_at = now;
            }
        }
        if hung && self.cause.signal != Signal::LongCalls {
            if lost || situation.others_hurt || self.hung_at == NEVER {
                self.hung_at = now;
            }
            if now - self.hung_at < QUARANTINE {
                (self.room, self.needed_at) = ((self.room - 1.0).max(1.0), now);
                self.answers = Mean::default();
                return;
            }
        }
        if fresh && !reading.quick && !lost {
            if self.first.count < TREND_ANSWERS {
                self.first.add(reading.level);
            }
            self.latest.follow(reading.level, TREND_ANSWERS);
            self.answers.add(reading.level);
        }
        // While some calls hang and the rest are prompt, the prompt ones prove nothing.
        if reading.late {
            self.late_answer_at = now;
        }
        let coming_back =
            reading.stretch > TREND_STRETCH && now - self.late_answer_at < reading.time;
        let proves = coming_back || situation.late == 0 || long;
        let wanted = now - self.needed_at < age.max(WANTED);
        if proves
            && wanted
            && !situation.others_hurt
            && now > self.safe_until
            && !self.is_on_trial()
        {
            let slow = reading.known && reading.time > MODERATE * reading.typical;
            self.room += EARNED[if long { 2 } else { usize::from(slow) }];
        }
    }

    /// Takes room away if others have begun to suffer. Says whether the cap has proved useless.
    pub(super) fn review(&mut self, situation: Situation, now: Seconds) -> bool {
        let core_blocked = situation.core > Core::Flowing;
        let (busy, hurt) = (
            f64::from(situation.busy),
            situation.others_hurt || core_blocked,
        );
        let begins = hurt && !self.harming && self.alone && now - self.needed_at < self.time;
        // Calls that wait for a thread look like those that hold one, so a first cut may be too small.
        let not_enough = self.suspicion.is_some()
            && core_blocked
            && busy <= self.room
            && self.is_binding(now)
            && now - self.safe.1 > SETTLING;
        let safe = match self
            .suspicion
            .as_mut()
            .map_or(HoldingResult::Settled, |it| {
                it.review(busy, situation.core, situation.shedding, now)
            }) {
            HoldingResult::Open(room) => {
                self.room = room.max(1.0);
                return !core_blocked && now - self.needed_at > PROBATION;
            }
            HoldingResult::Proven(room) => Some(room),
            HoldingResult::Settled => ((begins && self.room > self.safe.0 + 1.0) || not_enough)
                .then(|| SAFE_SHARE * busy.min(self.room)),
        };
        if let Some(room) = safe {
            (self.room, self.safe) = (room.max(1.0), (room, now));
            self.safe_until = now + (SAFE_TRIPS * self.time).clamp(MIN_SAFE, MAX_SAFE);
        }
        self.harming = hurt || safe.is_some() || (self.harming && busy > self.room);
        false
    }

    /// Whether more room has made the endpoint slower, as a queue of its own would.
    pub(super) fn is_climbing(&self, deviation: f64) -> bool {
        let chance = UNLIKELY * deviation * (2.0 / TREND_ANSWERS).sqrt();
        self.answers.count > 2.0 * TREND_ANSWERS
            && self.latest.value > self.first.value + TREND_STRETCH + chance
    }

    /// Whether it is holding requests back.
    pub(super) fn is_binding(&self, now: Seconds) -> bool {
        now - self.needed_at < WANTED / 2.0
    }

    /// Whether the endpoint has had all the room it wants for two round trips.
    pub(super) fn is_idle(&self, now: Seconds) -> bool {
        let wait = (2.0 * self.time).clamp(MIN_IDLE, MAX_IDLE);
        now - self.needed_at > wait && now > self.safe_until && !self.is_on_trial()
    }

    /// It takes longer to believe while `late` calls remain.
    pub(super) fn has_recovered(&self, late: u32) -> bool {
        self.on_time >= RECOVERED * if late > 0 { DOUBTFUL } else { 1 }
    }
}

#[cfg(test)]
#[expect(clippy::float_cmp, reason = "room is a whole number")]
mod tests {
    use super::*;
    use crate::admission::overload::stats::level_of;

    const TYPICAL: Seconds = 0.05;
    const CALM: Situation = Situation {
        busy: 4,
        late: 0,
        others_hurt: false,
        core: Core::Flowing,
        shedding: false,
    };

    /// The room of a full cap of four after `answers` that each took `time`.
    fn room_after(answers: u32, time: Seconds, situation: Situation) -> f64 {
        let mut cap = Cap::new(Cause::new(Signal::Overdue, 3.0, 4.0), 0.0);
        let reading = Reading {
            time,
            level: level_of(time),
            stretch: level_of(time) - level_of(TYPICAL),
            typical: TYPICAL,
            deviation: 0.3,
            known: true,
            quick: false,
            ambiguous: false,
            late: time > 2.0 * TYPICAL,
        };
        for _ in 0..answers {
            assert!(!cap.admits(100, 9.0));
            cap.ended(&reading, time, false, situation, 9.0);
        }
        cap.room()
    }

    #[test]
    fn answers_earn_room_unless_others_are_hurt() {
        let hurt = Situation {
            others_hurt: true,
            ..CALM
        };
        assert_eq!([CALM, hurt].map(|it| room_after(4, 0.2, it)), [8.0, 4.0]);
    }

    #[test]
    fn calls_that_hung_take_room_away_down_to_one() {
        assert_eq!(
            [2, 20].map(|answers| room_after(answers, 8.0, CALM)),
            [2.0, 1.0]
        );
    }

    #[test]
    fn a_full_cap_lets_a_probe_through_now_and_then() {
        let mut cap = Cap::new(Cause::new(Signal::Overdue, 3.0, 4.0), 0.0);
        assert_eq!([9.0, 10.0].map(|now| cap.admits(4, now)), [false, true]);
        cap.started(10.0);
        assert!(!cap.admits(5, 11.0));
    }
}
