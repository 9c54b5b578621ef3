//! How the gateway is operated: the admin port, replicas, the sale-day plan and the deferred queue.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Class, List, Listen, Policy, Problem, Text, Tls};

/// The port for probes, metrics, the API and the console.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    /// Default: 127.0.0.1:9901.
    pub listen: Listen,
    /// Serve it over TLS.
    pub tls: Option<Tls>,
}

impl Default for Admin {
    fn default() -> Self {
        Self {
            listen: Listen::loopback(9901),
            tls: None,
        }
    }
}

/// Replicas of one name share state through Redis or Valkey.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cluster {}

/// The queue behind the `defer` fallback.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Deferred {}

/// One step of the sale-day plan. It includes the steps above it.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Level {
    /// What `corelane level` calls it.
    pub name: Text,
    /// The switches that it turns off.
    pub disable: List<Text>,
}

pub(super) fn problems(policy: &Policy) -> Vec<Problem> {
    let switches = policy.switches();
    let mut problems = Vec::new();
    for (index, level) in policy.levels.iter().enumerate() {
        for switch in level
            .disable
            .iter()
            .filter(|name| !switches.contains_key(&***name))
        {
            let message = match policy.routes.get(&**switch) {
                Some(route) if route.class == Class::Core => {
                    format!("`{switch}` is a core route, which no level can turn off")
                }
                _ => super::unknown("switch", switch, switches.keys()),
            };
            problems.push(Problem::new(
                ["levels", &index.to_string(), "disable"],
                message,
            ));
        }
    }
    problems
}
