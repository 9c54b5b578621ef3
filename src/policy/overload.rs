//! What the operator may tell the overload controller. It needs none of it.

use std::num::NonZeroU32;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::units::scalar;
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
    /// A Prometheus endpoint to read every second, such as `http://shop:8080/actuator/prometheus`.
    pub scrape: Option<MetricsUrl>,
    /// The gauge there that holds the utilisation, from 0 to 1. Default: Spring Boot's.
    pub metric: Option<Text>,
    /// The reported utilisation above which auxiliary traffic is shed. Default: 90%.
    pub max_utilization: Percent,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            scrape: None,
            metric: None,
            max_utilization: Percent(90.0),
        }
    }
}

/// The address of a metrics page.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MetricsUrl(pub url::Url);
scalar!(
    MetricsUrl,
    "a URL such as http://shop:8080/actuator/prometheus"
);

impl FromStr for MetricsUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // The text is not repeated, since it may hold a password.
        let url = url::Url::parse(text).ok();
        url.filter(|url| matches!(url.scheme(), "http" | "https"))
            .map(Self)
            .ok_or("this is not a whole URL such as http://shop:8080/actuator/prometheus")
    }
}

pub(super) fn problems(policy: &Policy) -> Vec<Problem> {
    let mut problems = Vec::new();
    let system = &policy.system;
    for (key, ceiling) in [
        ("cpu", system.cpu.map(Percent::ratio)),
        ("load", system.load),
        ("rt", system.rt.map(|time| time.0.as_secs_f64())),
    ] {
        if ceiling.is_some_and(|ceiling| !(ceiling.is_finite() && ceiling > 0.0)) {
            let message = "must be above 0; leave it out for no ceiling";
            problems.push(Problem::new(["system", key], message));
        }
    }
    for (name, upstream) in &policy.upstreams {
        let mut problem = |key, message| {
            problems.push(Problem::new(["upstreams", name, "load", key], message));
        };
        let load = &upstream.load;
        if load.max_utilization.0 <= 0.0 {
            problem("max_utilization", "must be above 0%");
        }
        let in_a_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | ':');
        match &load.metric {
            Some(_) if load.scrape.is_none() => problem("metric", "needs `scrape` beside it"),
            Some(metric) if metric.is_empty() || !metric.chars().all(in_a_name) => {
                problem("metric", "must be a metric's name, without labels");
            }
            _ => {}
        }
    }
    problems
}

#[cfg(test)]
mod tests {
    use crate::policy::Source;

    #[test]
    fn a_setting_that_could_only_misfire_is_an_error() {
        for (system, load, complaint) in [
            ("cpu: 0%", "", "above 0"),
            ("load: -1", "", "above 0"),
            ("rt: 0s", "", "above 0"),
            ("", "max_utilization: 0%", "above 0%"),
            ("", "scrape: /actuator/prometheus", "whole URL"),
            ("", "scrape: 'shop:8080/metrics'", "whole URL"),
            ("", "metric: pool_usage", "needs `scrape`"),
            (
                "",
                "scrape: 'http://shop/m', metric: 'a{b}'",
                "without labels",
            ),
        ] {
            let text = format!(
                "system: {{ {system} }}\n\
                 upstreams: {{ shop: {{ servers: 'http://shop', load: {{ {load} }} }} }}\n\
                 routes: {{ pay: {{ match: {{ path: /pay }}, upstream: shop, class: core }} }}\n"
            );
            let error = Source::new("policy.yaml", text).policy().unwrap_err();
            assert!(error.to_string().contains(complaint), "{error}");
        }
    }
}
