//! One route's breakers in virtual time.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::time::Duration;

use anyhow::ensure;

use crate::admission::Outcome;
use crate::admission::breaker::{Change, Panel, Settings, Ticket};

/// The most calls of one route that may be in flight at once.
const MAX_IN_FLIGHT: usize = 1_000_000;

/// Feeds calls, in order of starting, to the breakers that the live gateway runs.
pub struct Lane {
    panel: Panel,
    timeout: Duration,
    in_flight: BinaryHeap<InFlight>,
}

/// Ordered so that the next to end, and of those the first admitted, is the greatest.
#[derive(Clone, Copy, PartialEq, Eq)]
struct InFlight {
    end: Duration,
    ticket: Ticket,
    latency: Duration,
    outcome: Outcome,
}

impl Ord for InFlight {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.end, other.ticket).cmp(&(self.end, self.ticket))
    }
}

impl PartialOrd for InFlight {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Lane {
    /// Closed breakers. The seed is fixed, so that a replay always gives the same answer.
    pub fn new(settings: &[Settings], timeout: Duration) -> Self {
        Self {
            panel: Panel::new(settings, timeout, 0),
            timeout,
            in_flight: BinaryHeap::new(),
        }
    }

    /// How long a call takes, and how it ends, once the timeout applies.
    pub fn timed(&self, duration: Duration, outcome: Outcome) -> (Duration, Outcome) {
        if duration > self.timeout {
            (self.timeout, Outcome::Failure)
        } else {
            (duration, outcome)
        }
    }

    /// Says whether a call is admitted. Results that are due by its start arrive first.
    pub fn offer(
        &mut self,
        start: Duration,
        duration: Duration,
        outcome: Outcome,
        mut changed: impl FnMut(usize, Change),
    ) -> anyhow::Result<bool> {
        self.advance(start, &mut changed);
        let Ok(ticket) = self.panel.admit(start, changed) else {
            return Ok(false);
        };
        ensure!(
            self.in_flight.len() < MAX_IN_FLIGHT,
            "more than {MAX_IN_FLIGHT} calls of one route overlap; are the times in milliseconds?"
        );
        let (latency, outcome) = self.timed(duration, outcome);
        self.in_flight.push(InFlight {
            end: start + latency,
            ticket,
            latency,
            outcome,
        });
        Ok(true)
    }

    /// Delivers the results that are due by `now`.
    pub fn advance(&mut self, now: Duration, mut changed: impl FnMut(usize, Change)) {
        while let Some(&call) = self.in_flight.peek()
            && call.end <= now
        {
            self.in_flight.pop();
            (self.panel).settle(
                call.ticket,
                call.outcome,
                call.latency,
                call.end,
                &mut changed,
            );
        }
    }
}
