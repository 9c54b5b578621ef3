//! Memory has a total, and payments get in however full it is.

use std::cell::Cell;

use axum::routing::any;
use futures_util::{StreamExt, stream};
use tokio::io::AsyncWriteExt;

use super::streams::get;
use super::{endless, recovers, shop, takes_a_payment};
use crate::proxy::kit::{
    GET, HEADERS, PAYMENT, PREFACE, Plan, Raw, SETTINGS, ask, frame, memory, outlast,
};
use crate::support::{Gateway, eventually, serve};

const BUDGET: u64 = 256;

async fn start(limits: &str) -> Gateway {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let shop = shop().route("/pay/endless", any(endless));
    let shop = shop.route("/pay/hang", any(std::future::pending::<()>));
    let plan = Plan::new(&[&serve(shop).await]).top(&format!("limits: {{ {limits} }}"));
    plan.setup().env("CORELANE__WORKERS", "2").start().await
}

/// The most that has ever been resident, in MiB.
fn peak(gateway: &Gateway) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = line.unwrap().split_whitespace().next().unwrap();
    kib.parse::<u64>().unwrap() >> 10
}

fn upload(path: &str, length: usize, sent: usize) -> String {
    let body = "x".repeat(sent);
    format!("POST {path} HTTP/1.1\r\nHost: shop\r\nContent-Length: {length}\r\n\r\n{body}")
}

/// Opens `count` connections, fifty at a time, that send `opening` and perhaps read one answer.
async fn crowd(
    gateway: &Gateway,
    opening: impl AsRef<[u8]>,
    reads: bool,
    count: usize,
) -> Vec<Raw> {
    let one = async |_| {
        let mut client = Raw::open(gateway.address, "").await;
        let _ = client.stream.write_all(opening.as_ref()).await;
        if reads {
            assert_eq!(client.message().await.status(), 200);
        }
        client
    };
    stream::iter(0..count)
        .map(one)
        .buffer_unordered(50)
        .collect()
        .await
}

/// Pays throughout, and afterwards expects the memory back.
async fn stays_within_budget(opening: impl AsRef<[u8]>, reads: bool, count: usize) {
    let gateway = start(&format!("memory: {BUDGET}MiB")).await;
    takes_a_payment(&gateway).await;
    let (before, mut paid) = (memory(&gateway), 0);
    let is_over = Cell::new(false);
    let paying = async {
        while !is_over.get() {
            takes_a_payment(&gateway).await;
            paid += 1;
            outlast(20).await;
        }
    };
    let crowding = async {
        let crowd = crowd(&gateway, opening, reads, count).await;
        outlast(3000).await;
        is_over.set(true);
        crowd
    };
    let (crowd, ()) = tokio::join!(crowding, paying);
    let (held, peak) = (memory(&gateway), peak(&gateway));
    assert!(peak < BUDGET, "{peak} MiB");
    let extra = PAYMENT.replace("pay", "extra");
    eventually("auxiliary traffic is served", async || {
        ask(&gateway, &extra).await.status() == 200
    })
    .await;
    drop(crowd);
    recovers(&gateway).await;
    eventually("memory falls", async || memory(&gateway) < before + 32).await;
    println!(
        "{before} MiB before, {peak} at the peak, {held} held, {} after; {paid} payments",
        memory(&gateway)
    );
}

#[tokio::test]
#[ignore = "heavy"]
async fn idle_connections_that_once_uploaded_stay_within_the_budget() {
    stays_within_budget(&upload("/extra", 600_000, 600_000), true, 2500).await;
}

#[tokio::test]
#[ignore = "heavy"]
async fn stalled_downloads_stay_within_the_budget() {
    for path in ["endless", "pay/endless"] {
        stays_within_budget(&GET.replace("pay", path), false, 1000).await;
    }
}

#[tokio::test]
#[ignore = "heavy"]
async fn unfinished_heads_stay_within_the_budget() {
    for size in [63_000, 32_000] {
        let head = format!("GET /pay HTTP/1.1\r\nCookie: {}", "x".repeat(size));
        stays_within_budget(&head, false, 6000).await;
    }
}

#[tokio::test]
#[ignore = "heavy"]
async fn stalled_http2_streams_and_heads_stay_within_the_budget() {
    const CONTINUATION: u8 = 9;
    let preface = [PREFACE, &frame(SETTINGS, 0, 0, &[])].concat();
    let downloads = (0..200).flat_map(|number| get(2 * number + 1, "/pay/endless"));
    let downloads: Vec<_> = preface.iter().copied().chain(downloads).collect();
    stays_within_budget(downloads, false, 5).await;
    stays_within_budget(&preface, false, 8000).await;

    // A literal field named `a`, whose value is 15,000 bytes long.
    let field = [&b"\x00\x01a\x7f\x99\x74"[..], &vec![b'x'; 15_000]].concat();
    let more = frame(CONTINUATION, 0, 1, &field).repeat(3);
    stays_within_budget(
        [preface, frame(HEADERS, 0, 1, &field), more].concat(),
        false,
        4000,
    )
    .await;
}

#[tokio::test]
#[ignore = "heavy"]
async fn stalled_uploads_stay_within_the_budget() {
    stays_within_budget(&upload("/pay", 900_000, 600_000), false, 1500).await;
}

#[tokio::test]
async fn a_download_that_pauses_while_memory_is_short_arrives_whole() {
    let gateway = start("memory: 160MiB").await;
    let endless = GET.replace("pay", "pay/endless");
    let mut crowd = Vec::new();
    while memory(&gateway) < 84 && crowd.len() < 500 {
        crowd.push(Raw::open(gateway.address, &endless).await);
        outlast(5).await;
    }
    let mut client = Raw::open(gateway.address, &endless).await;
    assert_eq!(client.head().await.status(), 200);
    for _ in 0..5 {
        outlast(100).await;
        for _ in 0..32 {
            assert!(client.take(64 << 10).await.is_some());
        }
    }
}

#[tokio::test]
#[ignore = "heavy"]
async fn a_full_budget_refuses_auxiliary_requests_and_still_takes_payments() {
    let gateway = start("memory: 128MiB").await;
    let padding = format!("shop\r\nCookie: {}", "x".repeat(60_000));
    let (hanging, mut held) = (
        GET.replace("pay", "pay/hang").replace("shop", &padding),
        Vec::new(),
    );
    while ask(&gateway, GET.replace("pay", "extra")).await.verdict() != (503, "bulkhead-full") {
        held.extend(crowd(&gateway, &hanging, false, 4).await);
        assert!(held.len() < 3000);
    }
    takes_a_payment(&gateway).await;
    let cookies = format!("shop\r\nCookie: {}", "x".repeat(16_000));
    let payment = PAYMENT.replace("shop", &cookies);
    let (start, rest) = payment.split_at(14_000);
    let mut payer = Raw::open(gateway.address, start).await;
    outlast(50).await;
    assert_eq!(payer.ask(rest).await.status(), 200);
    eventually("it says so", async || {
        gateway.log().contains("short of memory")
    })
    .await;
}

#[tokio::test]
async fn an_idle_connection_gives_its_buffers_back_and_goes_on() {
    let gateway = start("").await;
    let opening = upload("/pay", 600_000, 600_000);
    let mut idle = crowd(&gateway, &opening, true, 1).await;
    let before = memory(&gateway);
    idle.extend(crowd(&gateway, &opening, true, 300).await);
    eventually("memory falls", async || memory(&gateway) < before + 24).await;
    for client in &mut idle {
        // The next request may have begun to arrive when the buffers go.
        let (start, rest) = PAYMENT.split_at(10);
        assert_eq!(
            client
                .ask(upload("/pay", 40_000, 40_000) + start)
                .await
                .status(),
            200
        );
        assert_eq!(client.ask(rest).await.status(), 200);
    }
    outlast(2200).await;
    assert_eq!(idle[0].ask(PAYMENT).await.status(), 200);
}
