//! The way to one store, and what was last seen in it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::Queue;
use super::clerk::{Clerk, Job, Store};
use super::ops::{Claim, Depth, Op, Reply};
use super::seal::Key;
use crate::state::cluster::Trouble;
use crate::{clock, vitals};

/// The most operations that wait for the store.
const MAX_WAITING: usize = 4096;

/// The way to a store, from any thread.
pub(super) struct Shelf {
    pub(super) key: Key,
    pub(super) is_shared: bool,
    jobs: mpsc::Sender<Job>,
    pub(super) stock: Arc<Mutex<Stock>>,
}

/// The store as it was last seen.
#[derive(Default)]
pub(super) struct Stock {
    pub(super) depths: BTreeMap<String, Depth>,
    /// Routes whose line has been found empty since their depth was taken.
    pub(super) exhausted: BTreeSet<String>,
    /// Claims whose process is gone.
    pub(super) abandoned: Vec<Claim>,
    /// Why the store does not work.
    pub(super) down: Option<Trouble>,
    /// Why it works, but takes no new requests.
    pub(super) unfit: Option<String>,
    /// Why it takes none for a moment, and until when.
    pub(super) resting: Option<(String, Instant)>,
    /// When the call to Redis that is under way counts as hanging.
    pub(super) overdue: Option<Instant>,
    /// When deliveries may start again.
    pub(super) paused_until: Option<Instant>,
}

impl Stock {
    /// Why nothing should be claimed now.
    pub(super) fn hold(&self, now: Instant) -> Option<String> {
        let paused = self.paused_until.is_some_and(|until| now < until);
        let paused = paused.then(|| "Redis has only just come back".to_owned());
        self.down.as_ref().map(Trouble::to_string).or(paused)
    }

    fn refusal(&self, now: Instant) -> Option<String> {
        let resting = self.resting.as_ref().filter(|(_, until)| now < *until);
        let down = self.down.as_ref().map(Trouble::to_string);
        let hanging = self.overdue.is_some_and(|overdue| now >= overdue);
        down.or_else(|| resting.map(|(why, _)| why.clone()))
            .or_else(|| hanging.then(|| "Redis is slow to answer".into()))
    }
}

impl Shelf {
    /// Starts the task that works `store`.
    pub(super) fn start(queue: &Queue, store: Store, key: Key) -> Arc<Self> {
        let (jobs, inbox) = mpsc::channel(MAX_WAITING);
        let shelf = Self {
            key,
            is_shared: matches!(store, Store::Shared(_)),
            jobs,
            stock: Arc::default(),
        };
        let clerk = Clerk::new(queue, store, shelf.stock.clone());
        queue
            .runtime
            .spawn(vitals::guard("the deferred queue", clerk.run(inbox)));
        Arc::new(shelf)
    }

    /// Carries out an operation. A refused verdict is not lost: it is filed as soon as it can be.
    pub(super) async fn ask(&self, op: Op) -> Reply {
        let (sender, reply) = oneshot::channel();
        if matches!(op, Op::Accept { .. }) {
            // A client is waiting, and has other fallbacks.
            if let Some(why) = self.stock.lock().refusal(clock::now()) {
                return Reply::Refused(why);
            }
            if self.jobs.try_send(Job::Do(op, sender)).is_err() {
                return Reply::Refused("requests arrive faster than they can be stored".into());
            }
        } else {
            let _ = self.jobs.send(Job::Do(op, sender)).await;
        }
        let stopping = |_| Reply::Refused("the gateway is stopping".into());
        reply.await.unwrap_or_else(stopping)
    }

    /// Brings the stock up to date, if the store works.
    pub(super) async fn survey(&self) {
        let (sender, done) = oneshot::channel();
        let _ = self.jobs.send(Job::Survey(sender)).await;
        let _ = done.await;
    }
}
