//! The history, and the report that is made from it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::routing::any;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::shop::Shop;
use super::{attempt, json, policy, run};
use crate::support::{Gateway, Setup, eventually, serve};

pub(super) fn counts(report: &Value, route: &str) -> [u64; 4] {
    ["served", "shed", "failed", "abandoned"]
        .map(|key| report["routes"][route][key].as_u64().unwrap())
}

pub(super) async fn ask(gateway: &Gateway, path: &str, times: usize) {
    for _ in 0..times {
        gateway.get(path).await.bytes().await.unwrap();
    }
}

/// A service that does 100 requests a second: ten at a time, each in 100 ms.
pub(super) async fn service() -> String {
    let threads = Arc::new(Semaphore::new(10));
    let work = async move || {
        let _thread = threads.acquire().await;
        tokio::time::sleep(Duration::from_millis(99)).await;
    };
    serve(axum::Router::new().fallback(any(work))).await
}

/// After some calm, sends far more exports through `gateways` than the service can do, until its
/// capacity has been seen for a while. Returns how many were served, and how many shed.
pub(super) async fn surge(gateways: &[&Gateway]) -> [u64; 2] {
    let (over, mut clients, mut sum) = (Arc::new(AtomicBool::new(false)), JoinSet::new(), [0, 0]);
    for gateway in gateways {
        tokio::join!(ask(gateway, "/pay", 30), ask(gateway, "/export", 30));
        sum[0] += 30;
    }
    for gateway in gateways.iter().cycle().take(80) {
        let (request, over) = (gateway.request("GET", "/export"), over.clone());
        clients.spawn(async move {
            let mut counts = [0, 0];
            while !over.load(Relaxed) {
                let status = request.try_clone().unwrap().send().await.unwrap().status();
                counts[usize::from(status != 200)] += 1;
            }
            counts
        });
    }
    let mut sightings = Vec::new();
    eventually("the capacity has been seen for eight seconds", async || {
        ask(gateways[0], "/pay", 1).await;
        sightings.push(gateways[0].status().await["upstreams"][0]["capacity_seen"].take());
        sightings.dedup();
        sightings.len() > 8
    })
    .await;
    over.store(true, Relaxed);
    let all = clients.join_all().await;
    all.iter()
        .fold(sum, |sum, counts| [sum[0] + counts[0], sum[1] + counts[1]])
}

#[track_caller]
pub(super) fn has_the_capacity(report: &Value) {
    let capacity = report["upstreams"]["shop"]["capacity_per_second"].as_f64();
    assert!((90.0..=110.0).contains(&capacity.unwrap()), "{report:#}");
}

#[tokio::test]
#[ignore = "takes half a minute, on a machine that is otherwise idle"]
async fn after_a_surge_and_a_restart_the_report_has_every_shed_request_and_the_capacity() {
    let gateway = Gateway::start(&policy(&service().await, "")).await;
    let [served, shed] = surge(&[&gateway]).await;
    let gateway = gateway.stop(Signal::TERM).await.1.start().await;

    let report = json(&gateway, "report --since 6h").await;
    assert!(shed > 0);
    assert_eq!(counts(&report, "export"), [served, shed, 0, 0]);
    has_the_capacity(&report);
    let mut episodes = report["episodes"].as_array().unwrap().iter();
    let episode = episodes.find(|it| it["kind"] == "shedding").unwrap();
    assert!(
        episode["cause"]
            .as_str()
            .unwrap()
            .contains("response time rose")
            && episode["end"].is_string()
    );
    assert!(run(&gateway, "status").await.contains(" req/s  "));
}

#[tokio::test]
async fn counts_are_whole_through_a_stop_a_kill_and_a_reload_that_removes_their_route() {
    let shop = Shop::start().await;
    let gateway = Gateway::start(&policy(&shop.url, "")).await;
    ask(&gateway, "/tips", 3).await;
    run(&gateway, "switch tips off --by ana --reason 大促").await;
    ask(&gateway, "/tips", 4).await;
    let gateway = gateway.stop(Signal::TERM).await.1.start().await;

    ask(&gateway, "/tips", 5).await;
    assert_eq!(
        counts(&json(&gateway, "report --since 1m").await, "tips"),
        [3, 9, 0, 0]
    );
    // Each report waits for the end of a second, after which the one before has been saved.
    run(&gateway, "report").await;
    run(&gateway, "report").await;
    let gateway = gateway.stop(Signal::KILL).await.1.start().await;

    ask(&gateway, "/pay", 2).await;
    gateway
        .reload(&policy(&shop.url, "").replace("  pay:", "  till:"))
        .await;
    for since in ["5m", "6h", "7d"] {
        let report = json(&gateway, &format!("report --since {since}")).await;
        let all = ["tips", "pay", "till"].map(|route| counts(&report, route));
        assert_eq!(all, [[3, 9, 0, 0], [2, 0, 0, 0], [0; 4]], "{since}");
        assert_eq!(
            (
                &report["upstreams"]["shop"]["capacity_per_second"],
                &report["gaps"]
            ),
            (&json!(null), &json!([]))
        );
    }
    let text = run(&gateway, "report --since 6h").await;
    assert!(
        text.contains("the switch `tips` is off, by ana: 大促") && text.contains("not yet seen"),
        "{text}"
    );
    let earlier = json(&gateway, "report --since 3h --until 1h").await;
    assert_eq!(
        (counts(&earlier, "tips"), &earlier["orders"]),
        ([0; 4], &json!([]))
    );
}

#[tokio::test]
async fn a_span_that_cannot_be_reported_is_named() {
    let gateway = Gateway::start(&policy(&Shop::start().await.url, "")).await;
    for (span, why) in [
        ("--since 6", "give a duration such as 30m"),
        ("--since 1h --until 2h", "`until` must be after `since`"),
        ("--since 2999-01-01", "`since` is in the future"),
        ("--since 30d", "is no longer kept"),
    ] {
        let ran = attempt(&gateway, &format!("report {span}")).await;
        assert!(ran.stderr.contains(why), "{ran:?}");
    }
}

#[tokio::test]
async fn a_damaged_history_is_left_alone_and_keeps_no_payment_out() {
    let setup = Setup::new(&policy(&Shop::start().await.url, ""));
    std::fs::create_dir(setup.path("state")).unwrap();
    let gateway = setup
        .file("state/history.redb", "not a database")
        .start()
        .await;
    assert_eq!(gateway.get("/pay").await.status(), 200);
    eventually("status says so", async || {
        run(&gateway, "status")
            .await
            .contains("! the history is not being saved")
    })
    .await;
    let report = json(&gateway, "report").await;
    assert!(
        report["gaps"][0].as_str().unwrap().contains("damaged"),
        "{report}"
    );
    assert_eq!(counts(&report, "pay"), [1, 0, 0, 0]);
    assert_eq!(
        std::fs::read(gateway.setup.path("state/history.redb")).unwrap(),
        b"not a database"
    );
}
