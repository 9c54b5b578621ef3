//! One call in flight, and its server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::addresses::Grant;
use super::lane_entry::LaneEntry;
use super::lane_lock::LaneLock;
use super::upstream_control::ControlState;
use crate::admission::overload::{CallEnd, CallId, Caller, Seconds};
use crate::clock;
use crate::server::Server;

/// One call in flight, to the end of its answer. Dropping it means that the client left.
#[must_use = "dropping a slot abandons the call"]
pub struct Slot {
    lane: Arc<LaneEntry>,
    /// `None` once it has ended.
    call: Option<CallId>,
    server: Option<Arc<Server>>,
    caller: Caller,
    /// Whether only that server can take it.
    pinned: bool,
}

impl Slot {
    pub(super) fn new(lane: &Arc<LaneEntry>, caller: Caller, (call, server): Grant) -> Self {
        Self {
            lane: lane.clone(),
            call: Some(call),
            server,
            caller,
            pinned: false,
        }
    }

    /// Its server, unless none is left to try.
    pub fn server(&self) -> Option<&Arc<Server>> {
        self.server.as_ref()
    }

    /// Moves on to a server that has not `refused` it, and to another than its own if one is as
    /// well. `failed` says that its own is to blame.
    pub fn move_on(&mut self, refused: &[Arc<Server>], failed: bool, now: Instant) {
        let avoid: Vec<_> = refused.iter().map(|server| server.key).collect();
        let server = self.tell(now, |state, call, now| {
            let id = state.law.reassign(call, &avoid, failed, now);
            state.addresses.server(id?)
        });
        self.server = server.flatten();
    }

    /// Moves to the one server that can take it.
    pub fn move_to(&mut self, server: Arc<Server>, now: Instant) {
        self.tell(now, |state, call, now| {
            state.law.move_to(call, server.key, now);
            state.law.servers().sent(server.key, self.caller.0, now);
        });
        (self.server, self.pinned) = (Some(server), true);
    }

    /// Its client sets the pace, by a slow upload or a large download.
    pub fn paced_by_client(&mut self, now: Instant) {
        self.tell(now, |state, call, now| state.law.paced_by_client(call, now));
    }

    /// Its upload has ended, and its time counts from here.
    pub fn uploaded(&mut self, now: Instant) {
        self.tell(now, |state, call, now| state.law.restart(call, now));
    }

    /// Its response headers have come, and its body follows.
    pub fn answering(&mut self, now: Instant) {
        let mut gate = &*self.lane.control.replica;
        self.tell(now, |state, call, now| {
            state.law.answering(call, &mut gate, now);
        });
    }

    /// Ends the call, which has `waited` for its client to read. Says whether a full queue turned
    /// it away. `lock` is its lane's.
    pub fn finish(
        &mut self,
        lock: &mut LaneLock,
        end: CallEnd,
        waited: Duration,
        now: Instant,
    ) -> bool {
        debug_assert!(Arc::ptr_eq(lock.lane, &self.lane));
        let Some(call) = self.call.take() else {
            return false;
        };
        let ((control, now), state) = (self.lane.at(now), lock.state());
        let said = !matches!(end, CallEnd::Abandoned | CallEnd::NeverSent);
        if let Some(server) = self.server.as_ref().filter(|_| said) {
            let (servers, failed) = (state.law.servers(), end != CallEnd::Answered);
            servers.attribute(server.key, self.caller.0, self.pinned, failed, now);
        }
        let mut gate = &*control.replica;
        let queue_full = (state.law).finish(call, end, waited.as_secs_f64(), &mut gate, now);
        if end == CallEnd::Answered {
            state.reports.on_answer(now);
        }
        if !state.waiters.is_empty() {
            state.deliver();
        }
        queue_full
    }

    fn tell<T>(
        &self,
        now: Instant,
        news: impl FnOnce(&mut ControlState, CallId, Seconds) -> T,
    ) -> Option<T> {
        let (control, now) = self.lane.at(now);
        self.call
            .map(|call| news(&mut control.state.lock(), call, now))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.call.is_some() {
            let lane = self.lane.clone();
            let mut lock = LaneLock::new(&lane);
            self.finish(&mut lock, CallEnd::Abandoned, Duration::ZERO, clock::now());
        }
    }
}
