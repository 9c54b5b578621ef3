//! From the URLs in a policy to addresses, resolved again as they expire.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hickory_resolver::Resolver;
use hickory_resolver::config::LookupIpStrategy;
use serde_json::json;
use url::Host;

use super::{Server, Upstream};
use crate::clock;
use crate::events::Kind;
use crate::policy::Origin;

/// A name is looked up when its answer expires, but within these bounds. A failed lookup is
/// repeated after the shorter.
const MIN_REFRESH: Duration = Duration::from_secs(1);
const MAX_REFRESH: Duration = Duration::from_secs(30);
/// The most addresses taken from one name.
const MAX_ADDRESSES: usize = 1024;

pub(super) fn start(upstream: &Arc<Upstream>, previous: Option<&Vec<Arc<Server>>>) {
    for origin in upstream.spec.servers.iter() {
        match &origin.host {
            Host::Ipv4(address) => upstream.set_addresses(origin, &[(*address).into()]),
            Host::Ipv6(address) => upstream.set_addresses(origin, &[(*address).into()]),
            Host::Domain(_) => {
                let known = previous
                    .into_iter()
                    .flatten()
                    .filter(|server| server.origin == *origin);
                upstream.set_addresses(
                    origin,
                    &known.map(|server| server.address.ip()).collect::<Vec<_>>(),
                );
                tokio::spawn(keep_resolved(Arc::downgrade(upstream), origin.clone()));
            }
        }
    }
}

impl Upstream {
    /// Whether each of its URLs has an address.
    pub fn is_resolved(&self) -> bool {
        let servers = self.servers.load();
        let mut origins = self.spec.servers.iter();
        origins.all(|origin| servers.iter().any(|server| server.origin == *origin))
    }

    /// Replaces the servers of one URL. A server that stays keeps its connections and its record.
    fn set_addresses(&self, origin: &Origin, addresses: &[IpAddr]) {
        self.servers.rcu(|old| {
            let stays = |server: &&Arc<Server>| {
                server.origin != *origin || addresses.contains(&server.address.ip())
            };
            let mut servers: Vec<_> = old.iter().filter(stays).cloned().collect();
            for &ip in addresses {
                if !servers
                    .iter()
                    .any(|server| server.origin == *origin && server.address.ip() == ip)
                {
                    servers.push(Server::new(
                        origin,
                        self.spec.host.as_ref(),
                        SocketAddr::new(ip, origin.port),
                    ));
                }
            }
            servers
        });
    }
}

async fn keep_resolved(upstream: Weak<Upstream>, origin: Origin) {
    let (name, mut failing) = (origin.host.to_string(), false);
    loop {
        let answer = look_up(&name).await;
        let Some(upstream) = upstream.upgrade() else {
            return;
        };
        if std::mem::replace(&mut failing, answer.is_err()) != answer.is_err() {
            let message = match &answer {
                Ok(_) => format!("{name} resolves again"),
                Err(cause) => format!(
                    "{name} does not resolve, so it keeps any addresses that it had: {cause}"
                ),
            };
            upstream.events.emit(
                Kind::Server,
                &upstream.name,
                message,
                json!({ "name": name }),
            );
        }
        let valid_for = answer.map_or(MIN_REFRESH, |(addresses, valid_for)| {
            upstream.set_addresses(&origin, &addresses);
            valid_for
        });
        drop(upstream);
        tokio::time::sleep(valid_for.clamp(MIN_REFRESH, MAX_REFRESH)).await;
    }
}

/// The resolver is built each time, so that edits to `resolv.conf` and `hosts` are seen.
async fn look_up(name: &str) -> anyhow::Result<(Vec<IpAddr>, Duration)> {
    let mut builder = Resolver::builder_tokio()?;
    // A dual-stack server would otherwise count as two.
    builder.options_mut().ip_strategy = LookupIpStrategy::Ipv4thenIpv6;
    let answer = builder.build()?.lookup_ip(name).await?;
    let addresses: Vec<_> = answer.iter().take(MAX_ADDRESSES).collect();
    anyhow::ensure!(!addresses.is_empty(), "the answer holds no address");
    Ok((
        addresses,
        answer.valid_until().saturating_duration_since(clock::now()),
    ))
}
