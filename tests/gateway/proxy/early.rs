//! A request's body reaches the upstream whole, however its timing and framing.

use bytes::Bytes;

use super::kit::{
    DATA, END_STREAM, HEADERS, Http2, OK, PAYMENT, Raw, Script, outlast, request, soon,
};

const HEAD: &str = "POST /pay HTTP/1.1\r\nHost: shop\r\nContent-Length: 300\r\n\r\n";

#[tokio::test]
async fn after_an_early_success_the_body_still_arrives_and_both_connections_go_on() {
    let upstream = Script::new();
    let gateway = upstream.plan().routes("idempotent: true").start().await;
    let (mut client, mut server) = upstream
        .call(&gateway, "GET /pay HTTP/1.1\r\nHost: shop\r\n\r\n")
        .await;
    server.answer(OK).await;
    client.message().await;
    for early in ["HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n", OK] {
        client.send(HEAD).await;
        server.head().await;
        server.send(early).await;
        assert_eq!(client.message().await.header("connection"), "");
        client.send([b'x'; 300]).await;
        assert_eq!(server.take(300).await, Some(vec![b'x'; 300]));
    }
    client.send(PAYMENT).await;
    assert_eq!(server.answer(OK).await.body, "1.00");
    assert_eq!(client.message().await.status(), 200);
}

#[tokio::test]
async fn after_an_early_success_the_body_still_arrives_over_http2() {
    let upstream = Script::new();
    let gateway = upstream.plan().upstream("protocol: http2").start().await;
    let client = Http2::open(gateway.address).await;
    let (response, mut upload) = client.start(request("POST", "/pay"), false).await;
    let mut server = upstream.accept_http2().await;
    let stream = server.frame_of(HEADERS).await.unwrap().stream;
    server.accept_stream(stream).await;
    let response = soon(response).await.unwrap();
    assert_eq!(response.status(), 200);
    outlast(20).await;
    upload.send_data("late".into(), true).unwrap();
    let data = server.frame_of(DATA).await.unwrap();
    assert_eq!((&data.payload[..], data.flags), (&b"late"[..], END_STREAM));
}

#[tokio::test]
async fn a_body_that_stalls_after_an_early_success_is_cut() {
    let upstream = Script::new();
    let plan = upstream.plan().top("limits: { stalled_body: 1s }");
    let gateway = plan.start().await;
    let (mut client, mut server) = upstream.call(&gateway, format!("{HEAD}half")).await;
    server.until("half").await;
    server.send(OK).await;
    assert_eq!(client.message().await.status(), 200);
    assert_eq!(
        (server.rest().await, client.rest().await),
        Default::default()
    );
}

#[tokio::test]
async fn a_small_http2_body_gets_a_length_and_a_large_or_open_one_streams() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let client = Http2::open(gateway.address).await;
    let mut servers = Vec::<Raw>::new();
    for (size, ends, length) in [
        (300, true, "300"),
        (0, true, "0"),
        (70_000, true, ""),
        (300, false, ""),
    ] {
        let (_response, mut upload) = client.start(request("POST", "/pay"), false).await;
        upload
            .send_data(Bytes::from(vec![b'x'; size / 2]), false)
            .unwrap();
        upload
            .send_data(Bytes::from(vec![b'x'; size / 2]), ends)
            .unwrap();
        let mut server = upstream.accept().await;
        let sent = server.message().await;
        assert_eq!(sent.header("content-length"), length);
        if length.is_empty() {
            let _ = upload.send_data(Bytes::new(), true);
            let chunks = server.until("\r\n0\r\n\r\n").await;
            assert_eq!(chunks.matches('x').count(), size);
        } else {
            assert_eq!(sent.body, "x".repeat(size));
        }
        servers.push(server);
    }
}
