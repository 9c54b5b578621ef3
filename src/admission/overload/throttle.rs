//! A token bucket that serves priorities in order without a queue.
//!
//! Each priority may run the bucket deeper into debt than those below it, so while a higher one
//! wants the whole rate, the lower ones never find a token.

use super::episodes::QUIET;
use super::{NEVER, RANKS, Rank, Seconds};

/// The debt between two priorities is this share of the bucket, and at least a second's rate up to
/// this many requests.
const STEP_SHARE: f64 = 0.1;
const STEP_REQUESTS: f64 = 8.0;
/// The deepest debt, in steps: that of the highest auxiliary rank.
const DEEPEST: f64 = 3.0;

#[derive(Clone, Debug)]
pub(super) struct Throttle {
    rate: f64,
    /// The bucket holds this much time's worth of the rate.
    burst: Seconds,
    tokens: f64,
    filled_at: Seconds,
    /// When each auxiliary priority last asked.
    asked_at: [Seconds; RANKS],
    pub(super) refused_at: Seconds,
}

impl Throttle {
    /// A full bucket.
    pub(super) fn new(rate: f64, burst: Seconds, now: Seconds) -> Self {
        Self {
            rate,
            burst,
            tokens: rate * burst,
            filled_at: now,
            asked_at: [NEVER; RANKS],
            refused_at: NEVER,
        }
    }

    pub(super) fn rate(&self) -> f64 {
        self.rate
    }

    pub(super) fn set_rate(&mut self, rate: f64, now: Seconds) {
        self.fill(1.0, now);
        self.rate = rate;
    }

    /// Whether a request that costs `cost` tokens may pass. It takes none.
    pub(super) fn allows(&mut self, rank: Rank, cost: f64, now: Seconds) -> bool {
        if rank == Rank::Core {
            return true;
        }
        self.fill(cost, now);
        self.asked_at[rank as usize] = now;
        let below = self.asked_at[..rank as usize].iter();
        let steps = below.filter(|asked| now - **asked < QUIET).count();
        let allowed = self.tokens + steps as f64 * self.step(cost) >= cost;
        if !allowed {
            self.refused_at = now;
        }
        allowed
    }

    /// Takes tokens, even if there are none. The debt is bounded, so that it is soon paid off.
    pub(super) fn take(&mut self, cost: f64, now: Seconds) {
        self.fill(cost, now);
        self.tokens = self
            .tokens
            .min((self.tokens - cost).max(-DEEPEST * self.step(cost)));
    }

    pub(super) fn admit(&mut self, rank: Rank, cost: f64, now: Seconds) -> bool {
        let allowed = self.allows(rank, cost, now);
        if allowed {
            self.take(cost, now);
        }
        allowed
    }

    /// The debt that separates two priorities: enough for the higher one's chance bursts.
    fn step(&self, cost: f64) -> f64 {
        (STEP_SHARE * self.rate * self.burst).max(self.rate.clamp(cost, STEP_REQUESTS * cost))
    }

    fn fill(&mut self, cost: f64, now: Seconds) {
        let earned = self.rate * (now - self.filled_at).max(0.0);
        self.tokens = (self.tokens + earned).min((self.rate * self.burst).max(cost));
        self.filled_at = self.filled_at.max(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_priority_that_wants_the_whole_rate_gets_it_and_core_passes_regardless() {
        let (mut throttle, mut passed) = (Throttle::new(100.0, 0.25, 0.0), [0; RANKS]);
        for step in 0..2000 {
            let now = f64::from(step) / 200.0;
            for rank in [Rank::Low, Rank::High] {
                passed[rank as usize] += u32::from(throttle.admit(rank, 1.0, now) && now >= 1.0);
            }
            assert!(throttle.allows(Rank::Core, 1.0, now));
        }
        assert_eq!(passed[Rank::Low as usize], 0);
        assert!(passed[Rank::High as usize].abs_diff(900) <= 1, "{passed:?}");
    }
}
