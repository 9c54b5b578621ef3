//! An endpoint's cap: when it holds calls back, and when it ends.

use super::{Endpoint, Neighbours, RECENT, STALE};
use crate::admission::overload::alarm::Alarm;
use crate::admission::overload::cap::Cap;
use crate::admission::overload::{Cause, Seconds, Signal};

/// The calls that a fallback upstream is trusted with beyond twice what it has shown it can take.
const FALLBACK_HEADROOM: f64 = 32.0;
/// A capped endpoint with this much stretch is slower than it was: more than ten answers scatter.
const SLOWER: f64 = 0.3;
/// A fallback is trusted with this many times the work that it has been doing.
const FALLBACK_GROWTH: f64 = 2.0;

impl Endpoint {
    /// Whether its cap, if it has one, lets one more call start.
    pub(crate) fn has_room(&mut self, now: Seconds) -> bool {
        if self.fallback && self.cap.is_none() {
            let trusted = FALLBACK_HEADROOM + FALLBACK_GROWTH * self.work.higher(now);
            let cause = Cause::new(Signal::FallbackRamp, self.all.busy.into(), trusted.floor());
            self.cap = (cause.value >= cause.baseline).then(|| Cap::new(cause, now));
        }
        let busy = self.all.busy;
        self.cap.as_mut().is_none_or(|cap| cap.admits(busy, now))
    }

    /// Ends a cap that has done its work. Says whether the endpoint has a queue of its own.
    pub(crate) fn review(&mut self, others: &Neighbours, now: Seconds) -> bool {
        if self.all.busy == 0 && now - self.asked_at > STALE {
            self.alarm = Alarm::default();
        }
        let situation = self.situation(others);
        let deviation = self.baseline.read(0.0).deviation;
        let flooded = self.alarm.is_ringing()
            && now - self.answered_at < self.baseline.late_after()
            && self.flooded;
        let climbing = self
            .cap
            .as_ref()
            .is_some_and(|cap| cap.is_binding(now) && cap.is_climbing(deviation));
        let may_be_a_queue = self.cap.as_ref().is_none_or(Cap::may_be_a_queue);
        if (flooded || climbing)
            && may_be_a_queue
            && !self.is_core()
            && !self.membership.is_long_lived()
        {
            self.cap = None;
            self.membership.join();
            return true;
        }
        let Some(cap) = &mut self.cap else {
            return false;
        };
        if self.lateness.is_silent() && self.all.late > 0 && others.prompt_start > cap.since() {
            cap.blame();
        }
        if others.bystander {
            cap.drop_charge(now);
        }
        if cap.review(situation, now) {
            self.cap = None;
            return false;
        }
        let slower =
            cap.is_alone() && self.recent.value > SLOWER && cap.cause().signal == Signal::Overdue;
        let answering = !self.lateness.is_silent() || self.all.busy == 0;
        if cap.is_idle(now) && answering && slower && cap.answers().count >= RECENT {
            self.baseline.measured(cap.answers(), now);
            self.start_afresh();
        } else if (cap.is_idle(now) && answering && (!slower || now - self.asked_at > STALE))
            || (cap.has_recovered(self.all.late)
                && !slower
                && cap.cause().signal != Signal::FallbackRamp
                && (cap.cause().signal == Signal::Overdue || self.all.busy == self.short.busy))
        {
            self.cap = None;
        }
        false
    }

    /// The whole upstream is slow, so a cap that has not shown the trouble to be its own ends.
    pub(crate) fn hand_over_to_limit(&mut self) {
        let answering = !self.lateness.is_silent();
        self.cap
            .take_if(|cap| answering && !cap.is_alone() && cap.room() > 1.0);
    }

    /// Stops it, on suspicion that its calls, of about this `age`, are what blocks core.
    pub(crate) fn accuse(&mut self, held: f64, age: Seconds, core_waiting: u32, now: Seconds) {
        self.cap = Some(Cap::accuse(
            Cause::new(Signal::LongCalls, self.all.busy.into(), core_waiting.into()),
            held,
            age,
            now,
        ));
    }
}
