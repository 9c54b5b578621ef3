//! The policy file, read and checked once. Code that holds a [`Policy`] can rely on its
//! references: every upstream that a route names exists, and no two routes tie.

mod advice;
mod breaker;
mod conditions;
mod edits;
mod expectation;
mod failure;
mod fallback;
mod limits;
mod list;
mod load;
mod locate;
mod logs;
mod mixed;
mod operation;
mod overload;
mod pattern;
mod placeholders;
mod problem;
mod responder;
mod route;
mod server;
mod shape;
mod ties;
mod timeout;
mod units;
mod upstream;
mod validate;
mod words;

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

pub use self::{
    breaker::*,
    conditions::*,
    edits::*,
    expectation::*,
    failure::*,
    fallback::*,
    limits::*,
    list::*,
    load::*,
    logs::*,
    mixed::*,
    operation::*,
    overload::*,
    pattern::*,
    placeholders::*,
    problem::*,
    responder::*,
    route::*,
    server::{Health, HealthCheck, HealthPath, Server, WeightedServer},
    timeout::*,
    units::*,
    upstream::*,
    words::*,
};

/// A corelane policy.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("patternProperties" = { "^x-": { "description": "Free space for YAML anchors." } }))]
pub struct Policy {
    /// Where clients connect, with HTTP/1.1 or HTTP/2. Default: 127.0.0.1:8080.
    #[serde(default = "default_listen")]
    pub listen: Listen,
    /// Serve clients over TLS. Of several certificates, the name that a client asks for chooses;
    /// the first is the default.
    pub tls: Option<List<Tls>>,
    /// A second port, which only redirects to HTTPS.
    pub redirect_http: Option<Listen>,
    /// Every connection comes from one of `trusted_proxies`, and starts with a PROXY header.
    #[serde(default)]
    pub proxy_protocol: bool,
    /// Proxies in front of the gateway whose `X-Forwarded-*` and `Forwarded` headers are believed.
    #[serde(default)]
    pub trusted_proxies: List<Network>,
    /// Who a request is from, on routes that do not say. Default: the client's address.
    pub caller: Option<Per>,
    /// Adds a signed entry to `baggage`, so that the calls made for a request are ordered by where
    /// it began.
    #[serde(default)]
    pub propagate_priority: bool,
    /// The port for probes, metrics, the API and the console.
    #[serde(default)]
    pub admin: Admin,
    /// Where switches, events and deferred requests are kept. Default: the user's state directory.
    pub state_dir: Option<PathBuf>,
    /// Threads that serve clients. Default: the cores that this process may use.
    #[schemars(range(max = 1024))]
    pub workers: Option<NonZeroU16>,
    /// What happens on SIGTERM.
    #[serde(default)]
    pub shutdown: Shutdown,
    /// Share switches, events and deferred requests among replicas.
    pub cluster: Option<Cluster>,
    /// Which web pages may read the gateway's own answers. Default: none.
    #[serde(default)]
    pub cors: Cors,
    /// Optional ceilings for one replica.
    #[serde(default)]
    pub system: System,
    /// The mode of routes that do not set their own. Default: enforce.
    #[serde(default)]
    pub mode: Mode,
    /// Bounds on what clients can make the gateway hold.
    #[serde(default)]
    pub limits: Limits,
    /// The queue behind the `defer` fallback.
    #[serde(default)]
    pub deferred: Deferred,
    /// Optional logs of requests.
    #[serde(default)]
    pub logs: Logs,
    /// Changes to the headers of every request that goes to an upstream.
    #[serde(default)]
    pub request_headers: HeaderEdits,
    /// Changes to the headers of every answer.
    #[serde(default)]
    pub response_headers: HeaderEdits,
    /// The services behind the gateway, by name.
    pub upstreams: BTreeMap<String, Upstream>,
    /// The routes, by name.
    #[schemars(schema_with = "responder::routes_schema")]
    pub routes: BTreeMap<String, Route>,
    /// Those of the file's routes that have `respond`. They are not in `routes`.
    #[serde(skip)]
    pub responders: BTreeMap<String, Responder>,
    /// Requests such as "POST /orders/7:pay", each with the class that it must get.
    #[serde(default)]
    pub expect: BTreeMap<String, Expected>,
    /// The sale-day plan, mildest first.
    #[serde(default)]
    pub levels: Vec<Level>,
    /// The folder of the policy file.
    #[serde(skip)]
    folder: PathBuf,
}

fn default_listen() -> Listen {
    Listen::loopback(8080)
}

/// What happens on SIGTERM.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Shutdown {
    /// How long to keep serving while reporting not ready. Default: 0s.
    pub delay: Time,
    /// How long requests in flight then have to finish. Default: 30s.
    pub timeout: Time,
}

impl Default for Shutdown {
    fn default() -> Self {
        Self {
            delay: Time::secs(0),
            timeout: Time::secs(30),
        }
    }
}

impl Policy {
    /// Where a path in the policy leads. A relative one starts at the policy's own folder, and
    /// `~` is the user's home.
    pub fn path(&self, written: &Path) -> PathBuf {
        let in_home = written.strip_prefix("~").ok();
        let in_home = in_home.and_then(|rest| Some(dirs::home_dir()?.join(rest)));
        in_home.unwrap_or_else(|| self.folder.join(written))
    }

    /// The name and the conditions of every route: `routes`, and then `responders`.
    pub fn matches(&self) -> impl Iterator<Item = (&str, &Match)> {
        let forwarded = self.routes.iter().map(|(name, it)| (&**name, &it.matches));
        forwarded.chain(
            self.responders
                .iter()
                .map(|(name, it)| (&**name, &it.matches)),
        )
    }

    /// The request headers that choose a route, name a caller or key a rate limit.
    pub fn deciding_headers(&self) -> impl Iterator<Item = &Header> {
        let keys = self.routes.values().flat_map(|route| {
            let limit = route.rate_limit.as_ref().map(|limit| &limit.per);
            route.caller.iter().chain(limit)
        });
        let keyed = keys.chain(&self.caller).filter_map(|per| match per {
            Per::Header(name) => Some(name),
            _ => None,
        });
        keyed.chain(self.matches().flat_map(|(_, it)| it.headers.keys()))
    }

    /// The mode that applies to a route.
    pub fn mode_of(&self, route: &Route) -> Mode {
        route.mode.unwrap_or(self.mode)
    }

    /// Every switch, with the routes that it turns off.
    pub fn switches(&self) -> BTreeMap<&str, Vec<&str>> {
        let mut switches = BTreeMap::<_, Vec<_>>::new();
        for (name, route) in &self.routes {
            if let Some(switch) = route.effective_switch(name) {
                switches.entry(switch).or_default().push(name.as_str());
            }
        }
        switches
    }

    /// The JSON Schema of the file, for editors.
    pub fn schema() -> schemars::Schema {
        let settings = schemars::generate::SchemaSettings::draft07();
        settings.into_generator().into_root_schema_for::<Self>()
    }
}
