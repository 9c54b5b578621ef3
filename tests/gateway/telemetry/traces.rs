//! Spans, as a real OTLP collector receives them.

use opentelemetry_proto::tonic::trace::v1::{Span, span::SpanKind, status::StatusCode};
use rustix::process::Signal;

use super::collector::{Collector, exporting_to, has};
use super::{Shop, fetch, metric, turn};
use crate::support::{ClosedPort, Gateway, eventually};

const PROTOCOLS: [&str; 2] = ["http/protobuf", "grpc"];
const TRACE: &str = "5ca1ab1e5ca1ab1e5ca1ab1e5ca1ab1e";
const CALLER: &str = "00000000c0ffee01";

fn traceparent(flags: &str) -> String {
    format!("00-{TRACE}-{CALLER}-{flags}")
}

async fn send_traced(gateway: &Gateway, path: &str, traceparent: &str) {
    let request = gateway
        .request("GET", path)
        .header("traceparent", traceparent);
    let response = request.header("tracestate", "shop=1").send().await.unwrap();
    response.bytes().await.unwrap();
}

#[track_caller]
fn assert_has(span: &Span, wanted: &str) {
    assert!(
        has(&span.attributes, wanted),
        "{wanted} is not in {span:#?}"
    );
}

fn is_error(span: &Span) -> bool {
    span.status.as_ref().unwrap().code() == StatusCode::Error
}

#[tokio::test]
async fn an_admitted_request_continues_its_callers_trace() {
    for protocol in PROTOCOLS {
        let (shop, collector) = (Shop::start().await, Collector::default());
        let gateway = collector
            .behind(&shop.policy(""), protocol)
            .await
            .start()
            .await;
        send_traced(&gateway, "/pay/7", &traceparent("01")).await;

        let server = collector.span("url.path=/pay/7").await;
        let client = collector.span("corelane.upstream=shop").await;
        assert_eq!(
            (server.kind(), &*server.name),
            (SpanKind::Server, "GET /pay/**")
        );
        assert_eq!(hex::encode(&server.trace_id), TRACE);
        assert_eq!(hex::encode(&server.parent_span_id), CALLER);
        assert_has(
            &server,
            "http.request.method=GET http.route=/pay/** http.response.status_code=200
             url.scheme=http client.address=127.0.0.1 corelane.route=pay corelane.class=core
             corelane.decision=admitted corelane.outcome=ok corelane.breaker=closed
             corelane.queued_ms=0",
        );
        assert_eq!(
            (client.kind(), &client.trace_id),
            (SpanKind::Client, &server.trace_id)
        );
        assert_eq!(client.parent_span_id, server.span_id);
        assert_has(
            &client,
            &format!("http.response.status_code=200 url.full={}/pay/7", shop.url),
        );
        assert!(server.start_time_unix_nano <= client.start_time_unix_nano);
        assert!(client.end_time_unix_nano <= server.end_time_unix_nano);
        assert!(!is_error(&server) && !is_error(&client));

        let passed_on = format!("00-{TRACE}-{}-01", hex::encode(&client.span_id));
        assert_eq!(shop.last("traceparent").unwrap(), passed_on);
        assert_eq!(shop.last("tracestate").unwrap(), "shop=1");
        let resource = collector.traces.lock()[0].resource.clone().unwrap();
        assert!(has(&resource.attributes, "service.name=corelane"));
    }
}

#[tokio::test]
async fn a_shed_request_names_its_signal_and_limit() {
    for protocol in PROTOCOLS {
        let (shop, collector) = (Shop::start().await, Collector::default());
        let policy = shop.policy("system: { in_flight: 1 }");
        let gateway = collector.behind(&policy, protocol).await.start().await;
        let _payment = shop.hold(&gateway).await;
        send_traced(&gateway, "/ads/1", &traceparent("01")).await;

        let shed = collector.span("corelane.route=ads").await;
        assert_has(
            &shed,
            "http.response.status_code=503 error.type=overload corelane.class=auxiliary
             corelane.priority=low corelane.decision=refused corelane.reason=overload
             corelane.signal=in-flight-ceiling corelane.limit=1",
        );
        assert_eq!(hex::encode(&shed.parent_span_id), CALLER);
        assert!(is_error(&shed));
        assert_eq!(collector.spans("corelane.route=ads").len(), 1);
    }
}

#[tokio::test]
async fn a_fallback_shows_the_failure_that_it_hides() {
    for protocol in PROTOCOLS {
        let (shop, collector) = (Shop::start().await, Collector::default());
        let gateway = collector
            .behind(&shop.policy(""), protocol)
            .await
            .start()
            .await;
        assert_eq!(fetch(&gateway, "/tips/fail").await, 200);

        let server = collector.span("corelane.fallback=static").await;
        let client = collector.span("corelane.upstream=shop").await;
        assert_has(
            &server,
            "http.response.status_code=200 corelane.decision=admitted corelane.outcome=fallback
             corelane.reason=upstream-error",
        );
        assert_has(&client, "http.response.status_code=500 error.type=500");
        assert!(server.parent_span_id.is_empty());
        assert_eq!(client.parent_span_id, server.span_id);
        assert!(is_error(&client) && !is_error(&server));
    }
}

#[tokio::test]
async fn a_deferred_delivery_links_to_the_request_that_was_accepted() {
    let (shop, collector) = (Shop::start().await, Collector::default());
    let review = "  review: { match: { path: /review }, upstream: shop, class: auxiliary, fallback: [defer: {}] }";
    let setup = collector.behind(&shop.policy(review), "grpc").await;
    let gateway = setup
        .env("OTEL_TRACES_SAMPLER", "parentbased_always_off")
        .start()
        .await;
    turn(&gateway, "review", "off").await;
    let response = gateway.request("POST", "/review").body("fine").send().await;
    assert_eq!(response.unwrap().status(), 202);
    turn(&gateway, "review", "on").await;

    let accepted = collector.span("corelane.fallback=deferred").await;
    let delivery = collector
        .span("corelane.route=review corelane.outcome=ok")
        .await;
    let attempt = collector.span("corelane.upstream=shop").await;
    assert_eq!(
        (delivery.kind(), &*delivery.name),
        (SpanKind::Consumer, "deliver review")
    );
    let link = &delivery.links[0];
    assert_eq!(
        (&link.trace_id, &link.span_id),
        (&accepted.trace_id, &accepted.span_id)
    );
    assert_eq!(attempt.parent_span_id, delivery.span_id);
    assert!(
        shop.last("traceparent")
            .unwrap()
            .contains(&hex::encode(&attempt.span_id))
    );
    assert_eq!(
        metric(&gateway, "corelane_requests_total", "route=review").await,
        Some(1.0)
    );
}

#[tokio::test]
async fn with_tracing_off_the_context_passes_through_untouched() {
    let shop = Shop::start().await;
    let gateway = Gateway::start(&shop.policy("logs: { access: stdout }")).await;
    for header in [&*traceparent("01"), "not a traceparent"] {
        send_traced(&gateway, "/pay", header).await;
        assert_eq!(shop.last("traceparent").unwrap(), header);
        assert_eq!(shop.last("tracestate").unwrap(), "shop=1");
    }
    fetch(&gateway, "/pay").await;
    assert_eq!(shop.last("traceparent"), None);
}

#[tokio::test]
async fn unsampled_requests_leave_only_examples_of_what_went_wrong() {
    let (shop, collector) = (Shop::start().await, Collector::default());
    let setup = collector.behind(&shop.policy(""), "http/protobuf").await;
    let setup = setup.env("OTEL_TRACES_SAMPLER", "parentbased_traceidratio");
    let gateway = setup.env("OTEL_TRACES_SAMPLER_ARG", "0").start().await;
    turn(&gateway, "ads", "off").await;
    let started = corelane::clock::now();
    for _ in 0..300 {
        fetch(&gateway, "/ads").await;
    }
    fetch(&gateway, "/pay").await;
    assert!(shop.last("traceparent").unwrap().ends_with("-00"));
    fetch(&gateway, "/pay/fail").await;

    collector
        .span("corelane.route=pay corelane.outcome=failed")
        .await;
    let refusals = collector.spans("corelane.reason=switched-off").len() as u64;
    assert!(
        (1..=4 + 2 * started.elapsed().as_secs()).contains(&refusals),
        "{refusals}"
    );
    assert!(collector.spans("corelane.outcome=ok").is_empty());
}

#[tokio::test]
async fn a_strangers_traceparent_cannot_flood_the_collector_even_through_the_upstream() {
    let (shop, collector) = (Shop::start().await, Collector::default());
    let setup = collector.behind(&shop.policy(""), "http/protobuf").await;
    let gateway = setup.env("CORELANE_TRACES_PER_SECOND", "3").start().await;
    let (started, mut sampled) = (corelane::clock::now(), 0);
    for _ in 0..200 {
        send_traced(&gateway, "/pay", &traceparent("01")).await;
        sampled += u64::from(shop.last("traceparent").unwrap().ends_with("-01"));
    }
    assert!(
        (3..=6 + 3 * started.elapsed().as_secs()).contains(&sampled),
        "{sampled}"
    );
    gateway.stop(Signal::TERM).await;
    assert_eq!(collector.spans("url.path=/pay").len() as u64, sampled);
}

#[tokio::test]
async fn secrets_reach_no_span_log_or_metric() {
    let (shop, collector) = (Shop::start().await, Collector::default());
    let setup = collector
        .behind(&shop.policy("logs: { access: stdout }"), "grpc")
        .await;
    let gateway = setup.env("CORELANE_LOG", "trace").start().await;
    for path in ["/pay", "/pay/fail", "/tips/fail", "/nowhere"] {
        let request = gateway.request("POST", &format!("{path};sid=SECRET?card=SECRET"));
        let request = request.bearer_auth("SECRET").header("cookie", "id=SECRET");
        request.body("SECRET").send().await.unwrap();
    }
    collector.span("url.path=/nowhere").await;
    eventually("all is logged", async || gateway.log().contains("/nowhere")).await;
    let metrics = gateway.admin_text("/metrics").await;
    let everything = format!("{:?}{}{metrics}", collector.traces.lock(), gateway.log());
    assert!(!everything.contains("SECRET"), "{everything}");
}

#[tokio::test]
async fn a_private_collector_is_reached_over_mutual_tls() {
    for protocol in PROTOCOLS {
        let (shop, collector) = (Shop::start().await, Collector::default());
        let gateway = collector
            .behind_tls(&shop.policy(""), protocol)
            .await
            .start()
            .await;
        fetch(&gateway, "/pay").await;
        assert_has(
            &collector.span("url.path=/pay").await,
            "corelane.outcome=ok",
        );
    }
}

#[tokio::test]
async fn a_hung_collector_holds_up_neither_requests_nor_the_exit() {
    for protocol in PROTOCOLS {
        let shop = Shop::start().await;
        let hung = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", hung.local_addr().unwrap());
        let setup = exporting_to(&shop.policy(""), &url, protocol)
            .env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")
            .env("CORELANE_TRACES_PER_SECOND", "100000");
        let gateway = setup.start().await;
        // Two spans each, which is more than may wait.
        for _ in 0..2100 {
            assert_eq!(fetch(&gateway, "/pay").await, 200);
        }
        let dropped = metric(&gateway, "corelane_telemetry_dropped_total", "kind=span").await;
        assert!(dropped.unwrap() > 0.0);
        assert!(gateway.stop(Signal::TERM).await.0.success());
    }
}

#[tokio::test]
async fn a_dead_collector_is_reported_once() {
    let (shop, dead) = (Shop::start().await, ClosedPort::new());
    let gateway = exporting_to(&shop.policy(""), &dead.url(), "http/protobuf")
        .start()
        .await;
    for lost in [2.0, 4.0] {
        assert_eq!(fetch(&gateway, "/pay").await, 200);
        let dropped =
            async || metric(&gateway, "corelane_telemetry_dropped_total", "kind=span").await;
        eventually("the spans are dropped", async || {
            dropped().await == Some(lost)
        })
        .await;
    }
    let (_, setup) = gateway.stop(Signal::TERM).await;
    let log = std::fs::read_to_string(setup.path("log")).unwrap();
    assert_eq!(log.matches("spans are being dropped").count(), 1, "{log}");
}

#[tokio::test]
async fn the_callers_random_flag_is_passed_on_and_unknown_flags_are_not() {
    let (shop, collector) = (Shop::start().await, Collector::default());
    let setup = collector.behind(&shop.policy(""), "grpc").await;
    let gateway = setup.start().await;
    for (sent, passed_on) in [("03", "-03"), ("02", "-02"), ("f1", "-01")] {
        send_traced(&gateway, "/pay/7", &traceparent(sent)).await;
        let seen = shop.last("traceparent").unwrap();
        assert!(seen.ends_with(passed_on), "{seen}");
    }
}

#[tokio::test]
async fn spans_that_the_collector_rejects_are_counted_and_logged_once() {
    for protocol in PROTOCOLS {
        let shop = Shop::start().await;
        let collector = Collector {
            objection: Some("over quota"),
            ..Collector::default()
        };
        let gateway = collector
            .behind(&shop.policy(""), protocol)
            .await
            .start()
            .await;
        eventually("several are counted", async || {
            send_traced(&gateway, "/pay/7", &traceparent("01")).await;
            metric(&gateway, "corelane_telemetry_dropped_total", "kind=span").await >= Some(3.0)
        })
        .await;
        eventually("it is logged", async || {
            gateway.log().contains("rejected 1 spans")
        })
        .await;
        assert_eq!(gateway.log().matches("over quota").count(), 1);
    }
}
