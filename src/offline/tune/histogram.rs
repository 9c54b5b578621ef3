//! Durations counted in buckets 4% wide, so that percentiles need no list of calls.

use std::collections::BTreeMap;
use std::time::Duration;

/// Buckets between one power of two and the next.
const PER_DOUBLING: f64 = 16.0;

#[derive(Clone, Debug, Default)]
pub(super) struct Histogram {
    buckets: BTreeMap<u32, u64>,
    pub(super) count: u64,
    pub(super) longest: Duration,
}

impl Histogram {
    pub(super) fn add(&mut self, time: Duration) {
        let micros = (time.as_secs_f64() * 1e6).max(1.0);
        let bucket = crate::offline::whole((micros.log2() * PER_DOUBLING).ceil());
        *self.buckets.entry(bucket).or_default() += 1;
        self.count += 1;
        self.longest = self.longest.max(time);
    }

    /// The time within which this share of calls, from 0 to 1, lies.
    pub(super) fn quantile(&self, share: f64) -> Duration {
        let mut seen = 0;
        let reached = self.buckets.iter().find(|(_, count)| {
            seen += **count;
            seen as f64 >= share * self.count as f64
        });
        reached.map_or(self.longest, |(bucket, _)| top(*bucket).min(self.longest))
    }

    /// The share of calls that may be longer than `time`.
    pub(super) fn share_above(&self, time: Duration) -> f64 {
        let buckets = self.buckets.iter();
        let above = buckets.filter(|(bucket, _)| top(**bucket).min(self.longest) > time);
        above.map(|(_, count)| *count).sum::<u64>() as f64 / self.count.max(1) as f64
    }
}

fn top(bucket: u32) -> Duration {
    Duration::from_secs_f64((f64::from(bucket) / PER_DOUBLING).exp2() / 1e6)
}
