//! The calls that an upstream is working on, and when each next needs a look.

use slab::Slab;

use super::membership::Delay;
use super::{Caller, EndpointId, Rank, Seconds};
use crate::admission::servers::ServerId;

/// An empty table keeps room for this many calls, and gives the rest back.
const KEPT_ROOM: usize = 256;

/// Names a call in flight within its upstream. End it exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallId(usize);

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallEnd {
    /// With the end of an answer that is not a failure.
    Answered,
    /// With a failure. A quick one says nothing about how long real work takes.
    Failed,
    /// With a 503, as from a service whose queue is full.
    Rejected,
    /// The gateway stopped waiting; the service is probably still at work.
    TimedOut,
    /// The same, for the client.
    Abandoned,
    /// The upstream never got it.
    NeverSent,
}

#[derive(Clone, Copy, Debug)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each can be true whatever the others are"
)]
pub(super) struct TrackedCall {
    pub(super) endpoint: EndpointId,
    pub(super) server: Option<ServerId>,
    pub(super) rank: Rank,
    pub(super) caller: Caller,
    pub(super) address: Option<Caller>,
    /// Whether its endpoint's first baseline waits for it.
    pub(super) debut: bool,
    pub(super) admitted: Seconds,
    /// When its time began to count: later, if it waited for its client.
    pub(super) started: Seconds,
    pub(super) late: bool,
    /// Whether it is later than a busy server would explain.
    pub(super) stuck: bool,
    /// Whether it has outlasted ordinary calls many times over, as a stream or a hung call does.
    pub(super) long: bool,
    /// Whether its client sets the pace, by uploading or downloading.
    pub(super) paced: bool,
    /// Whether its response headers have come.
    pub(super) answering: bool,
    /// Whether its server is at fault, so that it counts against nothing.
    pub(super) excused: bool,
    /// Whether the ceilings have counted it.
    pub(super) entered: bool,
    /// Once it is abandoned: until when the service is taken to go on with it.
    pub(super) lingers_until: Option<Seconds>,
    /// When it started: the calls that counted against the limit, and another member's delay.
    pub(super) crowd: u32,
    pub(super) delay: Delay,
    /// The step of an experiment that measures it, or 0.
    pub(super) tag: u32,
}

#[derive(Debug, Default)]
pub(super) struct Calls {
    /// Each with its position in `timers`, if it has one.
    all: Slab<(TrackedCall, Option<usize>)>,
    timers: Vec<(Seconds, usize)>,
}

impl Calls {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn insert(&mut self, call: TrackedCall) -> CallId {
        CallId(self.all.insert((call, None)))
    }

    pub(super) fn get(&mut self, CallId(id): CallId) -> &mut TrackedCall {
        &mut self.all[id].0
    }

    pub(super) fn remove(&mut self, id: CallId) -> TrackedCall {
        self.set_timer(id, f64::INFINITY);
        self.all.remove(id.0).0
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (CallId, &TrackedCall)> {
        self.all.iter().map(|(id, (call, _))| (CallId(id), call))
    }

    /// Says when a call next needs a look. Those that never do cost a tick nothing.
    pub(super) fn set_timer(&mut self, CallId(id): CallId, due: Seconds) {
        match (self.all[id].1, due.is_finite()) {
            (Some(position), true) => self.timers[position].0 = due,
            (None, true) => {
                self.all[id].1 = Some(self.timers.len());
                self.timers.push((due, id));
            }
            (Some(position), false) => {
                self.timers.swap_remove(position);
                if let Some((_, moved)) = self.timers.get(position) {
                    self.all[*moved].1 = Some(position);
                }
                self.all[id].1 = None;
            }
            (None, false) => {}
        }
    }

    /// The calls whose time has come, the longest overdue first.
    pub(super) fn due(&mut self, now: Seconds) -> Vec<CallId> {
        if self.all.is_empty() && self.all.capacity() > KEPT_ROOM {
            *self = Self::default();
        }
        let mut due: Vec<_> = self.timers.iter().filter(|(due, _)| *due <= now).collect();
        due.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        due.into_iter().map(|(_, id)| CallId(*id)).collect()
    }
}
