//! The default breaker, which each endpoint has for itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use axum::extract::Request;
use http::StatusCode;

use super::{Bench, policy};
use crate::support::{Gateway, eventually, serve};

/// A route whose `/reports/…` give 500, and whose other paths give the status that is returned.
async fn shop(keys: &str) -> (Bench, Arc<AtomicU16>) {
    let status = Arc::new(AtomicU16::new(200));
    let usual = status.clone();
    let answer = async move |request: Request| {
        if request.uri().path().starts_with("/reports/") {
            return StatusCode::INTERNAL_SERVER_ERROR;
        }
        StatusCode::from_u16(usual.load(Relaxed)).unwrap()
    };
    let upstream = serve(axum::Router::new().fallback(answer)).await;
    let bench = Bench {
        gateway: Gateway::start(&policy(&upstream, keys)).await,
        upstream,
        arrivals: Arc::default(),
    };
    (bench, status)
}

async fn until_refused(bench: &Bench, paths: &[&str]) {
    let mut paths = paths.iter().cycle();
    eventually("a breaker refuses", async || {
        bench.call(paths.next().unwrap()).await == "breaker-open"
    })
    .await;
}

#[tokio::test]
async fn one_broken_url_opens_only_its_own_and_is_named() {
    let (bench, _) = shop("").await;
    bench.calls("cart cart stock").await;
    until_refused(&bench, &["reports/7"]).await;
    for _ in 0..20 {
        bench.call("reports/8").await;
        bench.calls("cart stock users/1").await;
    }
    let event = &bench.events(1).await[0];
    assert_eq!(event["figures"]["endpoint"], "GET /reports/{id}");
    assert_eq!(event["figures"]["calls"], 20);
    let route = bench.gateway.route_status("tips").await;
    assert_eq!(route["endpoint_breakers"].as_array().unwrap().len(), 1);
    for key in ["breakers", "endpoint_breakers"] {
        assert_eq!(route[key][0]["endpoint"], "GET /reports/{id}");
    }
    let shown = bench.gateway.cli(&["status"]).await.stdout;
    let row = |line: &str| line.starts_with("GET /reports/{id}  tips") && line.contains("FAILING");
    assert!(shown.lines().any(row), "{shown}");
    assert!(shown.contains(" for GET /reports/{id}"), "{shown}");
}

#[tokio::test]
async fn when_the_whole_route_fails_twenty_calls_in_all_open_it() {
    let (bench, status) = shop("").await;
    status.store(500, Relaxed);
    until_refused(&bench, &["cart", "stock", "users/1", "offers"]).await;
    let figures = &bench.events(1).await[0]["figures"];
    assert!(figures["endpoint"].is_null(), "{figures}");
    assert_eq!(figures["calls"], 20);
}

#[tokio::test]
async fn an_error_that_is_no_failure_closes_it_behind_a_fallback() {
    for breakers in ["", ", breakers: [{ error_count: 2, open_for: 100ms }]"] {
        let keys = format!("failure: {{ statuses: [503] }}, fallback: [static: {{}}]{breakers}");
        let (bench, status) = shop(&keys).await;
        status.store(503, Relaxed);
        until_refused(&bench, &["cart"]).await;
        status.store(500, Relaxed);
        eventually("it closes", async || {
            bench.call("cart").await;
            bench.breaker().await["closed"] == 1
        })
        .await;
    }
}
