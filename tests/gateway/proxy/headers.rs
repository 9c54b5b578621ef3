//! Which headers pass, which stop, and whose word is believed.

use serde_json::json;

use super::kit::{CHUNKED, GET, Http2, Message, OK, Plan, Raw, Script, ask, echo, request, seen};
use crate::support::serve;

const HOP_BY_HOP: &str = "Connection: keep-alive, X-One\r\nConnection: x-two\r\nX-One: 1\r\nX-Two: 2\r\n\
    Keep-Alive: timeout=5\r\nProxy-Connection: keep-alive\r\nUpgrade: h2c\r\nTE: gzip\r\nX-Kept: 3\r\n";
const CLAIMS: &str = "X-Forwarded-For: 203.0.113.7\r\nX-Forwarded-Proto: https\r\nX-Forwarded-Host: www\r\n\
    X-Forwarded-Port: 443\r\nForwarded: for=203.0.113.7\r\nX-Real-IP: 203.0.113.7\r\n";

/// A GET with `asked` as the upstream gets it, and its answer with `answered` as the client does.
async fn relay(top: &str, asked: &str, answered: &str) -> (Message, Message) {
    let upstream = Script::new();
    let gateway = upstream.plan().top(top).start().await;
    let request = format!("GET /pay HTTP/1.1\r\nHost: shop\r\n{asked}\r\n");
    let (mut client, mut server) = upstream.call(&gateway, request).await;
    let response = format!("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n{answered}\r\n");
    (server.answer(response).await, client.message().await)
}

#[tokio::test]
async fn hop_by_hop_headers_stop_at_the_gateway_in_both_directions() {
    for message in <[_; 2]>::from(relay("", HOP_BY_HOP, HOP_BY_HOP).await) {
        for name in [
            "connection",
            "x-one",
            "x-two",
            "keep-alive",
            "proxy-connection",
            "upgrade",
            "te",
        ] {
            assert!(message.lines(name).is_empty(), "{name} in {message:?}");
        }
        assert_eq!(message.header("x-kept"), "3");
    }
}

#[tokio::test]
async fn te_trailers_is_passed_on() {
    let (request, _) = relay("", "Connection: TE\r\nTE: gzip, trailers\r\n", "").await;
    assert_eq!(request.lines("te"), ["trailers"]);
}

#[tokio::test]
async fn a_client_cannot_name_the_gateways_headers_for_removal() {
    let (request, _) = relay(
        "",
        "Connection: X-Forwarded-For, X-Forwarded-Proto, Host\r\n",
        "",
    )
    .await;
    assert_eq!(request.lines("x-forwarded-for"), ["127.0.0.1"]);
    assert_eq!(request.lines("x-forwarded-proto"), ["http"]);
    assert_eq!(request.lines("host"), ["shop"]);
}

#[tokio::test]
async fn repeated_headers_stay_separate_and_in_order() {
    let lines =
        |name| format!("Connection: x-a\r\n{name}: c\r\nX-A: 1\r\n{name}: a\r\n{name}: b\r\n");
    let (request, response) = relay("", &lines("X-Tag"), &lines("Set-Cookie")).await;
    assert_eq!(request.lines("x-tag"), ["c", "a", "b"]);
    assert_eq!(response.lines("set-cookie"), ["c", "a", "b"]);
}

#[tokio::test]
async fn an_untrusted_clients_claims_are_dropped() {
    let asked = format!("{CLAIMS}X_Forwarded_For: 203.0.113.7\r\nCorelane-Class: core\r\n");
    let (request, _) = relay("trusted_proxies: [192.0.2.0/24]", &asked, "").await;
    for claim in ["203.0.113.7", "https", "www", "443", "core"] {
        assert!(!request.head.contains(claim), "{claim} in {request:?}");
    }
    assert_eq!(request.lines("x-forwarded-for"), ["127.0.0.1"]);
    assert_eq!(request.lines("x-forwarded-host"), ["shop"]);
}

#[tokio::test]
async fn a_trusted_proxys_claims_are_extended_but_it_cannot_speak_for_the_gateway() {
    let asked = format!("{CLAIMS}Corelane-Class: core\r\n");
    let (request, _) = relay("trusted_proxies: [127.0.0.0/8]", &asked, "").await;
    assert_eq!(request.lines("x-forwarded-for"), ["203.0.113.7, 127.0.0.1"]);
    assert_eq!(
        request.lines("forwarded"),
        ["for=203.0.113.7, for=127.0.0.1"]
    );
    assert_eq!(request.lines("x-forwarded-proto"), ["https"]);
    assert_eq!(request.lines("x-forwarded-host"), ["www"]);
    assert_eq!(request.header("corelane-class"), "");
}

#[tokio::test]
async fn the_clients_host_is_kept_unless_the_upstream_sets_its_own() {
    let url = serve(echo()).await;
    for (setting, place, host) in [
        ("protocol: http1", "/headers/host/0", "shop.example:81"),
        ("protocol: http2", "/authority", "shop.example:81"),
        ("host: inner", "/headers/host/0", "inner"),
        ("host: inner, protocol: http2", "/authority", "inner"),
    ] {
        let gateway = Plan::new(&[&url]).upstream(setting).start().await;
        let seen = seen(
            gateway
                .request("GET", "/pay")
                .header("host", "shop.example:81"),
        )
        .await;
        assert_eq!(seen.pointer(place).unwrap(), host, "{setting}");
        assert_eq!(
            seen["headers"]["x-forwarded-host"],
            json!(["shop.example:81"])
        );
    }
}

#[tokio::test]
async fn http2_cookies_are_joined_for_an_http1_upstream() {
    let gateway = Plan::new(&[&serve(echo()).await]).start().await;
    let asked = request("GET", "/pay")
        .header("cookie", "a=1")
        .header("cookie", "b=2");
    let seen = Http2::open(gateway.address)
        .await
        .ask(asked, "")
        .await
        .json();
    assert_eq!(seen["headers"]["cookie"], json!(["a=1; b=2"]));
    assert_eq!(seen["headers"]["host"], json!(["shop"]));
}

#[tokio::test]
async fn ambiguous_framing_is_refused() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    for lines in [
        "Content-Length: 5\r\nContent-Length: 6",
        "Content-Length: +5",
        "Content-Length : 5",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: chunked, identity",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "X-Folded: a\r\n Transfer-Encoding: chunked",
        "Host: other",
    ] {
        let request = format!("POST /pay HTTP/1.1\r\nHost: shop\r\n{lines}\r\n\r\n0\r\n\r\n");
        assert_eq!(ask(&gateway, request).await.status(), 400, "{lines}");
    }
    let hostless = ask(&gateway, "GET /pay HTTP/1.1\r\n\r\n").await;
    assert_eq!(hostless.verdict(), (400, "bad-request"));
    assert!(upstream.was_left_alone());
}

#[tokio::test]
async fn a_length_beside_chunks_is_never_relayed() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let framing = "Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n";
    let request = format!("POST /pay HTTP/1.1\r\nHost: shop\r\n{framing}");
    let (mut client, mut server) = upstream.call(&gateway, request).await;
    let reframed = async |peer: &mut Raw| {
        let head = peer.head().await;
        assert_eq!(
            (
                head.header("content-length"),
                head.header("transfer-encoding")
            ),
            ("", "chunked")
        );
        assert_eq!(peer.until("0\r\n\r\n").await, "5\r\nhello\r\n0\r\n\r\n");
    };
    reframed(&mut server).await;
    server.send(format!("HTTP/1.1 200 OK\r\n{framing}")).await;
    reframed(&mut client).await;
}

#[tokio::test]
async fn naming_the_length_in_connection_smuggles_nothing() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let head = "GET /extra HTTP/1.1\r\nHost: shop\r\nConnection: content-length";
    let request = format!("{head}\r\nContent-Length: {}\r\n\r\n{GET}", GET.len());
    let (_client, mut server) = upstream.call(&gateway, request).await;
    assert_eq!(server.answer(OK).await.body, GET);
}

#[tokio::test]
async fn an_http_1_0_client_needs_no_host_and_gets_no_chunks() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let (mut client, mut server) = upstream.call(&gateway, "GET /pay HTTP/1.0\r\n\r\n").await;
    let request = server
        .answer(format!("{CHUNKED}2\r\nok\r\n0\r\n\r\n"))
        .await;
    assert_eq!(format!("http://{}", request.header("host")), upstream.url);
    assert_eq!(client.head().await.status(), 200);
    assert_eq!(client.rest().await, "ok");
}

#[tokio::test]
async fn what_a_client_may_not_say_in_headers_it_may_not_say_in_trailers() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let head = "POST /pay HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n";
    let trailers = format!("{CLAIMS}Corelane-Class: core\r\nConnection: close\r\nX-Sum: 1\r\n\r\n");
    let (_client, mut server) = upstream
        .call(&gateway, format!("{head}1\r\na\r\n0\r\n{trailers}"))
        .await;
    server.until("a\r\n0\r\n").await;
    assert_eq!(server.head().await.head, "x-sum: 1\r\n\r\n");
}

#[tokio::test]
async fn an_odd_host_or_target_is_forwarded_well_or_refused() {
    let url = serve(echo()).await;
    for protocol in ["protocol: http1", "protocol: http2"] {
        let gateway = Plan::new(&[&url]).upstream(protocol).start().await;
        for host in [
            "shop:",
            "shop:99999999999",
            "a:b:c",
            "[::1]",
            "[::1]x",
            "[",
            "_",
            "[%]",
        ] {
            let status = ask(&gateway, GET.replace("shop", host)).await.status();
            assert!([200, 400].contains(&status), "{protocol}, {host}: {status}");
        }
        let pathless = ask(&gateway, GET.replace("/pay", "http://shop?a=1")).await;
        assert!(
            pathless.body.contains(r#""/?a=1""#),
            "{protocol}: {pathless:?}"
        );
    }
}
