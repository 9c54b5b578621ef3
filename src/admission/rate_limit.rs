//! Rate limits: governor's algorithm over a table of callers that cannot outgrow its bound.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use dashmap::{DashMap, Entry};
use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::StateStore;
use governor::{Quota, RateLimiter};

/// Callers that find the table full share this many limits, so a flood of made-up keys neither
/// grows it nor escapes being limited.
const SHARED_LIMITS: u64 = 1024;

/// The state of one rate limit.
pub struct Limiter {
    period: Duration,
    count: NonZeroU32,
    burst: NonZeroU32,
    epoch: Instant,
    table: Arc<CallerTable>,
    /// The number of replicas and the limiter for that, which is replaced when the number changes.
    /// A rate of more than one a nanosecond has none.
    share: ArcSwap<(u32, Option<KeyedLimiter>)>,
}

type KeyedLimiter = RateLimiter<u64, SharedTable, GivenTime, NoOpMiddleware<Nanos>>;

struct CallerTable {
    max_keys: usize,
    /// For each caller, the time at which its burst will be whole again.
    callers: DashMap<u64, Nanos>,
    tracked: AtomicUsize,
    shared: DashMap<u64, Nanos>,
    /// The second, counted from the epoch, in which callers were last forgotten.
    pruned: AtomicU64,
}

struct SharedTable(Arc<CallerTable>);

/// The latest time that a check has been given, in nanoseconds from the epoch.
#[derive(Default)]
struct GivenTime(AtomicU64);

impl Limiter {
    /// A limit of `count` requests in each `period`, whose burst is whole.
    pub fn new(
        (count, period): (NonZeroU32, Duration),
        burst: Option<NonZeroU32>,
        max_keys: usize,
        now: Instant,
    ) -> Self {
        let table = CallerTable {
            max_keys,
            callers: DashMap::with_shard_amount(8),
            tracked: AtomicUsize::new(0),
            shared: DashMap::with_shard_amount(2),
            pruned: AtomicU64::new(u64::MAX),
        };
        Self {
            period,
            count,
            burst: burst.unwrap_or(count),
            epoch: now,
            table: Arc::new(table),
            share: ArcSwap::from_pointee((0, None)),
        }
    }

    /// Admits a request by the caller with this hash, or says how long it should wait. The limit
    /// is divided among `replicas`, which may differ from call to call.
    pub fn check(&self, caller: u64, replicas: u32, now: Instant) -> Result<(), Duration> {
        let elapsed = now.saturating_duration_since(self.epoch);
        self.table.make_room(elapsed);
        let replicas = NonZeroU32::new(replicas).unwrap_or(NonZeroU32::MIN);
        if self.share.load().0 != replicas.get() {
            self.share
                .store(Arc::new((replicas.get(), self.divided(replicas))));
        }
        let Some(limiter) = &self.share.load().1 else {
            return Ok(());
        };
        limiter
            .clock()
            .0
            .fetch_max(Nanos::from(elapsed).as_u64(), Relaxed);
        (limiter.check_key(&caller)).map_err(|refusal| refusal.wait_time_from(elapsed.into()))
    }

    /// governor counts from the time at which it is built. A new clock reads zero, so the times in
    /// the table stay good.
    fn divided(&self, replicas: NonZeroU32) -> Option<KeyedLimiter> {
        let quota = Quota::with_period(self.period * replicas.get() / self.count.get())?;
        let quota = quota.allow_burst(self.burst.div_ceil(replicas));
        Some(RateLimiter::new(
            quota,
            SharedTable(self.table.clone()),
            GivenTime::default(),
        ))
    }
}

impl CallerTable {
    /// A caller whose burst is whole is the same as an unknown one. A full table is searched for
    /// those at most once a second.
    fn make_room(&self, elapsed: Duration) {
        if self.tracked.load(Relaxed) >= self.max_keys
            && self.pruned.swap(elapsed.as_secs(), Relaxed) != elapsed.as_secs()
        {
            self.callers
                .retain(|_, whole_at| *whole_at > Nanos::from(elapsed));
            self.tracked.store(self.callers.len(), Relaxed);
        }
    }
}

impl Clock for GivenTime {
    type Instant = Nanos;

    fn now(&self) -> Nanos {
        Nanos::new(self.0.load(Relaxed))
    }
}

impl StateStore for SharedTable {
    type Key = u64;

    fn measure_and_replace<T, F, E>(&self, caller: &u64, decide: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let table = &self.0;
        let entry = match table.callers.entry(*caller) {
            Entry::Vacant(_) if table.tracked.load(Relaxed) >= table.max_keys => {
                table.shared.entry(caller % SHARED_LIMITS)
            }
            new @ Entry::Vacant(_) => {
                table.tracked.fetch_add(1, Relaxed);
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
        let (epoch, rate): (_, crate::policy::Rate) = (crate::clock::now(), rate.parse().unwrap());
        let limiter = Limiter::new(
            (rate.count, rate.period),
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
        assert_eq!((admitted, limiter.table.callers.len()), (100 + 1024, 100));
        assert!(limiter.check(0, 1, at(6000)).is_err());
        assert_eq!(limiter.check(70_000, 1, at(120_000)), Ok(()));
        assert_eq!(limiter.table.callers.len(), 1);
    }
}
