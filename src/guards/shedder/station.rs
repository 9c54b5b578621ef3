//! One upstream's share of the law, behind the one lock that its requests take.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::Shed;
use super::entrance::Entrance;
use super::reports::Reports;
use crate::admission::overload::{CallId, Cause, LaneId, Place, Signal, Upstream};

pub(super) struct Station {
    pub(super) name: String,
    pub(super) entrance: Arc<Entrance>,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    pub(super) law: Upstream,
    /// Whether the tick has it on its list.
    pub(super) awake: bool,
    pub(super) waiters: HashMap<Place, oneshot::Sender<Result<CallId, Shed>>>,
    pub(super) routes: HashMap<LaneId, String>,
    pub(super) reports: Reports,
}

impl Station {
    pub(super) fn new(name: &str, id: u64, entrance: Arc<Entrance>) -> Self {
        Self {
            name: name.to_owned(),
            entrance,
            state: Mutex::new(State {
                law: Upstream::new(id),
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
        let limit = self.law.limit_in_force();
        for (place, verdict) in self.law.verdicts() {
            if let Some(waiter) = self.waiters.remove(&place) {
                // A receiver outlives its entry in `waiters`, so this cannot fail.
                let _ = waiter.send(verdict.map_err(|cause| Shed::new(cause, limit)));
            }
        }
    }
}

impl Shed {
    pub(super) fn new(cause: Cause, upstream_limit: Option<f64>) -> Self {
        let (limit, seconds) = match cause.signal {
            signal if signal.steers_limit() => (upstream_limit.unwrap_or(0.0), 1),
            Signal::Overdue | Signal::LoadCeiling => (cause.baseline, 5),
            _ => (cause.baseline, 1),
        };
        Self {
            signal: cause.signal.as_str(),
            limit,
            retry_after: Duration::from_secs(seconds),
        }
    }
}
