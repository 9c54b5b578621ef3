//! The way to one store, and what was last seen in it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::Queue;
use super::ops::Op;
use super::ops::Reply;
use super::seal::Key;
use super::store_task::Job;
use super::store_task::Store;
use super::store_task::StoreTask;
use super::store_view::StoreView;
use crate::clock;
use crate::vitals;

/// The most operations that wait for the store.
const MAX_WAITING: usize = 4096;

/// The way to a store, from any thread.
pub(super) struct StoreHandle {
    pub(super) key: Key,
    pub(super) is_shared: bool,
    jobs: mpsc::Sender<Job>,
    pub(super) view: Arc<Mutex<StoreView>>,
}

impl StoreHandle {
    /// Starts the task that works `store`.
    pub(super) fn start(queue: &Queue, store: Store, key: Key) -> Arc<Self> {
        let (jobs, inbox) = mpsc::channel(MAX_WAITING);
        let handle = Self {
            key,
            is_shared: matches!(store, Store::Shared(_)),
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
    pub(super) async fn ask(&self, op: Op) -> Reply {
        let (sender, reply) = oneshot::channel();
        if matches!(op, Op::Accept { .. }) {
            // A client is waiting, and has other fallbacks.
            if let Some(why) = self.view.lock().refusal(clock::now()) {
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

    /// Brings the view up to date, if the store works.
    pub(super) async fn survey(&self) {
        let (sender, done) = oneshot::channel();
        let _ = self.jobs.send(Job::Survey(sender)).await;
        let _ = done.await;
    }
}
