//! What outlives a process: switches, events, history and deferred requests, in the state folder or Redis.

mod archive;
mod cluster;
mod database;
mod deferred;
mod folder;
mod journal;
mod packed;
mod report;
mod switches;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio_util::sync::CancellationToken;

pub use self::archive::{Archive, ArchiveBatch, Grain, KEPT_SECONDS, Stored};
pub use self::cluster::Views;
use self::cluster::{Cluster, RedisLink};
use self::deferred::Surroundings;
use self::journal::Journal;
pub use self::packed::Packed;
use self::switches::Switchboard;
pub use self::switches::{Effect, Rejected, Switch, Wish};
pub use self::{deferred::*, folder::*, report::*};
use crate::events::{Events, timestamp};
use crate::policy::Policy;
use crate::vitals;

/// How long a stopping gateway waits for its stores.
const LEAVE_WAIT: Duration = Duration::from_secs(3);
/// The same while Redis is known to be down.
const BRIEF_WAIT: Duration = Duration::from_millis(300);

/// The gateway's lasting state.
pub struct State {
    folder: Arc<Folder>,
    replica: String,
    replicas: Arc<AtomicU32>,
    events: Events,
    switches: Arc<Switchboard>,
    journal: Arc<Journal>,
    cluster: Option<Arc<Cluster>>,
    queue: Arc<DeferredQueue>,
    archive: Archive,
}

impl State {
    /// Locks and opens the state folder, and learns the cluster's switches if there is one.
    /// Called on the control runtime, where it spawns its own background work.
    pub async fn open(policy: &Policy) -> anyhow::Result<Arc<Self>> {
        let path = match &policy.state_dir {
            Some(written) => policy.path(written),
            None => Folder::default_path()?,
        };
        let link = policy
            .cluster
            .as_ref()
            .map(|spec| RedisLink::new(spec, policy));
        let (link, given_key) = (link.transpose()?, given_key()?);
        let name = policy.cluster.as_ref().map_or("", |spec| &spec.name);
        let (replica, replicas) = (replica_name()?, Arc::new(AtomicU32::new(1)));

        let (owned_name, owned_replica) = (name.to_owned(), replica.clone());
        let (folder, restored) = blocking(move || {
            let folder = Folder::lock(path)?;
            let restored = Journal::open(folder.path(), &owned_name, &owned_replica)?;
            Ok((Arc::new(folder), restored))
        })
        .await?;
        let now = timestamp();
        restored.switches.configure(policy, now);
        let surroundings = Surroundings {
            folder: folder.clone(),
            link: link.clone(),
            given_key,
            events: restored.events.clone(),
            replica: replica.clone(),
            replicas: replicas.clone(),
        };
        let queue = DeferredQueue::new(surroundings, policy);
        let cluster =
            link.map(|link| Cluster::new(name, &replica, link, &restored, replicas.clone()));
        // In this order, so that a replica with the wrong key is never listed.
        queue.open().await?;
        if let Some(cluster) = &cluster {
            cluster.join(restored.predecessor).await?;
        }
        tokio::spawn(vitals::keep("the journal", restored.journal.clone().keep()));
        let timer = restored.switches.clone().keep_time(now);
        tokio::spawn(vitals::keep("the switches' timer", timer));
        Ok(Arc::new(Self {
            archive: Archive::new(folder.path(), &replica, cluster.clone()),
            folder,
            replica,
            replicas,
            events: restored.events,
            switches: restored.switches,
            journal: restored.journal,
            cluster,
            queue,
        }))
    }

    /// The state folder.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// This process's name.
    pub fn replica(&self) -> &str {
        &self.replica
    }

    /// The history of traffic.
    pub fn archive(&self) -> &Archive {
        &self.archive
    }

    /// Asks the other replicas for their views, and waits a moment for them.
    pub async fn gather(&self) -> Views {
        match &self.cluster {
            Some(cluster) => cluster.gather().await,
            None => Views::new(),
        }
    }

    /// Gives other replicas a fresh `view` whenever they ask. Without a cluster it returns.
    pub async fn answer<F: Future<Output = Packed>>(&self, view: impl Fn() -> F) {
        if let Some(cluster) = &self.cluster {
            cluster.answer(view).await;
        }
    }

    /// Tells the other replicas a few figures within a second, and gives those that they last told.
    pub fn pool<T: Serialize + DeserializeOwned>(&self, own: impl FnOnce() -> T) -> Vec<T> {
        let others = self
            .cluster
            .as_ref()
            .map(|cluster| cluster.pool(json!(own())));
        let others = others.into_iter().flatten();
        others
            .filter_map(|figures| serde_json::from_value(figures).ok())
            .collect()
    }

    /// The events.
    pub fn events(&self) -> &Events {
        &self.events
    }

    /// The deferred requests.
    pub fn queue(&self) -> &DeferredQueue {
        &self.queue
    }

    /// Applies a policy, at the start and on each reload.
    pub fn configure(&self, policy: &Policy) {
        self.switches.configure(policy, timestamp());
        self.queue.configure(policy);
    }

    /// The switch called `name`. Asked once per load, after `configure`.
    pub fn switch(&self, name: &str) -> Switch {
        self.switches.switch(name)
    }

    /// What an order would do.
    pub fn preview(&self, wish: &Wish, signature: Signature) -> Result<Effect, Rejected> {
        self.switches.preview(wish, signature)
    }

    /// Gives an order, and waits until it is on disk and every replica has applied it. It takes
    /// effect here at once, even if neither comes about. With the revision that was `previewed`, it is
    /// rejected if another order has come since.
    pub async fn order(
        &self,
        wish: &Wish,
        signature: Signature,
        previewed: Option<u64>,
    ) -> Result<(Effect, Receipt), Rejected> {
        let effect = self.switches.order(wish, &signature, previewed)?;
        let confirm = async {
            match &self.cluster {
                Some(cluster) => cluster.confirm(&effect).await,
                None => Receipt::of(&self.replica),
            }
        };
        let (mut receipt, saved) = tokio::join!(confirm, self.journal.save());
        if let Err(error) = saved {
            let failure = format!("the change is in force, but a restart may undo it: {error}");
            receipt.failures.push(failure);
        }
        Ok((effect, receipt))
    }

    /// How many replicas are live, this one included. One atomic read.
    pub fn replicas(&self) -> u32 {
        self.replicas.load(Ordering::Relaxed)
    }

    /// The names of the replicas that are not taken for dead, this one included.
    pub fn running_replicas(&self) -> BTreeSet<String> {
        let listed = self.cluster.iter().flat_map(|it| it.report().replicas);
        listed
            .filter(|it| it.presence != Presence::Lost)
            .map(|it| it.name)
            .chain([self.replica.clone()])
            .collect()
    }

    /// Stores a request durably and returns its id. Callable from any runtime.
    pub async fn defer(&self, parcel: Parcel) -> Result<String, NotStored> {
        self.queue.defer(parcel).await.map(String::from)
    }

    /// Reports a request that never reached the queue.
    pub fn not_deferred(&self, route: &str, why: &str) {
        self.queue.refused(route, why);
    }

    /// Delivers deferred requests until `stop` is cancelled, then finishes the deliveries under
    /// way and returns. Runs on a single-threaded runtime, where `spawn_local` works.
    pub async fn deliver(
        self: Arc<Self>,
        courier: impl Courier + 'static,
        stop: CancellationToken,
    ) {
        self.queue.clone().deliver(courier, stop).await;
    }

    /// The current state. It waits for nothing.
    pub fn report(&self) -> StateReport {
        let now = timestamp();
        StateReport {
            replica: self.replica.clone(),
            cluster: self.cluster.as_deref().map(Cluster::report),
            deferred: self.queue.report(now),
            storage_error: self.journal.error(),
            history_error: self.archive.error(),
            ..self.switches.report(now)
        }
    }

    /// Flushes events and leaves the cluster, quickly even if Redis is down.
    pub async fn close(&self) {
        let leave = async {
            if let Some(cluster) = &self.cluster {
                cluster.leave().await;
            }
        };
        let both = async { tokio::join!(leave, self.queue.close()) };
        let down = self.cluster.as_ref().is_some_and(|it| !it.is_connected());
        let wait = if down { BRIEF_WAIT } else { LEAVE_WAIT };
        let _ = tokio::time::timeout(wait, both).await;
        let _ = self.journal.save().await;
    }
}

/// No two processes share a name, since claims on deferred requests are made under it.
fn replica_name() -> anyhow::Result<String> {
    let host = sysinfo::System::host_name();
    let host = host.as_deref().unwrap_or("gateway");
    Ok(format!("{host}-{}", hex::encode(folder::random::<4>()?)))
}

/// Runs work that waits for the disk.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let finished = tokio::task::spawn_blocking(work).await;
    finished.context("the work on the state folder was cut short")?
}
