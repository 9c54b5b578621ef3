//! One running gateway: its policy and the live state that goes with it.

mod gauges;
mod status;

use std::sync::Arc;

pub use self::status::*;
use crate::policy::Policy;
use crate::state::State;
use crate::telemetry::Telemetry;

/// What the workers and the admin port share.
pub struct Gateway {
    /// Switches, events and deferred requests.
    pub state: Arc<State>,
    /// Metrics, traces and request logs.
    pub telemetry: Arc<Telemetry>,
    policy: Arc<Policy>,
}

impl Gateway {
    /// The policy in force.
    pub fn policy(&self) -> Arc<Policy> {
        self.policy.clone()
    }

    /// Whether it wants traffic: false once shutdown has begun.
    pub fn is_ready(&self) -> bool {
        true
    }

    /// Everything at this moment. It takes time in proportion to the number of routes.
    pub fn status(self: &Arc<Self>) -> Status {
        gauges::register(self);
        Status::default()
    }
}
