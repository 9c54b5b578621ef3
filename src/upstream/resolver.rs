//! Looks up a name as the system's own programs would, and tells a name that is gone from a
//! resolver that is failing.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use hickory_resolver::config::LookupIpStrategy;
use hickory_resolver::lookup_ip::LookupIp;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::Name;
use hickory_resolver::system_conf::parse_resolv_conf;
use hickory_resolver::{Resolver, TokioResolver};

/// The most addresses taken from one name.
const MAX_ADDRESSES: usize = 1024;

/// One name, to be looked up again and again.
pub(super) struct Lookups {
    name: String,
    /// The question that last had an answer: the name with its search domain, and A or AAAA.
    answered: Option<Query>,
}

pub(super) struct Resolved {
    /// Never empty.
    pub(super) addresses: Vec<IpAddr>,
    expires: Instant,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Unresolved {
    #[error("there is no such name, or it has no address")]
    Gone,
    /// Nothing is known about the name.
    #[error("{0}")]
    Failed(NetError),
}

impl Lookups {
    pub(super) fn of(name: String) -> Self {
        Self {
            name,
            answered: None,
        }
    }

    pub(super) async fn next(&mut self) -> Result<Resolved, Unresolved> {
        let resolver = resolver()?;
        // The strict form refuses underscores, which Compose's names often have.
        let name = Name::from_str_relaxed(&self.name).map_err(NetError::from)?;
        let found = match (resolver.lookup_ip(name).await, &self.answered) {
            // A search reports only the error of its last question, which is seldom the one that matters.
            (Err(_), Some(query)) => {
                let again = resolver.lookup(query.name().clone(), query.query_type());
                LookupIp::from(again.await?)
            }
            (found, _) => found?,
        };
        let addresses: Vec<_> = found.iter().take(MAX_ADDRESSES).collect();
        if addresses.is_empty() {
            return Err(Unresolved::Gone);
        }
        self.answered = Some(found.query().clone());
        Ok(Resolved {
            addresses,
            expires: found.valid_until(),
        })
    }
}

impl Resolved {
    pub(super) fn valid_for(&self, now: Instant) -> Duration {
        self.expires.saturating_duration_since(now)
    }
}

impl From<NetError> for Unresolved {
    fn from(error: NetError) -> Self {
        if error.is_no_records_found() {
            Self::Gone
        } else {
            Self::Failed(error)
        }
    }
}

/// It is built for each lookup, so that edits to `resolv.conf` and `hosts` are seen.
fn resolver() -> Result<TokioResolver, NetError> {
    // As resolv.conf(5) says: without the file, or a server in it, the local machine is asked.
    let text = match std::fs::read("/etc/resolv.conf") {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        text => text?,
    };
    let (config, mut options) = parse_resolv_conf(&text)
        .or_else(|_| parse_resolv_conf([&text, &b"\nnameserver 127.0.0.1\n"[..]].concat()))?;
    // A dual-stack server would otherwise count as two.
    options.ip_strategy = LookupIpStrategy::Ipv4thenIpv6;
    Resolver::builder_with_config(config, TokioRuntimeProvider::default())
        .with_options(options)
        .build()
}
