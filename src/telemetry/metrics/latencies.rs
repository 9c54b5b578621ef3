//! A histogram of response times that is cheap to add to, and can be summed, faded and stored.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Times are counted in units of 8 µs, in four buckets to each doubling, up to 268 s.
const UNIT_MICROS: u32 = 8;
const BUCKETS: usize = 96;

/// Response times, to within an eighth. It is stored as the buckets that are not empty.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(into = "Vec<(usize, f32)>", from = "Vec<(usize, f32)>")]
pub struct Latencies([f32; BUCKETS]);

impl Default for Latencies {
    fn default() -> Self {
        Self([0.0; BUCKETS])
    }
}

impl Latencies {
    /// Counts one time.
    pub fn record(&mut self, latency: Duration) {
        let units = u32::try_from(latency.as_micros()).unwrap_or(u32::MAX) / UNIT_MICROS;
        let shift = (units | 4).ilog2() - 2;
        self.0[((4 * shift + (units >> shift)) as usize).min(BUCKETS - 1)] += 1.0;
    }

    /// Counts all the times of `other`.
    pub fn add(&mut self, other: &Self) {
        for (own, more) in self.0.iter_mut().zip(other.0) {
            *own += more;
        }
    }

    /// Multiplies every count by `kept`.
    pub fn fade(&mut self, kept: f32) {
        self.0 = self.0.map(|count| count * kept);
    }

    /// How many times there are.
    pub fn count(&self) -> f64 {
        self.count_over(0.0)
    }

    /// How many are above `ms` milliseconds.
    pub fn count_over(&self, ms: f64) -> f64 {
        let over = self.buckets().filter(|(time, _)| *time > ms);
        over.map(|(_, count)| count).sum()
    }

    /// The time in milliseconds that this `share` of them is within, if there are any.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let (rank, mut seen) = (self.count() * share, 0.0);
        let reached = self.buckets().find(|(_, count)| {
            seen += count;
            seen >= rank
        });
        reached.map(|(time, _)| time)
    }

    /// The middle and the count of each bucket that is not empty.
    fn buckets(&self) -> impl Iterator<Item = (f64, f64)> {
        let least_micros = |bucket: usize| {
            let shift = (bucket / 4).saturating_sub(1);
            ((bucket - 4 * shift) << shift) as f64 * f64::from(UNIT_MICROS)
        };
        self.used().map(move |(bucket, count)| {
            let middle = least_micros(bucket).midpoint(least_micros(bucket + 1));
            (middle / 1000.0, count.into())
        })
    }

    fn used(&self) -> impl Iterator<Item = (usize, f32)> {
        let buckets = self.0.iter().copied().enumerate();
        buckets.filter(|(_, count)| *count > 0.0)
    }
}

impl From<Latencies> for Vec<(usize, f32)> {
    fn from(latencies: Latencies) -> Self {
        latencies.used().collect()
    }
}

impl From<Vec<(usize, f32)>> for Latencies {
    fn from(used: Vec<(usize, f32)>) -> Self {
        let mut latencies = Self::default();
        for (bucket, count) in used {
            latencies.0[bucket.min(BUCKETS - 1)] += count;
        }
        latencies
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_within_an_eighth_and_survive_being_stored() {
        for micros in (5..28).flat_map(|bits| [1 << bits, (1 << bits) + (1 << (bits - 2)) - 1]) {
            let mut latencies = Latencies::default();
            for request in 0..100 {
                latencies.record(Duration::from_micros(if request < 98 { 0 } else { micros }));
            }
            let stored = serde_json::to_string(&latencies).unwrap();
            let latencies: Latencies = serde_json::from_str(&stored).unwrap();
            let error = latencies.quantile(0.99).unwrap() * 1000.0 / micros as f64 - 1.0;
            assert!(error.abs() < 0.1251, "{micros}: {error}");
            assert!(latencies.quantile(0.5).unwrap() < 0.01);
        }
    }
}
