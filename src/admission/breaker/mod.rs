//! Circuit breakers, for the live gateway and for `replay` alike.
//!
//! Time is the span since the Unix epoch, so that windows fall on the same boundaries everywhere.
//! Every admitted call gets a numbered ticket, and a breaker ignores the results of tickets from
//! before its last transition. Jitter follows from a seed.

mod board;
mod change;
mod machine;
mod ramp;
mod settings;
mod tally;
#[cfg(test)]
mod tests;
mod window;

use std::time::Duration;

use self::machine::Breaker;
pub use self::{board::*, change::*, settings::*, tally::*, window::*};
use super::Outcome;

/// However long its route would wait, a probe counts as stuck after this long.
const LONGEST_PROBE: Duration = Duration::from_mins(5);
/// How long after the route's timeout a probe counts as stuck, as in a stalled upload.
const GRACE: Duration = Duration::from_secs(1);

/// The independent breakers of one route. A call needs the leave of all of them.
#[derive(Clone, Debug)]
pub struct Panel {
    breakers: Vec<Breaker>,
    patience: Duration,
    next_ticket: u64,
    /// Whether a closed breaker acts on its window.
    may_open: bool,
}

/// An admitted call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    number: u64,
    /// Whether a half-open breaker is waiting for it.
    pub probe: bool,
}

/// A refused call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BreakerRefusal {
    /// The state of the breaker that refused; closed while it ramps up.
    pub state: BreakerState,
    /// What is left of its wait.
    pub retry_after: Duration,
}

/// One breaker at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BreakerView {
    /// Its state.
    pub state: BreakerState,
    /// The results in its window, or those of its probes.
    pub tally: Tally,
    /// What is left of its wait.
    pub open_for: Option<Duration>,
    /// The share of ordinary calls that it admits, from 0 to 1.
    pub share: f64,
    /// How often it has opened.
    pub opened: u64,
    /// How often it has become half-open.
    pub half_opened: u64,
    /// How often it has closed.
    pub closed: u64,
}

impl Panel {
    /// Closed breakers for a route with this `timeout`.
    pub fn new(settings: &[Settings], timeout: Duration, seed: u64) -> Self {
        let breaker = |(settings, index): (&Settings, u64)| Breaker::new(*settings, seed ^ index);
        Self {
            breakers: settings.iter().zip(0..).map(breaker).collect(),
            patience: timeout.min(LONGEST_PROBE) + GRACE,
            next_ticket: 0,
            may_open: true,
        }
    }

    /// The same breakers, closed and with no history.
    fn afresh(&self, seed: u64) -> Self {
        let settings: Vec<_> = self.breakers.iter().map(|it| it.settings).collect();
        Self {
            patience: self.patience,
            ..Self::new(&settings, Duration::ZERO, seed)
        }
    }

    /// Takes over the state of each breaker of `previous` whose settings are unchanged. Calls in
    /// flight report to `previous`, so their places as probes are free here.
    pub fn inherit(&mut self, previous: &Self) {
        self.next_ticket = previous.next_ticket;
        let mut unclaimed: Vec<_> = previous.breakers.iter().collect();
        for breaker in &mut self.breakers {
            let same = |old: &&Breaker| old.settings == breaker.settings;
            if let Some(index) = unclaimed.iter().position(same) {
                breaker.clone_from(unclaimed.remove(index));
                breaker.release_all();
            }
        }
    }

    /// Asks for leave to make a call. All are asked before any spends a probe, so a refusal by
    /// one leaves the others as they were. `changed` gets each transition with its breaker's index.
    pub fn admit(
        &mut self,
        now: Duration,
        mut changed: impl FnMut(usize, BreakerChange),
    ) -> Result<Ticket, BreakerRefusal> {
        self.expire(now, &mut changed);
        self.ask(now)?;
        Ok(self.take(now, changed))
    }

    fn ask(&mut self, now: Duration) -> Result<(), BreakerRefusal> {
        let mut breakers = self.breakers.iter_mut();
        breakers.try_for_each(|breaker| breaker.ask(now, self.patience))
    }

    fn take(&mut self, now: Duration, mut changed: impl FnMut(usize, BreakerChange)) -> Ticket {
        let (number, mut probe) = (self.next_ticket, false);
        self.next_ticket += 1;
        for (index, breaker) in self.breakers.iter_mut().enumerate() {
            if let Some(change) = breaker.take(number, now) {
                changed(index, change);
            }
            probe |= breaker.is_half_open();
        }
        Ticket { number, probe }
    }

    /// Records the result of a call.
    pub fn settle(
        &mut self,
        ticket: Ticket,
        outcome: Outcome,
        latency: Duration,
        now: Duration,
        mut changed: impl FnMut(usize, BreakerChange),
    ) {
        self.expire(now, &mut changed);
        let tickets = (ticket.number, self.next_ticket);
        for (index, breaker) in self.breakers.iter_mut().enumerate() {
            if let Some(change) = breaker.settle(tickets, outcome, latency, self.may_open, now) {
                changed(index, change);
            }
        }
    }

    /// Takes back the ticket of a call that was never made.
    pub fn release(&mut self, ticket: Ticket) {
        for breaker in &mut self.breakers {
            breaker.release(ticket.number);
        }
    }

    /// Each breaker as it stands.
    pub fn view(
        &mut self,
        now: Duration,
        mut changed: impl FnMut(usize, BreakerChange),
    ) -> Vec<BreakerView> {
        self.expire(now, &mut changed);
        let breakers = self.breakers.iter_mut();
        breakers.map(|breaker| breaker.view(now)).collect()
    }

    fn expire(&mut self, now: Duration, changed: &mut impl FnMut(usize, BreakerChange)) {
        for (index, breaker) in self.breakers.iter_mut().enumerate() {
            while let Some(change) = breaker.expire(self.next_ticket, now) {
                changed(index, change);
            }
        }
    }
}
