//! An upstream's part in a tick.

use super::UpstreamLaw;
use crate::admission::overload::core_health::CoreState;
use crate::admission::overload::regulator::Elsewhere;
use crate::admission::overload::survey::Survey;
use crate::admission::overload::traffic::TrafficContext;
use crate::admission::overload::{Gate, Rank, Seconds, Signal};

/// Core is within capacity again once none of it has had to wait for this long.
const CAUGHT_UP: Seconds = 1.0;

impl UpstreamLaw {
    /// Whether ticks can stop until its next request.
    pub fn is_at_rest(&self, now: Seconds) -> bool {
        now - self.asked_at > 1.0
            && self.traffic.is_idle()
            && self.queue.len() == 0
            && self.callers.is_empty()
            && self.regulator.limit().is_none()
            && self.episodes.is_over()
            && !self.utilization.is_throttling()
    }

    /// The first half of a tick: looks at its own calls, and adds to what the others are told.
    pub(in crate::admission::overload) fn review(
        &mut self,
        backlogs: u32,
        survey: &mut Survey,
        now: Seconds,
    ) {
        let core_excused = backlogs > u32::from(self.backlog) || self.regulator.is_bystander();
        let own_queue = self
            .traffic
            .review(self.regulator.is_in_a_rush(now), core_excused, now);
        self.regulator.heed(&mut self.traffic, own_queue, now);
        self.utilization.review(now);
        let report = self
            .regulator
            .report(&self.traffic, &mut survey.elsewhere, now);
        let core = self.traffic.core();
        if core.state() == CoreState::OverCapacity {
            self.exceeded = Some((now - CAUGHT_UP, core.figure(Signal::CoreResponseTime)));
        }
        match &mut self.exceeded {
            Some((at, _)) if self.queue.has_core() => {
                *at = now;
                self.regulator.press(now);
            }
            Some((at, _)) if now - *at > CAUGHT_UP && core.state() != CoreState::OverCapacity => {
                self.exceeded = None;
            }
            _ => {}
        }
        self.backlog = self.regulator.has_backlog(&self.traffic);
        survey.add(
            std::mem::take(&mut self.totals),
            report,
            (core.asked_at(), core.state()),
            self.backlog,
        );
    }

    /// The second half: steers, and starts or refuses those who wait. After a stall of the
    /// machine, `patient` keeps them until the answers that free slots have been read.
    pub(in crate::admission::overload) fn act(
        &mut self,
        elsewhere: &Elsewhere,
        core: Option<CoreState>,
        patient: bool,
        gate: &mut impl Gate,
        (wall, now): (Seconds, Seconds),
    ) {
        self.regulator.tick(&mut self.traffic, elsewhere, wall, now);
        let limited = self.regulator.limit().is_some();
        self.traffic.set_context(TrafficContext {
            limited,
            bystander: self.regulator.is_bystander(),
            queue_full: self.regulator.is_queue_full(),
            limited_elsewhere: elsewhere.pressed,
            shedding: self.regulator.is_pressed(now),
            overloaded: elsewhere.overloaded,
            core,
        });
        self.callers.tick(wall, now);
        self.dispatch(gate, now);
        for line in self
            .queue
            .lines()
            .filter(|line| !patient && line.0 != Rank::Core)
            .collect::<Vec<_>>()
        {
            let endpoint = &self.traffic.endpoints[line.1];
            let round_trip = endpoint.baseline().typical();
            let long = endpoint
                .cap()
                .is_some_and(|cap| cap.cause().signal == Signal::LongCalls);
            while let Some(waiter) = self.queue.expired(line, round_trip, long, now) {
                let shed = self.refuse(line, None, now);
                self.wait_results.push((waiter.place, Err(shed)));
            }
        }
        self.queue.tidy(now);
    }
}
