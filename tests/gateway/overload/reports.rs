//! Load that a service reports itself, in a header or on a metrics page.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use parking_lot::Mutex;

use super::{Clients, event, is_served_again, overload, policy};
use crate::support::{ClosedPort, Gateway, eventually, header, serve};

/// A service that says what the test tells it to: in a header if that is an ORCA report, and on
/// its `/metrics` page.
async fn shop(says: &'static str) -> (String, Arc<Mutex<&'static str>>) {
    let says = Arc::new(Mutex::new(says));
    let (page, report) = (says.clone(), says.clone());
    let answer = async move || {
        tokio::time::sleep(Duration::from_millis(10)).await;
        let report = Some(*report.lock()).filter(|report| report.starts_with(['T', 'J']));
        (report.map(|report| [("endpoint-load-metrics", report)]), ())
    };
    let app = Router::new().route("/metrics", get(async move || *page.lock()));
    (serve(app.fallback(answer)).await, says)
}

async fn shop_status(gateway: &Gateway) -> serde_json::Value {
    overload(gateway).await["upstreams"]["shop"].take()
}

#[tokio::test]
async fn a_header_that_stays_high_sheds_until_it_falls() {
    let (url, says) = shop("TEXT cpu_utilization=0.3, application_utilization=0.99").await;
    let gateway = Gateway::start(&policy(&url, "", "")).await;
    let first = gateway.get("/feed").await;
    assert_eq!(first.status(), 200, "one report sheds nothing");
    assert_eq!(header(&first, "endpoint-load-metrics"), "");
    let (pay, feed) = (
        Clients::start(&gateway, "/pay", 1),
        Clients::start(&gateway, "/feed", 2),
    );
    let started = event(&gateway, "shedding", "signal", "utilization").await;
    assert_eq!(
        (&started["subject"], &started["figures"]["value"]),
        (&"shop".into(), &0.99.into())
    );
    eventually("clients see it", async || feed.shed() > 0).await;
    drop(feed);
    *says.lock() = r#"JSON {"cpu_utilization": 0.2}"#;
    event(&gateway, "shedding", "state", "stopped").await;
    is_served_again(&gateway, "/feed").await;
    pay.are_all_served(10).await;
}

#[tokio::test]
async fn a_header_that_stops_coming_stops_shedding() {
    let (url, says) = shop("TEXT cpu_utilization:0.6").await;
    let gateway = Gateway::start(&policy(&url, "", "max_utilization: 50%")).await;
    let _pay = Clients::start(&gateway, "/pay", 1);
    let feed = Clients::start(&gateway, "/feed", 2);
    eventually("it sheds", async || feed.shed() > 0).await;
    drop(feed);
    *says.lock() = "";
    let stale = "the endpoint-load-metrics header has stopped coming";
    event(&gateway, "signal", "problem", stale).await;
    is_served_again(&gateway, "/feed").await;
}

#[tokio::test]
async fn a_malformed_header_is_reported_and_sheds_nothing() {
    let (url, _says) = shop("TEXT cpu_utilization=99").await;
    let gateway = Gateway::start(&policy(&url, "", "")).await;
    Clients::start(&gateway, "/feed", 1)
        .are_all_served(250)
        .await;
    let shop = shop_status(&gateway).await;
    assert!(
        shop["signal_problem"]
            .as_str()
            .unwrap()
            .contains("malformed")
    );
    assert!(shop["utilization"].is_null());
}

#[tokio::test]
async fn a_scraped_spring_boot_service_sheds_until_its_page_is_unusable() {
    let (url, says) =
        shop("process_cpu_usage 0.4\nsystem_cpu_usage{application=\"shop\",} 0.97\n").await;
    let gateway = Gateway::start(&policy(&url, "", &format!("scrape: '{url}/metrics'"))).await;
    let (pay, feed) = (
        Clients::start(&gateway, "/pay", 1),
        Clients::start(&gateway, "/feed", 2),
    );
    eventually("it sheds", async || feed.shed() > 0).await;
    event(&gateway, "shedding", "value", 0.97).await;
    drop(feed);
    *says.lock() = "<html>Sign in</html>";
    eventually("the problem is shown", async || {
        let shop = shop_status(&gateway).await;
        shop["signal_problem"]
            .as_str()
            .is_some_and(|problem| problem.contains("system_cpu_usage"))
    })
    .await;
    is_served_again(&gateway, "/feed").await;
    pay.are_all_served(10).await;
}

#[tokio::test]
async fn a_missing_endpoint_is_reported_without_its_password() {
    let ((url, _says), closed) = (shop("").await, ClosedPort::new());
    let endpoint = closed.url().replace("//", "//reader:hunter2@");
    let gateway = Gateway::start(&policy(&url, "", &format!("scrape: '{endpoint}'"))).await;
    let has_problem = async || shop_status(&gateway).await["signal_problem"].is_string();
    eventually("the problem is shown", has_problem).await;
    is_served_again(&gateway, "/feed").await;
    assert!(!format!("{}{}", gateway.status().await, gateway.log()).contains("hunter2"));
    gateway.reload(&policy(&url, "", "")).await;
    eventually("it goes with its setting", async || !has_problem().await).await;
}
