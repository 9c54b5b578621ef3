//! Whether a server fails more than its peers do. An endpoint that is broken on every server makes
//! no server an outlier.

/// Recent results, weighted so that about the last 50 count.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RecentResults {
    calls: f64,
    failures: f64,
    /// The share of failures among the last five or so.
    lately: f64,
}

const KEPT: f64 = 0.98;
const CALM: f64 = 0.02;
/// An outlier fails at least this much more often than its peers.
const MIN_GAP: f64 = 0.25;
/// And by this many standard errors: high, since the test is repeated on every failure. A server
/// that fails every call beside a sound one reaches it after nine.
const MIN_SCORE: f64 = 4.0;

impl RecentResults {
    pub(super) fn add(&mut self, failed: bool) {
        self.calls = self.calls * KEPT + 1.0;
        self.failures = self.failures * KEPT + f64::from(failed);
        self.lately += (f64::from(failed) - self.lately) / 5.0;
    }

    /// Whether its last ten calls or so have had no failure.
    pub(super) fn is_calm(self) -> bool {
        self.lately < CALM
    }

    pub(super) fn is_outlier_among(self, peers: impl Iterator<Item = Self>) -> bool {
        let (mut calls, mut failures, mut lately) = (0.0, 0.0, 0.0);
        for peer in peers {
            calls += peer.calls;
            failures += peer.failures;
            lately += peer.lately * peer.calls;
        }
        if calls < 1.0 {
            return false;
        }
        // When an outage starts everywhere, the busiest server's record is the first to show it.
        let gap = self.failures / self.calls - failures.max(lately) / calls;
        let pooled = (self.failures + failures) / (self.calls + calls);
        let error = (pooled * (1.0 - pooled) * (1.0 / self.calls + 1.0 / calls)).sqrt();
        gap >= MIN_GAP && gap >= MIN_SCORE * error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first call, if any, at which the first server is an outlier.
    fn ejected_at(failure_rates: &[f64], calls: usize, seed: u64) -> Option<usize> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut records = vec![RecentResults::default(); failure_rates.len()];
        (0..calls).find(|_| {
            let server = random.usize(..records.len());
            records[server].add(random.f64() < failure_rates[server]);
            server == 0 && records[0].is_outlier_among(records[1..].iter().copied())
        })
    }

    #[test]
    fn a_server_that_fails_alone_is_found_quickly() {
        for seed in 0..20 {
            assert!(ejected_at(&[1.0, 0.0, 0.01], 60, seed).is_some());
            assert!(ejected_at(&[0.5, 0.02], 400, seed).is_some());
        }
    }

    #[test]
    fn the_busiest_server_is_not_blamed_for_an_outage_that_starts_everywhere() {
        let mut records = [RecentResults::default(); 3];
        for failed in [false, true] {
            for server in [0, 0, 0, 0, 0, 0, 1, 2].repeat(100) {
                records[server].add(failed);
                assert!(!records[0].is_outlier_among(records[1..].iter().copied()));
            }
        }
    }

    #[test]
    fn failures_that_every_server_shares_eject_none() {
        for (seed, rate) in (0..).zip([0.01, 0.1, 0.5, 0.9, 1.0]) {
            assert_eq!(ejected_at(&[rate; 3], 50_000, seed), None, "{rate}");
        }
    }
}
