//! What a span or a line of the access log is made from.

use std::time::{Instant, SystemTime};

use super::facts::{Detail, Facts};
use super::identity::RouteLabels;

/// A request that is over.
pub(super) struct FinishedRequest<'a> {
    pub(super) route: &'a RouteLabels,
    pub(super) facts: Facts,
    pub(super) detail: &'a Detail,
    pub(super) started: Instant,
    pub(super) ended: Instant,
    pub(super) ended_on: SystemTime,
}

impl FinishedRequest<'_> {
    /// The calendar time of a moment in the request.
    pub(super) fn calendar(&self, moment: Instant) -> SystemTime {
        self.ended_on - self.ended.saturating_duration_since(moment)
    }
}
