//! What an upstream gets done and which core calls it keeps waiting. The law decides nothing by it.

use super::UpstreamLaw;
use crate::admission::overload::calls::{CallEnd, TrackedCall};
use crate::admission::overload::{Output, Rank, RouteId, Seconds};

impl UpstreamLaw {
    /// What it has got done since this was last asked.
    pub fn take_output(&mut self) -> Output {
        std::mem::take(&mut self.output)
    }

    /// If more is asked of it than it can do: the limit that holds it, which is infinite if core
    /// traffic alone is too much.
    pub fn saturating_limit(&self, now: Seconds) -> Option<f64> {
        (self.exceeded.map(|_| f64::INFINITY)).or(self.regulator.saturating_limit(now))
    }

    /// The route and age of each core call whose client waits for the service: for the response
    /// headers, or for a body that usually follows at once.
    pub fn core_waits(&self, now: Seconds) -> impl Iterator<Item = (RouteId, Seconds)> {
        let waits = self.traffic.calls().filter(|call| {
            (call.rank == Rank::Core && !call.paced && call.lingers_until.is_none())
                && (!call.answering || (call.stuck && !call.long))
        });
        waits.map(move |call| {
            (
                self.traffic.endpoints[call.endpoint].name().0,
                now - call.started,
            )
        })
    }

    pub(super) fn count_output(&mut self, call: &TrackedCall, end: CallEnd) {
        self.output.lost +=
            f64::from(matches!(end, CallEnd::TimedOut | CallEnd::Abandoned) && !call.long);
        if end != CallEnd::Answered {
            return;
        }
        self.output.answers += 1.0;
        let endpoint = &self.traffic.endpoints[call.endpoint];
        if endpoint.is_member() && !call.long {
            self.output.work += endpoint.cost();
            self.output.core_work += f64::from(call.rank == Rank::Core) * endpoint.cost();
        }
    }
}
