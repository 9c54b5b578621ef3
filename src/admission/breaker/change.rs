//! A transition, with the figures that caused it.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Tally, Trigger};

/// The state of a breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BreakerState {
    /// Admits.
    Closed,
    /// Refuses.
    Open,
    /// Admits probes.
    HalfOpen,
}

impl BreakerState {
    /// The word in events, labels and `status`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half-open",
        }
    }
}

impl Trigger {
    /// The policy key that fired.
    pub fn key(self) -> &'static str {
        match self {
            Self::ErrorRatio => "error_ratio",
            Self::ErrorCount => "error_count",
            Self::SlowRatio => "slow_ratio",
            Self::Undecided => "max_half_open_for",
        }
    }
}

/// A breaker's move from one state to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BreakerChange {
    /// The state that it left.
    pub from: BreakerState,
    /// The state that it entered.
    pub to: BreakerState,
    /// When.
    pub at: Duration,
    /// The results that were judged.
    pub tally: Tally,
    /// If it opened: why, and for how long.
    pub opening: Option<(Trigger, Duration)>,
}

impl BreakerChange {
    /// If it opened, the figures that made it, in words.
    pub fn cause(&self) -> Option<String> {
        let (trigger, _) = self.opening?;
        let Tally {
            calls,
            failures,
            slow,
        } = self.tally;
        let noun = match self.from {
            BreakerState::Closed => "calls",
            BreakerState::Open | BreakerState::HalfOpen => "probes",
        };
        let figures = match trigger {
            Trigger::SlowRatio => format!("{slow} of {calls} {noun} were slow"),
            Trigger::Undecided => format!("only {calls} probes answered in time"),
            Trigger::ErrorRatio | Trigger::ErrorCount => {
                format!("{failures} of {calls} {noun} failed")
            }
        };
        Some(format!("{figures} ({})", trigger.key()))
    }
}

/// Completes a sentence that starts with "breaker".
impl fmt::Display for BreakerChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Tally {
            calls,
            failures,
            slow,
        } = self.tally;
        match (self.opening.zip(self.cause()), self.to) {
            (Some(((_, wait), cause)), _) => {
                let again = if self.from == BreakerState::Closed {
                    ""
                } else {
                    " again"
                };
                write!(
                    f,
                    "opened{again} for {}s: {cause}",
                    wait.as_millis() as f64 / 1000.0
                )
            }
            (None, BreakerState::HalfOpen) => {
                f.write_str("is half-open: its wait is over, and it sends probes")
            }
            (None, _) => write!(
                f,
                "closed: of {calls} probes, {failures} failed and {slow} were slow"
            ),
        }
    }
}
