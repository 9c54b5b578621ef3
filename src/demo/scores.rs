//! What customers got, and how long it took.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use http::StatusCode;

use super::catalog::{CHECKOUTS, COUNT};
use crate::reason::FallbackKind;

/// How long a customer waits for an answer.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);

/// Which copy of the shop.
#[derive(Clone, Copy, Debug)]
pub(super) enum Side {
    With,
    Without,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ShopperOutcome {
    /// The shop's own answer, in time.
    Served,
    Fallback(FallbackKind),
    /// Turned away by the gateway, with no fallback.
    Refused,
    Failed,
    TimedOut,
}

impl ShopperOutcome {
    pub(super) fn of(status: StatusCode) -> Self {
        if status.is_success() {
            Self::Served
        } else {
            Self::Failed
        }
    }

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Served => "served",
            Self::Fallback(kind) => kind.as_str(),
            Self::Refused => "refused",
            Self::Failed => "error",
            Self::TimedOut => "timeout",
        }
    }
}

/// Some requests. None covers more than one act, which bounds it.
#[derive(Clone, Debug, Default)]
pub(super) struct Scorebook {
    counts: BTreeMap<ShopperOutcome, usize>,
    /// Of those that were served or timed out. A quick refusal must not improve the figure.
    waits: Vec<Duration>,
}

impl Scorebook {
    fn add(&mut self, other: &Self) {
        for (&outcome, count) in &other.counts {
            *self.counts.entry(outcome).or_default() += count;
        }
        self.waits.extend(&other.waits);
    }

    pub(super) fn total(&self) -> usize {
        self.counts.values().sum()
    }

    /// The percentage with such an outcome, rounded down so that 100 means all.
    pub(super) fn percent(&self, counts: impl Fn(ShopperOutcome) -> bool) -> Option<usize> {
        let such = self.counts.iter().filter(|(outcome, _)| counts(**outcome));
        (100 * such.map(|(_, count)| count).sum::<usize>()).checked_div(self.total())
    }

    pub(super) fn served(&self) -> Option<usize> {
        self.percent(|outcome| outcome == ShopperOutcome::Served)
    }

    pub(super) fn p99(&self) -> Option<Duration> {
        let rank = (self.waits.len() * 99).div_ceil(100).checked_sub(1)?;
        Some(*self.waits.clone().select_nth_unstable(rank).1)
    }

    /// What became of those that were not served, the commonest first.
    pub(super) fn rest(&self) -> Vec<(ShopperOutcome, usize)> {
        let mut rest: Vec<_> = self.counts.clone().into_iter().collect();
        rest.retain(|(outcome, _)| *outcome != ShopperOutcome::Served);
        rest.sort_by_key(|(_, count)| Reverse(*count));
        rest
    }
}

/// A scorebook for each endpoint of each shop, and for its checkouts.
#[derive(Clone, Debug, Default)]
pub(super) struct Scores([[Scorebook; CHECKOUTS + 1]; 2]);

impl Scores {
    pub(super) fn record(
        &mut self,
        side: Side,
        endpoint: usize,
        outcome: ShopperOutcome,
        took: Duration,
    ) {
        let book = &mut self.0[side as usize][endpoint];
        *book.counts.entry(outcome).or_default() += 1;
        if matches!(outcome, ShopperOutcome::Served | ShopperOutcome::TimedOut) {
            book.waits.push(took);
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        for (own, other) in self.0.iter_mut().flatten().zip(other.0.iter().flatten()) {
            own.add(other);
        }
    }

    pub(super) fn of(&self, side: Side, endpoint: usize) -> &Scorebook {
        &self.0[side as usize][endpoint]
    }

    pub(super) fn all(&self, side: Side) -> Scorebook {
        let mut all = Scorebook::default();
        for book in &self.0[side as usize][..COUNT] {
            all.add(book);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn book(requests: &[(usize, ShopperOutcome, u64)]) -> Scorebook {
        let mut scores = Scores::default();
        for &(count, outcome, ms) in requests {
            for _ in 0..count {
                scores.record(Side::With, 0, outcome, Duration::from_millis(ms));
            }
        }
        scores.all(Side::With)
    }

    #[test]
    fn one_lost_request_in_a_thousand_is_not_100_percent() {
        let book = book(&[
            (999, ShopperOutcome::Served, 50),
            (1, ShopperOutcome::Failed, 1),
        ]);
        assert_eq!(book.served(), Some(99));
    }

    #[test]
    fn timeouts_worsen_the_p99_and_refusals_do_not_improve_it() {
        let served = (98, ShopperOutcome::Served, 50);
        let p99 = |other| book(&[served, (9000, ShopperOutcome::Refused, 1), other]).p99();
        assert_eq!(p99((2, ShopperOutcome::TimedOut, 3000)), Some(PATIENCE));
        assert_eq!(
            p99((2, ShopperOutcome::Failed, 1)),
            Some(Duration::from_millis(50))
        );
    }

    #[test]
    fn no_requests_give_no_figures() {
        assert_eq!((book(&[]).served(), book(&[]).p99()), (None, None));
    }
}
