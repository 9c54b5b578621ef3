use super::*;
use crate::support::{ClosedPort, Setup};

/// `side` calls `primary`; `lite` is there to fall back on.
fn policy(primary: &str, lite: &str, keys: &str) -> String {
    format!(
        "upstreams:
  primary: {{ servers: [{primary}] }}
  lite: {{ servers: [{lite}], bulkhead: {{ max_in_flight: 2 }} }}
limits: {{ kept_body: 1KiB }}
routes:
  side: {{ match: {{ path: /side/** }}, upstream: primary, class: auxiliary, {keys} }}"
    )
}

const LITE_THEN_STATIC: &str =
    "fallback: [upstream: { name: lite, path: /simple/** }, static: { body: spare }]";

#[tokio::test]
async fn a_static_answer_says_why_and_cannot_be_stored() {
    let closed = ClosedPort::new();
    let keys =
        r#"fallback: [static: { status: 203, body: '{"items":[]}', headers: { X-Spare: 1 } }]"#;
    let gateway = Gateway::start(&policy(&closed.url(), &closed.url(), keys)).await;
    let response = gateway.get("/side").await;
    assert_eq!(verdict(&response), "203 unreachable static");
    let headers = ["content-type", "cache-control", "x-spare"].map(|name| header(&response, name));
    assert_eq!(headers, ["application/json", "no-store", "1"]);
    assert_eq!(response.text().await.unwrap(), r#"{"items":[]}"#);
    assert_eq!(
        send(gateway.request("HEAD", "/side")).await,
        ("203 unreachable static".into(), String::new())
    );
}

#[tokio::test]
async fn a_static_file_is_served_without_its_byte_order_mark_and_follows_changes() {
    let closed = ClosedPort::new();
    let setup = Setup::new(&policy(
        &closed.url(),
        &closed.url(),
        "fallback: [static: { file: 热门.json }]",
    ));
    let gateway = setup.file("热门.json", "\u{feff}[1]").start().await;
    let response = gateway.get("/side").await;
    assert_eq!(header(&response, "content-type"), "application/json");
    assert_eq!(response.bytes().await.unwrap(), "[1]");
    std::fs::write(gateway.setup.path("热门.json"), "[2]").unwrap();
    eventually("the new file is served", async || {
        send(gateway.request("GET", "/side")).await.1 == "[2]"
    })
    .await;
}

#[tokio::test]
async fn an_upstreams_own_error_passes_unchanged_when_no_fallback_applies() {
    let shop = Service::start("shop").await;
    shop.answer_with(500);
    let gateway = Gateway::start(&policy(shop.url(), shop.url(), "fallback: [cached: {}]")).await;
    assert_eq!(
        send(gateway.request("GET", "/side")).await,
        ("500".into(), "shop GET /side -".into())
    );
}

#[tokio::test]
async fn a_client_error_is_not_replaced_unless_the_route_calls_it_a_failure() {
    let (shop, lite) = (Service::start("shop").await, Service::start("lite").await);
    let keys = format!("failure: {{ statuses: [429, 5xx] }}, {LITE_THEN_STATIC}");
    let gateway = Gateway::start(&policy(shop.url(), lite.url(), &keys)).await;
    shop.answer_with(404);
    assert_eq!(get(&gateway, "/side").await, "404");
    shop.answer_with(429);
    assert_eq!(get(&gateway, "/side").await, "200 upstream-error upstream");
}

#[tokio::test]
async fn an_alternate_gets_the_whole_of_a_request_that_was_never_sent() {
    let (closed, lite) = (ClosedPort::new(), Service::start("lite").await);
    let gateway = Gateway::start(&policy(&closed.url(), lite.url(), LITE_THEN_STATIC)).await;
    let large = "x".repeat(100_000);
    let request = gateway
        .request("POST", "/side/a?q=1")
        .header("reply-cdn-cache-control", "max-age=99");
    let response = request
        .header("reply-cache-control", "max-age=99")
        .body(large.clone())
        .send()
        .await
        .unwrap();
    assert_eq!(verdict(&response), "200 unreachable upstream");
    assert_eq!(
        [
            header(&response, "cache-control"),
            header(&response, "cdn-cache-control")
        ],
        ["no-store", ""]
    );
    assert_eq!(
        response.text().await.unwrap(),
        format!("lite POST /simple/a?q=1 - {large}")
    );
}

#[tokio::test]
async fn what_may_have_been_processed_reaches_an_alternate_only_if_idempotent() {
    let (shop, lite) = (Service::start("shop").await, Service::start("lite").await);
    shop.answer_with(503);
    for (idempotent, method, body, expected) in [
        ("", "POST", "a", "spare"),
        ("", "PUT", "a", "lite PUT /simple - a"),
        ("", "PUT", &*"too large to keep ".repeat(100), "spare"),
        ("idempotent: true,", "POST", "a", "lite POST /simple - a"),
        ("idempotent: false,", "GET", "", "spare"),
    ] {
        let gateway = Gateway::start(&policy(
            shop.url(),
            lite.url(),
            &format!("{idempotent} {LITE_THEN_STATIC}"),
        ))
        .await;
        let (_, answer) = send(gateway.request(method, "/side").body(body.to_owned())).await;
        assert_eq!(answer, expected, "{idempotent} {method}");
    }
    assert_eq!(lite.calls(), 2);
}

#[tokio::test]
async fn an_alternate_is_itself_admitted_and_its_failure_moves_on() {
    let (closed, lite) = (ClosedPort::new(), Service::start("lite").await);
    let gateway = Gateway::start(&policy(&closed.url(), lite.url(), LITE_THEN_STATIC)).await;
    let held = launch(&gateway, "/side/hold", 2);
    lite.has_calls(2).await;
    assert_eq!(
        (get(&gateway, "/side").await, lite.calls()),
        ("200 unreachable static".into(), 2)
    );
    lite.release();
    assert_eq!(tally(held, "200 unreachable upstream").await, 2);
    lite.answer_with(500);
    assert_eq!(
        (get(&gateway, "/side").await, lite.calls()),
        ("200 unreachable static".into(), 3)
    );
}

#[tokio::test]
async fn a_write_that_an_alternate_may_have_processed_is_neither_deferred_nor_called_unsent() {
    let (closed, lite) = (ClosedPort::new(), Service::start("lite").await);
    lite.answer_with(500);
    let keys = "fallback: [upstream: { name: lite }, defer: {}]";
    let gateway = Gateway::start(&policy(&closed.url(), lite.url(), keys)).await;
    assert_eq!(
        send(gateway.request("POST", "/side").body("a")).await.0,
        "502 upstream-error"
    );
}

#[tokio::test]
async fn a_write_that_timed_out_is_deferred_only_on_a_route_that_says_idempotent() {
    let shop = Service::start("shop").await;
    for (idempotent, expected) in [
        ("", "504 timeout"),
        ("idempotent: true,", "202 timeout deferred"),
    ] {
        let keys = format!("{idempotent} timeout: 1s, fallback: [defer: {{}}]");
        let gateway = Gateway::start(&policy(shop.url(), shop.url(), &keys)).await;
        assert_eq!(
            send(gateway.request("PUT", "/side/hold").body("a")).await.0,
            expected
        );
    }
}

#[tokio::test]
async fn a_read_is_not_deferred() {
    let closed = ClosedPort::new();
    let keys = "fallback: [defer: {}, static: { body: spare }]";
    let gateway = Gateway::start(&policy(&closed.url(), &closed.url(), keys)).await;
    assert_eq!(get(&gateway, "/side").await, "200 unreachable static");
    assert_eq!(
        send(gateway.request("POST", "/side")).await.0,
        "202 unreachable deferred"
    );
}

#[tokio::test]
async fn a_grpc_caller_gets_a_status_rather_than_a_fallback_that_it_cannot_read() {
    let closed = ClosedPort::new();
    let keys = "fallback: [defer: {}, static: { body: '{}' }]";
    let gateway = Gateway::start(&policy(&closed.url(), &closed.url(), keys)).await;
    let call = gateway
        .request("POST", "/side")
        .header("content-type", "application/grpc");
    let response = call.send().await.unwrap();
    assert_eq!(
        (
            verdict(&response).as_str(),
            header(&response, "grpc-status")
        ),
        ("200 unreachable", "14")
    );
}
