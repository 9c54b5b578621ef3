//! What the upstreams tell each other at a tick.

use super::core_health::CoreState;
use super::meter::MeterTotals;
use super::regulator::Elsewhere;
use super::sharing::CoreReport;
use super::{NEVER, Seconds};

/// The most upstreams whose core calls steer the others at one time.
const MAX_WATCHED: usize = 16;

/// What one pass over the upstreams found.
#[derive(Debug, Default)]
pub(super) struct Survey {
    pub(super) elsewhere: Elsewhere,
    pub(super) totals: MeterTotals,
    pub(super) core_seen_at: Option<Seconds>,
    pub(super) core: CoreState,
    pub(super) backlogs: u32,
}

impl Survey {
    /// `core` gives an upstream's last core request, and the state of its core calls.
    pub(super) fn add(
        &mut self,
        totals: MeterTotals,
        report: Option<CoreReport>,
        core: (Seconds, CoreState),
        backlog: bool,
    ) {
        self.totals.add(totals);
        if self.elsewhere.core.len() < MAX_WATCHED {
            self.elsewhere.core.extend(report);
        }
        self.core_seen_at = Some(self.core_seen_at.unwrap_or(NEVER).max(core.0));
        (self.core, self.backlogs) = (self.core.max(core.1), self.backlogs + u32::from(backlog));
    }
}
