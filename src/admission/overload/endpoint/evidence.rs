//! What an endpoint makes of a call that turns late or ends, and when it gets a cap.

use super::{Endpoint, Neighbours, RECENT, is_prompt};
use crate::admission::overload::calls::{CallEnd, TrackedCall};
use crate::admission::overload::cap::Cap;
use crate::admission::overload::holding::Core;
use crate::admission::overload::stats::Reading;
use crate::admission::overload::{Cause, Seconds, Signal, alarm};

/// It has a history once it has been answering for this long, by when slow answers are in too.
const YOUTH: Seconds = 0.5;
/// A short answer speaks for an endpoint while it has at most one long call to this many short ones.
const MOSTLY_SHORT: u32 = 4;

impl Endpoint {
    /// Takes in what a call says about queueing, and returns its weight.
    pub(crate) fn weigh(
        &mut self,
        call: &TrackedCall,
        reading: &Reading,
        others: &Neighbours,
    ) -> f64 {
        let most = if reading.late {
            self.lateness.surprise()
        } else {
            alarm::MAX_WEIGHT
        };
        let weight = alarm::weigh(reading).min(most);
        self.alarm.add(weight);
        if self.alarm.is_suspicious() {
            // Slow by itself, it gets a cap first.
            if self.is_core()
                || (others.hurt && (self.alarm.is_ringing() || others.core > Core::Flowing))
            {
                self.membership.join();
            }
        } else if others.delay.time > 0.0 && !self.is_core() && !self.flooded {
            // A flood that got out by mistake would bury the service before it could be called back.
            self.membership
                .compare(reading, others.delay.least(call.delay));
        }
        weight
    }

    pub(crate) fn turned_late(
        &mut self,
        call: &TrackedCall,
        reading: &Reading,
        others: &Neighbours,
        now: Seconds,
    ) {
        if reading.stretch > self.recent.value {
            self.recent.follow(reading.stretch, RECENT);
        }
        self.lateness.turned_late(call.started);
        let overtaken = others.prompt_start > call.started.midpoint(now);
        let has_history = self.first_answer.is_some_and(|first| now - first > YOUTH)
            && self.lateness.knows_habits();
        // In a queue answers keep coming, and in order.
        let stuck = now - self.answered_at > reading.time / 2.0
            || (overtaken && self.prompt_start > call.started);
        let limit_sees_to_it = others.limited && self.is_member() && (!stuck || self.flooded);
        if self.cap.is_none()
            && has_history
            && others.present
            && !self.is_core()
            && !limit_sees_to_it
            && !self.membership.is_long_lived()
        {
            let allowance = self
                .lateness
                .allowance(self.work.usual(now), &self.arrivals, now);
            if self.lateness.hangs() || f64::from(self.all.late) >= allowance {
                let cause = Cause::new(Signal::Overdue, self.all.late.into(), self.all.busy.into());
                self.cap = Some(Cap::new(cause, now));
            }
        }
        if let Some(cap) = &mut self.cap {
            cap.turned_late();
            if overtaken {
                cap.blame();
            }
        }
    }

    /// Takes in a call that was answered, or that ended in another way when it was already late.
    pub(crate) fn ended(
        &mut self,
        call: &TrackedCall,
        end: CallEnd,
        reading: &Reading,
        others: &Neighbours,
        now: Seconds,
    ) {
        let lost = matches!(end, CallEnd::TimedOut | CallEnd::Abandoned) && !call.answering;
        let sample = end == CallEnd::Answered && call.started >= others.resumed;
        let untroubled = !(self.flooded
            || others.hurt
            || self.alarm.is_suspicious()
            || (others.limited && self.is_member()));
        let capped = self
            .cap
            .as_ref()
            .is_some_and(|cap| cap.cause().signal == Signal::Overdue);
        if !lost {
            self.first_answer = self.first_answer.or(reading.known.then_some(now));
            self.answered_at = now;
            self.lateness
                .answered(call.started, !reading.late, !others.limited && !capped);
        }
        // A long poll that had no news says nothing about those that have.
        let outlier = call.long && reading.late && !capped;
        // The long calls that began with this one will not show themselves for a while.
        if !call.long && self.all.busy - self.short.busy <= self.short.busy / MOSTLY_SHORT {
            self.membership.lasted(false);
        }
        if reading.known && !outlier {
            self.recent.follow(reading.stretch, RECENT);
        }
        if is_prompt(reading) {
            self.prompt_start = self.prompt_start.max(call.started);
        }
        if end == CallEnd::Answered && !call.long {
            self.work.add(
                if self.baseline.is_known() {
                    self.cost()
                } else {
                    reading.time
                },
                now,
            );
        }
        let situation = self.situation(others);
        if let Some(cap) = &mut self.cap {
            cap.ended(reading, now - call.admitted, lost, situation, now);
        }
        if outlier || !reading.known {
            return;
        }
        if sample && !others.hurt && self.baseline.finds_mode(reading, now) {
            self.start_afresh();
        } else if end == CallEnd::Answered
            && !capped
            && ((sample && untroubled) || self.baseline.is_hungry())
        {
            self.baseline
                .learn(reading, now, || self.arrivals.usual(now));
        } else if end == CallEnd::Answered {
            self.baseline.glimpse(reading, now);
        }
    }
}
