//! Upstreams that send garbage, or nothing.

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;

use super::{mutate, recovers};
use crate::proxy::kit::{
    CHUNKED, DATA, END_HEADERS, END_STREAM, GET, HEADERS, OK, PAYMENT, Raw, STATUS_200, Script,
    ask, frame,
};

#[tokio::test]
async fn what_is_not_a_response_is_a_502() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    for garbage in [
        "\0\u{1}\u{2}",
        "HTTP/1.1 2000 OK\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nBad Name: 1\r\n\r\n",
        &format!("HTTP/1.1 200 OK\r\nEndless: {}", "x".repeat(1 << 20)),
    ] {
        let (mut client, mut server) = upstream.call(&gateway, PAYMENT).await;
        server.message().await;
        let _ = server.stream.write_all(garbage.as_bytes()).await;
        assert_eq!(
            client.message().await.verdict(),
            (502, "upstream-error"),
            "{garbage:.60}"
        );
    }
    recovers(&gateway).await;
}

#[tokio::test]
async fn what_follows_a_response_never_answers_the_next_client() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let mut servers = Vec::new();
    for _ in 0..2 {
        let (mut client, mut server) = upstream.call(&gateway, PAYMENT).await;
        server
            .answer([OK, &OK.replace("\nok", "\nno")].concat())
            .await;
        assert_eq!(client.message().await.body, "ok");
        servers.push(server);
    }
}

#[tokio::test]
async fn damaged_responses_cause_no_panic_or_hang() {
    let (old, new) = (Script::new(), Script::new());
    let gateways = [
        old.plan().start().await,
        new.plan().upstream("protocol: http2").start().await,
    ];
    let request = PAYMENT.replace("shop", "shop\r\nConnection: close");
    let chunked = format!("{CHUNKED}2\r\nok\r\n0\r\nT: 1\r\n\r\n");
    let frames = [
        frame(HEADERS, END_HEADERS, 1, STATUS_200),
        frame(DATA, END_STREAM, 1, b"ok"),
    ]
    .concat();
    let mut random = fastrand::Rng::with_seed(2);
    for sample in [OK, &chunked].iter().cycle().take(300) {
        let (mut client, mut server) = old.call(&gateways[0], &request).await;
        server.answer(mutate(sample.as_bytes(), &mut random)).await;
        drop(server);
        assert!(client.rest().await.starts_with("HTTP/1.1 "));

        let mut client = Raw::open(gateways[1].address, &request).await;
        let mut server = new.accept_http2().await;
        server.stream().await;
        server.send(mutate(&frames, &mut random)).await;
        let _ = server.stream.shutdown().await;
        server.rest().await;
        assert!(client.rest().await.starts_with("HTTP/1.1 "));
    }
    for gateway in &gateways {
        recovers(gateway).await;
    }
}

#[tokio::test]
async fn an_upstream_that_stalls_at_any_point_holds_nothing_for_long() {
    for (protocol, sent, status) in [
        ("http1", &b""[..], 504),
        ("http1", b"HTTP/1.1 200 OK\r\nHalf", 504),
        ("http2", b"", 502),
        ("http2", b"\0\0\0\x04\0\0\0\0\0", 504),
    ] {
        let upstream = Script::new();
        let plan = upstream.plan().upstream(&format!("protocol: {protocol}"));
        upstream.play(move |mut server| async move {
            server.head().await;
            server.send(sent).await;
            server.rest().await;
        });
        let gateway = plan.routes("timeout: 2s").start().await;
        for answer in join_all((0..50).map(|_| ask(&gateway, GET))).await {
            assert_eq!(answer.status(), status, "{protocol} {sent:?}");
        }
        recovers(&gateway).await;
    }
}

#[tokio::test]
async fn an_upstream_that_never_reads_an_upload_times_out() {
    let upstream = Script::new();
    let gateway = upstream.plan().routes("timeout: 1s").start().await;
    let (mut client, _deaf) = upstream
        .call(&gateway, PAYMENT.replace(": 4", ": 1000000000"))
        .await;
    client.fill(128 << 20).await;
    assert_eq!(client.message().await.verdict(), (504, "timeout"));
}
