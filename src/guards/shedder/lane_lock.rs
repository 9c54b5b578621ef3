//! The only shared lock that an ordinary request takes: its upstream's, to start and to end.

use std::sync::Arc;

use parking_lot::MutexGuard;
use slab::Slab;

use super::lane_entry::LaneEntry;
use super::upstream_control::ControlState;
use crate::admission::breaker::Board;

/// A lane's hold on its upstream, so that the breakers and the controller decide under one lock.
///
/// It locks when it is first used. Release it before anything that waits or logs, and before
/// dropping an unfinished slot or a probe's unsettled permit, since those lock too.
pub struct LaneLock<'a> {
    pub(super) lane: &'a Arc<LaneEntry>,
    state: Option<MutexGuard<'a, ControlState>>,
}

impl<'a> LaneLock<'a> {
    pub(super) fn new(lane: &'a Arc<LaneEntry>) -> Self {
        Self { lane, state: None }
    }

    /// Lets others in, until it is used again.
    pub fn release(&mut self) {
        self.state = None;
    }

    /// The breakers of all routes to the upstream.
    pub(in crate::guards) fn boards(&mut self) -> &mut Slab<Box<Board>> {
        &mut self.state().boards
    }

    pub(super) fn state(&mut self) -> &mut ControlState {
        (self.state).get_or_insert_with(|| self.lane.control.state.lock())
    }

    /// The state for a new request, which the tick must then look after.
    pub(super) fn wake(&mut self) -> &mut ControlState {
        let (control, state) = (&self.lane.control, self.state());
        control.wake(state);
        state
    }
}
