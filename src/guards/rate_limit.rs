//! A route's rate limit: who the caller is, and how many replicas share the rate.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::request::Parts;

use super::caller::{key, network};
use crate::admission::rate_limit::Limiter;
use crate::policy::{self, Limits, Scope};

/// The rate limit of one route.
pub struct RateLimit {
    spec: policy::RateLimit,
    max_keys: usize,
    limiter: Limiter,
    /// Only hashes are kept, so a key has a fixed size and a token does not linger in memory.
    hasher: RandomState,
}

impl RateLimit {
    /// The limit that `spec` describes. An unchanged one carries over from `previous`.
    pub fn new(
        spec: &policy::RateLimit,
        limits: &Limits,
        previous: Option<&Arc<Self>>,
        now: Instant,
    ) -> Arc<Self> {
        let max_keys = limits.rate_limit_keys.get() as usize;
        let unchanged = previous.filter(|old| old.spec == *spec && old.max_keys == max_keys);
        unchanged.cloned().unwrap_or_else(|| {
            Arc::new(Self {
                spec: spec.clone(),
                max_keys,
                limiter: Limiter::new(
                    (spec.rate.count, spec.rate.period),
                    spec.burst,
                    max_keys,
                    now,
                ),
                hasher: RandomState::new(),
            })
        })
    }

    /// Admits a request, or says how long its caller should wait.
    pub fn check(
        &self,
        head: &Parts,
        client: IpAddr,
        replicas: u32,
        now: Instant,
    ) -> Result<(), Duration> {
        let replicas = if self.spec.scope == Scope::Cluster {
            replicas
        } else {
            1
        };
        let caller = key(&self.spec.per, head, &self.hasher)
            .unwrap_or_else(|| self.hasher.hash_one(network(client)));
        self.limiter.check(caller, replicas, now)
    }
}
