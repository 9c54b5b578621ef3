//! A route's last few seconds. Requests move the window, so an idle route needs no timer.

use std::time::Duration;

use smallvec::SmallVec;

use super::{Latencies, Recent, TrafficReport};
use crate::telemetry::facts::{ClientOutcome, Facts};

/// The second under way and the five before it.
const SLOTS: u64 = 6;

#[derive(Clone, Copy, Default)]
struct SecondCounts {
    second: u64,
    /// All requests, and then the fields of [`Recent`].
    counts: [u32; 7],
    latencies: Latencies,
}

impl SecondCounts {
    fn empty(second: u64) -> Self {
        Self {
            second,
            ..Self::default()
        }
    }

    fn add(&mut self, other: &Self) {
        for (own, more) in self.counts.iter_mut().zip(other.counts) {
            *own += more;
        }
        self.latencies.add(&other.latencies);
    }
}

/// Only the seconds that had requests, so that a route which is seldom used costs little.
#[derive(Clone, Default)]
pub(super) struct RecentSeconds(SmallVec<[SecondCounts; 1]>);

impl RecentSeconds {
    fn slot(&mut self, second: u64) -> &mut SecondCounts {
        let known = self.0.iter().rposition(|slot| slot.second == second);
        let at = known.unwrap_or_else(|| {
            self.0.retain(|slot| slot.second + SLOTS > second);
            self.0.push(SecondCounts::empty(second));
            self.0.len() - 1
        });
        &mut self.0[at]
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for slot in &other.0 {
            self.slot(slot.second).add(slot);
        }
    }

    pub(super) fn add(&mut self, facts: Facts, latency: Option<Duration>, second: u64) {
        let slot = self.slot(second);
        let applies = [
            true,
            facts.admitted(),
            facts.shed(),
            facts.failed(),
            facts.fallback.is_some(),
            facts.ending() == ClientOutcome::Abandoned,
            facts.would_refuse.is_some(),
        ];
        for (count, applies) in slot.counts.iter_mut().zip(applies) {
            *count += u32::from(applies);
        }
        if let Some(latency) = latency {
            slot.latencies.record(latency);
        }
    }

    /// The recent parts of the route's traffic.
    pub(super) fn traffic(&self, uptime: Duration) -> TrafficReport {
        let first = (uptime.as_secs() + 1).saturating_sub(SLOTS);
        let mut sum = SecondCounts::empty(first);
        for slot in self.0.iter().filter(|slot| slot.second >= first) {
            sum.add(slot);
        }
        let seconds = (uptime.as_secs_f64() - first as f64).max(1.0);
        let [
            rate,
            admitted,
            shed,
            failed,
            fallback,
            abandoned,
            would_refuse,
        ] = sum.counts.map(|count| rounded(f64::from(count) / seconds));
        TrafficReport {
            rate,
            recent: Recent {
                admitted,
                shed,
                failed,
                fallback,
                abandoned,
                would_refuse,
            },
            p50_ms: sum.latencies.quantile(0.5),
            p99_ms: sum.latencies.quantile(0.99),
            ..TrafficReport::default()
        }
    }
}

fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    const OK: Facts = Facts {
        reason: None,
        would_refuse: None,
        fallback: None,
        call: None,
        status: Some(http::StatusCode::OK),
    };

    #[test]
    fn a_steady_rate_reads_true_at_any_moment_and_fades_when_it_stops() {
        let mut window = RecentSeconds::default();
        for ms in (0..20_000).step_by(10) {
            window.add(OK, None, ms / 1000);
            let rate = window.traffic(Duration::from_millis(ms + 10)).rate;
            assert!(ms < 1000 || (rate - 100.0).abs() < 0.01, "{rate} at {ms}");
        }
        assert!(window.traffic(Duration::from_secs(26)).rate.abs() < f64::EPSILON);
    }

    #[test]
    fn a_late_report_does_not_erase_a_newer_second() {
        let mut window = RecentSeconds::default();
        window.add(OK, Some(Duration::from_millis(1)), 60);
        window.add(OK, Some(Duration::from_secs(9)), 0);
        assert!(window.traffic(Duration::from_mins(1)).p99_ms.unwrap() < 2.0);
    }
}
