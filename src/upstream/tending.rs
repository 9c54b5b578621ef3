//! An upstream's background work on its servers: health checks, and a way back for each.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::{MissedTickBehavior, timeout};
use tokio_util::sync::DropGuard;

use super::{Server, Upstream, dial, probe};
use crate::guards::shedder::{ServerRoster, Trouble};
use crate::policy::{Health, Protocol};
use crate::sockets;

/// How often a server that is avoided is tried.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// How long a server has to answer the gateway's own request.
const PATIENCE: Duration = Duration::from_millis(1500);
/// The most probes of one kind that an upstream has under way.
const AT_ONCE: usize = 64;

/// Each server's health checks, by its `id`. They run apart, so that a silent server delays no
/// other's, and a new one is checked at once.
#[derive(Default)]
pub(super) struct Checks(Mutex<HashMap<u64, DropGuard>>);

impl Checks {
    /// Starts checking those of `servers` that are new, and stops for those that have gone.
    pub(super) fn follow(&self, upstream: &Arc<Upstream>, servers: &[Arc<Server>]) {
        let Some(health) = &upstream.spec.health else {
            return;
        };
        let start = |server: &Arc<Server>| {
            let stop = upstream.retired.child_token();
            let task = keep_checking(Arc::downgrade(upstream), server.clone(), health.clone());
            let task = stop.clone().run_until_cancelled_owned(task);
            upstream.run("checking servers", async { _ = task.await });
            stop.drop_guard()
        };
        let mut running = self.0.lock();
        let mut before = std::mem::take(&mut *running);
        for server in servers {
            let check = before.remove(&server.id).unwrap_or_else(|| start(server));
            running.insert(server.id, check);
        }
    }
}

/// Runs until the upstream is edited or removed.
pub(super) fn start(upstream: &Arc<Upstream>) {
    let task = bring_back(Arc::downgrade(upstream), upstream.roster.clone());
    upstream.run("probing servers", task);
}

/// Probing in the background keeps requests from waiting on a server that is still bad.
async fn bring_back(upstream: Weak<Upstream>, roster: ServerRoster) {
    loop {
        roster.troubled().await;
        tokio::time::sleep(PROBE_INTERVAL).await;
        let Some(upstream) = &upstream.upgrade() else {
            return;
        };
        let [unreachable, stranded] = roster.to_probe();
        let dialing = some_at_a_time(
            unreachable
                .into_iter()
                .map(|server| upstream.redial(server))
                .collect(),
        );
        let asking = some_at_a_time(
            stranded
                .into_iter()
                .map(|server| upstream.ask(server))
                .collect(),
        );
        tokio::join!(dialing, asking);
    }
}

async fn keep_checking(upstream: Weak<Upstream>, server: Arc<Server>, health: Health) {
    let mut rounds = tokio::time::interval(health.interval.0);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        rounds.tick().await;
        let Some(upstream) = &upstream.upgrade() else {
            return;
        };
        upstream.check(&server, &health).await;
    }
}

async fn some_at_a_time(probes: Vec<impl Future<Output = ()>>) {
    stream::iter(probes)
        .buffer_unordered(AT_ONCE)
        .collect::<()>()
        .await;
}

impl Upstream {
    async fn redial(&self, server: Arc<Server>) {
        // A stopped process still accepts connections, but does not open HTTP/2 on them.
        let connecting = async {
            match self.spec.protocol {
                Some(Protocol::Http2) => probe::answers(self, &server).await,
                _ => dial::connect::<TcpStream>(self, &server, &[]).await.is_ok(),
            }
        };
        if timeout(self.spec.connect_timeout.0, connecting).await == Ok(true) {
            self.roster.found(&server, Trouble::Unreachable, None);
        }
    }

    async fn ask(&self, server: Arc<Server>) {
        if timeout(PATIENCE, probe::answers(self, &server)).await == Ok(true) {
            self.roster.answered(&server);
        }
    }

    /// An answer is believed at once. Silence may be a pause, so it takes two in a row.
    async fn check(&self, server: &Server, health: &Health) {
        let asking = || timeout(PATIENCE, probe::is_ready(self, server, health));
        let answer = match asking().await {
            Err(_) => asking().await,
            answer => answer,
        };
        let cause = match answer {
            // A gateway that is out of descriptors has learned nothing about the server.
            Ok(Err(cause)) if cause.downcast_ref().is_some_and(sockets::ran_out) => return,
            Ok(answer) => answer.err().map(|cause| format!("{cause:#}")),
            Err(_) => Some("its health check gets no answer".into()),
        };
        self.roster.found(server, Trouble::NotReady, cause);
    }
}
