//! The addresses behind the law's names for servers.

use std::sync::Arc;

use foldhash::HashMap;

use crate::admission::overload::CallId;
use crate::admission::overload::Start;
use crate::admission::servers::ServerId;
use crate::admission::servers::Trouble;
use crate::server::Server;

/// A call that the law has let go, and its server.
pub(super) type Grant = (CallId, Option<Arc<Server>>);

/// The servers behind the law's names for them.
#[derive(Default)]
pub(super) struct Addresses {
    pub(super) servers: HashMap<ServerId, Arc<Server>>,
    /// What the last failed dial and health check of each said.
    pub(super) causes: HashMap<(ServerId, Trouble), String>,
}

impl Addresses {
    pub(super) fn server(&self, id: ServerId) -> Option<Arc<Server>> {
        self.servers.get(&id).cloned()
    }

    pub(super) fn grant(&self, start: Start) -> Grant {
        (start.call, start.server.and_then(|id| self.server(id)))
    }

    pub(super) fn why(&self, id: ServerId, trouble: Trouble) -> String {
        let cause = self.causes.get(&(id, trouble)).map_or("", String::as_str);
        match trouble {
            Trouble::Unreachable => format!("cannot be reached: {cause}"),
            Trouble::NotReady => format!("is not ready: {cause}"),
            Trouble::Late => "leaves its calls waiting while its peers answer on time".into(),
            Trouble::Failing => "fails more than its peers".into(),
        }
    }
}
