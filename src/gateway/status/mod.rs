//! The gateway at one moment: the body of `GET /api/v1/status`.

mod attention;
mod combine;
mod core;
mod refusals;
mod replicas;

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::attention::{Notice, Tone};
pub use self::core::CoreStatus;
pub use self::replicas::ReplicaScope;
pub(super) use self::replicas::{Gathered, answer_replicas};
use super::snapshot::Route;
use super::{CertificateStatus, Gateway};
use crate::events::timestamp;
use crate::fallback::cache::CacheStatus;
use crate::findings::{CapacityStatus, RouteVerdict};
pub use crate::guards::bulkhead::BulkheadStatus;
use crate::guards::{breakers::BreakerStatus, shedder};
use crate::policy::{Class, Fallback, Mode, Network, Priority};
use crate::reason::FallbackKind;
use crate::telemetry::TrafficReport;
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
    /// The replicas whose traffic this is.
    pub counted: Vec<String>,
    /// The verdict on core traffic.
    pub core: CoreStatus,
    /// What needs attention, the worst first.
    pub notices: Vec<Notice>,
    /// Open client connections.
    pub connections: usize,
    /// A private peer that is not in `trusted_proxies`, if such send most requests with
    /// forwarding headers.
    pub unlisted_proxy: Option<IpAddr>,
    /// The policy file.
    pub policy: PolicyStatus,
    /// The certificates that it presents.
    pub certificates: Vec<CertificateStatus>,
    /// Each route, by name.
    pub routes: Vec<RouteStatus>,
    /// Each upstream, by name.
    pub upstreams: Vec<UpstreamStatus>,
    /// The controller's limits and signals.
    pub overload: shedder::OverloadReport,
    /// Switches, the level, replicas and the deferred queue.
    #[serde(flatten)]
    pub state: state::StateReport,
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
    /// The verdict on it, if it is core.
    pub core: Option<RouteVerdict>,
    /// Its requests.
    pub traffic: TrafficReport,
    /// Its breakers.
    pub breakers: Vec<BreakerStatus>,
    /// The default breakers of its endpoints, where they refuse some calls.
    pub endpoint_breakers: Vec<BreakerStatus>,
    /// Its bulkhead.
    pub bulkhead: Option<BulkheadStatus>,
    /// Its fallbacks, in order.
    pub fallbacks: Vec<FallbackKind>,
    /// Its cached fallback.
    pub cache: Option<CacheStatus>,
}

impl RouteStatus {
    /// Its place in a long list: those in trouble first, and core before auxiliary.
    pub fn rank(&self) -> impl Ord + use<> {
        let troubled = match &self.core {
            Some(core) => core.verdict.is_trouble(),
            None => {
                !self.switched_off && self.traffic.recent.shed + self.traffic.recent.failed > 0.0
            }
        };
        (!troubled, self.core.is_none())
    }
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
    /// What it can do.
    #[serde(flatten)]
    pub capacity: CapacityStatus,
}

impl Gateway {
    /// This replica at this moment. It takes time in proportion to the number of routes.
    pub fn status(&self) -> Status {
        self.figures().concluded(Vec::new(), timestamp())
    }

    /// The same without the verdict and the notices, which may be of several replicas.
    fn figures(&self) -> Status {
        self.telemetry.collect();
        let snapshot = self.snapshot.load_full();
        let upstreams = snapshot
            .upstreams
            .iter()
            .map(|(name, backend)| UpstreamStatus {
                name: name.clone(),
                servers: backend.upstream.status(),
                bulkhead: backend.bulkhead.as_ref().map(|bulkhead| bulkhead.status()),
                capacity: self.assessor.capacity(name),
            });
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started: self.started,
            ready: self.is_ready(),
            counted: vec![self.state.replica().to_owned()],
            core: CoreStatus::default(),
            notices: Vec::new(),
            connections: self.sockets.clients.used(),
            unlisted_proxy: (self.sightings.lock().unlisted())
                .filter(|peer| !Network::any_holds(&snapshot.policy.trusted_proxies, *peer)),
            policy: self.reloads.lock().clone(),
            certificates: snapshot.certificates.clone(),
            routes: snapshot
                .routes
                .iter()
                .map(|route| route.status(self))
                .collect(),
            upstreams: upstreams.collect(),
            overload: self.shedder.report(),
            state: self.state.report(),
        }
    }
}

impl Status {
    /// Adds the figures of `others`, and draws the conclusions.
    fn concluded(mut self, others: Vec<Self>, now: Timestamp) -> Self {
        let mut notices = attention::of_processes(&self, &others, now);
        for other in others {
            combine::Combine::add(&mut self, other);
        }
        self.core = CoreStatus::of(&self.routes);
        notices.splice(..0, attention::of_traffic(&self));
        notices.extend(refusals::notices(&self));
        notices.extend(attention::of_state(&self));
        notices.sort_by_key(|notice| notice.tone);
        self.notices = notices;
        self
    }
}

impl Route {
    fn status(&self, gateway: &Gateway) -> RouteStatus {
        RouteStatus {
            name: self.name.clone(),
            class: self.spec.class,
            priority: self.spec.effective_priority(),
            upstream: self.spec.upstream.0.clone(),
            mode: self.mode,
            switch: self.spec.effective_switch(&self.name).map(str::to_owned),
            switched_off: self.is_off(),
            core: (self.spec.class == Class::Core).then(|| gateway.assessor.verdict(&self.name)),
            traffic: self.meters.traffic(),
            breakers: self.target.breakers.status(clock::now()),
            endpoint_breakers: self.target.breakers.troubled(clock::now()),
            bulkhead: self.target.bulkheads[0]
                .as_ref()
                .map(|bulkhead| bulkhead.status()),
            fallbacks: self.spec.fallback.iter().map(Fallback::kind).collect(),
            cache: self.cache().map(|cache| cache.status()),
        }
    }
}
