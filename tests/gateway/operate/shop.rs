//! An upstream that remembers every review, and clients that remember every answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use axum::Router;
use axum::routing::{any, post};
use http::{HeaderMap, StatusCode, Uri};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::{backlog, json};
use crate::support::{Gateway, PATIENCE, client, eventually, serve};

#[derive(Clone, Debug)]
pub(super) struct Received {
    pub(super) uri: Uri,
    pub(super) headers: HeaderMap,
    pub(super) body: String,
}

/// A review whose body is a status gets that status, and `hang` gets none, until the shop is mended.
#[derive(Clone, Default)]
pub(super) struct Shop {
    pub(super) url: String,
    received: Arc<Mutex<Vec<Received>>>,
    mended: Arc<AtomicBool>,
    delivery: Arc<Notify>,
}

impl Shop {
    pub(super) async fn start() -> Self {
        let shop = Self::default();
        let url = serve(shop.app()).await;
        Self { url, ..shop }
    }

    pub(super) fn app(&self) -> Router {
        let shop = self.clone();
        let review = async move |uri, headers: HeaderMap, body: String| {
            if headers.contains_key("idempotency-key") {
                shop.delivery.notify_waiters();
            }
            let order = if shop.mended.load(Ordering::Relaxed) {
                ""
            } else {
                &body
            };
            let (hangs, status) = (
                order == "hang",
                order.parse().unwrap_or(StatusCode::CREATED),
            );
            shop.received.lock().push(Received { uri, headers, body });
            if hangs {
                std::future::pending::<()>().await;
            }
            // Long enough for a kill to find deliveries under way.
            tokio::time::sleep(Duration::from_millis(5)).await;
            status
        };
        let reviews = Router::new().route("/review", post(review.clone()));
        reviews
            .route("/review/{*rest}", post(review))
            .fallback(any("ok"))
    }

    /// Waits until a deferred request has arrived, and is not answered yet.
    pub(super) async fn is_taking_a_delivery(&self) {
        let arrived = tokio::time::timeout(PATIENCE, self.delivery.notified()).await;
        arrived.expect("nothing is delivered");
    }

    pub(super) fn mend(&self) {
        self.mended.store(true, Ordering::Relaxed);
    }

    pub(super) fn received(&self) -> Vec<Received> {
        self.received.lock().clone()
    }

    pub(super) fn count(&self, body: &str) -> usize {
        self.received
            .lock()
            .iter()
            .filter(|it| it.body == body)
            .count()
    }
}

/// Clients that post numbered reviews, and pay, at whichever gateways are listed.
#[derive(Default)]
pub(super) struct Crowd {
    shared: Arc<Ledger>,
    clients: JoinSet<()>,
}

#[derive(Default)]
struct Ledger {
    /// A client holds its gateway's URL for as long as it uses it.
    gateways: RwLock<Vec<Arc<str>>>,
    /// Those that are about to be killed, where a payment may fail.
    doomed: Mutex<BTreeSet<Arc<str>>>,
    next: AtomicUsize,
    /// Bodies by id.
    accepted: Mutex<BTreeMap<String, String>>,
    payments: AtomicUsize,
    stop: AtomicBool,
}

impl Crowd {
    pub(super) fn start(clients: usize) -> Self {
        let mut crowd = Self::default();
        for _ in 0..clients {
            crowd.clients.spawn(crowd.shared.clone().shop());
        }
        crowd
    }

    pub(super) fn add(&self, gateway: &Gateway) {
        self.shared
            .gateways
            .write()
            .push(gateway.url.as_str().into());
    }

    /// Lets a gateway be killed with requests in flight.
    pub(super) fn doom(&self, gateway: &Gateway) {
        self.shared
            .doomed
            .lock()
            .insert(gateway.url.as_str().into());
    }

    /// Takes a gateway out of rotation, as a load balancer would.
    pub(super) async fn remove(&self, url: &str) {
        let removed = (self
            .shared
            .gateways
            .write()
            .extract_if(.., |it| **it == *url))
        .next();
        let removed = removed.unwrap();
        eventually("its clients are done", async || {
            Arc::strong_count(&removed) == 1
        })
        .await;
        self.shared.doomed.lock().remove(url);
    }

    pub(super) async fn has_deferred(&self, more: usize) {
        let goal = self.shared.accepted.lock().len() + more;
        eventually("more is deferred", async || {
            self.shared.accepted.lock().len() >= goal
        })
        .await;
    }

    pub(super) async fn has_paid(&self, more: usize) {
        let paid = || self.shared.payments.load(Ordering::Relaxed);
        let goal = paid() + more;
        eventually("more is paid", async || paid() >= goal).await;
    }

    /// Stops, waits for the queue to drain, and checks that each accepted review was either
    /// delivered or is on the dead list as maybe processed, and that none arrived twice.
    pub(super) async fn audit(mut self, gateway: &Gateway, shop: &Shop, most_dead: usize) {
        self.shared.stop.store(true, Ordering::Relaxed);
        while let Some(client) = self.clients.join_next().await {
            client.unwrap();
        }
        let waiting = async || backlog(gateway).await["waiting"].as_u64().unwrap();
        while let left @ 1.. = waiting().await {
            eventually("the queue drains", async || waiting().await < left).await;
        }
        eventually("it is empty", async || {
            json(gateway, "deferred list --waiting").await["total"] == 0
        })
        .await;
        let listing = json(gateway, "deferred list").await;
        let dead = listing["requests"].as_array().unwrap();
        assert!(
            dead.len() <= most_dead && dead.iter().all(|it| it["maybe_processed"] == true),
            "{listing}"
        );

        let mut arrived = BTreeSet::new();
        for Received { body, .. } in shop.received() {
            assert!(arrived.insert(body.clone()), "{body} was sent twice");
        }
        let accepted = self.shared.accepted.lock();
        for (id, body) in &*accepted {
            assert!(
                arrived.contains(body) || dead.iter().any(|it| it["id"] == **id),
                "{body} is lost"
            );
        }
        println!(
            "{} accepted, {} on the dead list",
            accepted.len(),
            dead.len()
        );
    }
}

impl Ledger {
    async fn shop(self: Arc<Self>) {
        let client = client().build().unwrap();
        while !self.stop.load(Ordering::Relaxed) {
            tokio::time::sleep(Duration::from_millis(10)).await;
            let number = self.next.fetch_add(1, Ordering::Relaxed);
            let Some(url) = self.gateway(number) else {
                continue;
            };
            match client.post(format!("{url}/pay")).send().await {
                Ok(paid) => assert_eq!(paid.status(), 200),
                Err(error) => assert!(self.doomed.lock().contains(&url), "{error:?}"),
            }
            self.payments.fetch_add(1, Ordering::Relaxed);
            let body = format!("review {number}");
            let answer = client
                .post(format!("{url}/review"))
                .body(body.clone())
                .send()
                .await;
            if let Some(answer) = answer.ok().filter(|answer| answer.status() == 202)
                && let Ok(receipt) = answer.json::<serde_json::Value>().await
            {
                (self.accepted.lock()).insert(receipt["id"].as_str().unwrap().into(), body);
            }
        }
    }

    fn gateway(&self, number: usize) -> Option<Arc<str>> {
        let gateways = self.gateways.read();
        Some(gateways[number.checked_rem(gateways.len())?].clone())
    }
}
