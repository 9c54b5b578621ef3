//! Paced delivery. Each route has a line of its own, so none waits for another.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::json;
use tokio::task::{JoinError, JoinHandle, JoinSet, spawn_local};
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

use super::ops::{DeliveryClaim, Op, Settlement, StoreReply};
use super::store_handle::StoreHandle;
use super::verdict::{self, Effort};
use super::{Courier, DeferredQueue, Hold};
use crate::clock;
use crate::events::EventKind;

/// How soon a route that was refused is asked again. Asking costs the upstream nothing.
const ASK_AGAIN: Duration = Duration::from_millis(250);

impl DeferredQueue {
    /// Delivers until `stop` is cancelled, then finishes the deliveries under way.
    pub(in crate::state) async fn deliver<C: Courier + 'static>(
        self: Arc<Self>,
        courier: C,
        stop: CancellationToken,
    ) {
        let courier = Rc::new(courier);
        let mut lines = HashMap::<_, JoinHandle<()>>::new();
        while stop
            .run_until_cancelled(self.refilled.notified())
            .await
            .is_some()
        {
            lines.retain(|_, line| !line.is_finished());
            for store in self.stores() {
                let (routes, abandoned) = work_on(&store);
                let line = |route: &str| {
                    Rc::new(DeliveryLine {
                        queue: self.clone(),
                        store: store.clone(),
                        courier: courier.clone(),
                        route: route.to_owned(),
                    })
                };
                for route in routes {
                    let start = |(_, route): &(bool, String)| {
                        let delivering = line(route).run(stop.clone());
                        spawn_local(crate::vitals::guard(
                            "a route's deferred delivery",
                            delivering,
                        ))
                    };
                    lines
                        .entry((store.is_shared, route))
                        .or_insert_with_key(start);
                }
                let recover = |claim: DeliveryClaim| line(&claim.route).recover(claim);
                futures_util::future::join_all(abandoned.into_iter().map(recover)).await;
            }
        }
        for line in lines.into_values() {
            let _ = line.await;
        }
    }
}

/// The routes that have requests waiting, and the claims that nobody holds.
fn work_on(store: &StoreHandle) -> (Vec<String>, Vec<DeliveryClaim>) {
    let mut view = store.view.lock();
    if view.hold(clock::now()).is_some() {
        return Default::default();
    }
    let waiting = view.depths.iter().filter(|(_, depth)| depth.waiting > 0);
    let routes = waiting.map(|(route, _)| route.clone()).collect();
    (routes, std::mem::take(&mut view.abandoned))
}

struct DeliveryLine<C> {
    queue: Arc<DeferredQueue>,
    store: Arc<StoreHandle>,
    courier: Rc<C>,
    route: String,
}

/// What came of starting a delivery, or of one that was under way.
enum DeliveryProgress {
    Started,
    /// It cannot start for this reason, or since nothing is waiting.
    Refused(Option<String>),
    /// It has ended, and the upstream seems well.
    Fine,
    /// The upstream would not have it, which may be the fault of either.
    Rejected(String),
    Failed(String),
    /// There was nothing to send after all.
    Idle,
}

/// A delivery that panicked holds its claim for as long as this process lives, so the panic goes on
/// to end the process.
fn outcome_of(ended: Result<DeliveryProgress, JoinError>) -> DeliveryProgress {
    match ended.map_err(JoinError::try_into_panic) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_cancelled)) => DeliveryProgress::Idle,
    }
}

impl<C: Courier + 'static> DeliveryLine<C> {
    /// Runs until the route has nothing left to deliver, and a new line would not break its pace.
    async fn run(self: Rc<Self>, stop: CancellationToken) {
        let (mut effort, mut under_way) = (Effort::default(), JoinSet::new());
        // When the pace allows the next delivery, and when a refused one is asked for again.
        let (mut due, mut ask_again) = (clock::now(), clock::now());
        while !under_way.is_empty() || self.has_work() || clock::now() < due {
            let most = usize::from(self.queue.settings.load().spec.max_in_flight.get());
            let (has_room, wake) = (under_way.len() < effort.window(most), due.max(ask_again));
            let outcome = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(ended) = under_way.join_next() => outcome_of(ended),
                () = sleep_until(wake.into()), if has_room => {
                    let start = stop.run_until_cancelled(self.start(&mut under_way));
                    start.await.unwrap_or(DeliveryProgress::Idle)
                }
            };
            let now = clock::now();
            match outcome {
                DeliveryProgress::Started => {
                    due = (wake + self.gap()).max(now);
                    self.held(None);
                }
                DeliveryProgress::Refused(why) => {
                    ask_again = now + ASK_AGAIN;
                    self.held(why);
                }
                // It may have been this delivery that filled the route's bulkhead.
                DeliveryProgress::Fine => {
                    ask_again = ask_again.min(now);
                    effort.succeeded();
                }
                DeliveryProgress::Rejected(why) => {
                    due = due.max(now + effort.rejected());
                    self.held(Some(why));
                }
                DeliveryProgress::Failed(why) => {
                    due = due.max(now + effort.failed());
                    self.held(Some(why));
                }
                DeliveryProgress::Idle => {}
            }
        }
        while let Some(ended) = under_way.join_next().await {
            outcome_of(ended);
        }
        self.held(None);
    }

    /// Whether requests are waiting, or may soon be again.
    fn has_work(&self) -> bool {
        let view = self.store.view.lock();
        let depth = view.depths.get(&self.route);
        depth.is_some_and(|depth| depth.waiting + depth.sending > 0)
    }

    /// Starts a delivery, if there is one and the route admits it.
    async fn start(self: &Rc<Self>, under_way: &mut JoinSet<DeliveryProgress>) -> DeliveryProgress {
        {
            let view = self.store.view.lock();
            let (hold, depth) = (view.hold(clock::now()), view.depths.get(&self.route));
            let none =
                depth.is_none_or(|it| it.waiting == 0) || view.exhausted.contains(&self.route);
            if hold.is_some() || none {
                return DeliveryProgress::Refused(hold);
            }
        }
        let refused = |why: &str| DeliveryProgress::Refused(Some(why.to_owned()));
        match self.courier.connect(&self.route).await {
            Ok(call) => {
                under_way.spawn_local(self.clone().deliver(call));
                DeliveryProgress::Started
            }
            Err(Hold::NoRoute) => refused("the policy no longer has the route"),
            Err(Hold::Refused) => refused("the route is shed, open, full or switched off"),
            Err(Hold::Unreachable) => {
                DeliveryProgress::Failed("the upstream cannot be reached".into())
            }
        }
    }

    /// The time between two deliveries. Replicas share the rate of a shared queue.
    fn gap(&self) -> Duration {
        let rate = self.queue.settings.load().spec.rate;
        let replicas = self.queue.replicas.load(Ordering::Relaxed);
        rate.period * if self.store.is_shared { replicas } else { 1 } / rate.count.get()
    }

    fn held(&self, why: Option<String>) {
        self.queue.count(&self.route, |own| own.held = why);
    }

    /// Nothing is sent before the store has the claim on disk. A crash after that leaves a claim
    /// that nobody holds, and never a request that looks unsent.
    async fn deliver(self: Rc<Self>, call: C::Call) -> DeliveryProgress {
        let claim = self.queue.new_claim(&self.route);
        let op = Op::Claim {
            claim: claim.clone(),
        };
        let StoreReply::Claimed(record, sealed) = self.store.ask(op).await else {
            return DeliveryProgress::Idle;
        };
        let verdict = match self.store.key.unseal(&record, sealed) {
            Ok(parcel) => {
                let result = self.courier.send(call, parcel).await;
                verdict::judge(record.id, result, self.courier.is_idempotent(&self.route))
            }
            Err(error) => verdict::unsent(format!("it is damaged: {error}")),
        };
        let outcome = match verdict.clone() {
            Settlement::Delivered { .. } => DeliveryProgress::Fine,
            Settlement::Dead {
                note,
                maybe_processed: false,
            } => DeliveryProgress::Rejected(note),
            Settlement::Again { note } | Settlement::Dead { note, .. } => {
                DeliveryProgress::Failed(note)
            }
        };
        self.record(&verdict);
        self.store.ask(Op::Settle { claim, verdict }).await;
        outcome
    }

    /// Settles the claim of a process that is gone.
    async fn recover(self: Rc<Self>, claim: DeliveryClaim) {
        let note = "the gateway stopped while it was being sent";
        let verdict = verdict::unknown(note, self.courier.is_idempotent(&self.route));
        let op = Op::Settle {
            claim,
            verdict: verdict.clone(),
        };
        if matches!(self.store.ask(op).await, StoreReply::Done) {
            self.record(&verdict);
        }
    }

    fn record(&self, verdict: &Settlement) {
        let (queue, route) = (&self.queue, &self.route);
        match verdict {
            Settlement::Delivered { .. } => queue.count(route, |own| own.delivered += 1),
            Settlement::Again { .. } => {}
            Settlement::Dead { note, .. } => {
                if queue.count(route, |own| own.deaths.is_news(clock::now())) {
                    let message = format!("deferred requests are going to the dead list: {note}");
                    queue
                        .events
                        .emit(EventKind::Deferred, route, message, json!({}));
                }
            }
        }
    }
}
