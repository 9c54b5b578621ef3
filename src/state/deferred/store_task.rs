//! The task that works one store: operations that arrive together share one write to disk.
//!
//! A failed write may have taken effect all the same. The task therefore owes the store the undoing
//! of what it reported as failed, and the verdicts that did not get through, and pays that debt
//! before it does anything else.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Notify, mpsc, oneshot};

use super::CountsByRoute;
use super::DeferredQueue;
use super::QueueSettings;
use super::embedded::Embedded;
use super::ops::DeliveryClaim;
use super::ops::Depth;
use super::ops::Op;
use super::ops::Settlement;
use super::ops::StoreReply;
use super::shared::SharedStore;
use super::store_view::StoreView;
use crate::clock;
use crate::events::EventKind;
use crate::events::Events;
use crate::events::timestamp;
use crate::state::blocking;
use crate::state::cluster::RedisTrouble;

/// A write takes no more operations once it has this many, or [`BATCH_BYTES`] of requests.
const BATCH_OPS: usize = 256;
const BATCH_BYTES: usize = 4 << 20;
const SURVEY_INTERVAL: Duration = Duration::from_millis(250);
/// After a failed write, new requests are refused for this long. On a full disk they would
/// otherwise fail the deliveries that share their write, and that make room.
const REST: Duration = Duration::from_secs(1);
/// When Redis is back, replicas get this long to pay their debts and renew their claims before this
/// one acts on what it finds there.
const HEAD_START: Duration = Duration::from_secs(3);

pub(super) enum QueueStore {
    Embedded(Arc<Mutex<Embedded>>),
    Shared(Box<SharedStore>),
}

pub(super) enum Job {
    Do(Op, oneshot::Sender<StoreReply>),
    Survey(oneshot::Sender<()>),
}

pub(super) struct StoreTask {
    store: QueueStore,
    view: Arc<Mutex<StoreView>>,
    settings: Arc<ArcSwap<QueueSettings>>,
    events: Events,
    counts: CountsByRoute,
    /// Told when there is something to deliver.
    refilled: Arc<Notify>,
    /// The claims of this process that have no verdict yet.
    held: BTreeSet<DeliveryClaim>,
    /// At most one batch, and a verdict for each of `held`.
    owed: Vec<Op>,
    /// None while nothing can change without this task knowing.
    survey_due: Option<Instant>,
}

impl StoreTask {
    pub(super) fn new(
        queue: &DeferredQueue,
        store: QueueStore,
        view: Arc<Mutex<StoreView>>,
    ) -> Self {
        Self {
            store,
            view,
            settings: queue.settings.clone(),
            events: queue.events.clone(),
            counts: queue.counts.clone(),
            refilled: queue.refilled.clone(),
            held: BTreeSet::new(),
            owed: Vec::new(),
            survey_due: Some(clock::now() + SURVEY_INTERVAL),
        }
    }

    pub(super) async fn run(mut self, mut inbox: mpsc::Receiver<Job>) {
        loop {
            let due = self.survey_due.unwrap_or_else(clock::now);
            let first = tokio::select! {
                job = inbox.recv() => match job {
                    None => return,
                    job => job,
                },
                () = tokio::time::sleep_until(due.into()), if self.survey_due.is_some() => None,
            };
            let (mut ops, mut senders, mut watchers, mut bytes) = (vec![], vec![], vec![], 0);
            let jobs = first.into_iter();
            for job in jobs.chain(std::iter::from_fn(|| inbox.try_recv().ok())) {
                match job {
                    Job::Survey(watcher) => watchers.push(watcher),
                    Job::Do(op, sender) => {
                        if let Op::Accept { sealed, .. } = &op {
                            bytes += sealed.len();
                        }
                        ops.push(op);
                        senders.push(sender);
                    }
                }
                if ops.len() >= BATCH_OPS || bytes >= BATCH_BYTES {
                    break;
                }
            }
            if !ops.is_empty() {
                for (sender, reply) in senders.into_iter().zip(self.work(ops.into()).await) {
                    let _ = sender.send(reply);
                }
                (self.survey_due).get_or_insert_with(|| clock::now() + SURVEY_INTERVAL);
            }
            if !watchers.is_empty() || self.survey_due.is_some_and(|due| due <= clock::now()) {
                self.survey().await;
            }
            for watcher in watchers {
                let _ = watcher.send(());
            }
        }
    }

    async fn apply(&mut self, ops: Arc<[Op]>) -> Result<Vec<StoreReply>, RedisTrouble> {
        match &mut self.store {
            QueueStore::Shared(store) => {
                self.view.lock().overdue = Some(clock::now() + store.patience());
                let replies = store.apply(&ops).await;
                let mut view = self.view.lock();
                (view.overdue, view.unfit) = (None, store.unfit());
                replies
            }
            QueueStore::Embedded(store) => {
                let store = store.clone();
                let replies = blocking(move || store.lock().apply(&ops)).await;
                replies.map_err(|error| RedisTrouble::Passing(format!("{error:#}")))
            }
        }
    }

    async fn work(&mut self, ops: Arc<[Op]>) -> Vec<StoreReply> {
        let down = self.view.lock().down.clone();
        let attempted = down.is_none();
        let outcome = match down {
            Some(trouble) => Err(trouble),
            None => self.apply(ops.clone()).await,
        };
        for op in &*ops {
            if let Op::Settle { claim, .. } = op {
                self.held.remove(claim);
            }
        }
        match outcome {
            Ok(replies) => {
                ops.iter()
                    .zip(&replies)
                    .for_each(|(op, reply)| self.note(op, reply));
                replies
            }
            Err(trouble) => {
                self.owed
                    .extend(ops.iter().filter_map(|op| debt(op, attempted)));
                let why = trouble.to_string();
                let mut view = self.view.lock();
                if attempted {
                    view.resting = Some((why.clone(), clock::now() + REST));
                    // Clients that queued up meanwhile must not wait for a survey to hang too.
                    self.survey_due = Some(clock::now() + SURVEY_INTERVAL);
                }
                view.down = Some(trouble);
                ops.iter()
                    .map(|_| StoreReply::Refused(why.clone()))
                    .collect()
            }
        }
    }

    /// Updates the claims, counts and view at once, since the next survey would come too late.
    fn note(&mut self, op: &Op, reply: &StoreReply) {
        match (op, reply) {
            (Op::Claim { claim }, StoreReply::Claimed(..)) => {
                self.held.insert(claim.clone());
            }
            (Op::Claim { claim }, StoreReply::Absent) => {
                self.view.lock().exhausted.insert(claim.route.clone());
            }
            (Op::Accept { record, .. }, StoreReply::Done) => {
                // Counted here, since its client may have left by now.
                (self.counts.lock().entry(record.route.clone()).or_default()).accepted += 1;
                let mut view = self.view.lock();
                view.exhausted.remove(&record.route);
                let depth = view.depths.entry(record.route.clone()).or_default();
                depth.waiting += 1;
                depth.bytes += record.size;
                depth.oldest.get_or_insert(record.since);
            }
            _ => {}
        }
    }

    async fn survey(&mut self) {
        let max_age = self.settings.load().spec.max_age.0;
        let expire_before = timestamp().saturating_sub(max_age).unwrap_or_default();
        let debts = self.owed.iter().filter_map(|op| match op {
            Op::Drop { id } => Some(Op::Drop { id: *id }),
            settle => debt(settle, false),
        });
        let survey = Op::Survey {
            held: self.held.iter().cloned().collect(),
            expire_before: expire_before.as_millisecond(),
        };
        let outcome = self.apply(debts.chain([survey]).collect()).await;
        let now = clock::now();
        self.survey_due = Some(now + SURVEY_INTERVAL);
        match outcome.map(|mut replies| replies.pop()) {
            Ok(Some(StoreReply::Surveyed(depths, abandoned))) => {
                self.restock(depths, abandoned, now);
            }
            Ok(_) => {}
            Err(trouble) => self.view.lock().down = Some(trouble),
        }
    }

    fn restock(&mut self, depths: Vec<Depth>, abandoned: Vec<DeliveryClaim>, now: Instant) {
        self.owed.clear();
        for Depth { route, expired, .. } in depths.iter().filter(|depth| depth.expired > 0) {
            let message =
                format!("{expired} deferred requests waited too long, and are on the dead list");
            (self.events).emit(
                EventKind::Deferred,
                route,
                message,
                json!({ "expired": expired }),
            );
        }
        let busy = depths.iter().any(|depth| depth.waiting + depth.sending > 0);
        let mut view = self.view.lock();
        let was_down = view.down.take().is_some();

        match &self.store {
            QueueStore::Shared(_) if was_down => view.paused_until = Some(now + HEAD_START),
            QueueStore::Shared(_) => {}
            QueueStore::Embedded(_) => self.survey_due = self.survey_due.filter(|_| busy),
        }
        view.abandoned = abandoned;
        view.exhausted.clear();
        view.depths = (depths.into_iter().map(|it| (it.route.clone(), it))).collect();
        if busy {
            self.refilled.notify_one();
        }
    }
}

/// What is owed to the store after `op` has failed, with or without being `attempted`.
fn debt(op: &Op, attempted: bool) -> Option<Op> {
    let (claim, verdict) = match op {
        Op::Accept { record, .. } if attempted => return Some(Op::Drop { id: record.id }),
        Op::Claim { claim } if attempted => {
            let note = "not sent, since the store failed".into();
            (claim.clone(), Settlement::Again { note })
        }
        Op::Settle { claim, verdict } => (claim.clone(), verdict.clone()),
        _ => return None,
    };
    Some(Op::Settle { claim, verdict })
}
