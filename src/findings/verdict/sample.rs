//! The recent requests by which a route is judged.

use std::collections::VecDeque;

use crate::admission::Seconds;
use crate::findings::usual::Usual;
use crate::telemetry::{Activity, Outcomes};

/// A sample spans this long, and on a quiet route goes back further until it has enough requests.
pub(super) const SHORTEST: Seconds = 5.0;
pub(super) const LONGEST: Seconds = 60.0;
const ENOUGH: u64 = 20;

/// The sums over one or more seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    pub(super) span: Seconds,
    pub(super) outcomes: Outcomes,
    pub(super) arrivals: f64,
    /// The requests with a response time, those that were slow, and those that were far too slow.
    pub(super) timed: f64,
    pub(super) slow: f64,
    pub(super) stragglers: f64,
    pub(super) slowest_ms: f64,
    /// Each second's median, times its timed requests.
    medians_ms: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Second {
    ended: Seconds,
    sums: Sample,
}

impl Second {
    /// The second up to `now`, in which the waiting calls grew by `growth`.
    pub(super) fn of(activity: &Activity, growth: f64, usual: &Usual, now: Seconds) -> Self {
        let Activity {
            outcomes,
            latencies,
        } = activity;
        let over = |bound: Option<f64>| bound.map_or(0.0, |ms| latencies.count_over(ms));
        let quantile = |share| latencies.quantile(share).unwrap_or(0.0);
        let sums = Sample {
            span: 1.0,
            outcomes: *outcomes,
            arrivals: outcomes.total() as f64 + growth,
            timed: latencies.count(),
            slow: over(usual.slow_for_most().map(|(bound, _)| bound)),
            stragglers: over(usual.slow_for_any()),
            // Those that failed or were left are taken to be the slowest, and were no answers.
            slowest_ms: match outcomes.served {
                0 => 0.0,
                served => quantile(0.99 * served as f64 / latencies.count()),
            },
            medians_ms: quantile(0.5) * latencies.count(),
        };
        Self { ended: now, sums }
    }

    /// The age of its middle, which a tick's jitter cannot put on the wrong side of a whole second.
    pub(super) fn age(&self, now: Seconds) -> Seconds {
        now - self.ended + 0.5
    }
}

impl Sample {
    /// Of `seconds`, which has the latest first, those that judge the route now.
    pub(super) fn recent(seconds: &VecDeque<Second>, now: Seconds) -> Self {
        let mut requests = 0;
        let needed = seconds.iter().take_while(|second| {
            let before = requests;
            requests += second.sums.outcomes.total();
            before < ENOUGH
        });
        let oldest = needed.last().map_or(0.0, |second| second.age(now).ceil());
        Self::within(seconds, oldest.max(SHORTEST), now)
    }

    /// Those of the last `span`.
    pub(super) fn within(seconds: &VecDeque<Second>, span: Seconds, now: Seconds) -> Self {
        let mut sum = Self {
            span,
            ..Self::default()
        };
        for Second { sums, .. } in seconds.iter().take_while(|second| second.age(now) < span) {
            sum.outcomes += sums.outcomes;
            sum.arrivals += sums.arrivals;
            sum.timed += sums.timed;
            sum.slow += sums.slow;
            sum.stragglers += sums.stragglers;
            sum.slowest_ms = sum.slowest_ms.max(sums.slowest_ms);
            sum.medians_ms += sums.medians_ms;
        }
        sum
    }

    pub(super) fn typical_ms(&self) -> f64 {
        self.medians_ms / self.timed
    }

    /// Such as "3 of 40 requests failed in the last 5 s".
    pub(super) fn words(&self, count: u64, what: &str) -> String {
        let (total, span) = (self.outcomes.total(), self.span);
        format!("{count} of {total} {what} in the last {span:.0} s")
    }
}
