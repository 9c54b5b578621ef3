//! Rate limits: governor's algorithm over a table of callers that cannot outgrow its bound.

use std::cell::Cell;
use std::num::NonZeroU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use dashmap::{DashMap, Entry};
use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::StateStore;
use governor::{Quota, RateLimiter};

use crate::policy::Rate;

/// Callers that find the table full share this many limits, so a flood of made-up keys neither
/// grows it nor escapes being limited.
const SHARED_LIMITS: u64 = 1024;

/// The state of one rate limit.
pub struct Limiter {
    rate: Rate,
    burst: NonZeroU32,
    max_keys: usize,
    epoch: Instant,
    /// For each caller, the time at which its burst will be whole again.
    callers: DashMap<u64, Nanos>,
    tracked: AtomicUsize,
    shared: DashMap<u64, Nanos>,
    /// The second, counted from the epoch, in which callers were last forgotten.
    pruned: AtomicU64,
}

impl Limiter {
    /// A limit whose burst is whole.
    pub fn new(rate: Rate, burst: Option<NonZeroU32>, max_keys: usize, now: Instant) -> Self {
        Self {
            rate,
            burst: burst.unwrap_or(rate.count),
            max_keys,
            epoch: now,
            callers: DashMap::with_shard_amount(8),
            tracked: AtomicUsize::new(0),
            shared: DashMap::with_shard_amount(2),
            pruned: AtomicU64::new(u64::MAX),
        }
    }

    /// Admits a request by the caller with this hash, or says how long it should wait. The limit
    /// is divided among `replicas`, which may differ from call to call.
    pub fn check(&self, caller: u64, replicas: u32, now: Instant) -> Result<(), Duration> {
        let elapsed = now.saturating_duration_since(self.epoch);
        if self.tracked.load(Relaxed) >= self.max_keys {
            self.forget_idle_callers(elapsed);
        }
        let replicas = NonZeroU32::new(replicas).unwrap_or(NonZeroU32::MIN);
        let interval = self.rate.period * replicas.get() / self.rate.count.get();
        // An interval under a nanosecond limits nothing.
        let Some(quota) = Quota::with_period(interval) else {
            return Ok(());
        };
        // governor takes its epoch from the clock when it is built, and holds no state of its own.
        let clock = Cell::new(Nanos::new(0));
        let quota = quota.allow_burst(self.burst.div_ceil(replicas));
        let limiter =
            RateLimiter::<_, _, _, NoOpMiddleware<Nanos>>::new(quota, self, Given(&clock));
        clock.set(elapsed.into());
        let verdict = limiter.check_key(&caller);
        verdict.map_err(|refusal| refusal.wait_time_from(clock.get()))
    }

    /// A caller whose burst is whole is the same as an unknown one. At most once a second.
    fn forget_idle_callers(&self, elapsed: Duration) {
        if self.pruned.swap(elapsed.as_secs(), Relaxed) != elapsed.as_secs() {
            self.callers
                .retain(|_, whole_at| *whole_at > Nanos::from(elapsed));
            self.tracked.store(self.callers.len(), Relaxed);
        }
    }
}

struct Given<'a>(&'a Cell<Nanos>);

impl Clock for Given<'_> {
    type Instant = Nanos;

    fn now(&self) -> Nanos {
        self.0.get()
    }
}

impl StateStore for &Limiter {
    type Key = u64;

    fn measure_and_replace<T, F, E>(&self, caller: &u64, decide: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let entry = match self.callers.entry(*caller) {
            Entry::Vacant(_) if self.tracked.load(Relaxed) >= self.max_keys => {
                self.shared.entry(caller % SHARED_LIMITS)
            }
            new @ Entry::Vacant(_) => {
                self.tracked.fetch_add(1, Relaxed);
                new
            }
            known @ Entry::Occupied(_) => known,
        };
        let (verdict, state) = decide(match &entry {
            Entry::Occupied(known) => Some(*known.get()),
            Entry::Vacant(_) => None,
        })?;
        entry.insert(state);
        Ok(verdict)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limiter(rate: &str, burst: u32, max_keys: usize) -> (Limiter, impl Fn(u64) -> Instant) {
        let epoch = crate::clock::now();
        let limiter = Limiter::new(
            rate.parse().unwrap(),
            NonZeroU32::new(burst),
            max_keys,
            epoch,
        );
        (limiter, move |ms| epoch + Duration::from_millis(ms))
    }

    #[test]
    fn a_burst_passes_and_then_the_rate_holds() {
        let (limiter, at) = limiter("10/s", 3, 10);
        let admitted = |ms| {
            (0..20)
                .filter(|_| limiter.check(1, 1, at(ms)).is_ok())
                .count()
        };
        assert_eq!([0, 99, 100, 350, 60_000].map(admitted), [3, 0, 1, 2, 3]);
        assert_eq!(
            limiter.check(1, 1, at(60_040)),
            Err(Duration::from_millis(60))
        );
        assert_eq!(limiter.check(2, 1, at(60_040)), Ok(()));
    }

    #[test]
    fn replicas_divide_the_rate_and_a_change_refills_nothing() {
        let (limiter, at) = limiter("30/s", 30, 10);
        let admitted = |ms, replicas| {
            (0..99)
                .filter(|_| limiter.check(0, replicas, at(ms)).is_ok())
                .count()
        };
        assert_eq!(
            [admitted(0, 3), admitted(0, 2), admitted(5000, 2)],
            [10, 0, 15]
        );
    }

    #[test]
    fn a_flood_of_keys_neither_grows_the_table_nor_frees_a_known_caller() {
        let (limiter, at) = limiter("1/m", 1, 100);
        let admitted = (0..50_000)
            .filter(|&key| limiter.check(key, 1, at(key / 10)).is_ok())
            .count();
        assert_eq!((admitted, limiter.callers.len()), (100 + 1024, 100));
        assert!(limiter.check(0, 1, at(6000)).is_err());
        assert_eq!(limiter.check(70_000, 1, at(120_000)), Ok(()));
        assert_eq!(limiter.callers.len(), 1);
    }
}
