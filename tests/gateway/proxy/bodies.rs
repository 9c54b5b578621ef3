//! Bodies stream both ways, in flat memory, and a broken one never looks whole.

use bytes::Bytes;
use h2::Reason;
use http::HeaderMap;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::kit::{
    CHUNKED, DATA, END_HEADERS, GET, HEADERS, Http2, OK, Plan, Raw, STATUS_200, Script, ask,
    counted, echo, frame, memory, outlast, request, reset, soon, whole,
};
use crate::support::{ClosedPort, Gateway, serve};

const PROTOCOLS: [&str; 2] = ["protocol: http1", "protocol: http2"];

fn post(path: &str, length: usize, more: &str) -> String {
    format!("POST {path} HTTP/1.1\r\nHost: shop\r\nContent-Length: {length}\r\n{more}\r\n")
}

async fn caching(upstream: &Script) -> Gateway {
    let policy = upstream.plan().text();
    Gateway::start(&policy.replace("mode: shadow", "mode: shadow, fallback: [{ cached: {} }]"))
        .await
}

#[tokio::test]
async fn either_version_of_http_reaches_either_version() {
    let url = serve(echo()).await;
    for (protocol, version) in PROTOCOLS.into_iter().zip(["HTTP/1.1", "HTTP/2.0"]) {
        let gateway = Plan::new(&[&url]).upstream(protocol).start().await;
        let client = Http2::open(gateway.address).await;
        for method in ["POST", "GET", "DELETE"] {
            let old = super::kit::seen(gateway.request(method, "/pay?a=1").body("1.00")).await;
            for seen in [
                old,
                client.ask(request(method, "/pay?a=1"), "1.00").await.json(),
            ] {
                let parts = ["method", "target", "version", "body"].map(|part| &seen[part]);
                assert_eq!(parts, [method, "/pay?a=1", version, "1.00"]);
            }
        }
    }
}

#[tokio::test]
async fn answers_without_a_body_keep_their_length_and_their_connection() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let (mut client, mut server) = upstream.call(&gateway, GET.replace("GET", "HEAD")).await;
    server
        .answer("HTTP/1.1 200 OK\r\nContent-Length: 70\r\n\r\n")
        .await;
    assert_eq!(client.head().await.header("content-length"), "70");
    for status in [204, 304] {
        client.send(GET).await;
        server
            .answer(format!(
                "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 {status} None\r\n\r\n"
            ))
            .await;
        assert_eq!(client.head().await.status(), status);
    }
    assert_eq!(counted(&gateway, "pay").await[..2], [3, 0]);
}

#[tokio::test]
async fn a_large_body_passes_both_ways_in_flat_memory() {
    const MIB: usize = 128;
    let url = serve(echo()).await;
    for protocol in PROTOCOLS {
        let gateway = Plan::new(&[&url])
            .upstream(protocol)
            .routes("idempotent: true")
            .start()
            .await;
        let before = memory(&gateway);
        let head = "POST /pay/mirror HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n";
        let mut client = Raw::open(gateway.address, head).await;
        let (mut reader, mut writer) = client.stream.split();
        let upload = async {
            let chunk = format!("100000\r\n{}\r\n", "x".repeat(1 << 20));
            for _ in 0..MIB {
                soon(writer.write_all(chunk.as_bytes())).await.unwrap();
            }
            let peak = memory(&gateway);
            writer.write_all(b"0\r\n\r\n").await.unwrap();
            peak
        };
        let download = async {
            let (mut buffer, mut total) = (vec![0; 1 << 20], 0);
            while let count @ 1.. = soon(reader.read(&mut buffer)).await.unwrap() {
                total += count;
            }
            total
        };
        let (peak, total) = tokio::join!(upload, download);
        assert!(total > MIB << 20, "{protocol}: {total} bytes");
        assert!(
            peak < before + 32,
            "{protocol}: from {before} to {peak} MiB"
        );
    }
}

#[tokio::test]
async fn a_peer_that_does_not_read_holds_back_the_sender() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let (mut client, _deaf) = upstream.call(&gateway, post("/pay", 1 << 30, "")).await;
    assert!(client.fill(128 << 20).await < 128 << 20);
    let (_deaf, mut server) = upstream.call(&gateway, GET).await;
    server
        .answer("HTTP/1.1 200 OK\r\nContent-Length: 1000000000\r\n\r\n")
        .await;
    assert!(server.fill(128 << 20).await < 128 << 20);
}

#[tokio::test]
async fn headers_and_each_event_arrive_at_once_even_while_a_copy_is_kept() {
    let upstream = Script::new();
    let gateway = caching(&upstream).await;
    for kind in ["text/event-stream", "application/x-ndjson"] {
        let (mut client, mut server) = upstream.call(&gateway, GET.replace("pay", "feed")).await;
        server
            .answer(CHUNKED.replace("OK", &format!("OK\r\nContent-Type: {kind}")))
            .await;
        assert_eq!(client.head().await.header("content-type"), kind);
        for event in ["data: 1\n\n", "data: 2\n\n"] {
            server.send(format!("9\r\n{event}\r\n")).await;
            client.until(event).await;
        }
        drop(client);
        server.rest().await;
    }
}

#[tokio::test]
async fn an_http2_stream_flows_both_ways_at_once_and_keeps_its_trailers() {
    let gateway = Plan::new(&[&serve(echo()).await])
        .upstream("protocol: http2")
        .start()
        .await;
    let client = Http2::open(gateway.address).await;
    let (response, mut upload) = client.start(request("POST", "/pay/mirror"), false).await;
    let mut response = soon(response).await.unwrap();
    for piece in ["one", "two"] {
        upload.send_data(piece.into(), false).unwrap();
        assert_eq!(
            soon(response.body_mut().data()).await.unwrap().unwrap(),
            piece
        );
    }
    let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), 6.into())]);
    upload.send_trailers(trailers.clone()).unwrap();
    assert_eq!(whole(response).await.unwrap().trailers, trailers);
}

#[tokio::test]
async fn a_body_that_breaks_arrives_broken_and_is_never_cached() {
    let upstream = Script::new();
    let gateway = caching(&upstream).await;
    let get = GET.replace("pay", "extra");
    for start in [
        &format!("{CHUNKED}4\r\nhalf\r\n"),
        "HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nhalf",
    ] {
        let (mut client, mut server) = upstream.call(&gateway, &get).await;
        server.answer(start).await;
        drop(server);
        assert_eq!(client.head().await.status(), 200);
        assert!(client.rest().await.trim_end().ends_with("half"));
    }
    drop(upstream);
    assert_eq!(ask(&gateway, get).await.verdict(), (502, "unreachable"));
    assert_eq!(counted(&gateway, "extra").await[..2], [3, 3]);
}

#[tokio::test]
async fn a_reset_stream_arrives_broken_whatever_its_code() {
    for reason in [
        Reason::NO_ERROR,
        Reason::CANCEL,
        Reason::REFUSED_STREAM,
        Reason::INTERNAL_ERROR,
    ] {
        let upstream = Script::new();
        let gateway = upstream.plan().upstream("protocol: http2").start().await;
        let client = Http2::open(gateway.address).await;
        let (response, _upload) = client.start(request("POST", "/pay"), true).await;
        let mut server = upstream.accept_http2().await;
        let (id, _) = server.stream().await;
        server
            .send(frame(HEADERS, END_HEADERS, id, STATUS_200))
            .await;
        let response = soon(response).await.unwrap();
        server
            .send([frame(DATA, 0, id, b"half"), reset(id, reason)].concat())
            .await;
        // The upstream's own code would tell the client that it may send the payment again.
        let passed_on = whole(response).await.err().and_then(|error| error.reason());
        assert_eq!(passed_on, Some(Reason::INTERNAL_ERROR), "{reason:?}");
    }
}

#[tokio::test]
async fn an_upload_that_breaks_never_looks_whole_to_the_upstream() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let client = Http2::open(gateway.address).await;
    for reason in [Reason::NO_ERROR, Reason::CANCEL] {
        let (_response, mut upload) = client.start(request("POST", "/pay"), false).await;
        upload.send_data(Bytes::from("half"), false).unwrap();
        let mut server = upstream.accept().await;
        server.until("half\r\n").await;
        upload.send_reset(reason);
        assert_eq!(server.rest().await, "");
    }
}

#[tokio::test]
async fn expect_100_continue_is_answered_without_the_upstreams_help() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let (mut client, mut server) = upstream
        .call(&gateway, post("/pay", 4, "Expect: 100-continue\r\n"))
        .await;
    assert_eq!(client.head().await.status(), 100);
    client.send("1.00").await;
    assert_eq!(server.answer(OK).await.body, "1.00");
    assert_eq!(client.message().await.status(), 200);
}

#[tokio::test]
async fn a_refused_request_needs_no_body_and_says_that_the_connection_ends() {
    let port = ClosedPort::new();
    let gateway = Plan::new(&[&port.url()]).start().await;
    for request in [
        post("/pay", 4, "Expect: 100-continue\r\n"),
        post("/pay", 1 << 30, ""),
    ] {
        let refusal = ask(&gateway, request).await;
        assert_eq!(
            (refusal.verdict(), refusal.header("connection")),
            ((502, "unreachable"), "close")
        );
    }
}

#[tokio::test]
async fn a_payment_can_follow_a_refused_request_whose_body_came_late() {
    let gateway = Plan::new(&[&serve(echo()).await]).start().await;
    let mut client = Raw::open(gateway.address, post("/a/../b", 20_000, "")).await;
    let refusal = client.message().await;
    assert_eq!((refusal.status(), refusal.header("connection")), (400, ""));
    client.send("x".repeat(20_000)).await;
    assert_eq!(client.ask(super::kit::PAYMENT).await.status(), 200);
}

#[tokio::test]
async fn an_early_answer_reaches_a_client_that_is_still_uploading() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let (mut client, mut server) = upstream.call(&gateway, post("/pay", 1 << 30, "")).await;
    client.fill(1 << 20).await;
    server.head().await;
    server
        .send("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
        .await;
    client.fill(1 << 20).await;
    let answer = client.message().await;
    assert_eq!(
        (answer.verdict(), answer.header("connection")),
        ((413, ""), "close")
    );
}

#[tokio::test]
async fn the_timeout_cuts_no_flowing_body_and_slow_clients_are_not_slow_calls() {
    let upstream = Script::new();
    let gateway = upstream.plan().routes("timeout: 2s").start().await;
    let (mut client, mut server) = upstream.call(&gateway, post("/pay", 4, "") + "1.").await;
    outlast(2200).await;
    client.send("00").await;
    assert_eq!(server.answer(CHUNKED).await.body, "1.00");
    assert_eq!(client.head().await.status(), 200);
    outlast(2200).await;
    server.send("0\r\n\r\n").await;
    client.until("0\r\n\r\n").await;
    assert_eq!(counted(&gateway, "pay").await, [1, 0, 0]);
}

#[tokio::test]
async fn a_stalled_body_is_cut_whoever_stalls_it() {
    let upstream = Script::new();
    let gateway = upstream
        .plan()
        .top("limits: { stalled_body: 1s }")
        .start()
        .await;
    let (mut uploader, mut starved) = upstream.call(&gateway, post("/pay", 4, "") + "1.").await;
    let (mut waiting, mut silent) = upstream.call(&gateway, GET).await;
    silent
        .answer("HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nhalf")
        .await;
    // Without a window, this body is never polled again.
    let deaf = Http2::open(gateway.address).await;
    let _unread = deaf.start(request("GET", "/pay"), true).await;
    let mut blocked = upstream.accept().await;
    blocked
        .answer("HTTP/1.1 200 OK\r\nContent-Length: 1000000000\r\n\r\n")
        .await;
    blocked.fill(128 << 20).await;

    assert_eq!(uploader.message().await.verdict(), (400, "bad-request"));
    assert!(starved.rest().await.ends_with("1."));
    assert!(waiting.rest().await.ends_with("half"));
    assert_eq!(blocked.rest().await, "");
    assert_eq!(
        counted(&gateway, "pay").await[1],
        1,
        "only the silent upstream is to blame"
    );
}
