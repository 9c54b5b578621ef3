//! A transition, with the figures that caused it.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Tally, Trigger};

/// The state of a breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// Admits.
    Closed,
    /// Refuses.
    Open,
    /// Admits probes.
    HalfOpen,
}

impl State {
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
pub struct Change {
    /// The state that it left.
    pub from: State,
    /// The state that it entered.
    pub to: State,
    /// When.
    pub at: Duration,
    /// The results that were judged.
    pub tally: Tally,
    /// If it opened: why, and for how long.
    pub opening: Option<(Trigger, Duration)>,
}

/// Completes a sentence that starts with "breaker".
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Tally {
            calls,
            failures,
            slow,
        } = self.tally;
        let Some((trigger, wait)) = self.opening else {
            return match self.to {
                State::HalfOpen => {
                    f.write_str("is half-open: its wait is over, and it sends probes")
                }
                _ => write!(
                    f,
                    "closed: of {calls} probes, {failures} failed and {slow} were slow"
                ),
            };
        };
        let (verb, noun) = match self.from {
            State::Closed => ("opened", "calls"),
            _ => ("opened again", "probes"),
        };
        write!(f, "{verb} for {}s: ", wait.as_millis() as f64 / 1000.0)?;
        match trigger {
            Trigger::SlowRatio => write!(f, "{slow} of {calls} {noun} were slow"),
            Trigger::Undecided => write!(f, "only {calls} probes answered in time"),
            _ => write!(f, "{failures} of {calls} {noun} failed"),
        }?;
        write!(f, " ({})", trigger.key())
    }
}
