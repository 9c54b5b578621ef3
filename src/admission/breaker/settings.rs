//! A breaker's numbers, and the verdicts that follow from them.

use std::time::Duration;

use super::Tally;

/// Everything that a breaker is told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// The results that it judges.
    pub span: WindowSpan,
    /// When it opens.
    pub triggers: Triggers,
    /// How it closes again.
    pub recovery: Recovery,
}

/// The extent of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowSpan {
    /// The last so many results.
    Calls(u32),
    /// The current step and those before it. Steps start at multiples of their length.
    Time {
        /// The length of one.
        step: Duration,
        /// How many; one makes the window tumbling.
        steps: u32,
    },
}

/// Conditions of which any one opens a breaker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Triggers {
    /// The fewest results on which a ratio is judged.
    pub min_calls: u32,
    /// The fewest results on which `error_count` is judged.
    pub min_calls_for_count: u32,
    /// The share of failures, in percent.
    pub error_percent: Option<f64>,
    /// The number of failures.
    pub error_count: Option<u32>,
    /// The time above which a call is slow, and the share of such calls in percent.
    pub slow: Option<(Duration, f64)>,
    /// Whether a threshold must be exceeded, not just reached.
    pub strict: bool,
}

/// The condition that opened a breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// The share of failures.
    ErrorRatio,
    /// The number of failures.
    ErrorCount,
    /// The share of slow calls.
    SlowRatio,
    /// The probes did not decide in time.
    Undecided,
}

/// The way from open back to closed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recovery {
    /// The first wait.
    pub open_for: Duration,
    /// Whether the instant at which a wait ends still belongs to it.
    pub open_inclusive: bool,
    /// The factor from one wait to the next.
    pub backoff: f64,
    /// The longest wait.
    pub max_open_for: Duration,
    /// The share, from 0 to 1, by which a wait varies either way.
    pub jitter: f64,
    /// The calls let through while half-open.
    pub probes: u32,
    /// The results of those that decide.
    pub min_probes: u32,
    /// When unanswered probes are joined by new ones, if that is sooner than the route's timeout.
    pub probe_patience: Option<Duration>,
    /// The time that the probes have to decide.
    pub max_half_open_for: Option<Duration>,
    /// Whether that time runs from the end of the wait, not from the first probe.
    pub auto_half_open: bool,
    /// Whether it closes, instead of opening again, when that time is up.
    pub close_undecided: bool,
    /// The time that traffic takes to return in full.
    pub ramp: Duration,
}

impl Recovery {
    /// Where a backoff with no cap of its own stops.
    pub const LONGEST_WAIT: Duration = Duration::from_hours(366 * 24);

    /// The wait after `previous`, in whole milliseconds like Resilience4j's.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "truncating is the rule, and the cast saturates"
    )]
    pub(super) fn after(&self, previous: Duration) -> Duration {
        let millis = (previous.as_millis() as f64 * self.backoff) as u64;
        Duration::from_millis(millis.max(1)).min(self.max_open_for)
    }

    /// With no calls, waits and half-open periods of `limit` alternate. From one that ended at
    /// `deadline` after `wait`, finds the same pair for the last that has ended by `now`.
    pub(super) fn last_idle_round(
        &self,
        mut deadline: Duration,
        mut wait: Duration,
        limit: Duration,
        now: Duration,
    ) -> (Duration, Duration) {
        loop {
            let (next, left) = (self.after(wait), now.saturating_sub(deadline));
            let round = next + limit;
            if left < round {
                return (deadline, wait);
            }
            if next == wait {
                let into_round = Duration::from_nanos_u128(left.as_nanos() % round.as_nanos());
                return (now.saturating_sub(into_round), wait);
            }
            (deadline, wait) = (deadline + round, next);
        }
    }

    /// `wait`, varied by a `chance` from 0 to 1.
    pub(super) fn varied(&self, wait: Duration, chance: f64) -> Duration {
        if self.jitter <= 0.0 {
            return wait;
        }
        let factor = 1.0 + self.jitter * (2.0 * chance - 1.0);
        wait.mul_f64(factor).min(self.max_open_for)
    }
}

impl Triggers {
    /// Whether a call of this length is slow.
    pub fn is_slow(&self, latency: Duration) -> bool {
        self.slow.is_some_and(|(limit, _)| latency > limit)
    }

    /// What a closed breaker's window calls for.
    pub fn judge(&self, tally: Tally) -> Option<Trigger> {
        if tally.failures == 0 && tally.slow == 0 {
            return None;
        }
        let judged = tally.calls >= self.min_calls.into();
        let ratio = judged.then(|| self.ratio(tally)).flatten();
        let counted = tally.calls >= self.min_calls_for_count.into() && self.count(tally);
        ratio.or(counted.then_some(Trigger::ErrorCount))
    }

    /// What the probes call for. A few probes cannot reach a large `error_count`, so without an
    /// error ratio to judge them by, one failure is enough.
    pub(super) fn judge_probes(&self, tally: Tally) -> Option<Trigger> {
        let only_count = self.error_count.is_some() && self.error_percent.is_none();
        let counted = self.count(tally) || (only_count && tally.failures > 0);
        self.ratio(tally).or(counted.then_some(Trigger::ErrorCount))
    }

    fn count(&self, tally: Tally) -> bool {
        let needed = |count| u64::from(count) + u64::from(self.strict);
        self.error_count
            .is_some_and(|count| tally.failures >= needed(count))
    }

    fn ratio(&self, tally: Tally) -> Option<Trigger> {
        let met = |count, percent| self.meets(count as f64 * 100.0 / tally.calls as f64, percent);
        if self.error_percent.is_some_and(|at| met(tally.failures, at)) {
            Some(Trigger::ErrorRatio)
        } else if self.slow.is_some_and(|(_, at)| met(tally.slow, at)) {
            Some(Trigger::SlowRatio)
        } else {
            None
        }
    }

    /// Reaching is judged in single precision, as Resilience4j does, so 2 of 3 reach 66.666667%.
    #[expect(clippy::cast_possible_truncation, reason = "the rounding is wanted")]
    fn meets(&self, percent: f64, threshold: f64) -> bool {
        if self.strict {
            // Sentinel compares ratios, and scaling both to percent must not break their tie.
            percent > threshold * (1.0 + 4.0 * f64::EPSILON)
        } else {
            percent as f32 >= threshold as f32
        }
    }
}
