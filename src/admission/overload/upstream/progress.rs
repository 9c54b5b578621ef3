//! What happens to a call between its start and its end.

use super::UpstreamLaw;
use crate::admission::overload::calls::{CallEnd, CallId};
use crate::admission::overload::{Gate, Rank, Seconds};
use crate::admission::servers::ServerId;

impl UpstreamLaw {
    /// The call's client sets the pace, by a slow upload or a large download. It cannot be late.
    pub fn paced_by_client(&mut self, id: CallId, now: Seconds) {
        self.traffic
            .change(id, now, |call| (call.paced, call.late) = (true, false));
    }

    /// The call's time counts from here, as at the end of its upload.
    pub fn restart(&mut self, id: CallId, now: Seconds) {
        self.traffic.change(id, now, |call| {
            (call.paced, call.late, call.started) = (false, false, now);
        });
    }

    /// Moves a call to a server that is not in `avoid`, if there is one. `failed` says that its own
    /// is to blame.
    pub fn reassign(
        &mut self,
        id: CallId,
        avoid: &[ServerId],
        failed: bool,
        now: Seconds,
    ) -> Option<ServerId> {
        self.traffic.reassign(id, avoid, failed, now)
    }

    /// Moves a call to the one server that can take it.
    pub fn move_to(&mut self, id: CallId, server: ServerId, now: Seconds) {
        self.traffic.move_to(id, server, now);
    }

    /// The call's response headers have come, and its body follows.
    pub fn answering(&mut self, id: CallId, gate: &mut impl Gate, now: Seconds) {
        let mut first_time = false;
        let call = self.traffic.change(id, now, |call| {
            first_time = !call.answering;
            (call.answering, call.paced) = (true, call.paced && !first_time);
        });
        if first_time {
            self.headers_done(
                call.entered.then_some(call.rank),
                Some(now - call.started),
                gate,
            );
        }
    }

    /// Ends a call, and passes its slot on. It has `waited` this long for its client to read. Says
    /// whether a full queue turned it away.
    pub fn finish(
        &mut self,
        id: CallId,
        end: CallEnd,
        waited: Seconds,
        gate: &mut impl Gate,
        now: Seconds,
    ) -> bool {
        let ended = self.traffic.finish(id, end, waited, now);
        let call = ended.call;
        self.count_output(&call, end);
        if !call.answering {
            let timed = !call.paced
                && (call.late || !matches!(end, CallEnd::Abandoned | CallEnd::NeverSent));
            self.headers_done(
                call.entered.then_some(call.rank),
                timed.then_some(now - call.started),
                gate,
            );
        }
        let queue_full = self.regulator.ended(&ended, end, &mut self.traffic, now);
        self.dispatch(gate, now);
        queue_full
    }

    /// The ceilings count a call, and its time, only up to its response headers.
    fn headers_done(&mut self, entered: Option<Rank>, time: Option<Seconds>, gate: &mut impl Gate) {
        self.in_flight -= 1;
        if let Some(rank) = entered {
            gate.leave(rank);
        }
        if let Some(time) = time {
            self.totals.timed += 1;
            self.totals.time += time.max(0.0);
        }
    }
}
