//! Response times, with no numbers in the policy.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use tokio::sync::{Semaphore, watch};

use super::{Clients, event, is_served_again, overload, policy};
use crate::support::{Gateway, eventually, serve};

const WORK: Duration = Duration::from_millis(100);

/// A service with eight threads and a queue in front of them.
async fn pool() -> String {
    let threads = Arc::new(Semaphore::new(8));
    serve(Router::new().fallback(async move || {
        let _thread = threads.acquire().await;
        tokio::time::sleep(WORK).await;
    }))
    .await
}

#[tokio::test]
async fn a_flood_is_shed_explained_and_let_go() {
    let gateway = Gateway::start(&policy(&pool().await, "", "")).await;
    let pay = Clients::start(&gateway, "/pay", 2);
    let trickle = Clients::start(&gateway, "/feed", 2);
    trickle.are_all_served(60).await;
    let flood = Clients::start(&gateway, "/feed", 120);
    let started = event(&gateway, "shedding", "state", "started").await;
    let figures = &started["figures"];
    assert!(
        figures["value"].as_f64() > figures["baseline"].as_f64(),
        "{started}"
    );
    eventually("the limit fits the pool", async || {
        let shop = &overload(&gateway).await["upstreams"]["shop"];
        shop["limit"].as_f64().is_some_and(|limit| limit < 24.0)
            && shop["shed_priorities"] == serde_json::json!(["low"])
            && shop["cause"]["signal"]
                .as_str()
                .unwrap()
                .ends_with("response-time")
    })
    .await;
    eventually("status says what it holds, and who asks", async || {
        let shown = gateway.cli(&["status"]).await.stdout;
        let parts = ["response time rose to ", " at ", "GET /feed of feed"];
        (shown.lines()).any(|line| parts.iter().all(|part| line.contains(part)))
    })
    .await;
    assert!(flood.shed() > 0);
    drop((flood, trickle));
    event(&gateway, "shedding", "state", "stopped").await;
    is_served_again(&gateway, "/feed").await;
    pay.are_all_served(5).await;
}

#[tokio::test]
async fn core_traffic_beyond_capacity_is_forwarded_and_announced() {
    let gateway = Gateway::start(&policy(&pool().await, "", "")).await;
    Clients::start(&gateway, "/pay", 2)
        .are_all_served(100)
        .await;
    let rush = Clients::start(&gateway, "/pay", 80);
    let started = event(&gateway, "core-over-capacity", "state", "started").await;
    assert_eq!(started["subject"], "shop");
    rush.are_all_served(10).await;
    drop(rush);
    event(&gateway, "core-over-capacity", "state", "stopped").await;
}

#[tokio::test]
async fn a_hanging_route_is_contained_until_it_answers() {
    let (hang, hanging) = watch::channel(false);
    let calls = Arc::new(AtomicU32::new(0));
    let counted = calls.clone();
    let feed = async move || {
        counted.fetch_add(1, Relaxed);
        drop(hanging.clone().wait_for(|hanging| !hanging).await);
        tokio::time::sleep(WORK).await;
    };
    let quick = async || tokio::time::sleep(WORK / 2).await;
    let url = serve(Router::new().route("/feed", get(feed)).fallback(quick)).await;
    let gateway = Gateway::start(&policy(&url, "", "")).await;
    let pay = Clients::start(&gateway, "/pay", 1);
    let regulars = Clients::start(&gateway, "/feed", 10);
    eventually("it has a history", async || regulars.served() > 600).await;
    hang.send_replace(true);
    eventually("it is contained", async || {
        overload(&gateway).await["routes"]["feed"]["contained"] == true
    })
    .await;
    let before = calls.load(Relaxed);
    let newcomers = Clients::start(&gateway, "/feed", 40);
    eventually("newcomers are refused", async || newcomers.shed() >= 40).await;
    assert!(
        calls.load(Relaxed) - before < 15,
        "no more than a probe or a straggler"
    );
    assert_eq!(
        event(&gateway, "shedding", "signal", "overdue").await["subject"],
        "feed"
    );
    assert_eq!(gateway.get("/browse").await.status(), 200);
    drop(newcomers);
    hang.send_replace(false);
    is_served_again(&gateway, "/feed").await;
    pay.are_all_served(5).await;
}
