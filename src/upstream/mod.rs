//! Upstreams: which servers they have, and connections to them.
//!
//! [`Upstream`] and [`Server`] are shared among workers. Connections are not: each worker has its
//! own [`Pool`].

mod channel;
mod connections;
mod dial;
mod discovery;
pub mod http1;
mod http2;
mod lease;
mod outgoing;
mod pool;
mod probe;
mod resolver;
mod tending;
mod upload;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;

pub use self::connections::Want;
pub use self::lease::Lease;
pub use self::outgoing::{Outgoing, SendError};
pub use self::pool::Pool;
pub use self::upload::{Arriving, AttemptBody, Progress, Upload};
use crate::events::Events;
use crate::guards::shedder::{ServerRoster, ServerStatus, Trouble};
use crate::server::Server;
use crate::{policy, vitals};

/// A service and its current servers.
pub struct Upstream {
    /// Its name in the policy.
    pub name: Arc<str>,
    /// Its settings.
    pub spec: policy::Upstream,
    tls: Option<UpstreamTls>,
    servers: ArcSwap<Vec<Arc<Server>>>,
    roster: ServerRoster,
    /// Whether its policy is in force.
    live: AtomicBool,
    checks: tending::Checks,
    /// Ends its background work.
    retired: CancellationToken,
    events: Events,
}

/// How to make TLS connections to an upstream.
#[derive(Clone)]
pub struct UpstreamTls {
    /// The settings.
    pub config: crate::tls::Connector,
    /// A digest of the files behind them.
    pub files: Vec<u8>,
}

impl Upstream {
    /// An upstream whose names are kept resolved for as long as it lives. It takes over the
    /// addresses of `previous`, and its connections unless they would be made in another way.
    /// Requests keep to the old servers until [`Upstream::take_over`].
    pub fn start(
        name: &str,
        spec: &policy::Upstream,
        tls: Option<UpstreamTls>,
        previous: Option<&Arc<Self>>,
        roster: ServerRoster,
        events: &Events,
    ) -> Arc<Self> {
        let files = |tls: &Option<UpstreamTls>| tls.as_ref().map(|tls| tls.files.clone());
        let alike =
            previous.filter(|old| old.spec.connects_like(spec) && files(&old.tls) == files(&tls));
        if let Some(same) = alike.filter(|old| old.spec == *spec) {
            return same.clone();
        }
        let mut servers = previous.map_or_else(Vec::new, |old| {
            old.retired.cancel();
            Vec::clone(&old.servers.load())
        });
        servers.retain(|server| spec.origins().any(|origin| *origin == server.origin));
        for server in servers.iter_mut().filter(|_| alike.is_none()) {
            *server = Server::new(&server.origin, spec.host.as_ref(), server.address);
        }
        let upstream = Arc::new(Self {
            name: name.into(),
            spec: spec.clone(),
            tls,
            servers: ArcSwap::from_pointee(servers),
            roster,
            live: AtomicBool::new(false),
            checks: tending::Checks::default(),
            retired: CancellationToken::new(),
            events: events.clone(),
        });
        discovery::start(&upstream);
        upstream
    }

    /// Its policy comes into force, now that its names have had time to resolve.
    pub fn take_over(self: &Arc<Self>) {
        if !self.live.swap(true, Relaxed) {
            self.publish();
            tending::start(self);
        }
    }

    /// Runs a vital task until the upstream is edited or removed.
    fn run(&self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let task = vitals::guard(name, task);
        tokio::spawn(self.retired.clone().run_until_cancelled_owned(task));
    }

    /// Gives the controller the current servers to pick from.
    fn publish(self: &Arc<Self>) {
        if !self.live.load(Relaxed) || self.retired.is_cancelled() {
            return;
        }
        let (servers, weights) = (self.servers.load(), self.spec.weights());
        let member = |server: &Arc<Server>| {
            let weight = weights.as_ref().map(|weights| weights[&server.origin]);
            (server.member(weight), server.clone())
        };
        let members: Vec<_> = servers.iter().map(member).collect();
        (self.roster).set(&members, self.spec.sticky, self.spec.health.is_some());
        self.checks.follow(self, &servers);
    }

    /// Avoids a server that refused a connection, until a probe connects.
    fn unreachable(&self, server: &Server, cause: &std::io::Error) {
        self.roster
            .found(server, Trouble::Unreachable, Some(cause.to_string()));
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
            .filter_map(|server| self.roster.status(server))
            .collect()
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.retired.cancel();
    }
}
