//! One thread with its own runtime, client connections and upstream connections.
//!
//! Slow timeouts are not timers on each request: a sweep looks at every connection and body once a
//! second, which also works on a body that nobody is polling.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio::time::MissedTickBehavior;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::accept::Arrival;
use super::accept::Inbox;
use super::serve;
use super::shortage::Shortage;
use crate::clock;
use crate::gateway::Gateway;
use crate::memory::Fill;
use crate::proxy::context::client::Client;
use crate::proxy::context::worker::Worker;
use crate::proxy::request::courier::Deliveries;
use crate::proxy::request::relay::Flow;
use crate::transport;
use crate::vitals;

const SWEEP: Duration = Duration::from_secs(1);
const DRAIN_SWEEP: Duration = Duration::from_millis(10);
/// Accepted connections that a worker has not picked up yet.
const ARRIVALS: usize = 1024;
const STARTED_AT_ONCE: u64 = 16;
const BRINK_PAUSE: Duration = Duration::from_millis(2);

/// Starts a worker. The receiver closes when it has finished.
pub(crate) fn spawn(
    index: usize,
    gateway: Arc<Gateway>,
    tls: Option<TlsAcceptor>,
) -> io::Result<(Inbox, oneshot::Receiver<()>)> {
    let (arrivals, inbox) = mpsc::channel(ARRIVALS);
    let (running, finished) = oneshot::channel();
    let (report, started) = std::sync::mpsc::sync_channel(1);
    std::thread::Builder::new()
        .name(format!("worker-{index}"))
        .spawn(move || {
            match Builder::new_current_thread()
                .enable_all()
                .build_local(LocalOptions::default())
            {
                Ok(runtime) => {
                    let _ = report.send(Ok(()));
                    let working = Worker::new(gateway, tls).run(inbox, index == 0);
                    runtime.block_on(vitals::guard(&format!("worker-{index}"), working));
                }
                Err(error) => drop(report.send(Err(error))),
            }
            drop(running);
        })?;
    started.recv().map_err(io::Error::other)??;
    Ok((
        Inbox {
            arrivals,
            connections: Arc::default(),
        },
        finished,
    ))
}

impl Worker {
    async fn run(self: Rc<Self>, mut inbox: mpsc::Receiver<Arrival>, delivers: bool) {
        spawn_local(vitals::keep("a worker's batches", transport::run_batches()));
        let probe = self.gateway.shedder.clone().watch_worker(self.pace.clone());
        spawn_local(vitals::guard("a worker's probe", probe));
        let stop = CancellationToken::new();
        let deliveries = delivers.then(|| {
            let state = self.gateway.state.clone();
            let delivering = state.deliver(Deliveries(self.clone()), stop.clone());
            spawn_local(vitals::guard("deferred delivery", delivering))
        });
        for shortage in Shortage::ALL {
            spawn_local(vitals::keep("making room", shortage.relieve(self.clone())));
        }
        let mut sweeps = tokio::time::interval(SWEEP);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut started = 0;
        loop {
            tokio::select! {
                arrival = inbox.recv() => match arrival {
                    Some(arrival) => {
                        serve::start(&self, arrival);
                        started += 1;
                        self.slow_arrivals(started).await;
                    }
                    None => break,
                },
                _ = sweeps.tick() => {
                    self.sweep(false, clock::now());
                    self.memory.tidy();
                }
            }
        }
        stop.cancel();
        while Client::count() > 0 {
            self.sweep(true, clock::now());
            tokio::time::sleep(DRAIN_SWEEP).await;
        }
        if let Some(deliveries) = deliveries {
            let _ = deliveries.await;
        }
    }

    /// Lets new connections take their memory before more are started, so that it is seen in time.
    /// They are slowed and never stopped, since what holds the memory may be unable to give way.
    async fn slow_arrivals(&self, started: u64) {
        if self.memory.is(Fill::Brink) {
            tokio::time::sleep(BRINK_PAUSE).await;
        } else if started.is_multiple_of(STARTED_AT_ONCE) {
            tokio::task::yield_now().await;
        }
    }

    fn sweep(&self, draining: bool, now: Instant) {
        let policy = self.gateway.policy();
        for client in Client::all() {
            client.sweep(&policy.limits, draining, now);
        }
        for flow in Flow::all() {
            flow.sweep(policy.limits.stalled_body.0, now);
        }
        self.pool.sweep(now);
        self.retries.refill();
        self.gateway.sightings.lock().add(self.sightings.take());
        // A body that streams cannot wait for room to be made for its copy.
        let budgets = self.gateway.kept_bodies.iter();
        budgets
            .filter(|it| it.is_tight())
            .for_each(|it| it.ask_back());
    }
}
