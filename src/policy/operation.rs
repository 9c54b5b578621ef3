//! How the gateway is operated: the admin port, replicas, the sale-day plan and the deferred queue.

use std::collections::BTreeSet;
use std::fmt;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::problem::{MAX_NAME, why_no_name};
use super::units::scalar;
use super::{Class, List, Listen, Policy, Problem, Rate, Size, Text, Time, Tls};

/// What `corelane level` takes to mean no level.
pub const NO_LEVEL: &str = "none";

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
pub struct Cluster {
    /// The server. Its password can be in the URL or in `CORELANE_REDIS_PASSWORD`.
    pub redis: RedisUrl,
    /// Keeps clusters apart on one server. Default: default.
    #[serde(default = "default_cluster")]
    pub name: Text,
    /// A PEM file of the authorities to trust for `rediss://`. Default: the system's.
    pub ca: Option<PathBuf>,
}

fn default_cluster() -> Text {
    Text("default".into())
}

/// Where Redis is. It prints without its credentials, and errors never quote it.
#[derive(Clone, PartialEq, Eq)]
pub struct RedisUrl(Url);
scalar!(RedisUrl, "a URL such as redis://127.0.0.1:6379");

impl RedisUrl {
    /// The whole URL, password included.
    pub fn expose(&self) -> &str {
        self.0.as_str()
    }

    fn is_tls(&self) -> bool {
        self.0.scheme() == "rediss"
    }
}

impl FromStr for RedisUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let sound = |url: &Url| {
            let database = url.path().trim_start_matches('/');
            matches!(url.scheme(), "redis" | "rediss")
                && url.host().is_some()
                && database.bytes().all(|byte| byte.is_ascii_digit())
                && url.query().or(url.fragment()).is_none()
        };
        Url::parse(text).ok().filter(sound).map(Self).ok_or(
            "write it as redis://HOST:6379, or rediss:// for TLS; a password with punctuation \
             must be percent-encoded, or be given in CORELANE_REDIS_PASSWORD",
        )
    }
}

impl fmt::Display for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let place = &self.0[url::Position::BeforeHost..];
        write!(f, "{}://{place}", self.0.scheme())
    }
}

impl fmt::Debug for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The queue behind the `defer` fallback.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Deferred {
    /// The most that waiting and dead requests may take up. Default: 1GiB.
    pub max_size: Size,
    /// How long a request waits before it goes to the dead list. Default: 24h.
    pub max_age: Time,
    /// The pace of delivery for each route, over all replicas. Default: 50/s.
    pub rate: Rate,
    /// Deliveries under way at once, for each route and replica. Default: 16.
    pub max_in_flight: NonZeroU16,
}

impl Default for Deferred {
    fn default() -> Self {
        Self {
            max_size: Size::mib(1024),
            max_age: Time::secs(24 * 3600),
            rate: Rate {
                count: const { NonZeroU32::new(50).unwrap() },
                period: Duration::from_secs(1),
            },
            max_in_flight: const { NonZeroU16::new(16).unwrap() },
        }
    }
}

/// One step of the sale-day plan. It includes the steps above it.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Level {
    /// What `corelane level` calls it.
    pub name: Text,
    /// The switches that it turns off.
    pub disable: List<Text>,
}

impl Policy {
    /// Why `name` is not a switch, for one that is not.
    pub fn why_no_switch(&self, name: &str) -> String {
        if self.responders.contains_key(name) {
            return format!(
                "`{name}` is a route with `respond`, which no switch or level can turn off"
            );
        }
        let Some(route) = self.routes.get(name) else {
            return super::unknown("switch", name, self.switches().keys());
        };
        match (route.class, route.effective_switch(name)) {
            (Class::Auxiliary, Some(switch)) => {
                format!("`{name}` is a route, and its switch is called `{switch}`")
            }
            _ => format!("`{name}` is a core route, which no switch or level can turn off"),
        }
    }
}

pub(super) fn problems(policy: &Policy) -> Vec<Problem> {
    let mut problems = level_problems(policy);
    let mut require = |holds: bool, path: [&str; 2], message: &str| {
        if !holds {
            problems.push(Problem::new(path, message));
        }
    };
    let Deferred {
        max_size, max_age, ..
    } = policy.deferred;
    require(max_size.0 > 0, ["deferred", "max_size"], "must be above 0");
    let lasts = !max_age.0.is_zero();
    require(lasts, ["deferred", "max_age"], "must be above 0");
    if let Some(cluster) = &policy.cluster {
        let name = why_no_name(&cluster.name).is_none() && !cluster.name.contains(['{', '}']);
        let rule = format!("must be 1 to {MAX_NAME} characters, with no braces");
        require(name, ["cluster", "name"], &rule);
        let used = cluster.ca.is_none() || cluster.redis.is_tls();
        let rule = "needs `redis` to start with rediss://";
        require(used, ["cluster", "ca"], rule);
    }
    problems
}

fn level_problems(policy: &Policy) -> Vec<Problem> {
    let switches = policy.switches();
    let (mut problems, mut names) = (Vec::new(), BTreeSet::new());
    for (index, Level { name, disable }) in policy.levels.iter().enumerate() {
        let mut report = |key, message| {
            problems.push(Problem::new(["levels", &index.to_string(), key], message));
        };
        if let Some(rule) = why_no_name(name) {
            report("name", rule);
        } else if **name == *NO_LEVEL {
            report("name", "`none` means no level; choose another name".into());
        } else if !names.insert(name) {
            report("name", format!("two levels are called `{name}`"));
        }
        for switch in disable.iter().filter(|it| !switches.contains_key(&***it)) {
            report("disable", policy.why_no_switch(switch));
        }
    }
    problems
}

#[cfg(test)]
mod tests {
    use crate::policy::{Invalid, Policy, Source};

    fn read(more: &str) -> Result<Policy, Invalid> {
        let base = "
upstreams: { shop: { servers: 'http://127.0.0.1:1' } }
routes:
  pay: { match: { path: /pay }, upstream: shop, class: core }
  tips: { match: { path: /tips }, upstream: shop, class: auxiliary, switch: extras }
";
        Source::new("policy.yaml", format!("{base}{more}")).policy_with(&figment::Figment::new())
    }

    #[test]
    fn mistakes_in_the_plan_are_named() {
        for (levels, expected) in [
            ("{ name: a, disable: pay }", "`pay` is a core route"),
            (
                "{ name: a, disable: tips }",
                "its switch is called `extras`",
            ),
            ("{ name: a, disable: extra }", "did you mean `extras`"),
            ("{ name: none, disable: extras }", "means no level"),
            ("{ name: a, disable: [] }, { name: a, disable: [] }", "two"),
        ] {
            let error = read(&format!("levels: [{levels}]")).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
    }

    #[test]
    fn the_redis_password_is_never_printed() {
        for (url, valid) in [
            ("redis://user:hunter2@cache:6379/1", true),
            ("rediss://:hunter2@cache", true),
            ("redis://:hunter2/x@cache", false),
            ("redis://cache:1/hunter2@cache", false),
            ("redis://cache?password=hunter2", false),
            ("http://:hunter2@cache", false),
            ("hunter2@cache", false),
        ] {
            let policy = read(&format!("cluster: {{ redis: '{url}' }}"));
            assert_eq!(policy.is_ok(), valid, "{url}");
            assert!(!format!("{policy:?}").contains("hunter2"), "{url}");
        }
    }
}
