//! An upstream: a service, its servers and how to reach them.

use std::path::PathBuf;

use foldhash::{HashMap, HashSet};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Bulkhead, Health, Host, List, Load, Origin, Server, Text, Time};

/// A service behind the gateway.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upstream {
    /// Its servers. A name stands for every address that it resolves to.
    pub servers: List<Server>,
    /// Asks each server whether it is ready: a path such as `/ready`, or the longer form.
    pub health: Option<Health>,
    /// Keeps each caller on one server while that is well, alike on every replica.
    #[serde(default)]
    pub sticky: bool,
    /// Default: HTTP/1.1, but over TLS, HTTP/2 for gRPC.
    pub protocol: Option<Protocol>,
    /// The `Host` header to send. Default: the client's.
    pub host: Option<Host>,
    /// How to verify `https` servers, and how to identify the gateway to them.
    #[serde(default)]
    pub tls: UpstreamTls,
    /// How long to wait for a connection before trying the next server. Default: 2s.
    #[serde(default = "default_connect_timeout")]
    pub connect_timeout: Time,
    /// A cap on requests in flight. Core requests count towards it and are never held by it.
    pub bulkhead: Option<Bulkhead>,
    /// Names of what it relies on, such as a database. `check` warns of a fallback that shares one.
    #[serde(default)]
    pub depends_on: List<Text>,
    /// How the service reports its own load.
    #[serde(default)]
    pub load: Load,
}

impl Upstream {
    /// The URLs of its servers, each once.
    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        let (urls, mut seen) = (self.servers.iter().map(|it| &it.url), HashSet::default());
        urls.filter(move |url| seen.insert(*url))
    }

    /// The weight of each URL, if any server has one or is repeated. Repeats add up.
    pub fn weights(&self) -> Option<HashMap<&Origin, u32>> {
        let mut weights = HashMap::<_, u32>::default();
        for server in self.servers.iter() {
            let sum = weights.entry(&server.url).or_default();
            *sum = sum.saturating_add(server.weight.unwrap_or(1));
        }
        let weighted = self.servers.iter().any(|server| server.weight.is_some());
        (weighted || weights.len() < self.servers.len()).then_some(weights)
    }

    /// Whether a connection that was made for `other` would do for it.
    pub fn connects_like(&self, other: &Self) -> bool {
        (self.protocol, &self.host, &self.tls) == (other.protocol, &other.host, &other.tls)
    }
}

fn default_connect_timeout() -> Time {
    Time::secs(2)
}

/// The version of HTTP that an upstream speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// HTTP/1.1.
    Http1,
    /// HTTP/2, which gRPC needs.
    Http2,
}

/// TLS towards an upstream. Certificates are always verified.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpstreamTls {
    /// A PEM file of the authorities to trust. Default: the system's.
    pub ca: Option<PathBuf>,
    /// A PEM certificate chain that identifies the gateway, for mTLS.
    pub cert: Option<PathBuf>,
    /// Its PEM private key.
    pub key: Option<PathBuf>,
    /// The name that the server's certificate must hold. Default: the name in the server's URL;
    /// for an address, `host` if that is set.
    pub server_name: Option<Host>,
}

/// The certificate of a listener. The files are read again when they change.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// A PEM certificate chain.
    pub cert: PathBuf,
    /// Its PEM private key.
    pub key: PathBuf,
}
