//! What the operator may tell the overload controller. It needs none of it.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Percent, Policy, Problem, Text, Time};

/// Ceilings for one replica. Crossing one sheds auxiliary traffic, whether or not that helps.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct System {
    /// The share in use of the CPU that the gateway may use: its cgroup's quota, else the machine.
    pub cpu: Option<Percent>,
    /// The machine's one-minute load average per core.
    pub load: Option<f64>,
    /// The mean upstream response time over the last second.
    pub rt: Option<Time>,
    /// Requests in flight.
    pub in_flight: Option<NonZeroU32>,
    /// Requests admitted a second.
    pub rps: Option<NonZeroU32>,
}

/// How a service reports its own load.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Load {
    /// A Prometheus endpoint to read.
    pub scrape: Option<Text>,
    /// The reported utilisation above which auxiliary traffic is shed. Default: 90%.
    pub max_utilization: Percent,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            scrape: None,
            max_utilization: Percent(90.0),
        }
    }
}

pub(super) fn problems(policy: &Policy) -> Vec<Problem> {
    let mut problems = Vec::new();
    if policy
        .system
        .load
        .is_some_and(|load| load.is_nan() || load <= 0.0)
    {
        problems.push(Problem::new(["system", "load"], "must be above 0"));
    }
    problems
}
