//! An upstream's servers, as the controller picks them, and the events about their health.

use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::addresses::Addresses;
use super::upstream_control::UpstreamControl;
use crate::admission::servers::Member;
pub use crate::admission::servers::Trouble;
use crate::events::EventKind;
use crate::server::Server;

/// The health of one upstream's servers. It outlives every edit to the upstream.
#[derive(Clone)]
pub struct ServerRoster(pub(super) Arc<UpstreamControl>);

/// One server, as `status` shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerStatus {
    /// Its address.
    pub address: SocketAddr,
    /// Calls that it is serving.
    pub in_flight: u32,
    /// Whether it is being avoided.
    pub ejected: bool,
    /// What kind of trouble it is avoided for.
    pub trouble: Option<Trouble>,
    /// The same in words.
    pub why: Option<String>,
    /// Whether it gets less than its share, being new or just back.
    pub warming: bool,
    /// How long it has been avoided, or in use.
    pub state_seconds: f64,
    /// The mean time of its last answers.
    pub response_time_seconds: Option<f64>,
}

impl ServerRoster {
    /// Replaces the list. A server that stays keeps its health. One that joins waits for its first
    /// health check, if it is to be `checked`.
    pub fn set(&self, servers: &[(Member, Arc<Server>)], sticky: bool, checked: bool) {
        let (mut state, now) = (self.0.state.lock(), self.0.replica.now());
        let members: Vec<_> = servers.iter().map(|(member, _)| *member).collect();
        state.law.servers().set(&members, sticky, now);
        for Member { id, .. } in members {
            let known = state.addresses.servers.contains_key(&id);
            if known != checked {
                state
                    .law
                    .servers()
                    .mark(id, Trouble::NotReady, checked, now);
                state.addresses.causes.remove(&(id, Trouble::NotReady));
            }
        }
        let Addresses {
            servers: listed,
            causes,
        } = &mut state.addresses;
        *listed = servers
            .iter()
            .map(|(member, server)| (member.id, server.clone()))
            .collect();
        causes.retain(|(id, _), _| listed.contains_key(id));
    }

    /// Takes in what a dial or a health check has found: the `cause` of `trouble`, or none.
    pub fn found(&self, server: &Server, trouble: Trouble, cause: Option<String>) {
        let (mut state, key) = (self.0.state.lock(), (server.key, trouble));
        if !state.addresses.servers.contains_key(&server.key) {
            return;
        }
        let (present, now) = (cause.is_some(), self.0.replica.now());
        state.law.servers().mark(server.key, trouble, present, now);
        let before = match cause {
            Some(cause) => state.addresses.causes.insert(key, cause),
            None => state.addresses.causes.remove(&key),
        };
        let what = match (before.is_some(), present, trouble) {
            (false, true, _) => state.addresses.why(server.key, trouble),
            (true, false, Trouble::NotReady) => "is ready again".into(),
            (true, false, _) => "can be reached again".into(),
            _ => return,
        };
        drop(state);
        self.announce(server, &what);
    }

    /// An ejected server has answered a probe of the gateway's own.
    pub fn answered(&self, server: &Server) {
        let now = self.0.replica.now();
        self.0
            .state
            .lock()
            .law
            .servers()
            .judge(server.key, None, now);
        self.announce_ejections();
    }

    /// Waits until some server may need a probe to come back.
    pub async fn troubled(&self) {
        let _ = self
            .0
            .troubled
            .subscribe()
            .wait_for(|troubled| *troubled)
            .await;
    }

    /// The servers that cannot be reached, and the ejected ones that no call comes to probe.
    pub fn to_probe(&self) -> [Vec<Arc<Server>>; 2] {
        let mut state = self.0.state.lock();
        let unreachable = state
            .addresses
            .causes
            .keys()
            .filter(|(_, trouble)| *trouble == Trouble::Unreachable);
        let unreachable: Vec<_> = unreachable.map(|(id, _)| *id).collect();
        self.0
            .troubled
            .send_replace(state.law.servers().has_trouble());
        let stranded = state.law.stranded_servers(self.0.replica.now());
        [unreachable, stranded].map(|ids| {
            ids.into_iter()
                .filter_map(|id| state.addresses.server(id))
                .collect()
        })
    }

    /// The state of one server.
    pub fn status(&self, server: &Server) -> Option<ServerStatus> {
        let mut state = self.0.state.lock();
        let view = state.law.servers().view(server.key, self.0.replica.now())?;
        let why = view.trouble.map(|trouble| match trouble {
            Trouble::NotReady if !state.addresses.causes.contains_key(&(server.key, trouble)) => {
                "awaits its first health check".into()
            }
            _ => state.addresses.why(server.key, trouble),
        });
        Some(ServerStatus {
            address: server.address,
            in_flight: view.in_flight,
            ejected: view.trouble.is_some(),
            trouble: view.trouble,
            why,
            warming: view.warming,
            state_seconds: view.state_for,
            response_time_seconds: view.response_time,
        })
    }

    /// Tells of the servers that traffic has ejected or brought back.
    pub(super) fn announce_ejections(&self) {
        let mut state = self.0.state.lock();
        let changes = state.law.servers().changes().into_iter();
        let words = |(id, trouble): (_, Option<Trouble>)| {
            let what = trouble
                .map(|trouble| format!("{}, and is avoided", state.addresses.why(id, trouble)));
            Some((
                state.addresses.server(id)?,
                what.unwrap_or_else(|| "answers again, and returns gradually".into()),
            ))
        };
        let changes: Vec<_> = changes.filter_map(words).collect();
        drop(state);
        for (server, what) in changes {
            self.announce(&server, &what);
        }
    }

    fn announce(&self, server: &Server, what: &str) {
        let trouble = self.status(server).and_then(|status| status.trouble);
        self.0.troubled.send_replace(true);
        let figures =
            json!({ "address": server.address, "ejected": trouble.is_some(), "trouble": trouble });
        let message = format!("{} {what}", server.address);
        self.0
            .events
            .emit(EventKind::Server, &self.0.name, message, figures);
    }
}
