//! Answers that need mending or cleaning on their way to the client.

use super::kit::{CHUNKED, GET, Http2, OK, Script, request, soon, whole};
use crate::support::Gateway;

#[tokio::test]
async fn a_space_before_a_headers_colon_is_removed() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let (mut client, mut server) = upstream.call(&gateway, GET).await;
    server
        .answer(OK.replace("OK", "OK\r\nContent-Disposition : attachment"))
        .await;
    drop(upstream);
    let answer = client.message().await;
    assert_eq!(
        (answer.header("content-disposition"), &*answer.body),
        ("attachment", "ok")
    );
}

#[tokio::test]
async fn a_malformed_answer_is_not_asked_for_again() {
    let upstream = Script::new();
    let gateway = upstream.plan().routes("timeout: 5s").start().await;
    let (mut client, mut server) = upstream.call(&gateway, GET).await;
    server.answer(OK.replace("OK", "OK\r\nno colon")).await;
    assert_eq!(client.message().await.verdict(), (502, "upstream-error"));
    assert!(upstream.was_left_alone());
}

#[tokio::test]
async fn a_204_loses_its_length() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let client = Http2::open(gateway.address).await;
    let (response, _upload) = client.start(request("DELETE", "/pay"), true).await;
    upstream
        .accept()
        .await
        .answer(OK.replace("200 OK", "204 No Content"))
        .await;
    let answer = whole(soon(response).await.unwrap()).await.unwrap();
    assert_eq!(answer.head.status, 204);
    assert_eq!(answer.head.headers.get("content-length"), None);
}

#[tokio::test]
async fn no_form_of_load_report_reaches_the_client() {
    const FIELDS: &str = "endpoint-load-metrics-bin: CTMzMzMzM9M/\r\nendpoint-load-metrics-json: {}\r\n\
        endpoint-load-metrics: TEXT cpu_utilization=0.1\r\nx-kept: 1";
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let client = Http2::open(gateway.address).await;
    let (response, _upload) = client.start(request("GET", "/pay"), true).await;
    let head = CHUNKED.replace("OK", &format!("OK\r\n{FIELDS}"));
    upstream
        .accept()
        .await
        .answer(format!("{head}0\r\n{FIELDS}\r\n\r\n"))
        .await;
    let answer = whole(soon(response).await.unwrap()).await.unwrap();
    for fields in [answer.head.headers, answer.trailers] {
        let names: Vec<_> = fields.keys().filter(|name| *name != "date").collect();
        assert_eq!(names, ["x-kept"]);
    }
}

#[tokio::test]
async fn an_answer_over_http2_has_a_date_and_its_length_and_no_forbidden_header() {
    let fallback = "fallback: [static: { status: 200, body: later, headers: { te: gzip } }]";
    let upstream = Script::new();
    let keys = format!("mode: shadow, timeout: 50ms, {fallback}");
    let gateway = Gateway::start(&upstream.plan().text().replace("mode: shadow", &keys)).await;
    let client = Http2::open(gateway.address).await;
    let answer = client.ask(request("GET", "/tips"), "").await;
    let headers = &answer.head.headers;
    assert_eq!((&answer.body[..], headers.get("te")), (&b"later"[..], None));
    assert_eq!(headers["content-length"], "5");
    let date = jiff::fmt::rfc2822::parse(headers["date"].to_str().unwrap()).unwrap();
    assert!(date.year() >= 2025 && headers["date"].as_bytes().ends_with(b" GMT"));
}
