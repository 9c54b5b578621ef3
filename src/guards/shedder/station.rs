//! One upstream's share of the law, behind the one lock that its requests take.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{oneshot, watch};

use super::Shed;
use super::entrance::Entrance;
use super::held_back::Refusals;
use super::reports::Reports;
use super::roster::Roll;
use super::slot::Grant;
use crate::admission::overload::{Place, RouteId, Upstream};
use crate::events::Events;

pub(super) struct Station {
    pub(super) name: String,
    pub(super) entrance: Arc<Entrance>,
    pub(super) events: Events,
    /// Whether some server may be avoided.
    pub(super) troubled: watch::Sender<bool>,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    pub(super) law: Upstream,
    /// Whether the tick has it on its list.
    pub(super) awake: bool,
    pub(super) waiters: HashMap<Place, oneshot::Sender<Result<Grant, Shed>>>,
    pub(super) routes: HashMap<RouteId, String>,
    pub(super) roll: Roll,
    pub(super) refusals: Refusals,
    pub(super) reports: Reports,
}

impl Station {
    pub(super) fn new(name: &str, id: u64, entrance: Arc<Entrance>, events: Events) -> Self {
        Self {
            name: name.to_owned(),
            entrance,
            events,
            troubled: watch::Sender::new(false),
            state: Mutex::new(State {
                law: Upstream::new(id, fastrand::u64(..)),
                roll: Roll::default(),
                refusals: Refusals::default(),
                awake: false,
                waiters: HashMap::default(),
                routes: HashMap::default(),
                reports: Reports::default(),
            }),
        }
    }

    /// Locks it for a new request, which the tick must then look after.
    pub(super) fn wake(self: &Arc<Self>) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if !state.awake {
            state.awake = true;
            self.entrance.woken.lock().push(self.clone());
            self.entrance.bell.notify_one();
        }
        state
    }
}

impl State {
    /// Tells waiting requests their verdicts. That happens under the lock, so that one who gives
    /// up finds either its place or its verdict.
    pub(super) fn deliver(&mut self) {
        for (place, verdict) in self.law.verdicts() {
            if let Some(waiter) = self.waiters.remove(&place) {
                // A receiver outlives its entry in `waiters`, so this cannot fail.
                let _ = waiter.send(
                    verdict
                        .map(|start| self.roll.grant(start))
                        .map_err(Shed::from),
                );
            }
        }
    }
}
