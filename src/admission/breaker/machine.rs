//! One breaker: closed, open or half-open.

use std::time::Duration;

use super::ramp::Ramp;
use super::{
    BreakerChange, BreakerRefusal, BreakerState, BreakerView, Settings, Tally, Trigger, Window,
};
use crate::admission::Outcome;

/// Opening this soon after a ramp means that the recovery did not hold, so the backoff goes on.
const RELAPSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
enum BreakerPhase {
    Closed(Option<Ramp>),
    Open { until: Duration },
    HalfOpen(Probes),
}

#[derive(Clone, Copy, Debug)]
struct Probes {
    began: Duration,
    /// Places not handed out.
    free: u32,
    last_sent: Duration,
    results: Tally,
}

#[derive(Clone, Debug)]
pub(super) struct Breaker {
    pub(super) settings: Settings,
    phase: BreakerPhase,
    window: Window,
    /// The latest wait, before jitter.
    wait: Duration,
    /// Tickets below this were given out before the last transition.
    first_ticket: u64,
    /// How often it has entered each state.
    entered: [u64; 3],
    jitter: fastrand::Rng,
}

impl Breaker {
    pub(super) fn new(settings: Settings, seed: u64) -> Self {
        Self {
            settings,
            phase: BreakerPhase::Closed(None),
            window: Window::new(settings.span),
            wait: settings.recovery.open_for,
            first_ticket: 0,
            entered: [0; 3],
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    /// Ends a half-open period that has run out of time, as of the moment when it did.
    pub(super) fn expire(&mut self, next_ticket: u64, now: Duration) -> Option<BreakerChange> {
        let recovery = self.settings.recovery;
        let limit = recovery.max_half_open_for?;
        let (mut deadline, tally) = match self.phase {
            BreakerPhase::HalfOpen(probes) => (probes.began + limit, probes.results),
            BreakerPhase::Open { until } if recovery.auto_half_open => {
                (until + limit, Tally::default())
            }
            _ => return None,
        };
        if now < deadline {
            return None;
        }
        self.first_ticket = next_ticket;
        if recovery.close_undecided {
            return Some(self.close(tally, deadline));
        }
        if matches!(self.phase, BreakerPhase::Open { .. }) {
            (deadline, self.wait) = recovery.last_idle_round(deadline, self.wait, limit, now);
        }
        Some(self.open(Trigger::Undecided, tally, deadline))
    }

    /// Says whether a call may go, without yet spending a probe on it.
    pub(super) fn ask(&mut self, now: Duration, patience: Duration) -> Result<(), BreakerRefusal> {
        let recovery = &self.settings.recovery;
        let refuse = |state, retry_after| Err(BreakerRefusal { state, retry_after });
        match &mut self.phase {
            BreakerPhase::Closed(Some(ramp)) => {
                if ramp.allows(now) {
                    return Ok(());
                }
                refuse(BreakerState::Closed, Duration::ZERO)
            }
            BreakerPhase::Open { until }
                if now < *until || (recovery.open_inclusive && now == *until) =>
            {
                refuse(BreakerState::Open, until.saturating_sub(now))
            }
            BreakerPhase::HalfOpen(probes) if probes.free == 0 => {
                let patience = patience.min(recovery.probe_patience.unwrap_or(patience));
                if now < probes.last_sent + patience {
                    return refuse(BreakerState::HalfOpen, Duration::ZERO);
                }
                // The stuck probes still count if they ever answer: a service whose healthy
                // calls are this slow must be able to close its breaker too.
                probes.free = probes.unanswered(recovery.probes);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Admits a call that [`Self::ask`] has just allowed.
    pub(super) fn take(&mut self, ticket: u64, now: Duration) -> Option<BreakerChange> {
        match &mut self.phase {
            BreakerPhase::Closed(None) => {}
            BreakerPhase::Closed(Some(ramp)) if now < ramp.ends() + RELAPSE => ramp.take(now),
            BreakerPhase::Closed(ramp) => *ramp = None,
            BreakerPhase::HalfOpen(probes) => {
                probes.free = probes.free.saturating_sub(1);
                probes.last_sent = now;
            }
            BreakerPhase::Open { until } => {
                self.first_ticket = ticket;
                let automatic = self.settings.recovery.auto_half_open;
                let probes = Probes {
                    began: if automatic { *until } else { now },
                    free: self.settings.recovery.probes.saturating_sub(1),
                    last_sent: now,
                    results: Tally::default(),
                };
                return Some(self.enter(BreakerPhase::HalfOpen(probes), Tally::default(), now));
            }
        }
        None
    }

    pub(super) fn is_half_open(&self) -> bool {
        matches!(self.phase, BreakerPhase::HalfOpen(_))
    }

    /// Takes back the place of a call that has no result.
    pub(super) fn release(&mut self, ticket: u64) {
        if let BreakerPhase::HalfOpen(probes) = &mut self.phase
            && ticket >= self.first_ticket
        {
            let unanswered = probes.unanswered(self.settings.recovery.probes);
            probes.free = (probes.free + 1).min(unanswered);
        }
    }

    /// Frees the places of all probes in flight, whose results will go elsewhere.
    pub(super) fn release_all(&mut self) {
        if let BreakerPhase::HalfOpen(probes) = &mut self.phase {
            probes.free = probes.unanswered(self.settings.recovery.probes);
        }
    }

    /// Records a result. `next_ticket` is the first that has not been given out.
    pub(super) fn settle(
        &mut self,
        (ticket, next_ticket): (u64, u64),
        outcome: Outcome,
        latency: Duration,
        may_open: bool,
        now: Duration,
    ) -> Option<BreakerChange> {
        let triggers = &self.settings.triggers;
        let slow = triggers.is_slow(latency);
        if ticket < self.first_ticket || (outcome == Outcome::Abandoned && !slow) {
            self.release(ticket);
            return None;
        }
        let result = Tally {
            calls: 1,
            failures: (outcome == Outcome::Failure).into(),
            slow: slow.into(),
        };
        let (verdict, tally) = match &mut self.phase {
            BreakerPhase::Open { .. } => return None,
            BreakerPhase::Closed(_) => {
                let tally = self.window.record(result, now);
                (Some(triggers.judge(tally).filter(|_| may_open)?), tally)
            }
            BreakerPhase::HalfOpen(probes) => {
                probes.results += result;
                if probes.results.calls < self.settings.recovery.min_probes.into() {
                    return None;
                }
                (triggers.judge_probes(probes.results), probes.results)
            }
        };
        self.first_ticket = next_ticket;
        Some(match verdict {
            Some(trigger) => self.open(trigger, tally, now),
            None => self.close(tally, now),
        })
    }

    fn open(&mut self, trigger: Trigger, tally: Tally, now: Duration) -> BreakerChange {
        let recovery = &self.settings.recovery;
        let again = match self.phase {
            BreakerPhase::Closed(ramp) => ramp.is_some_and(|ramp| now < ramp.ends() + RELAPSE),
            _ => true,
        };
        self.wait = if again {
            recovery.after(self.wait)
        } else {
            recovery.open_for
        };
        let wait = recovery.varied(self.wait, self.jitter.f64());
        self.window.clear();
        BreakerChange {
            opening: Some((trigger, wait)),
            ..self.enter(BreakerPhase::Open { until: now + wait }, tally, now)
        }
    }

    fn close(&mut self, tally: Tally, now: Duration) -> BreakerChange {
        let length = self.settings.recovery.ramp;
        let ramp = (!length.is_zero()).then(|| Ramp::new(now, length));
        self.enter(BreakerPhase::Closed(ramp), tally, now)
    }

    fn enter(&mut self, phase: BreakerPhase, tally: Tally, at: Duration) -> BreakerChange {
        let from = std::mem::replace(&mut self.phase, phase).state();
        self.entered[phase.state() as usize] += 1;
        BreakerChange {
            from,
            to: phase.state(),
            at,
            tally,
            opening: None,
        }
    }

    pub(super) fn view(&mut self, now: Duration) -> BreakerView {
        let (state, tally, open_for, share) = match self.phase {
            BreakerPhase::Closed(ramp) => {
                let share = ramp.map_or(1.0, |ramp| ramp.share(now));
                (BreakerState::Closed, self.window.total(now), None, share)
            }
            BreakerPhase::Open { until } if now <= until => (
                BreakerState::Open,
                Tally::default(),
                until.checked_sub(now),
                0.0,
            ),
            // The next call will be a probe, however long it takes to come.
            BreakerPhase::Open { .. } => (BreakerState::HalfOpen, Tally::default(), None, 0.0),
            BreakerPhase::HalfOpen(probes) => (BreakerState::HalfOpen, probes.results, None, 0.0),
        };
        BreakerView {
            state,
            tally,
            open_for,
            share,
            opened: self.entered[BreakerState::Open as usize],
            half_opened: self.entered[BreakerState::HalfOpen as usize],
            closed: self.entered[BreakerState::Closed as usize],
        }
    }
}

impl BreakerPhase {
    fn state(self) -> BreakerState {
        match self {
            Self::Closed(_) => BreakerState::Closed,
            Self::Open { .. } => BreakerState::Open,
            Self::HalfOpen(_) => BreakerState::HalfOpen,
        }
    }
}

impl Probes {
    fn unanswered(&self, probes: u32) -> u32 {
        probes.saturating_sub(u32::try_from(self.results.calls).unwrap_or(u32::MAX))
    }
}
