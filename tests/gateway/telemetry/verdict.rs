//! One verdict on core, in `status`, the metrics and the console. The alerts' own tests start from
//! the metric that is checked here.

use std::time::Duration;

use serde_json::json;
use tokio::task::JoinSet;

use super::console::sign_in;
use super::{Shop, fetch, metric};
use crate::support::{Gateway, PATIENCE, TOKEN, eventually};

const RISK: &str = "  risk: { match: { path: /risk }, upstream: shop, class: core }";

/// Twenty requests a second until this is dropped, whose clients leave after `patience`.
fn steady(gateway: &Gateway, path: &str, patience: Duration) -> JoinSet<()> {
    let (request, mut load) = (
        gateway.request("GET", path).timeout(patience),
        JoinSet::new(),
    );
    load.spawn(async move {
        let mut clients = JoinSet::new();
        loop {
            clients.spawn(request.try_clone().unwrap().send());
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    });
    load
}

/// A gateway whose payments were quick and now go to `path`, while another core route stays well.
/// It returns once the API, the metric and `status` all have `verdict`.
async fn incident(
    path: &str,
    patience: Duration,
    verdict: &str,
    headline: &str,
) -> (Gateway, [JoinSet<()>; 2]) {
    let gateway = Gateway::start(&Shop::start().await.policy(RISK)).await;
    eventually("its usual speed is known", async || {
        fetch(&gateway, "/pay").await;
        gateway.route_status("pay").await["core"]["usual_ms"].is_number()
    })
    .await;
    let load = [
        steady(&gateway, "/risk", PATIENCE),
        steady(&gateway, path, patience),
    ];
    let expected = json!({ "verdict": verdict, "headline": headline, "routes": ["pay"] });
    eventually(headline, async || {
        gateway.status().await["core"] == expected
    })
    .await;
    for (labels, value) in [
        (format!("verdict={verdict}"), 1.0),
        ("verdict=healthy".into(), 0.0),
    ] {
        let labels = format!("route=pay {labels}");
        assert_eq!(
            metric(&gateway, "corelane_core_verdict", &labels).await,
            Some(value)
        );
    }
    let status = gateway.cli(&["status"]).await.stdout;
    assert!(status.contains(&format!("Verdict: {headline}")), "{status}");
    assert!(status.contains("\n! the core route `pay` is "), "{status}");
    (gateway, load)
}

async fn hanging() -> (Gateway, [JoinSet<()>; 2]) {
    incident("/pay/hang", 4 * PATIENCE, "hanging", "Core is hanging").await
}

async fn abandoned() -> (Gateway, [JoinSet<()>; 2]) {
    incident(
        "/pay/hang",
        Duration::from_millis(500),
        "abandoned",
        "Core clients are giving up",
    )
    .await
}

async fn slow() -> (Gateway, [JoinSet<()>; 2]) {
    incident("/pay/slow", PATIENCE, "slow", "Core is slow").await
}

#[tokio::test]
async fn payments_that_hang_are_an_episode_and_not_idle() {
    let (gateway, _load) = hanging().await;
    let pay = gateway.route_status("pay").await;
    assert!(
        pay["core"]["arriving"].as_f64() > Some(0.0) && pay["core"]["overdue"] != 0,
        "{pay}"
    );
    let report = gateway.cli(&["report"]).await.stdout;
    let episode = report
        .lines()
        .find(|line| line.contains("`pay` is hanging"));
    assert!(
        episode.is_some_and(|line| line.contains("STILL GOING")),
        "{report}"
    );
}

#[tokio::test]
async fn payments_whose_clients_leave_are_not_served() {
    let (gateway, _load) = abandoned().await;
    let history = gateway.admin_text("/api/v1/history?since=5m").await;
    let history: serde_json::Value = serde_json::from_str(&history).unwrap();
    let mut minutes = history["points"].as_array().unwrap().iter();
    assert!(
        minutes.any(|minute| minute["core"]["abandoned"] != 0),
        "{history}"
    );
}

#[tokio::test]
async fn payments_that_were_slow_before_a_restart_are_slow_after_it() {
    let (gateway, load) = slow().await;
    drop(load);
    let gateway = gateway
        .stop(rustix::process::Signal::KILL)
        .await
        .1
        .start()
        .await;
    let _load = steady(&gateway, "/pay/slow", PATIENCE);
    eventually("it is slow again", async || {
        gateway.status().await["core"]["verdict"] == "slow"
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_console_shows_payments_that_hang() {
    let (gateway, _load) = hanging().await;
    let browser = sign_in(&gateway, TOKEN, 1400).await;
    browser
        .sees("#health[data-tone=bad] #verdict", "Core is hanging")
        .await;
    browser
        .sees("#notices", "The core route pay is hanging")
        .await;
    browser
        .sees("tr[data-name=pay] .badge.bad", "hanging")
        .await;
    browser.sees(".lane[data-name=core]", "overdue").await;
    let rate = "document.querySelector('tr[data-name=pay] [data-label=\"Req/s\"]').innerText";
    assert_ne!(browser.evaluate(rate).await, "0");
    assert_eq!(browser.errors().await, json!([]));
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_console_shows_payments_whose_clients_leave() {
    let (gateway, _load) = abandoned().await;
    let browser = sign_in(&gateway, TOKEN, 1400).await;
    browser
        .sees(
            "#health[data-tone=bad] #verdict",
            "Core clients are giving up",
        )
        .await;
    browser
        .sees("tr[data-name=pay] [data-label=Left]", "100%")
        .await;
    for span in ["5 min", "1 h", "7 d"] {
        browser.click(&format!("[data-span='{span}']")).await;
        browser.sees(".lane[data-name=core] .now", " left").await;
        let drawn =
            "document.querySelector('.lane[data-name=core] path.abandoned').getAttribute('d')";
        eventually("they are drawn", async || {
            browser.evaluate(drawn).await != ""
        })
        .await;
    }
    assert_eq!(browser.errors().await, json!([]));
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_console_shows_slow_payments_after_the_controller_has_adapted() {
    let (gateway, _load) = slow().await;
    let browser = sign_in(&gateway, TOKEN, 1400).await;
    eventually("the slow time is the controller's baseline", async || {
        gateway.status().await["overload"]["routes"]["pay"]["baseline_seconds"].as_f64() > Some(1.0)
    })
    .await;
    browser
        .sees("#health[data-tone=bad] #verdict", "Core is slow")
        .await;
    browser
        .sees(
            "#notices",
            "The core route pay is slow: its answers take 1.",
        )
        .await;
    assert_eq!(browser.errors().await, json!([]));
}
