//! Metrics, as Prometheus and an OTLP collector get them.

use std::fmt::Write;

use opentelemetry_proto::tonic::metrics::v1::{metric::Data, number_data_point::Value};
use rustix::process::Signal;
use serde_json::json;

use super::collector::{Collector, has};
use super::{Shop, fetch, metric, sample, turn};
use crate::support::{Gateway, eventually};

#[tokio::test]
async fn each_request_has_one_outcome_and_a_fallback_keeps_its_reason() {
    let shop = Shop::start().await;
    let gateway = Gateway::start(&shop.policy("")).await;
    for path in ["/pay", "/pay", "/pay/fail", "/tips/fail", "/nowhere"] {
        fetch(&gateway, path).await;
    }
    for (switch, path) in [("ads", "/ads"), ("tips", "/tips")] {
        turn(&gateway, switch, "off").await;
        fetch(&gateway, path).await;
    }
    let payment = shop.hold(&gateway).await;
    let in_flight = async || metric(&gateway, "corelane_requests_in_flight", "").await;
    eventually("one is in flight", async || in_flight().await == Some(1.0)).await;
    payment.abort();
    eventually("none is in flight", async || in_flight().await == Some(0.0)).await;

    let text = gateway.admin_text("/metrics").await;
    for (name, labels, value) in [
        ("requests_total", "", 8),
        ("requests_total", "route=pay class=core outcome=ok", 2),
        ("requests_total", "route=pay outcome=failed", 1),
        ("requests_total", "route=pay outcome=abandoned", 1),
        (
            "requests_total",
            "route=ads priority=low outcome=refused",
            1,
        ),
        ("requests_total", "route=tips outcome=fallback", 2),
        ("refusals_total", "reason=switched-off", 2),
        ("refusals_total", "route=(none) reason=no-route", 1),
        ("refusals_total", "route=ads reason=overload", 0),
        ("failures_total", "route=tips reason=upstream-error", 1),
        ("fallbacks_total", "route=tips kind=static", 2),
        ("request_duration_seconds_count", "route=tips", 1),
        ("switch_off", "switch=ads", 1),
        ("breaker_state", "route=pay", 0),
    ] {
        let found = sample(&text, &format!("corelane_{name}"), labels);
        assert_eq!(found, Some(value.into()), "{name} {labels}\n{text}");
    }
    assert!(!text.contains("nowhere"));

    let traffic = &gateway.route_status("tips").await["traffic"];
    assert_eq!(traffic["totals"]["fallback"], 2);
    assert_eq!(traffic["refusals"], json!({ "switched-off": 1 }));
    assert_eq!(traffic["failures"], json!({ "upstream-error": 1 }));
}

#[tokio::test]
async fn a_reload_keeps_counts_and_forgets_removed_routes() {
    let shop = Shop::start().await;
    let old = "  old: { match: { path: /old }, upstream: shop, class: auxiliary }";
    let gateway = Gateway::start(&shop.policy(old)).await;
    fetch(&gateway, "/old").await;
    fetch(&gateway, "/pay").await;
    assert_eq!(
        metric(&gateway, "corelane_requests_total", "route=old").await,
        Some(1.0)
    );
    gateway.reload(&shop.policy("")).await;
    fetch(&gateway, "/pay").await;

    let text = gateway.admin_text("/metrics").await;
    for name in [
        "corelane_requests_total",
        "corelane_request_duration_seconds_count",
    ] {
        assert_eq!(sample(&text, name, "route=pay"), Some(2.0));
    }
    assert!(!text.contains("\"old\""), "{text}");
    assert_eq!(
        sample(&text, "corelane_policy_reloads_total", "result=applied"),
        Some(1.0)
    );
}

#[tokio::test]
async fn idle_routes_of_a_large_policy_have_no_series() {
    let shop = Shop::start().await;
    let mut routes = String::new();
    for n in 0..1000 {
        writeln!(
            routes,
            "  r{n}: {{ match: {{ path: /r{n} }}, upstream: shop, class: auxiliary }}"
        )
        .unwrap();
    }
    let gateway = Gateway::start(&shop.policy(&routes)).await;
    for n in 0..500 {
        fetch(&gateway, &format!("/r{n}")).await;
    }
    let text = gateway.admin_text("/metrics").await;
    assert_eq!(
        sample(&text, "corelane_requests_total", "class=auxiliary"),
        Some(500.0)
    );
    assert_eq!(
        sample(
            &text,
            "corelane_requests_total",
            "route=r499 outcome=failed"
        ),
        Some(0.0)
    );
    assert!(!text.contains("\"r500\""));
}

#[tokio::test]
async fn metrics_go_out_over_otlp_by_the_exit_at_the_latest() {
    for protocol in ["http/protobuf", "grpc"] {
        let (shop, collector) = (Shop::start().await, Collector::default());
        let gateway = collector
            .behind(&shop.policy(""), protocol)
            .await
            .start()
            .await;
        fetch(&gateway, "/pay").await;
        gateway.stop(Signal::TERM).await;

        let metrics = collector.metrics.lock();
        let data = |name| {
            metrics
                .iter()
                .rfind(|m| m.name == name)
                .and_then(|m| m.data.clone())
        };
        let Some(Data::Sum(requests)) = data("corelane.requests") else {
            panic!("no requests in {metrics:?}");
        };
        let mut points = requests.data_points.iter();
        let ok = points.find(|point| has(&point.attributes, "route=pay outcome=ok"));
        assert_eq!(ok.unwrap().value, Some(Value::AsDouble(1.0)));
        assert!(matches!(
            data("corelane.request.duration"),
            Some(Data::Histogram(_))
        ));
        assert!(matches!(
            data("corelane.breaker.state"),
            Some(Data::Gauge(_))
        ));
    }
}
