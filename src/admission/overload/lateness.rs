//! Whether an endpoint has more late calls than its habits explain.
//!
//! Some endpoints always have late calls: long polls, or searches with a slow tail. A hang is a
//! change from that, so both tests here compare with what the endpoint has shown so far.

use super::alarm::MAX_WEIGHT;
use super::meter::Meter;
use super::stats::{Mean, by_chance};
use super::{NEVER, Seconds};

/// A run of late calls is a hang when chance would make it this seldom. That is three in a row for
/// a regular endpoint, which a pool of ten threads can spare.
const FALSE_ALARMS: f64 = 1e-4;
/// The answers over which the share of late calls is remembered.
const MEMORY: f64 = 2000.0;
/// Its habits are known after this many calls, which show a kind that one call in ten has.
const ACQUAINTED: f64 = 25.0;
/// A share of late calls that no scatter explains.
const HABITUAL: f64 = 0.15;
/// Late calls that any endpoint may have at once.
const HANDFUL: f64 = 4.0;
/// A run of late calls adds at most this many to its habits, or as many as would show a hang.
const HABIT_RUN: u32 = 4;
/// Until its habits are known, half of its calls may be late by nature.
const UNKNOWN_SHARE: f64 = 0.5;
/// No run shows a hang if it is shorter than this. One call in a hundred is taken to be on time
/// whatever the habits, so that some run does.
const LEAST_RUN: f64 = 2.0;
const MOST_LATE: f64 = 0.99;

#[derive(Debug)]
pub(super) struct Lateness {
    /// Calls that have turned late since the last answer, with no later call answered.
    silence: u32,
    latest_answered_start: Seconds,
    /// Calls that have turned late since the last answer on time, and their usual share.
    unsettled: u32,
    share: Mean,
    /// The late calls that each arriving request has found.
    found: Meter,
}

impl Default for Lateness {
    fn default() -> Self {
        Self {
            silence: 0,
            latest_answered_start: NEVER,
            unsettled: 0,
            share: Mean::default(),
            found: Meter::default(),
        }
    }
}

impl Lateness {
    /// A request arrives while `late` calls are, and nothing is being held back.
    pub(super) fn arrived(&mut self, late: u32, now: Seconds) {
        self.found.add(late.into(), now);
    }

    pub(super) fn turned_late(&mut self, started: Seconds) {
        self.silence += u32::from(started > self.latest_answered_start);
        self.unsettled = self.unsettled.saturating_add(1);
    }

    /// A call has been answered. Only `calm` times show habits.
    pub(super) fn answered(&mut self, started: Seconds, on_time: bool, calm: bool) {
        self.silence = 0;
        self.latest_answered_start = self.latest_answered_start.max(started);
        if on_time {
            let late = std::mem::take(&mut self.unsettled);
            if calm || !self.knows_habits() {
                (0..late.min(self.run_needed().max(HABIT_RUN)))
                    .for_each(|_| self.share.follow(1.0, MEMORY));
                self.share.follow(0.0, MEMORY);
            }
        }
    }

    pub(super) fn knows_habits(&self) -> bool {
        self.share.count >= ACQUAINTED
    }

    /// Whether late calls are part of its nature, as with long polls.
    pub(super) fn is_habitual(&self) -> bool {
        self.share.value > HABITUAL
    }

    /// Whether the latest of its calls to turn late has had no answer after it.
    pub(super) fn is_silent(&self) -> bool {
        self.silence > 0
    }

    /// Whether more calls in a row are late than chance explains.
    pub(super) fn hangs(&self) -> bool {
        self.silence >= self.run_needed()
    }

    /// How many late calls it may have at once, given its healthy concurrency and its `arrivals`.
    /// Twice the usual covers a count that has grown steadily from nothing.
    pub(super) fn allowance(&self, work: f64, arrivals: &Meter, now: Seconds) -> f64 {
        let rate = arrivals.usual(now).max(f64::MIN_POSITIVE);
        let usual = self.found.usual(now) / rate * (arrivals.higher(now) / rate);
        HANDFUL + work / 2.0 + by_chance(2.0 * usual)
    }

    /// The most that one late call can say about a queue: nothing, if every call is late anyway.
    pub(super) fn surprise(&self) -> f64 {
        let share = if self.knows_habits() {
            self.share.value
        } else {
            self.share.value.max(UNKNOWN_SHARE)
        };
        (-share.ln()).min(MAX_WEIGHT)
    }

    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the cast saturates"
    )]
    fn run_needed(&self) -> u32 {
        let chance = self.share.value + UNKNOWN_SHARE / (self.share.count + 1.0);
        FALSE_ALARMS
            .log(chance.min(MOST_LATE))
            .max(LEAST_RUN)
            .ceil() as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The late calls in a row that are a hang, after a past in which every `nth` call was late.
    fn run_after(nth: u32) -> usize {
        let mut lateness = Lateness::default();
        for call in 1..1000 {
            match call % nth {
                0 => lateness.turned_late(call.into()),
                _ => lateness.answered(call.into(), true, true),
            }
        }
        let hangs = |call: u32| {
            lateness.turned_late(call.into());
            lateness.hangs()
        };
        1 + (1000..2000).position(hangs).unwrap()
    }

    #[test]
    fn an_endpoint_that_is_often_late_needs_a_longer_run() {
        assert_eq!([run_after(50), run_after(2)], [3, 14]);
    }
}
