//! The way to one store, and what was last seen in it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::DeferredQueue;
use super::ops::Op;
use super::ops::StoreReply;
use super::seal::SealingKey;
use super::store_task::Job;
use super::store_task::QueueStore;
use super::store_task::StoreTask;
use super::store_view::StoreView;
use crate::clock;
use crate::vitals;

/// The most operations that wait for the store.
const MAX_WAITING: usize = 4096;

/// The way to a store, from any thread.
pub(super) struct StoreHandle {
    pub(super) key: SealingKey,
    pub(super) is_shared: bool,
    jobs: mpsc::Sender<Job>,
    pub(super) view: Arc<Mutex<StoreView>>,
}

impl StoreHandle {
    /// Starts the task that works `store`.
    pub(super) fn start(queue: &DeferredQueue, store: QueueStore, key: SealingKey) -> Arc<Self> {
        let (jobs, inbox) = mpsc::channel(MAX_WAITING);
        let handle = Self {
            key,
            is_shared: matches!(store, QueueStore::Shared(_)),
            jobs,
            view: Arc::default(),
        };
        let task = StoreTask::new(queue, store, handle.view.clone());
        queue
            .runtime
            .spawn(vitals::guard("the deferred queue", task.run(inbox)));
        Arc::new(handle)
    }

    /// Carries out an operation. A refused verdict is not lost: it is filed as soon as it can be.
    pub(super) async fn ask(&self, op: Op) -> StoreReply {
        let (sender, reply) = oneshot::channel();
        if matches!(op, Op::Accept { .. }) {
            // A client is waiting, and has other fallbacks.
            if let Some(why) = self.view.lock().refusal(clock::now()) {
                return StoreReply::Refused(why);
            }
            if self.jobs.try_send(Job::Do(op, sender)).is_err() {
                return StoreReply::Refused(
                    "requests arrive faster than they can be stored".into(),
                );
            }
        } else {
            let _ = self.jobs.send(Job::Do(op, sender)).await;
        }
        let stopping = |_| StoreReply::Refused("the gateway is stopping".into());
        reply.await.unwrap_or_else(stopping)
    }

    /// Brings the view up to date, if the store works.
    pub(super) async fn survey(&self) {
        let (sender, done) = oneshot::channel();
        let _ = self.jobs.send(Job::Survey(sender)).await;
        let _ = done.await;
    }
}
