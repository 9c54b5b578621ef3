//! Upstreams: which servers they have, which to use, and connections to them.
//!
//! [`Upstream`] and [`Server`] are shared among workers. Connections are not: each worker has its
//! own [`Pool`].

mod channel;
mod dial;
mod discovery;
mod health;
pub mod http1;
mod http2;
mod lease;
mod pool;
mod resolver;
mod server;
mod upload;

use std::sync::Arc;

use arc_swap::ArcSwap;

pub use self::lease::{Lease, Outgoing, SendError};
pub use self::pool::{Pool, Want};
pub use self::server::{Busy, Server, ServerStatus};
pub use self::upload::{Progress, Replay, Upload};
use crate::events::Events;
use crate::policy;

/// A service and its current servers.
pub struct Upstream {
    /// Its name in the policy.
    pub name: Arc<str>,
    /// Its settings.
    pub spec: policy::Upstream,
    tls: Option<UpstreamTls>,
    servers: ArcSwap<Vec<Arc<Server>>>,
    events: Events,
}

/// How to make TLS connections to an upstream.
#[derive(Clone)]
pub struct UpstreamTls {
    /// The settings.
    pub config: crate::tls::Client,
    /// A digest of the files behind them.
    pub files: Vec<u8>,
}

impl Upstream {
    /// An upstream whose names are kept resolved for as long as it lives. If nothing changed it is
    /// `previous`, with its connections; otherwise it starts from the addresses that `previous` had.
    pub fn start(
        name: &str,
        spec: &policy::Upstream,
        tls: Option<UpstreamTls>,
        previous: Option<&Arc<Self>>,
        events: &Events,
    ) -> Arc<Self> {
        let files = |tls: &Option<UpstreamTls>| tls.as_ref().map(|tls| tls.files.clone());
        if let Some(same) =
            previous.filter(|old| old.spec == *spec && files(&old.tls) == files(&tls))
        {
            return same.clone();
        }
        let upstream = Arc::new(Self {
            name: name.into(),
            spec: spec.clone(),
            tls,
            servers: ArcSwap::default(),
            events: events.clone(),
        });
        discovery::start(
            &upstream,
            previous.map(|old| old.servers.load_full()).as_deref(),
        );
        upstream
    }

    /// The less busy of two random servers, leaving out those that `refused` this request. The one
    /// that `failed` it is used only when no other is healthy, and an ejected one only as the last.
    pub fn pick(&self, refused: &[Arc<Server>], failed: Option<&Server>) -> Option<Arc<Server>> {
        let servers = self.servers.load();
        if let ([only], []) = (&servers[..], refused) {
            return Some(only.clone());
        }
        let left = servers
            .iter()
            .filter(|server| refused.iter().all(|other| other.id != server.id));
        let healthy = left.clone().filter(|server| !server.is_ejected());
        let fresh = healthy
            .clone()
            .filter(|server| failed.is_none_or(|failed| failed.id != server.id));
        let best = less_busy(fresh).or_else(|| less_busy(healthy));
        best.or_else(|| less_busy(left)).cloned()
    }

    /// Whether an ordinary request may reach it over HTTP/2.
    pub fn may_speak_http2(&self) -> bool {
        self.spec.protocol.map_or(self.tls.is_some(), |protocol| {
            protocol == policy::Protocol::Http2
        })
    }

    /// How many servers it has.
    pub fn size(&self) -> usize {
        self.servers.load().len()
    }

    /// Its servers, for `status`.
    pub fn status(&self) -> Vec<ServerStatus> {
        self.servers
            .load()
            .iter()
            .map(|server| server.status())
            .collect()
    }
}

fn less_busy<'a>(
    servers: impl Iterator<Item = &'a Arc<Server>> + Clone,
) -> Option<&'a Arc<Server>> {
    let count = servers.clone().count();
    if count < 2 {
        return servers.last();
    }
    let first = fastrand::usize(..count);
    let pair = [first, (first + fastrand::usize(1..count)) % count];
    pair.into_iter()
        .filter_map(|at| servers.clone().nth(at))
        .min_by_key(|server| server.in_flight())
}
