//! What counts against an upstream, read from the breaker's figures.

use super::kit::{CHUNKED, GET, OK, PAYMENT, Plan, Script, ask, counted, echo, ejected, outlast};
use crate::support::{ClosedPort, serve};

#[tokio::test]
async fn a_5xx_is_a_failure_and_passes_unchanged_while_a_4xx_is_none() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    for (status, figures) in [
        (200, [1, 0]),
        (404, [2, 0]),
        (429, [3, 0]),
        (500, [4, 1]),
        (503, [5, 2]),
    ] {
        let (mut client, mut server) = upstream.call(&gateway, GET).await;
        server
            .answer(OK.replace("200 OK", &format!("{status} So\r\nConnection: close")))
            .await;
        let answer = client.message().await;
        assert_eq!((answer.verdict(), &*answer.body), ((status, ""), "ok"));
        assert_eq!(counted(&gateway, "pay").await[..2], figures);
    }
}

#[tokio::test]
async fn no_connection_a_broken_one_and_a_timeout_are_failures_that_say_why() {
    let (port, upstream) = (ClosedPort::new(), Script::new());
    let gateway = Plan::new(&[&port.url()]).start().await;
    let refusal = ask(&gateway, PAYMENT).await;
    assert_eq!(refusal.verdict(), (502, "unreachable"));
    assert_eq!(refusal.header("content-type"), "application/problem+json");
    assert_eq!(counted(&gateway, "pay").await[..2], [1, 1]);

    let gateway = upstream.plan().routes("timeout: 2s").start().await;
    let (mut client, mut server) = upstream.call(&gateway, PAYMENT).await;
    server.answer("nonsense\r\n\r\n").await;
    assert_eq!(client.message().await.verdict(), (502, "upstream-error"));
    assert_eq!(client.ask(PAYMENT).await.verdict(), (504, "timeout"));
    assert_eq!(counted(&gateway, "pay").await[..2], [2, 2]);
}

#[tokio::test]
async fn a_client_that_leaves_or_breaks_its_upload_is_no_failure() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    for (request, read, answer) in [
        (GET, "\r\n\r\n", ""),
        (&PAYMENT[..PAYMENT.len() - 1], "\n1.0", ""),
        (GET, "\r\n\r\n", CHUNKED),
    ] {
        let (mut client, mut server) = upstream.call(&gateway, request).await;
        server.until(read).await;
        if !answer.is_empty() {
            server.send(answer).await;
            client.head().await;
        }
        drop(client);
        server.rest().await;
    }
    let garbled = "POST /pay HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n";
    assert_eq!(ask(&gateway, garbled).await.verdict(), (400, "bad-request"));
    assert_eq!(counted(&gateway, "pay").await[1], 0);
}

#[tokio::test]
async fn a_client_that_leaves_a_slow_call_is_evidence_of_slowness() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let (client, mut server) = upstream.call(&gateway, GET).await;
    server.message().await;
    outlast(1100).await;
    drop(client);
    assert_eq!(counted(&gateway, "pay").await, [1, 0, 1]);
}

#[tokio::test]
async fn the_gateways_own_refusals_are_not_calls() {
    let policy = Plan::new(&[&serve(echo()).await]).text();
    let limited = policy.replace("mode: shadow", "rate_limit: { rate: 1/h }");
    let gateway = crate::support::Gateway::start(&limited).await;
    for status in [200, 429, 429] {
        assert_eq!(gateway.get("/extra").await.status(), status);
    }
    assert_eq!(counted(&gateway, "extra").await[..2], [1, 0]);
}

#[tokio::test]
async fn a_stranger_cannot_fail_an_upstream_by_calling_a_request_grpc() {
    let url = Script::new().play(async |mut server| {
        if !server.head().await.head.starts_with("PRI") {
            server.send(OK).await;
        }
    });
    let gateway = Plan::new(&[&url]).start().await;
    let request = GET.replace("shop", "shop\r\nContent-Type: application/grpc");
    assert_eq!(ask(&gateway, request).await.body, "ok");
    assert_eq!(ejected(&gateway).await, [false]);
    assert_eq!(counted(&gateway, "pay").await[..2], [1, 0]);
}

#[tokio::test]
async fn a_stranger_cannot_fail_an_http2_upstream_by_asking_for_a_websocket() {
    let url = Script::new().play(async |server| drop(h2::server::handshake(server.stream).await));
    let gateway = Plan::new(&[&url]).upstream("protocol: http2").start().await;
    let request = GET.replace("shop", "shop\r\nConnection: Upgrade\r\nUpgrade: websocket");
    assert_eq!(ask(&gateway, request).await.status(), 502);
    assert_eq!(counted(&gateway, "pay").await[1], 0);
}
