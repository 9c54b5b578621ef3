//! Tells a call's endpoint, server and upstream what it says about them.

use super::Traffic;
use crate::admission::overload::calls::{CallEnd, TrackedCall};
use crate::admission::overload::core_health::CoreState;
use crate::admission::overload::endpoint::{Neighbours, is_prompt};
use crate::admission::overload::holding::Core;
use crate::admission::overload::stats::Reading;
use crate::admission::overload::{EndpointId, Rank, Seconds};
use crate::admission::servers::Sign;

impl Traffic {
    pub(super) fn neighbours(&self, id: EndpointId, now: Seconds) -> Neighbours {
        Neighbours {
            prompt_start: self.symptoms.prompt_start(id, &self.endpoints),
            delay: self.symptoms.delay_beside(id),
            present: self.context.core.is_some() || self.symptoms.has_neighbours(id),
            hurt: self.symptoms.hurts_others_than(id)
                || (self.context.core > Some(CoreState::Well)
                    && self.endpoints[id].cap().is_some()),
            core: if self.context.bystander {
                Core::Flowing
            } else {
                self.core.flow(now)
            },
            bystander: self.context.bystander,
            limited: self.context.limited
                || (self.context.limited_elsewhere && self.endpoints[id].is_core()),
            shedding: self.context.shedding,
            resumed: self.symptoms.resumed(),
        }
    }

    pub(super) fn observe(
        &mut self,
        call: &TrackedCall,
        end: CallEnd,
        reading: &Reading,
        now: Seconds,
    ) {
        let others = self.neighbours(call.endpoint, now);
        if reading.known && !call.late && !call.long && (end == CallEnd::Answered || reading.late) {
            self.weigh(call, reading, &others);
        }
        let well = self.endpoints.update(call.endpoint, |endpoint| {
            endpoint.ended(call, end, reading, &others, now);
            !endpoint.alarm().is_suspicious()
        });
        if call.rank == Rank::Core && is_prompt(reading) {
            self.core.was_prompt(call.started);
        }
        if well && end == CallEnd::Answered && is_prompt(reading) {
            self.symptoms.witness(call.endpoint, call.started);
        }
    }

    pub(super) fn weigh(&mut self, call: &TrackedCall, reading: &Reading, others: &Neighbours) {
        let weight = self
            .endpoints
            .update(call.endpoint, |it| it.weigh(call, reading, others));
        let endpoint = &self.endpoints[call.endpoint];
        if !endpoint.is_alone() && (weight < 0.0 || !endpoint.alarm().is_suspicious()) {
            self.symptoms.weigh(weight);
        }
        if call.rank == Rank::Core {
            self.core.weigh(weight);
        }
    }

    pub(super) fn tell_server_of_end(
        &mut self,
        call: &TrackedCall,
        end: CallEnd,
        reading: &Reading,
        now: Seconds,
    ) {
        let sign = match end {
            CallEnd::Answered if is_prompt(reading) && !reading.quick => Sign::Prompt,
            CallEnd::Answered if reading.late && !call.late => Sign::Late,
            CallEnd::Answered => Sign::Answered,
            CallEnd::Rejected if self.context.queue_full => return,
            CallEnd::Failed | CallEnd::Rejected | CallEnd::TimedOut => Sign::Failed,
            CallEnd::Abandoned | CallEnd::NeverSent => return,
        };
        self.tell_server(call, sign, now);
    }

    /// If that gets the server ejected, its calls are excused.
    pub(super) fn tell_server(&mut self, call: &TrackedCall, sign: Sign, now: Seconds) {
        // Long calls fill one server's threads before another's.
        let explained = sign == Sign::Stuck && self.is_suspecting_long_calls(now);
        if let Some(server) = call.server.filter(|_| !explained)
            && self.servers.observe(server, sign, call.started, now)
        {
            let on_it = self
                .calls
                .iter()
                .filter(|(_, call)| call.server == Some(server));
            for id in on_it.map(|(id, _)| id).collect::<Vec<_>>() {
                self.change(id, now, |call| call.excused = true);
            }
        }
    }
}
