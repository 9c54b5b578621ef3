//! One route's breakers in virtual time.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::time::Duration;

use anyhow::ensure;

use crate::admission::Outcome;
use crate::admission::breaker::{Board, BreakerChange, FinishedCall, Pass, Settings, Which};
use crate::admission::shapes::Asked;
use crate::offline::calls::Requested;

/// The most calls of one route that may be in flight at once.
const MAX_IN_FLIGHT: usize = 1_000_000;

/// Feeds calls, in order of starting, to the breakers that the live gateway runs.
pub struct RouteReplay {
    board: Board,
    admitted: u64,
    timeout: Duration,
    in_flight: BinaryHeap<InFlight>,
}

/// Ordered so that the next to end, and of those the first admitted, is the greatest.
#[derive(Clone, Copy)]
struct InFlight {
    end: Duration,
    number: u64,
    pass: Pass,
    result: FinishedCall,
}

impl PartialEq for InFlight {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl Eq for InFlight {}

impl Ord for InFlight {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.end, other.number).cmp(&(self.end, self.number))
    }
}

impl PartialOrd for InFlight {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl RouteReplay {
    /// Closed breakers that cover the whole route.
    pub fn new(settings: &[Settings], timeout: Duration) -> Self {
        Self::with_endpoints(settings, false, timeout)
    }

    /// The same, and if `each` is set, for each endpoint too. The seed is fixed, so that a replay
    /// always gives the same answer.
    pub fn with_endpoints(settings: &[Settings], each: bool, timeout: Duration) -> Self {
        Self {
            board: Board::new(settings, each, timeout, 0),
            admitted: 0,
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
        target: Option<&Requested>,
        start: Duration,
        duration: Duration,
        outcome: Outcome,
        mut changed: impl FnMut(Which, BreakerChange),
    ) -> anyhow::Result<bool> {
        self.advance(start, &mut changed);
        let asked = target.map_or(Asked::UNKNOWN, |target| Asked {
            method: &target.method,
            path: &target.path,
            grpc: false,
        });
        let (_, pass, None) = self.board.admit(asked, start, changed) else {
            return Ok(false);
        };
        ensure!(
            self.in_flight.len() < MAX_IN_FLIGHT,
            "more than {MAX_IN_FLIGHT} calls of one route overlap; are the times in milliseconds?"
        );
        let (latency, outcome) = self.timed(duration, outcome);
        self.admitted += 1;
        self.in_flight.push(InFlight {
            end: start + latency,
            number: self.admitted,
            pass,
            result: FinishedCall {
                outcome,
                latency,
                path_known: target.and_then(|it| it.known.filter(|_| latency == duration)),
                queue_full: false,
            },
        });
        Ok(true)
    }

    /// Delivers the results that are due by `now`.
    pub fn advance(&mut self, now: Duration, mut changed: impl FnMut(Which, BreakerChange)) {
        while let Some(&call) = self.in_flight.peek()
            && call.end <= now
        {
            self.in_flight.pop();
            (self.board).settle(call.pass, call.result, call.end, &mut changed);
        }
    }
}
