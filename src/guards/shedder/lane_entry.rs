//! A route's entry in the law of an upstream that it uses.

use std::sync::Arc;
use std::time::Instant;

use super::upstream_control::UpstreamControl;
use crate::admission::overload::RouteId;
use crate::admission::overload::Seconds;

/// A lane's entry in its upstream's law. It goes when the last policy, place and slot that use it do.
pub(super) struct LaneEntry {
    pub(super) control: Arc<UpstreamControl>,
    pub(super) id: RouteId,
}

impl Drop for LaneEntry {
    fn drop(&mut self) {
        let mut state = self.control.state.lock();
        state.law.remove_route(self.id);
        state.routes.remove(&self.id);
    }
}

impl LaneEntry {
    pub(super) fn at(&self, now: Instant) -> (&Arc<UpstreamControl>, Seconds) {
        (&self.control, self.control.replica.seconds(now))
    }
}
