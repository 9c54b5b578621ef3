//! One worker's own backlog, which holds back only that worker's auxiliary requests.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::Shedder;
use super::replica_control::ReplicaControl;
use crate::admission::overload::{Cause, Rank, Seconds, Swamp, TICK};
use crate::signals::{WorkerProbe, WorkerReading};

/// A worker that is less busy than this and still late is kept waiting by other processes, and
/// shedding would not change that.
const OWN_DELAY_FROM: f64 = 0.5;
/// One that is busier than this is short of CPU.
const SHORT_FROM: f64 = 0.8;

/// One worker's pace. Only reports take its lock from another thread.
pub struct Pace {
    replica: Arc<ReplicaControl>,
    state: Mutex<(WorkerReading, Swamp<oneshot::Sender<()>>)>,
    waiting: Notify,
}

impl Pace {
    /// Lets a request in at once, or says why not.
    pub fn enter(&self, rank: Rank, now: Instant) -> Result<(), Cause> {
        self.state.lock().1.enter(rank, self.replica.seconds(now))
    }

    /// Waits briefly for a turn, after [`Pace::enter`] had none. Says whether one came.
    pub async fn wait(&self, rank: Rank) -> bool {
        let (sender, turn) = oneshot::channel();
        self.state.lock().1.wait(rank, sender, self.replica.now());
        self.waiting.notify_one();
        turn.await.is_ok()
    }

    /// Its scheduling delay, and the same as a cause while that holds requests back.
    pub(super) fn report(&self, now: Seconds) -> (Duration, Option<Cause>) {
        let (reading, swamp) = &*self.state.lock();
        (reading.delay, swamp.cause(now))
    }

    fn observe(&self, reading: WorkerReading, host_is_short: bool) {
        let own = (reading.busy > OWN_DELAY_FROM).then_some(reading.delay);
        let short = reading.busy > SHORT_FROM || host_is_short;
        let mut state = self.state.lock();
        state.0 = reading;
        state.1.observe(
            own.unwrap_or_default().as_secs_f64(),
            short,
            self.replica.now(),
        );
    }

    async fn give_turns(&self) {
        let admit = |waiter: oneshot::Sender<()>| _ = waiter.send(());
        loop {
            self.waiting.notified().await;
            while self.state.lock().1.turn(admit, self.replica.now()) {
                tokio::time::sleep(Duration::from_secs_f64(TICK)).await;
            }
        }
    }
}

impl Shedder {
    /// The pace of a new worker, which must run [`Shedder::watch_worker`] on it.
    pub fn pace(&self) -> Arc<Pace> {
        let pace = Arc::new(Pace {
            replica: self.replica.clone(),
            state: Mutex::default(),
            waiting: Notify::new(),
        });
        self.workers.lock().push(pace.clone());
        pace
    }

    /// Measures and paces the worker that it is spawned on, for ever.
    pub async fn watch_worker(self: Arc<Self>, pace: Arc<Pace>) {
        let measure = async {
            let mut busy = self.busy.subscribe();
            while busy.wait_for(|busy| *busy).await.is_ok() {
                let mut probe = WorkerProbe::default();
                while *busy.borrow() {
                    let reading = probe.next().await;
                    pace.observe(reading, self.host.lock().is_short_of_cpu());
                }
                *pace.state.lock() = Default::default();
            }
        };
        tokio::join!(measure, pace.give_turns());
    }
}
