//! Core routes with `over_capacity: queue`.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{FromRequest, Request};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use super::{Clients, event, is_served_again, is_shed, overload};
use crate::proxy::kit::{Raw, outlast};
use crate::support::{Gateway, eventually, serve};

const TIMEOUT: Duration = Duration::from_secs(2);

/// A service with eight threads, behind a gateway at which core requests are waiting.
struct Rush {
    gateway: Gateway,
    clients: Clients,
    /// The bodies that have reached the service, and the queries, which come with the head.
    bodies: Arc<Mutex<Vec<String>>>,
    /// Stops the service's answers, so that no waiting request gets a turn.
    paused: watch::Sender<bool>,
}

impl Rush {
    async fn start(limits: &str) -> Self {
        let (threads, bodies) = (Arc::new(Semaphore::new(8)), Arc::<Mutex<Vec<_>>>::default());
        let ((paused, pause), heard) = (watch::channel(false), bodies.clone());
        let url = serve(Router::new().fallback(async move |request: Request| {
            heard
                .lock()
                .extend(request.uri().query().map(|it| format!("?{it}")));
            let body = String::from_request(request, &()).await.unwrap_or_default();
            heard.lock().extend(Some(body).filter(|it| !it.is_empty()));
            let _thread = threads.acquire().await;
            tokio::time::sleep(Duration::from_millis(100)).await;
            drop(pause.clone().wait_for(|paused| !paused).await);
        }))
        .await;
        let queued = "upstream: shop, class: core, over_capacity: queue";
        let gateway = Gateway::start(&format!(
            "
limits: {{ {limits} }}
upstreams:
  shop: {{ servers: ['{url}'] }}
routes:
  pay: {{ match: {{ path: /pay }}, {queued} }}
  hasty: {{ match: {{ path: /hasty }}, {queued}, timeout: 2s }}
  refund: {{ match: {{ path: /refund }}, upstream: shop, class: core }}
"
        ))
        .await;
        Clients::start(&gateway, "/pay", 2)
            .are_all_served(100)
            .await;
        let clients = Clients::start(&gateway, "/pay", 80);
        event(&gateway, "core-over-capacity", "state", "started").await;
        let rush = Self {
            gateway,
            clients,
            bodies,
            paused,
        };
        eventually("most of them wait", async || rush.queued().await > 40).await;
        rush
    }

    async fn queued(&self) -> u64 {
        let report = overload(&self.gateway).await;
        report["upstreams"]["shop"]["queued"].as_u64().unwrap()
    }

    /// The requests of a route that the gateway has in hand.
    async fn in_hand(&self, route: &str) -> u64 {
        let status = self.gateway.route_status(route).await;
        status["traffic"]["in_flight"].as_u64().unwrap()
    }

    async fn end(self) -> Vec<String> {
        drop(self.clients);
        self.paused.send_replace(false);
        is_served_again(&self.gateway, "/hasty").await;
        eventually("nothing is left", async || {
            let shop = &overload(&self.gateway).await["upstreams"]["shop"];
            shop["queued"] == 0 && shop["in_flight"] == 0
        })
        .await;
        self.bodies.lock().clone()
    }
}

#[tokio::test]
async fn one_that_waits_to_its_timeout_is_refused_and_never_sent() {
    let rush = Rush::start("").await;
    rush.paused.send_replace(true);
    let post = |path, body| rush.gateway.request("POST", path).body(body).send();
    let refund = tokio::spawn(post("/refund", "refund".to_owned()));
    eventually("a route with no queue is forwarded", async || {
        *rush.bodies.lock() == ["refund"]
    })
    .await;
    // One call a second still goes to a silent service, so a few of these may be sent.
    let began = corelane::clock::now();
    let payments = (0..20).map(|number| post("/hasty", number.to_string()));
    let answers = futures_util::future::try_join_all(payments).await.unwrap();
    assert!(began.elapsed() >= TIMEOUT);
    let bodies = rush.end().await;
    for (number, answer) in answers.iter().enumerate() {
        assert_eq!(is_shed(answer), !bodies.contains(&number.to_string()));
    }
    assert!(answers.iter().any(is_shed));
    assert_eq!(refund.await.unwrap().unwrap().status(), 200);
}

#[tokio::test]
async fn one_whose_client_has_left_is_never_sent_and_one_that_stays_arrives_whole() {
    let rush = Rush::start("").await;
    rush.clients.are_all_served(50).await;
    rush.paused.send_replace(true);
    let long = "x".repeat(1_000_000);
    let requests = |mark: &str| {
        let head = format!("POST /pay?{mark} HTTP/1.1\r\nHost: shop\r\n");
        [
            format!("{head}Content-Length: 4\r\n\r\n{mark}\r\n"),
            format!("{head}Content-Length: 1000004\r\n\r\n{mark}{long}"),
            format!("{head}Expect: 100-continue\r\nContent-Length: 5\r\n\r\n{mark}?"),
            format!("{head}Transfer-Encoding: chunked\r\n\r\n4\r\n{mark}\r\n1\r\nx\r\n0\r\n\r\n"),
        ]
    };
    let mut clients = Vec::new();
    let leaving = std::iter::repeat_n(requests("gone"), 10).flatten();
    for request in requests("stay").into_iter().chain(leaving) {
        clients.push(Raw::open(rush.gateway.address, request).await);
    }
    eventually("all are there", async || rush.in_hand("pay").await == 124).await;
    clients.truncate(4);
    eventually("forty have left", async || rush.in_hand("pay").await == 84).await;
    // One call a second has gone to the silent service, while its client was there.
    let gone = |bodies: &[String]| bodies.iter().filter(|it| *it == "?gone").count();
    let before = gone(&rush.bodies.lock());
    assert!(before < 10, "{before} were sent");
    rush.paused.send_replace(false);
    drop(rush.clients);
    for client in &mut clients {
        let mut status = client.head().await.status();
        if status == 100 {
            status = client.head().await.status();
        }
        assert_eq!(status, 200);
    }
    is_served_again(&rush.gateway, "/pay").await;
    let bodies = rush.bodies.lock();
    assert_eq!(gone(&bodies), before);
    for body in ["stay", &format!("stay{long}"), "stay?", "stayx"] {
        assert_eq!(bodies.iter().filter(|it| *it == body).count(), 1);
    }
}

#[tokio::test]
async fn one_too_long_to_keep_is_broken_off_if_its_client_has_left() {
    let rush = Rush::start("kept_body: 1KiB").await;
    rush.clients.are_all_served(50).await;
    rush.paused.send_replace(true);
    let mut clients = Vec::new();
    for mark in ["stay"].into_iter().chain(["gone"; 20]) {
        let head = "POST /pay HTTP/1.1\r\nHost: shop\r\nContent-Length: 1000000\r\n\r\n";
        let request = format!("{head}{}", mark.repeat(250_000));
        clients.push(Raw::open(rush.gateway.address, request).await);
    }
    eventually("all are there", async || rush.in_hand("pay").await == 101).await;
    let gone = |bodies: &[String]| bodies.iter().filter(|it| it.starts_with("gone")).count();
    clients.truncate(1);
    let before = gone(&rush.bodies.lock());
    let bodies = rush.end().await;
    assert_eq!(clients[0].head().await.status(), 200);
    assert!(bodies.contains(&"stay".repeat(250_000)));
    // The call that goes to a silent service each second may have been on its way.
    assert!(before < 10 && gone(&bodies) <= before + 1);
}

#[tokio::test]
async fn one_that_pauses_while_others_need_the_room_arrives_whole() {
    let rush = Rush::start("kept_bodies: 2MiB").await;
    rush.paused.send_replace(true);
    let start = |length: usize, sent: usize| {
        let head = format!("POST /pay HTTP/1.1\r\nHost: shop\r\nContent-Length: {length}\r\n\r\n");
        Raw::open(rush.gateway.address, head + &"x".repeat(sent))
    };
    let (mut pausing, mut large) = (Vec::new(), Vec::new());
    for _ in 0..6 {
        pausing.push(start(200, 100).await);
        large.push(start(900_000, 900_000).await);
    }
    outlast(1500).await;
    for client in &mut pausing {
        client.send("y".repeat(100)).await;
    }
    let bodies = rush.end().await;
    let whole = "x".repeat(100) + &"y".repeat(100);
    assert_eq!(bodies.iter().filter(|it| **it == whole).count(), 6);
    assert_eq!(bodies.iter().filter(|it| it.len() == 900_000).count(), 6);
}
