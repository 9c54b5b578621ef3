//! One server of an upstream: how busy it is, and whether it is being avoided.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::HeaderValue;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::health::{Record, max_outliers};
use super::{Upstream, dial};
use crate::events::Kind;
use crate::policy::{Host, Origin};

/// How often an unreachable server is tried.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// How long an outlier is avoided the first time. Each repeat adds as much, up to six times.
const OUTLIER_REST: Duration = Duration::from_secs(10);

/// One address of an upstream.
pub struct Server {
    /// Where it is.
    pub address: SocketAddr,
    /// The URL in the policy that led to it.
    pub origin: Origin,
    /// The host to ask it for, if the upstream sets one or the request has none.
    pub host: HeaderValue,
    pub(super) id: u64,
    in_flight: AtomicU32,
    unreachable: AtomicBool,
    outlier: AtomicBool,
    ejections: AtomicU32,
    record: Mutex<Record>,
}

/// A call that counts towards a server's load until it is dropped.
pub struct Busy(pub Arc<Server>);

/// One server, as `status` shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerStatus {
    /// Its address.
    pub address: SocketAddr,
    /// Calls that it is serving.
    pub in_flight: u32,
    /// Whether it is being avoided.
    pub ejected: bool,
}

impl Server {
    pub(super) fn new(origin: &Origin, host: Option<&Host>, address: SocketAddr) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let host = host.map_or_else(
            || format!("{}:{}", origin.host, origin.port),
            |host| host.0.to_string(),
        );
        Arc::new(Self {
            host: host.try_into().unwrap_or(HeaderValue::from_static("")),
            address,
            origin: origin.clone(),
            id: NEXT_ID.fetch_add(1, Relaxed),
            in_flight: AtomicU32::new(0),
            unreachable: AtomicBool::new(false),
            outlier: AtomicBool::new(false),
            ejections: AtomicU32::new(0),
            record: Mutex::default(),
        })
    }

    pub(super) fn in_flight(&self) -> u32 {
        self.in_flight.load(Relaxed)
    }

    pub(super) fn is_ejected(&self) -> bool {
        self.unreachable.load(Relaxed) || self.outlier.load(Relaxed)
    }

    pub(super) fn status(&self) -> ServerStatus {
        ServerStatus {
            address: self.address,
            in_flight: self.in_flight(),
            ejected: self.is_ejected(),
        }
    }
}

impl Busy {
    /// Counts a call on `server`.
    pub fn new(server: Arc<Server>) -> Self {
        server.in_flight.fetch_add(1, Relaxed);
        Self(server)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

impl Upstream {
    /// Avoids a server that refused a connection, until a probe connects. Probing in the
    /// background keeps requests from waiting on a server that drops packets.
    pub(super) fn unreachable(self: &Arc<Self>, server: &Arc<Server>, cause: &std::io::Error) {
        if !server.unreachable.swap(true, Relaxed) {
            self.report(server, &format!("cannot be reached: {cause}"));
            tokio::spawn(probe(Arc::downgrade(self), Arc::downgrade(server)));
        }
    }

    /// Records how a call went, and ejects its server if that makes it an outlier.
    pub fn record(self: &Arc<Self>, server: &Arc<Server>, failed: bool) {
        let servers = self.servers.load();
        if servers.len() < 2 {
            return;
        }
        let own = {
            let mut record = server.record.lock();
            record.add(failed);
            *record
        };
        let peers = servers
            .iter()
            .filter(|peer| peer.id != server.id && !peer.is_ejected());
        if !failed || !own.is_outlier_among(peers.map(|peer| *peer.record.lock())) {
            return;
        }
        let outliers = servers
            .iter()
            .filter(|server| server.outlier.load(Relaxed))
            .count();
        if outliers < max_outliers(servers.len()) && !server.outlier.swap(true, Relaxed) {
            let rest = OUTLIER_REST * (server.ejections.fetch_add(1, Relaxed).min(5) + 1);
            self.report(
                server,
                &format!(
                    "fails more than its peers, and is avoided for {}s",
                    rest.as_secs()
                ),
            );
            let server = server.clone();
            tokio::spawn(async move {
                tokio::time::sleep(rest).await;
                *server.record.lock() = Record::default();
                server.outlier.store(false, Relaxed);
            });
        }
    }

    fn report(&self, server: &Server, what: &str) {
        let figures = json!({ "address": server.address, "ejected": server.is_ejected() });
        self.events.emit(
            Kind::Server,
            &self.name,
            format!("{} {what}", server.address),
            figures,
        );
    }
}

async fn probe(upstream: Weak<Upstream>, server: Weak<Server>) {
    loop {
        tokio::time::sleep(PROBE_INTERVAL).await;
        let (Some(upstream), Some(server)) = (upstream.upgrade(), server.upgrade()) else {
            return;
        };
        let connecting = dial::connect(&upstream, &server, &[]);
        if let Ok(Ok(_)) = tokio::time::timeout(upstream.spec.connect_timeout.0, connecting).await {
            server.unreachable.store(false, Relaxed);
            return upstream.report(&server, "can be reached again");
        }
    }
}
