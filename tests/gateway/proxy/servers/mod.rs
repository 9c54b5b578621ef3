//! Choosing among an upstream's servers, and leaving bad ones out.

mod checks;
mod edits;
pub(super) mod pod;
mod shares;
mod sickness;

use std::collections::BTreeSet;

use axum::Router;
use axum::routing::any;
use http::StatusCode;

use super::kit::{
    GET, Http2, OK, PAYMENT, Plan, RST_STREAM, Raw, Script, ask, echo, ejected, request,
};
use crate::support::{ClosedPort, Gateway, eventually, serve};

/// A server that answers with its name, and always fails `/broken`.
async fn named(name: &'static str, status: u16) -> String {
    let broken = any(async || StatusCode::INTERNAL_SERVER_ERROR);
    let status = StatusCode::from_u16(status).unwrap();
    serve(
        Router::new()
            .route("/broken", broken)
            .fallback(async move || (status, name)),
    )
    .await
}

/// The distinct answers to `count` requests.
async fn answers(gateway: &Gateway, request: &str, count: usize) -> Vec<String> {
    let (mut client, mut bodies) = (Raw::open(gateway.address, "").await, BTreeSet::new());
    for _ in 0..count {
        bodies.insert(client.ask(request).await.body);
    }
    bodies.into_iter().collect()
}

#[tokio::test]
async fn a_refused_connection_goes_to_the_next_server_until_its_own_is_back() {
    let port = ClosedPort::new();
    let gateway = Plan::new(&[&port.url(), &named("up", 200).await])
        .start()
        .await;
    assert_eq!(answers(&gateway, PAYMENT, 40).await, ["up"]);
    assert_eq!(ejected(&gateway).await, [true, false]);
    port.open(Router::new().fallback(async || "back"));
    eventually("it is back", async || {
        ejected(&gateway).await == [false, false]
    })
    .await;
    // While it warms up, its share is small enough for any fixed number of calls to miss it.
    eventually("it gets payments again", async || {
        answers(&gateway, PAYMENT, 40).await == ["back", "up"]
    })
    .await;
}

#[tokio::test]
async fn the_only_server_is_tried_even_while_it_is_ejected() {
    let port = ClosedPort::new();
    let gateway = Plan::new(&[&port.url()]).start().await;
    assert_eq!(ask(&gateway, PAYMENT).await.verdict(), (502, "unreachable"));
    port.open(echo());
    assert_eq!(ask(&gateway, PAYMENT).await.status(), 200);
}

#[tokio::test]
async fn a_server_that_never_finishes_connecting_is_passed_over() {
    let mute = Script::new();
    let plan = Plan::new(&[&mute.url, &named("up", 200).await]);
    let gateway = plan
        .upstream("protocol: http2, connect_timeout: 1s")
        .start()
        .await;
    assert_eq!(answers(&gateway, PAYMENT, 20).await, ["up"]);
}

#[tokio::test]
async fn a_server_that_fails_alone_is_ejected() {
    let servers = [
        named("bad", 500).await,
        named("b", 200).await,
        named("c", 200).await,
    ];
    let gateway = Plan::new(&servers.each_ref().map(String::as_str))
        .start()
        .await;
    answers(&gateway, PAYMENT, 120).await;
    assert_eq!(ejected(&gateway).await, [true, false, false]);
    assert_eq!(answers(&gateway, PAYMENT, 40).await, ["b", "c"]);
}

#[tokio::test]
async fn at_most_half_are_ejected_as_outliers() {
    let mut servers = Vec::new();
    for status in [500, 500, 500, 500, 200, 200] {
        servers.push(named("", status).await);
    }
    let gateway = Plan::new(&servers.iter().map(String::as_str).collect::<Vec<_>>())
        .start()
        .await;
    answers(&gateway, PAYMENT, 400).await;
    let ejected = ejected(&gateway).await;
    assert_eq!(ejected.iter().filter(|&&out| out).count(), 3);
    assert_eq!(ejected[4..], [false; 2]);
}

#[tokio::test]
async fn an_endpoint_that_is_broken_everywhere_ejects_no_server() {
    let servers = [
        named("a", 200).await,
        named("b", 200).await,
        named("c", 200).await,
    ];
    let gateway = Plan::new(&servers.each_ref().map(String::as_str))
        .start()
        .await;
    answers(&gateway, PAYMENT, 200).await;
    answers(&gateway, &GET.replace("pay", "broken"), 300).await;
    assert_eq!(ejected(&gateway).await, [false; 3]);
}

#[tokio::test]
async fn requests_go_to_the_less_busy_server() {
    let pair = [Script::new(), Script::new()];
    let gateway = Plan::new(&[&pair[0].url, &pair[1].url]).start().await;
    let _waiting = Raw::open(gateway.address, GET).await;
    let (mut busy, free) = tokio::select! {
        busy = pair[0].accept() => (busy, &pair[1]),
        busy = pair[1].accept() => (busy, &pair[0]),
    };
    busy.message().await;
    for _ in 0..20 {
        let (mut client, mut server) = free.call(&gateway, GET).await;
        server
            .answer(OK.replace("OK", "OK\r\nConnection: close"))
            .await;
        assert_eq!(client.message().await.status(), 200);
    }
}

#[tokio::test]
async fn a_client_that_leaves_cancels_its_call() {
    let upstream = Script::new();
    let gateway = upstream.plan().routes("timeout: 10m").start().await;
    let (client, mut server) = upstream.call(&gateway, PAYMENT).await;
    server.message().await;
    drop(client);
    assert_eq!(server.rest().await, "");

    gateway
        .reload(
            &upstream
                .plan()
                .routes("timeout: 10m")
                .upstream("protocol: http2")
                .text(),
        )
        .await;
    let client = Http2::open(gateway.address).await;
    let (_response, mut upload) = client.start(request("GET", "/pay"), true).await;
    let mut server = upstream.accept_http2().await;
    let (stream, _) = server.stream().await;
    upload.send_reset(h2::Reason::CANCEL);
    assert_eq!(server.frame_of(RST_STREAM).await.unwrap().stream, stream);
}

#[tokio::test]
async fn a_payment_does_not_queue_behind_auxiliary_streams() {
    let upstream = Script::new();
    let gateway = upstream.plan().upstream("protocol: http2").start().await;
    let _waiting = Raw::open(gateway.address, GET.replace("pay", "extra")).await;
    let mut stuck = upstream.accept_http2().await;
    stuck.stream().await;
    let mut client = Raw::open(gateway.address, PAYMENT).await;
    let mut server = upstream.accept_http2().await;
    let (stream, _) = server.stream().await;
    server.accept_stream(stream).await;
    assert_eq!(client.message().await.status(), 200);
}
