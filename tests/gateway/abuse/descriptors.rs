//! The core promise when sockets run short.

use std::sync::Arc;

use axum::routing::any;
use futures_util::future::join_all;
use tokio::sync::Barrier;

use super::{recovers, shop, takes_a_payment};
use crate::proxy::kit::{GET, Http2, PAYMENT, PREFACE, Plan, Raw, outlast, request, soon};
use crate::support::{Gateway, Ran, client, eventually, serve};

async fn with_descriptors(limit: &str, plan: Plan) -> Gateway {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let setup = plan
        .routes("timeout: 10m")
        .top("limits: { header_time: 10m, http2_streams: 512 }")
        .setup();
    setup
        .env("CORELANE__WORKERS", "2")
        .under(&["prlimit", &format!("--nofile={limit}")])
        .start()
        .await
}

/// A payment on `/pay/together` is answered once `count` parties, the test perhaps among them, wait.
async fn gathering(count: usize) -> (Plan, Arc<Barrier>) {
    let barrier = Arc::new(Barrier::new(count));
    let own = barrier.clone();
    let app = shop().route("/pay/together", any(async move || _ = own.wait().await));
    (Plan::new(&[&serve(app).await]), barrier)
}

/// Every way to sit on a connection without a core request.
fn openings() -> [Vec<u8>; 8] {
    let get = |path| GET.replace("pay", path).into_bytes();
    let upgrade = GET.replace("shop", "shop\r\nConnection: Upgrade\r\nUpgrade: websocket");
    [
        Vec::new(),
        b"GET /extra HTTP/1.1\r\nHo".into(),
        PREFACE.into(),
        get("extra"),
        get("hang"),
        get("silent"),
        PAYMENT.replace("pay", "upload").replace("1.00", "1").into(),
        upgrade.replace("pay", "tunnel").into(),
    ]
}

/// Opens `count` connections, and pays as a new client after every fiftieth.
async fn crowd(gateway: &Gateway, opening: &[u8], count: usize) -> Vec<Raw> {
    let mut crowd = Vec::new();
    for number in 1..=count {
        crowd.push(Raw::open(gateway.address, opening).await);
        if number % 50 == 0 {
            takes_a_payment(gateway).await;
        }
    }
    crowd
}

/// No crowd keeps a payment out, or costs the one that was in flight before it came.
async fn withstands_every_crowd(mut gateway: Gateway, release: &Barrier, count: usize) {
    // The admin port would close a pooled connection while a crowd gathers.
    gateway.client = client().pool_max_idle_per_host(0).build().unwrap();
    let gateway = &gateway;
    for opening in openings() {
        let mut oldest = Raw::open(gateway.address, GET.replace("pay", "pay/together")).await;
        let in_flight = async || gateway.route_status("pay").await["traffic"]["in_flight"] == 1;
        eventually("the payment is in flight", in_flight).await;
        let crowd = crowd(gateway, &opening, count).await;
        soon(release.wait()).await;
        assert_eq!(oldest.message().await.status(), 200);
        drop((crowd, oldest));
        recovers(gateway).await;
    }
}

#[tokio::test]
#[ignore = "needs prlimit"]
async fn thousands_of_connections_on_1024_descriptors_keep_no_payment_out() {
    let (plan, release) = gathering(2).await;
    withstands_every_crowd(with_descriptors("1024", plan).await, &release, 2000).await;
}

#[tokio::test]
async fn the_limit_on_connections_keeps_no_payment_out() {
    let (plan, release) = gathering(2).await;
    let plan = plan
        .routes("timeout: 10m")
        .top("limits: { connections: 40, header_time: 10m }");
    withstands_every_crowd(plan.start().await, &release, 100).await;
}

#[tokio::test]
#[ignore = "needs prlimit"]
async fn a_flood_closes_its_own_oldest_connections_before_a_paying_clients() {
    let gateway = with_descriptors("256", Plan::new(&[&serve(shop()).await])).await;
    let mut regular = Raw::open(gateway.address, PAYMENT).await;
    regular.message().await;
    outlast(200).await;
    let mut flood = Vec::new();
    for _ in 0..600 {
        flood.push(Raw::open(gateway.address, "").await);
    }
    takes_a_payment(&gateway).await;
    assert_eq!(flood[0].rest().await, "");
    assert_eq!(regular.ask(PAYMENT).await.status(), 200);
}

#[tokio::test]
#[ignore = "needs prlimit"]
async fn a_burst_of_payments_takes_the_descriptors_of_idle_connections() {
    const BURST: usize = 400;
    let gateway = with_descriptors("1024", gathering(BURST).await.0).await;
    let _idle = crowd(&gateway, b"", 1000).await;
    let client = Http2::open(gateway.address).await;
    let payments = (0..BURST).map(async |_| {
        let answer = client.ask(request("POST", "/pay/together"), "").await;
        assert_eq!(answer.head.status, 200, "{:?}", answer.head.headers);
    });
    join_all(payments).await;
}

#[tokio::test]
#[ignore = "needs prlimit"]
async fn the_soft_limit_is_raised_at_the_start() {
    let gateway = with_descriptors("128:1024", Plan::new(&[&serve(shop()).await])).await;
    for mut client in crowd(&gateway, b"", 400).await {
        assert_eq!(client.ask(PAYMENT).await.status(), 200);
    }
}

#[tokio::test]
#[ignore = "needs prlimit"]
async fn a_failing_accept_neither_spins_nor_exits() {
    let gateway = with_descriptors("1024", Plan::new(&[&serve(shop()).await])).await;
    let allow = async |limit| {
        let mut command = tokio::process::Command::new("prlimit");
        command.args([
            format!("--pid={}", gateway.pid()),
            format!("--nofile={limit}:"),
        ]);
        assert_eq!(Ran::from(command).await.code, 0);
    };
    let cpu_millis =
        || crate::proxy::kit::inspect(&gateway, sysinfo::Process::accumulated_cpu_time);
    allow(3).await;
    let mut client = Raw::open(gateway.address, PAYMENT).await;
    eventually("accept fails", async || {
        gateway.log().contains("cannot accept")
    })
    .await;
    let before = cpu_millis();
    outlast(2000).await;
    assert!(cpu_millis() - before < 300);
    allow(1024).await;
    assert_eq!(client.message().await.status(), 200);
    assert_eq!(gateway.log().matches("cannot accept").count(), 1);
}
