//! One address of an upstream.

use std::hash::{BuildHasher, Hash};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::quality::FixedState;
use http::HeaderValue;

use crate::admission::servers::Member;
use crate::admission::servers::ServerId;
use crate::policy::Host;
use crate::policy::Origin;

/// One address of an upstream.
pub struct Server {
    /// Where it is.
    pub address: SocketAddr,
    /// The URL in the policy that led to it.
    pub origin: Origin,
    /// The host to ask it for, if the upstream sets one or the request has none.
    pub host: HeaderValue,
    /// Names its health: the same on every replica, and after every edit.
    pub key: ServerId,
    /// Names its connections, which an edit to the way of connecting leaves behind.
    pub(crate) id: u64,
}

impl Server {
    pub(crate) fn new(origin: &Origin, host: Option<&Host>, address: SocketAddr) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let host = host.map_or_else(
            || format!("{}:{}", origin.host, origin.port),
            |host| host.0.to_string(),
        );
        Arc::new(Self {
            host: host.try_into().unwrap_or(HeaderValue::from_static("")),
            address,
            origin: origin.clone(),
            key: ServerId(hash((origin, address))),
            id: NEXT_ID.fetch_add(1, Relaxed),
        })
    }

    /// Its place in an upstream that gives its URL this `weight`.
    pub(crate) fn member(&self, weight: Option<u32>) -> Member {
        Member {
            id: self.key,
            group: hash(&self.origin),
            weight,
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}
