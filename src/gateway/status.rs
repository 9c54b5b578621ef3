//! The gateway at one moment: the body of `GET /api/v1/status`.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::snapshot::{Route, Step};
use super::{CertificateStatus, Gateway};
use crate::fallback::cache::CacheStatus;
pub use crate::guards::bulkhead::BulkheadStatus;
use crate::guards::{breakers::BreakerStatus, shedder};
use crate::policy::{Class, Mode, Priority};
use crate::reason::FallbackKind;
use crate::telemetry::Traffic;
use crate::{clock, state};

/// The gateway at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    /// The version of corelane.
    pub version: String,
    /// When it started.
    pub started: Timestamp,
    /// Whether it wants traffic.
    pub ready: bool,
    /// Open client connections.
    pub connections: usize,
    /// A private peer that is not in `trusted_proxies`, if such send most requests with
    /// forwarding headers.
    #[serde(default)]
    pub unlisted_proxy: Option<IpAddr>,
    /// The policy file.
    pub policy: PolicyStatus,
    /// The certificates that it presents.
    #[serde(default)]
    pub certificates: Vec<CertificateStatus>,
    /// Each route, by name.
    pub routes: Vec<RouteStatus>,
    /// Each upstream, by name.
    pub upstreams: Vec<UpstreamStatus>,
    /// The controller's limits and signals.
    pub overload: shedder::Report,
    /// Switches, the level, replicas and the deferred queue.
    #[serde(flatten)]
    pub state: state::Report,
}

/// How reading the policy has gone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PolicyStatus {
    /// The file.
    pub path: String,
    /// When the policy in force was read.
    pub loaded: Timestamp,
    /// Reloads that took effect.
    pub reloads: u64,
    /// Reloads that were rejected.
    pub failed_reloads: u64,
    /// Why the file as it now stands is not in force.
    pub error: Option<String>,
    /// Keys that have changed but take effect only after a restart.
    pub needs_restart: Vec<String>,
}

/// One route.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RouteStatus {
    /// Its name.
    pub name: String,
    /// Its class.
    pub class: Class,
    /// Its priority, if auxiliary.
    pub priority: Option<Priority>,
    /// Its upstream.
    pub upstream: String,
    /// Whether decisions are acted on.
    pub mode: Mode,
    /// Its switch, if auxiliary.
    pub switch: Option<String>,
    /// Whether a switch or the level has turned it off.
    pub switched_off: bool,
    /// Its requests.
    pub traffic: Traffic,
    /// Its breakers.
    pub breakers: Vec<BreakerStatus>,
    /// The default breakers of its endpoints, where they refuse some calls.
    #[serde(default)]
    pub endpoint_breakers: Vec<BreakerStatus>,
    /// Its bulkhead.
    pub bulkhead: Option<BulkheadStatus>,
    /// Its fallbacks, in order.
    pub fallbacks: Vec<FallbackKind>,
    /// Its cached fallback.
    pub cache: Option<CacheStatus>,
}

/// One upstream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UpstreamStatus {
    /// Its name.
    pub name: String,
    /// The addresses that it resolves to.
    pub servers: Vec<shedder::ServerStatus>,
    /// Its bulkhead.
    pub bulkhead: Option<BulkheadStatus>,
}

impl Gateway {
    /// Everything at this moment. It takes time in proportion to the number of routes.
    pub fn status(self: &Arc<Self>) -> Status {
        let snapshot = self.snapshot.load_full();
        let upstreams = snapshot
            .upstreams
            .iter()
            .map(|(name, backend)| UpstreamStatus {
                name: name.clone(),
                servers: backend.upstream.status(),
                bulkhead: backend.bulkhead.as_ref().map(|bulkhead| bulkhead.status()),
            });
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started: self.started,
            ready: self.is_ready(),
            connections: self.sockets.clients.used(),
            unlisted_proxy: (self.sightings.lock().unlisted()).filter(|peer| {
                !snapshot
                    .policy
                    .trusted_proxies
                    .iter()
                    .any(|it| it.0.contains(peer))
            }),
            policy: self.reloads.lock().clone(),
            certificates: snapshot.certificates.clone(),
            routes: snapshot.routes.iter().map(|route| route.status()).collect(),
            upstreams: upstreams.collect(),
            overload: self.shedder.report(),
            state: self.state.report(),
        }
    }
}

impl Route {
    fn status(&self) -> RouteStatus {
        RouteStatus {
            name: self.name.clone(),
            class: self.spec.class,
            priority: self.spec.effective_priority(),
            upstream: self.spec.upstream.0.clone(),
            mode: self.mode,
            switch: self.spec.effective_switch(&self.name).map(str::to_owned),
            switched_off: self.is_off(),
            traffic: self.meters.traffic(),
            breakers: self.target.breakers.status(clock::now()),
            endpoint_breakers: self.target.breakers.troubled(clock::now()),
            bulkhead: self.target.bulkheads[0]
                .as_ref()
                .map(|bulkhead| bulkhead.status()),
            fallbacks: self.fallbacks.iter().map(Step::kind).collect(),
            cache: self.cache().map(|cache| cache.status()),
        }
    }
}
