//! Whether the evidence against a server all comes from one caller, while others use it too.
//!
//! A caller can make its own calls slow or failing, so that proves nothing about the server. Where
//! there is only one caller, as behind a load balancer, its word has to do.

use std::collections::VecDeque;

use crate::admission::{NEVER, Seconds};

/// Another caller speaks for a server for this long.
const MEMORY: Seconds = 2.0;
/// The changes of caller that are remembered.
const CHANGES: usize = 16;
/// Other callers fail too if they fail this share of about this many calls: nine in a row.
const OTHERS_FAIL: f64 = 0.24;
const OTHERS_MEMORY: f64 = 32.0;

/// Who has sent a server its last calls.
#[derive(Clone, Debug, Default)]
pub(super) struct Senders {
    /// From each moment on, the calls were this caller's. The newest is first.
    changes: VecDeque<(Seconds, u64)>,
    /// The caller of every call in the present run of late ones, if they have the same.
    late: Option<u64>,
}

impl Senders {
    pub(super) fn add(&mut self, caller: u64, now: Seconds) {
        if self.changes.front().is_none_or(|(_, last)| *last != caller) {
            self.changes.truncate(CHANGES - 1);
            self.changes.push_front((now, caller));
        }
    }

    /// A call that began at `started` has joined a run of late ones, perhaps as its `first`.
    pub(super) fn turned_late(&mut self, started: Seconds, first: bool) {
        let change = self.changes.iter().find(|(from, _)| *from <= started);
        let caller = change.map(|(_, caller)| *caller);
        self.late = caller.filter(|_| first || caller == self.late);
    }

    pub(super) fn late_calls_are_one_callers(&self, now: Seconds) -> bool {
        self.late.is_some() && self.are_several(now)
    }

    fn are_several(&self, now: Seconds) -> bool {
        self.changes.len() > 1 && now - self.changes[0].0 < MEMORY
    }
}

/// Whose calls have failed on a server.
#[derive(Clone, Debug)]
pub(super) struct Complaints {
    /// The caller of the last failure.
    latest: Option<u64>,
    /// When a call last failed that was bound to this server. Calls that are spread at random fail
    /// on its peers as well.
    bound_at: Seconds,
    /// For the other callers: their share of failures, and when one was last served.
    others_failing: f64,
    served_at: Seconds,
}

impl Default for Complaints {
    fn default() -> Self {
        Self {
            latest: None,
            bound_at: NEVER,
            others_failing: 0.0,
            served_at: NEVER,
        }
    }
}

impl Complaints {
    pub(super) fn add(&mut self, caller: u64, bound: bool, failed: bool, now: Seconds) {
        if self.latest != Some(caller) {
            self.others_failing += (f64::from(failed) - self.others_failing) / OTHERS_MEMORY;
            if failed {
                self.latest = Some(caller);
            } else if self.latest.is_some() {
                self.served_at = now;
            }
        }
        if bound && failed {
            self.bound_at = now;
        }
    }

    pub(super) fn are_one_callers(&self, senders: &Senders, now: Seconds) -> bool {
        let shared = now - self.served_at < MEMORY || senders.are_several(now);
        shared && now - self.bound_at < MEMORY && self.others_failing < OTHERS_FAIL
    }
}
