//! One upstream's share of the law, and the breakers of its routes, behind one lock.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::{Notify, oneshot, watch};

use super::Shed;
use super::addresses::Addresses;
use super::addresses::Grant;
use super::held_back::Refusals;
use super::replica_control::ReplicaControl;
use super::reports::Reports;
use crate::admission::breaker::Board;
use crate::admission::overload::QueuePlace;
use crate::admission::overload::RouteId;
use crate::admission::overload::UpstreamLaw;
use crate::events::Events;

pub(super) struct UpstreamControl {
    pub(super) name: String,
    pub(super) replica: Arc<ReplicaControl>,
    woken: Arc<Woken>,
    pub(super) events: Events,
    /// Whether some server may be avoided.
    pub(super) troubled: watch::Sender<bool>,
    pub(super) state: Mutex<ControlState>,
}

/// The upstreams that have had a request since they were last at rest, until the tick takes them.
#[derive(Default)]
pub(super) struct Woken {
    pub(super) controls: Mutex<Vec<Arc<UpstreamControl>>>,
    pub(super) bell: Notify,
}

pub(super) struct ControlState {
    pub(super) law: UpstreamLaw,
    pub(super) boards: Slab<Box<Board>>,
    /// Whether the tick has it on its list.
    pub(super) awake: bool,
    pub(super) waiters: HashMap<QueuePlace, oneshot::Sender<Result<Grant, Shed>>>,
    pub(super) routes: HashMap<RouteId, String>,
    pub(super) addresses: Addresses,
    pub(super) refusals: Refusals,
    pub(super) reports: Reports,
}

impl UpstreamControl {
    pub(super) fn new(
        name: &str,
        id: u64,
        replica: Arc<ReplicaControl>,
        woken: Arc<Woken>,
        events: Events,
    ) -> Self {
        Self {
            name: name.to_owned(),
            replica,
            woken,
            events,
            troubled: watch::Sender::new(false),
            state: Mutex::new(ControlState {
                law: UpstreamLaw::new(id, fastrand::u64(..)),
                boards: Slab::new(),
                addresses: Addresses::default(),
                refusals: Refusals::default(),
                awake: false,
                waiters: HashMap::default(),
                routes: HashMap::default(),
                reports: Reports::default(),
            }),
        }
    }

    /// Puts it on the tick's list. `state` is its own.
    pub(super) fn wake(self: &Arc<Self>, state: &mut ControlState) {
        if !state.awake {
            state.awake = true;
            self.woken.controls.lock().push(self.clone());
            self.woken.bell.notify_one();
        }
    }
}

impl ControlState {
    /// Tells waiting requests their results. That happens under the lock, so that one who gives
    /// up finds either its place or its result.
    pub(super) fn deliver(&mut self) {
        for (place, result) in self.law.wait_results() {
            if let Some(waiter) = self.waiters.remove(&place) {
                // A receiver outlives its entry in `waiters`, so this cannot fail.
                let _ = waiter.send(
                    result
                        .map(|start| self.addresses.grant(start))
                        .map_err(Shed::from),
                );
            }
        }
    }
}
