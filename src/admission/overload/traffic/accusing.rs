//! Finds the long calls that may be holding the threads for which core waits.

use foldhash::HashMap;

use super::{HOLDING_CALLS, HOLDING_TIME, HOLDING_TRIPS, Traffic};
use crate::admission::overload::cap::PROBE_INTERVAL;
use crate::admission::overload::stats::Mean;
use crate::admission::overload::{Rank, Seconds};

/// How long core must have queued before calls are accused that were there while it was well.
const LAST_RESORT: Seconds = 3.0;

impl Traffic {
    /// Whether an endpoint has lately been stopped for what its long calls may be doing to core.
    pub(crate) fn is_suspecting_long_calls(&self, now: Seconds) -> bool {
        now - self.accused_at < PROBE_INTERVAL / 2.0
    }

    /// Core is queueing. Old calls that began before that are free while it is well, and no limit
    /// brings them back, so the endpoint with the most of them is stopped to see if that helps.
    pub(super) fn accuse_holder(&mut self, queueing_for: Seconds, rush: bool, now: Seconds) {
        let waiting = self.calls.iter().map(|(_, call)| call);
        let waiting = waiting.filter(|call| call.rank == Rank::Core && !call.long && !call.excused);
        let Some(victim) = waiting
            .min_by(|a, b| a.started.total_cmp(&b.started))
            .copied()
        else {
            return;
        };
        let old = now - (HOLDING_TRIPS * self.core.typical().unwrap_or(0.0)).max(HOLDING_TIME);
        let mut holders = HashMap::<_, Mean>::default();
        for (_, call) in self
            .calls
            .iter()
            .filter(|(_, call)| call.rank != Rank::Core && !call.excused)
        {
            let endpoint = &self.endpoints[call.endpoint];
            let unexplained = if call.late {
                endpoint.has_overtaken(call.admitted.midpoint(victim.started))
            } else {
                !endpoint.baseline().is_mature()
            };
            if (call.long || call.paced || unexplained) && call.admitted < old.min(victim.started) {
                holders
                    .entry(call.endpoint)
                    .or_default()
                    .add(now - call.admitted);
            }
        }
        // The youngest calls are the latest change.
        let holders = holders
            .into_iter()
            .filter(|(id, ages)| ages.count >= HOLDING_CALLS && !self.endpoints[*id].is_alone());
        let Some((id, ages)) = holders.min_by(|a, b| a.1.value.total_cmp(&b.1.value)) else {
            return;
        };
        let overtaken = self.symptoms.prompt_start(victim.endpoint, &self.endpoints)
            > victim.started.midpoint(now);
        let likely = self.endpoints[id].has_grown(now) && !rush && !overtaken;
        let last_resort = queueing_for > LAST_RESORT
            && self.core.is_starving(now)
            && !self.core.is_in_a_rush(now);
        let waiting = self.endpoints.sums().core.busy;
        // Calls get their threads in the order of their arrival.
        let held = self
            .calls
            .iter()
            .filter(|(_, call)| call.endpoint == id && call.admitted < victim.started)
            .count();
        if likely || last_resort {
            self.accused_at = now;
            self.endpoints.update(id, |endpoint| {
                endpoint.accuse(held as f64, 2.0 * ages.value, waiting, now);
            });
        }
    }
}
