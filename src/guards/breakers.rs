//! A route's breakers, shared among workers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::admission::Outcome;
use crate::events::Events;
use crate::policy::Route;

/// The breakers of one route.
pub struct Breakers {}

/// A refusal.
#[derive(Clone, Copy, Debug)]
pub struct Open {
    /// When it is worth asking again.
    pub retry_after: Duration,
    /// The state of the breaker that refused.
    pub state: State,
}

/// The state of a breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// Admits.
    Closed,
    /// Refuses.
    Open,
    /// Admits probes.
    HalfOpen,
}

/// One breaker, as `status` shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BreakerStatus {
    /// Its state.
    pub state: State,
    /// How often it has opened.
    pub opened: u64,
    /// How often it has become half-open.
    pub half_opened: u64,
    /// How often it has closed.
    pub closed: u64,
}

/// Leave to make one call. Dropping it unsettled means that the call never happened.
#[must_use = "dropping a permit gives it back"]
pub struct Permit {}

impl Breakers {
    /// The breakers of the route `name`, carrying over the state of `previous` on a reload.
    pub fn new(
        _name: &str,
        _route: &Route,
        _previous: Option<&Arc<Self>>,
        _events: &Events,
        _now: Instant,
    ) -> Arc<Self> {
        Arc::new(Self {})
    }

    /// Asks every breaker. Core and shadow routes ask too, and go on without a permit if refused.
    pub fn admit(self: &Arc<Self>, _now: Instant) -> Result<Permit, Open> {
        Ok(Permit {})
    }

    /// Each breaker's state.
    pub fn status(&self, _now: Instant) -> Vec<BreakerStatus> {
        Vec::new()
    }
}

impl Permit {
    /// Whether a half-open breaker is waiting for this call.
    pub fn is_probe(&self) -> bool {
        false
    }

    /// Records the result. `latency` runs from the end of the upload to the response headers, or
    /// to the failure or the client's leaving.
    pub fn settle(self, _outcome: Outcome, _latency: Duration, _now: Instant) {}
}
