//! The policy file, read and checked once. Code that holds a [`Policy`] can rely on its
//! references: every upstream that a route names exists, and no two routes tie.

mod advice;
mod breaker;
mod failure;
mod fallback;
mod limits;
mod list;
mod load;
mod locate;
mod logs;
mod operation;
mod overload;
mod pattern;
mod problem;
mod route;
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
    breaker::*, failure::*, fallback::*, limits::*, list::*, load::*, logs::*, operation::*,
    overload::*, pattern::*, problem::*, route::*, timeout::*, units::*, upstream::*, words::*,
};

/// A corelane policy.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("patternProperties" = { "^x-": { "description": "Free space for YAML anchors." } }))]
pub struct Policy {
    /// Where clients connect, with HTTP/1.1 or HTTP/2. Default: 127.0.0.1:8080.
    #[serde(default = "default_listen")]
    pub listen: Listen,
    /// Serve clients over TLS.
    pub tls: Option<Tls>,
    /// Proxies in front of the gateway whose `X-Forwarded-*` and `Forwarded` headers are believed.
    #[serde(default)]
    pub trusted_proxies: List<Network>,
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
    /// The services behind the gateway, by name.
    pub upstreams: BTreeMap<String, Upstream>,
    /// The routes, by name.
    pub routes: BTreeMap<String, Route>,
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
