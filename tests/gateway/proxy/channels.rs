//! When a call to an HTTP/2 server gets a connection of its own.

use super::kit::{GET, HEADERS, PAYMENT, RST_STREAM, Raw, Script, outlast, settled};
use crate::support::{Gateway, eventually};

async fn start() -> (Script, Gateway) {
    let upstream = Script::new();
    let plan = upstream
        .plan()
        .upstream("protocol: http2, connect_timeout: 20s");
    (upstream, plan.start().await)
}

fn extra() -> String {
    GET.replace("pay", "extra")
}

/// Sends `request`, which must arrive on a new connection, and answers it there.
async fn served_afresh(upstream: &Script, gateway: &Gateway, request: &str) -> Raw {
    let mut client = Raw::open(gateway.address, request).await;
    let mut server = upstream.accept_http2().await;
    let (stream, _) = server.stream().await;
    server.accept_stream(stream).await;
    assert_eq!(client.message().await.status(), 200);
    server
}

#[tokio::test]
async fn a_connection_is_replaced_when_a_call_is_given_up_and_nothing_has_arrived() {
    let (upstream, gateway) = start().await;
    let mut dead = served_afresh(&upstream, &gateway, &extra()).await;
    let leaving = Raw::open(gateway.address, extra()).await;
    dead.stream().await;
    drop(leaving);
    dead.frame_of(RST_STREAM).await.unwrap();

    let mut dead = served_afresh(&upstream, &gateway, &extra()).await;
    let hurried = "POST /extra HTTP/1.1\r\nHost: shop\r\nContent-Type: application/grpc\r\ngrpc-timeout: 300m\r\n\r\n";
    let mut client = Raw::open(gateway.address, hurried).await;
    assert_eq!(client.head().await.header("corelane-reason"), "timeout");
    served_afresh(&upstream, &gateway, &extra()).await;
    dead.rest().await;
}

#[tokio::test]
async fn a_connection_that_answers_others_outlives_a_cancellation() {
    let (upstream, gateway) = start().await;
    let mut server = served_afresh(&upstream, &gateway, &extra()).await;
    let mut leaving = Some(Raw::open(gateway.address, extra()).await);
    server.stream().await;
    for _ in 0..2 {
        let mut client = Raw::open(gateway.address, extra()).await;
        let (stream, _) = server.stream().await;
        server.accept_stream(stream).await;
        assert_eq!(client.message().await.status(), 200);
        leaving.take();
        settled(&gateway).await;
    }
    assert!(upstream.was_left_alone());
}

#[tokio::test]
async fn a_payment_avoids_a_silent_connection_though_no_call_has_been_given_up() {
    let (upstream, gateway) = start().await;
    let mut patient = Raw::open(gateway.address, PAYMENT).await;
    let mut silent = upstream.accept_http2().await;
    let (stream, _) = silent.stream().await;
    outlast(3000).await;
    served_afresh(&upstream, &gateway, PAYMENT).await;
    silent.accept_stream(stream).await;
    assert_eq!(patient.message().await.status(), 200);
}

#[tokio::test]
async fn a_burst_opens_its_connections_together_and_puts_at_most_16_calls_on_each() {
    let (upstream, gateway) = start().await;
    let mut clients = Vec::new();
    for _ in 0..48 {
        clients.push(Raw::open(gateway.address, extra()).await);
    }
    let mut servers = Vec::new();
    for _ in 0..3 {
        servers.push(upstream.accept().await);
    }
    eventually("all are admitted", async || {
        gateway.route_status("extra").await["traffic"]["in_flight"] == 48
    })
    .await;
    for server in &mut servers {
        server.greet_http2().await;
        for _ in 0..16 {
            server.stream().await;
        }
    }
    assert!(upstream.was_left_alone());
}

#[tokio::test]
async fn a_run_of_resets_waits_until_the_other_calls_have_their_answers() {
    let (upstream, gateway) = start().await;
    let mut staying = Raw::open(gateway.address, extra()).await;
    let mut server = upstream.accept_http2().await;
    let (stream, _) = server.stream().await;
    let mut leaving = Vec::new();
    for _ in 0..8 {
        leaving.push(Raw::open(gateway.address, extra()).await);
        server.frame_of(HEADERS).await.unwrap();
    }
    drop(leaving);
    for _ in 0..4 {
        server.frame_of(RST_STREAM).await.unwrap();
    }
    tokio::select! {
        _ = server.frame_of(RST_STREAM) => panic!("a fifth reset among nine calls"),
        () = outlast(1500) => {}
    }
    server.accept_stream(stream).await;
    assert_eq!(staying.message().await.status(), 200);
    for _ in 0..4 {
        server.frame_of(RST_STREAM).await.unwrap();
    }
}
