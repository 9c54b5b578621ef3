//! An upstream's background work on its servers: health checks, and a way back for each.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{MissedTickBehavior, timeout};

use super::{Server, Upstream, dial, probe};
use crate::guards::shedder::{Roster, Trouble};
use crate::policy::Health;

/// How often a server that is avoided is tried.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// How long a server has to answer the gateway's own request.
const PATIENCE: Duration = Duration::from_millis(1500);
/// The most probes of one kind that an upstream has under way.
const AT_ONCE: usize = 64;

/// Runs until the upstream is edited or removed.
pub(super) fn start(upstream: &Arc<Upstream>) {
    let weak = || Arc::downgrade(upstream);
    upstream.run(
        "probing servers",
        bring_back(weak(), upstream.roster.clone()),
    );
    if let Some(health) = upstream.spec.health.clone() {
        upstream.run("checking servers", keep_checking(weak(), health));
    }
}

/// Probing in the background keeps requests from waiting on a server that is still bad.
async fn bring_back(upstream: Weak<Upstream>, roster: Roster) {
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

async fn keep_checking(upstream: Weak<Upstream>, health: Health) {
    let mut rounds = tokio::time::interval(health.interval.0);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        rounds.tick().await;
        let Some(upstream) = &upstream.upgrade() else {
            return;
        };
        let servers = upstream.servers.load_full();
        some_at_a_time(
            servers
                .iter()
                .map(|server| upstream.check(server.clone(), &health))
                .collect(),
        )
        .await;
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
        let connecting = dial::connect(self, &server, &[]);
        if let Ok(Ok(_)) = timeout(self.spec.connect_timeout.0, connecting).await {
            self.roster.found(&server, Trouble::Unreachable, None);
        }
    }

    async fn ask(&self, server: Arc<Server>) {
        if let Ok(Ok(())) = timeout(PATIENCE, probe::answers(self, &server)).await {
            self.roster.answered(&server);
        }
    }

    /// An answer is believed at once. Silence may be a pause, so it takes two in a row.
    async fn check(&self, server: Arc<Server>, health: &Health) {
        let asking = || timeout(PATIENCE, probe::is_ready(self, &server, health));
        let answer = match asking().await {
            Err(_) => asking().await,
            answer => answer,
        };
        let cause = match answer {
            Ok(answer) => answer.err().map(|cause| format!("{cause:#}")),
            Err(_) => Some("its health check gets no answer".into()),
        };
        self.roster.found(&server, Trouble::NotReady, cause);
    }
}
