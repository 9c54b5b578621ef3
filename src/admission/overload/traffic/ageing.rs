//! What a call turns into as it ages: late, stuck, long, or lingering after its caller has left.

use super::{Traffic, stuck_after};
use crate::admission::overload::calls::{CallId, TrackedCall};
use crate::admission::overload::cap::PROBE_INTERVAL;
use crate::admission::overload::{Seconds, Signal};
use crate::admission::servers::Sign;

/// A call is long after this many of the upstream's round trips, and this much time.
const LONG_TRIPS: f64 = 10.0;
const LONG_TIME: Seconds = 2.5;
/// A call that has just turned late will take longer still: on average, this much of a deviation.
const STILL_TO_COME: f64 = 0.4;
/// An abandoned call is taken to go on for twice its age, unless it is overtaken first, which is
/// checked this often.
const LINGER_CHECK: Seconds = 0.02;
/// An old call is looked at again after this share of its age, so that the cost stays logarithmic.
const LOOK_AGAIN: f64 = 0.125;
/// An endpoint is ordinary if its baseline is below this share of a long call.
const ORDINARY: f64 = 0.8;

impl Traffic {
    fn long_after(&self) -> Seconds {
        (LONG_TRIPS * self.core.typical().unwrap_or(self.recent.typical())).max(LONG_TIME)
    }

    pub(super) fn next_look(&self, call: &TrackedCall, now: Seconds) -> Seconds {
        if call.lingers_until.is_some() {
            return now;
        }
        let late_after = self.endpoints[call.endpoint].baseline().late_after();
        // One that nothing has overtaken yet is looked at again, ever more seldom.
        let long =
            (call.admitted + self.long_after()).max(now + LOOK_AGAIN * (now - call.admitted));
        let timed = match (call.paced || call.long || call.stuck, call.late) {
            (true, _) => f64::INFINITY,
            (false, true) => call.started + stuck_after(late_after),
            (false, false) => call.started + late_after,
        };
        if call.long { timed } else { timed.min(long) }
    }

    pub(super) fn look_at(&mut self, id: CallId, now: Seconds) {
        let call = *self.calls.get(id);
        let endpoint = &self.endpoints[call.endpoint];
        if let Some(until) = call.lingers_until {
            if now >= until || (endpoint.cap().is_none() && endpoint.has_overtaken(call.started)) {
                self.forget(id);
            } else {
                self.calls.set_timer(id, now + LINGER_CHECK);
            }
            return;
        }
        let mut reading = endpoint.baseline().read(now - call.started);
        let timed = !call.paced && !call.long;
        let late = timed && reading.late && !call.late;
        let stuck = timed
            && call.late
            && !call.stuck
            && reading.time >= stuck_after(endpoint.baseline().late_after());
        let long = !call.long
            && now - call.admitted >= self.long_after()
            && self.lasts_by_nature(&call, now);
        self.change(id, now, |call| {
            (call.late, call.stuck, call.long) =
                (call.late || late, call.stuck || stuck, call.long || long);
        });
        // A slow client says nothing of how long the service will take.
        if long && !call.paced {
            self.endpoints
                .update(call.endpoint, |it| it.settle_debut(&call, None, now));
            self.calls.get(id).debut = false;
        }
        // Late calls are an endpoint's nature only if it has them when all is well.
        let endpoint = &self.endpoints[call.endpoint];
        let troubled = endpoint
            .cap()
            .is_some_and(|cap| cap.cause().signal == Signal::Overdue)
            || (self.context.limited && !endpoint.is_often_late());
        if long && !call.excused && !(call.late && troubled) {
            self.endpoints
                .update(call.endpoint, |it| it.membership().lasted(true));
        }
        if (late || stuck) && !self.endpoints[call.endpoint].is_often_late() {
            self.tell_server(&call, if late { Sign::Late } else { Sign::Stuck }, now);
        }
        if late && !call.excused {
            reading.stretch += STILL_TO_COME * reading.deviation;
            let others = self.neighbours(call.endpoint, now);
            self.weigh(&call, &reading, &others);
            self.endpoints.update(call.endpoint, |it| {
                it.turned_late(&call, &reading, &others, now);
            });
        }
    }

    /// Whether something other than a queue makes a call old. In a queue none is overtaken.
    fn lasts_by_nature(&self, call: &TrackedCall, now: Seconds) -> bool {
        let halfway = call.admitted.midpoint(now);
        let endpoint = &self.endpoints[call.endpoint];
        let overtaken = || self.symptoms.prompt_start(call.endpoint, &self.endpoints) > halfway;
        if call.late {
            return endpoint.has_overtaken(halfway) || (endpoint.is_often_late() && overtaken());
        }
        let ordinary = endpoint.baseline().is_known()
            && endpoint.baseline().typical() < ORDINARY * self.long_after();
        call.paced || (!ordinary && (call.answering || overtaken()))
    }

    /// Goes on counting a call whose caller has left, since the service goes on with it.
    pub(super) fn linger(&mut self, mut call: TrackedCall, age: Seconds, now: Seconds) {
        let hung = self.endpoints[call.endpoint].is_alone() && (call.late || call.long);
        let least = if hung { PROBE_INTERVAL - age } else { 0.0 };
        call.lingers_until = Some(now + (2.0 * age).min(PROBE_INTERVAL).max(least));
        self.endpoints
            .update(call.endpoint, |endpoint| endpoint.count(&call, 1));
        let id = self.calls.insert(call);
        self.calls.set_timer(id, now);
    }

    pub(super) fn forget(&mut self, id: CallId) {
        let call = self.calls.remove(id);
        self.endpoints.update(call.endpoint, |endpoint| {
            endpoint.count(&call, -1);
            endpoint.left();
        });
    }
}
