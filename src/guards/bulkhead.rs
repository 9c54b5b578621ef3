//! A cap on requests in flight, exact across workers, with a first-come queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::policy;

/// The bulkhead of a route or an upstream.
pub struct Bulkhead(Mutex<Inner>);

struct Inner {
    spec: policy::Bulkhead,
    in_flight: u32,
    /// By ticket number, so the oldest is first and any can leave.
    queue: BTreeMap<u64, oneshot::Sender<BulkheadPlace>>,
    next_ticket: u64,
}

/// A place inside, given back when dropped.
#[must_use = "dropping a place frees it"]
pub struct BulkheadPlace(Arc<Bulkhead>);

/// A place in the queue, given up when dropped.
struct QueueTicket<'a>(&'a Bulkhead, u64);

/// A bulkhead, as `status` shows it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BulkheadStatus {
    /// Requests inside.
    pub in_flight: u32,
    /// The most that may be.
    pub max_in_flight: u32,
    /// Requests waiting.
    pub queued: usize,
}

impl Bulkhead {
    /// A bulkhead of this size. On a reload it is `previous`, resized, so its count carries over.
    pub fn new(spec: policy::Bulkhead, previous: Option<&Arc<Self>>) -> Arc<Self> {
        let Some(previous) = previous else {
            return Arc::new(Self(Mutex::new(Inner {
                spec,
                in_flight: 0,
                queue: BTreeMap::new(),
                next_ticket: 0,
            })));
        };
        previous.0.lock().spec = spec;
        previous.admit_queued();
        previous.clone()
    }

    /// Takes a place, waiting in the queue if there is one with room.
    pub async fn enter(self: &Arc<Self>) -> Option<BulkheadPlace> {
        let (_ticket, place, wait) = {
            let mut inner = self.0.lock();
            if inner.has_room() && inner.queue.is_empty() {
                return Some(self.seat(&mut inner));
            }
            if inner.queue.len() >= inner.spec.queue as usize {
                return None;
            }
            let (sender, place) = oneshot::channel();
            inner.next_ticket += 1;
            let number = inner.next_ticket;
            inner.queue.insert(number, sender);
            (QueueTicket(self, number), place, inner.spec.wait().0)
        };
        tokio::time::timeout(wait, place).await.ok()?.ok()
    }

    /// For shadow mode: takes a place at once unless both the bulkhead and its queue would be full.
    pub fn pretend(self: &Arc<Self>) -> Option<BulkheadPlace> {
        let mut inner = self.0.lock();
        let room = inner
            .spec
            .max_in_flight
            .get()
            .saturating_add(inner.spec.queue);
        (inner.in_flight < room).then(|| self.seat(&mut inner))
    }

    /// For core requests: takes a place even if there is none.
    pub fn force(self: &Arc<Self>) -> BulkheadPlace {
        self.seat(&mut self.0.lock())
    }

    /// Its occupancy.
    pub fn status(&self) -> BulkheadStatus {
        let inner = self.0.lock();
        BulkheadStatus {
            in_flight: inner.in_flight,
            max_in_flight: inner.spec.max_in_flight.get(),
            queued: inner.queue.len(),
        }
    }

    fn seat(self: &Arc<Self>, inner: &mut Inner) -> BulkheadPlace {
        inner.in_flight += 1;
        BulkheadPlace(self.clone())
    }

    fn admit_queued(self: &Arc<Self>) {
        loop {
            let mut inner = self.0.lock();
            let Some((_, waiter)) = inner.has_room().then(|| inner.queue.pop_first()).flatten()
            else {
                return;
            };
            let place = self.seat(&mut inner);
            // A waiter that has just left drops the place, which takes the lock again.
            drop(inner);
            let _ = waiter.send(place);
        }
    }
}

impl Inner {
    fn has_room(&self) -> bool {
        self.in_flight < self.spec.max_in_flight.get()
    }
}

impl Drop for BulkheadPlace {
    fn drop(&mut self) {
        self.0.0.lock().in_flight -= 1;
        self.0.admit_queued();
    }
}

impl Drop for QueueTicket<'_> {
    fn drop(&mut self) {
        self.0.0.lock().queue.remove(&self.1);
    }
}
