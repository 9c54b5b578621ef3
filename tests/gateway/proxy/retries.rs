//! What is sent again, and what never is.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use h2::Reason;

use super::kit::{GET, OK, PAYMENT, Plan, Raw, Script, ask, counted, go_away, outlast, reset};
use crate::support::Gateway;

/// Sends `request` on a connection that the server has used once, and closes once it has read it.
async fn meet_a_closing_server(plan: Plan, upstream: &Script, request: &str) -> (Gateway, Raw) {
    let gateway = plan.start().await;
    let (mut client, mut server) = upstream.call(&gateway, GET).await;
    server.answer(OK).await;
    client.message().await;
    client.send(request).await;
    // On a busy machine the connection may have idled out, and the request takes a new one.
    tokio::select! {
        _ = server.message() => {}
        mut fresh = upstream.accept() => drop(fresh.message().await),
    }
    (gateway, client)
}

/// A payment that an HTTP/2 upstream has read: the client, the server and the stream.
async fn http2_payment(upstream: &Script) -> (Gateway, Raw, Raw, u32) {
    let gateway = upstream.plan().upstream("protocol: http2").start().await;
    let client = Raw::open(gateway.address, PAYMENT).await;
    let mut server = upstream.accept_http2().await;
    let (stream, _) = server.stream().await;
    (gateway, client, server, stream)
}

async fn arrives_again(upstream: &Script, client: &mut Raw) {
    let mut server = upstream.accept_http2().await;
    let (stream, body) = server.stream().await;
    assert_eq!(body, b"1.00");
    server.accept_stream(stream).await;
    assert_eq!(client.message().await.status(), 200);
}

#[tokio::test]
async fn an_idempotent_request_that_meets_a_closing_connection_is_sent_again_with_its_body() {
    for (setting, method) in [("timeout: 30s", "PUT"), ("idempotent: true", "POST")] {
        let upstream = Script::new();
        let (plan, request) = (
            upstream.plan().routes(setting),
            PAYMENT.replace("POST", method),
        );
        let (gateway, mut client) = meet_a_closing_server(plan, &upstream, &request).await;
        assert_eq!(upstream.accept().await.answer(OK).await.body, "1.00");
        assert_eq!(client.message().await.status(), 200);
        assert_eq!(counted(&gateway, "pay").await[..2], [2, 0]);
    }
}

#[tokio::test]
async fn a_request_that_may_have_been_processed_is_never_sent_twice() {
    let patch = PAYMENT.replace("POST", "PATCH");
    for (setting, request) in [
        ("timeout: 30s", PAYMENT),
        ("timeout: 30s", &patch),
        ("idempotent: false", GET),
    ] {
        let upstream = Script::new();
        let plan = upstream.plan().routes(setting);
        let (_gateway, mut client) = meet_a_closing_server(plan, &upstream, request).await;
        assert_eq!(client.message().await.verdict(), (502, "upstream-error"));
        assert!(upstream.was_left_alone());
    }
}

#[tokio::test]
async fn a_body_too_large_to_keep_is_not_sent_again() {
    let upstream = Script::new();
    let plan = upstream.plan().top("limits: { kept_body: 3B }");
    let (_gateway, mut client) =
        meet_a_closing_server(plan, &upstream, &PAYMENT.replace("POST", "PUT")).await;
    assert_eq!(client.message().await.verdict(), (502, "upstream-error"));
    assert!(upstream.was_left_alone());
}

#[tokio::test]
async fn a_payment_avoids_a_connection_that_the_server_has_closed() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let mut client = Raw::open(gateway.address, "").await;
    for _ in 0..20 {
        client.send(PAYMENT).await;
        let mut server = upstream.accept().await;
        server.answer(OK).await;
        assert_eq!(client.message().await.status(), 200);
        drop(server);
    }
}

#[tokio::test]
async fn a_payment_avoids_a_connection_that_has_idled_and_idle_ones_are_closed() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let (mut client, mut idle) = upstream.call(&gateway, GET).await;
    idle.answer(OK).await;
    client.message().await;
    outlast(1100).await;
    client.send(PAYMENT).await;
    upstream.accept().await.answer(OK).await;
    assert_eq!(client.message().await.status(), 200);
    assert_eq!(idle.rest().await, "");
}

#[tokio::test]
async fn a_payment_on_a_refused_stream_is_sent_again() {
    let upstream = Script::new();
    let (_gateway, mut client, mut server, stream) = http2_payment(&upstream).await;
    server.send(reset(stream, Reason::REFUSED_STREAM)).await;
    arrives_again(&upstream, &mut client).await;
}

#[tokio::test]
async fn a_payment_on_a_stream_reset_for_another_reason_is_not() {
    for reason in [Reason::NO_ERROR, Reason::CANCEL, Reason::INTERNAL_ERROR] {
        let upstream = Script::new();
        let (_gateway, mut client, mut server, stream) = http2_payment(&upstream).await;
        server.send(reset(stream, reason)).await;
        assert_eq!(
            client.message().await.verdict(),
            (502, "upstream-error"),
            "{reason:?}"
        );
    }
}

#[tokio::test]
async fn a_payment_above_the_goaway_id_is_sent_again_and_one_at_it_never() {
    for reason in [
        Reason::NO_ERROR,
        Reason::INTERNAL_ERROR,
        Reason::REFUSED_STREAM,
    ] {
        let upstream = Script::new();
        let (gateway, mut at, mut server, last) = http2_payment(&upstream).await;
        let mut above = Raw::open(gateway.address, PAYMENT).await;
        server.stream().await;
        server.send(go_away(last, reason)).await;
        arrives_again(&upstream, &mut above).await;
        drop(server);
        assert_eq!(
            at.message().await.verdict(),
            (502, "upstream-error"),
            "{reason:?}"
        );
        assert!(upstream.was_left_alone());
    }
}

#[tokio::test]
async fn a_payment_at_the_goaway_id_is_not_sent_again_when_the_server_hangs_up_at_once() {
    for reason in [Reason::NO_ERROR, Reason::INTERNAL_ERROR] {
        let upstream = Script::new();
        let (_gateway, mut client, mut server, last) = http2_payment(&upstream).await;
        server.send(go_away(last, reason)).await;
        drop(server);
        assert_eq!(
            client.message().await.verdict(),
            (502, "upstream-error"),
            "{reason:?}"
        );
        assert!(upstream.was_left_alone());
    }
}

#[tokio::test]
async fn a_payment_at_the_goaway_id_still_gets_its_answer() {
    let upstream = Script::new();
    let (_gateway, mut client, mut server, last) = http2_payment(&upstream).await;
    server.send(go_away(last, Reason::NO_ERROR)).await;
    server.accept_stream(last).await;
    assert_eq!(client.message().await.status(), 200);
    client.send(PAYMENT).await;
    arrives_again(&upstream, &mut client).await;
}

#[tokio::test]
async fn a_request_that_timed_out_is_cancelled_and_not_sent_again() {
    let upstream = Script::new();
    let gateway = upstream.plan().routes("timeout: 1s").start().await;
    let (mut client, mut server) = upstream.call(&gateway, GET).await;
    assert_eq!(client.message().await.verdict(), (504, "timeout"));
    server.rest().await;
    assert!(upstream.was_left_alone());
}

#[tokio::test]
async fn retries_cannot_multiply_an_outage_and_core_keeps_a_budget_of_its_own() {
    const REQUESTS: u64 = 400;
    let attempts = Arc::new(AtomicU64::new(0));
    let counter = attempts.clone();
    let url = Script::new().play(move |mut server| {
        let counter = counter.clone();
        async move {
            server.head().await;
            counter.fetch_add(1, Relaxed);
        }
    });
    let gateway = Plan::new(&[&url]).start().await;
    let started = corelane::clock::now();
    for _ in 0..REQUESTS {
        assert_eq!(
            ask(&gateway, GET.replace("pay", "extra")).await.status(),
            502
        );
    }
    // 100 saved up, one for every ten requests, and ten a second.
    let budget = 100 + REQUESTS / 10 + 10 * (started.elapsed().as_secs() + 1);
    let retries = attempts.swap(0, Relaxed) - REQUESTS;
    assert!((100..=budget).contains(&retries), "{retries} retries");
    ask(&gateway, GET).await;
    assert_eq!(attempts.load(Relaxed), 3);
}

#[tokio::test]
async fn a_body_that_is_sent_again_is_finished_even_if_the_answer_starts_first() {
    const SIZE: usize = 16 << 20;
    let upstream = Script::new();
    let gateway = upstream
        .plan()
        .top("limits: { kept_body: 32MiB }")
        .start()
        .await;
    let head = "PUT /pay HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n";
    let (mut client, mut first) = upstream.call(&gateway, head).await;
    let body = format!("{SIZE:x}\r\n{}\r\n1\r\n!\r\n0\r\n\r\n", "x".repeat(SIZE));
    let reading = async {
        first.take(SIZE).await;
        first.until("!\r\n0\r\n\r\n").await;
    };
    tokio::join!(client.send(body), reading);
    drop(first);

    let mut second = upstream.accept().await;
    second.answer(super::kit::CHUNKED).await;
    assert_eq!(client.head().await.status(), 200);
    second.take(SIZE).await;
    second.until("!\r\n0\r\n\r\n").await;
}
