//! From the URLs in a policy to addresses, resolved again as they expire.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use serde_json::json;
use url::Host;

use super::resolver::{Lookups, Unresolved};
use super::{Server, Upstream};
use crate::clock;
use crate::events::EventKind;
use crate::policy::Origin;

/// A name is looked up when its answer expires, but within these bounds. A failed lookup is
/// repeated after the shorter.
const MIN_REFRESH: Duration = Duration::from_secs(1);
const MAX_REFRESH: Duration = Duration::from_secs(30);
/// How long a name that no longer exists keeps its addresses. Overload can make every pod of a
/// Service unready for a moment, but other pods may inherit their addresses later.
const GRACE: Duration = Duration::from_secs(30);

pub(super) fn start(upstream: &Arc<Upstream>) {
    for origin in upstream.spec.origins() {
        match &origin.host {
            Host::Ipv4(address) => upstream.set_addresses(origin, &[(*address).into()]),
            Host::Ipv6(address) => upstream.set_addresses(origin, &[(*address).into()]),
            Host::Domain(_) => {
                let resolving = keep_resolved(Arc::downgrade(upstream), origin.clone());
                upstream.run("resolving names", resolving);
            }
        }
    }
}

impl Upstream {
    /// Whether each of its URLs has an address.
    pub fn is_resolved(&self) -> bool {
        let servers = self.servers.load();
        let mut origins = self.spec.origins();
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

/// What the lookups of a name have come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Resolves,
    /// The resolver fails, which says nothing about the name.
    Unknown,
    /// It has not existed since then.
    Missing(Instant),
    /// It has been missing for longer than [`GRACE`].
    Gone,
}

impl Standing {
    fn after(self, failure: Option<&Unresolved>, now: Instant) -> Self {
        match (self, failure) {
            (_, None) => Self::Resolves,
            (Self::Missing(since), _) if now >= since + GRACE => Self::Gone,
            (Self::Missing(_) | Self::Gone, _) => self,
            (_, Some(Unresolved::Gone)) => Self::Missing(now),
            (_, Some(Unresolved::Failed(_))) => Self::Unknown,
        }
    }

    fn describe(self, name: &str, failure: Option<&Unresolved>) -> String {
        let (Some(cause), grace) = (failure, GRACE.as_secs()) else {
            return format!("{name} resolves again");
        };
        let kept = match self {
            Self::Gone => {
                return format!("{name} has not existed for {grace}s, so it has no servers");
            }
            Self::Missing(_) => format!(" for {grace}s"),
            Self::Resolves | Self::Unknown => String::new(),
        };
        format!("{name} does not resolve, so it keeps any addresses that it had{kept}: {cause}")
    }
}

async fn keep_resolved(upstream: Weak<Upstream>, origin: Origin) {
    let name = origin.host.to_string();
    let (mut lookups, mut standing) = (Lookups::of(name.clone()), Standing::Resolves);
    loop {
        let answer = lookups.next().await;
        let Some(upstream) = upstream.upgrade() else {
            return;
        };
        let (failure, now, before) = (answer.as_ref().err(), clock::now(), standing);
        standing = before.after(failure, now);
        match &answer {
            Ok(answer) => upstream.set_addresses(&origin, &answer.addresses),
            Err(_) if standing == Standing::Gone => upstream.set_addresses(&origin, &[]),
            Err(_) => {}
        }
        if standing != before {
            let (message, figures) = (standing.describe(&name, failure), json!({ "name": name }));
            (upstream.events).emit(EventKind::Server, &upstream.name, message, figures);
        }
        upstream.publish();
        drop(upstream);
        let valid_for = answer.map_or(MIN_REFRESH, |answer| answer.valid_for(now));
        tokio::time::sleep(valid_for.clamp(MIN_REFRESH, MAX_REFRESH)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_is_said_not_to_exist_runs_out_of_grace() {
        let (epoch, failed) = (clock::now(), Unresolved::Failed("timed out".into()));
        let (gone, failed) = (Some(&Unresolved::Gone), Some(&failed));
        let at = |seconds| epoch + Duration::from_secs(seconds);
        let mut standing = Standing::Resolves;
        for (seconds, failure, expected) in [
            (0, failed, Standing::Unknown),
            (100, failed, Standing::Unknown),
            (101, gone, Standing::Missing(at(101))),
            (130, None, Standing::Resolves),
            (131, gone, Standing::Missing(at(131))),
            (160, failed, Standing::Missing(at(131))),
            (161, gone, Standing::Gone),
            (162, failed, Standing::Gone),
            (163, None, Standing::Resolves),
        ] {
            standing = standing.after(failure, at(seconds));
            assert_eq!(standing, expected, "at {seconds}s");
        }
    }
}
