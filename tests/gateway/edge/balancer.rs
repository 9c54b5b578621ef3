//! The PROXY protocol.

use std::net::Ipv6Addr;

use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::process::Command;

use super::{Pair, redirect_address};
use crate::proxy::kit::{Plan, Raw, Script, echo, outlast, seen};
use crate::support::{Gateway, client, eventually, free_address, serve};

const ON: &str = "proxy_protocol: true\ntrusted_proxies: 127.0.0.1";
const CLAIMING: &[u8] = b"GET /pay HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 192.0.2.66\r\nX-Forwarded-Proto: https\r\n\r\n";
const LINE: &[u8] = b"PROXY TCP4 203.0.113.7 192.0.2.1 50000 443\r\n";

/// Version 2: the version and command, the family and transport, and the rest.
fn binary(command: u8, family: u8, rest: &[u8]) -> Vec<u8> {
    let length = u16::try_from(rest.len()).unwrap().to_be_bytes();
    [
        b"\r\n\r\n\0\r\nQUIT\n",
        &[command, family][..],
        &length,
        rest,
    ]
    .concat()
}

async fn forwarded(mut client: Raw) -> Value {
    let seen: Value = serde_json::from_str(&client.message().await.body).unwrap();
    json!([
        seen["headers"]["x-forwarded-for"][0],
        seen["headers"]["x-forwarded-proto"][0]
    ])
}

#[tokio::test]
async fn the_named_address_is_the_client_and_its_own_claims_are_dropped() {
    let gateway = Plan::new(&[&serve(echo()).await]).top(ON).start().await;
    let four = [203, 0, 113, 8, 192, 0, 2, 1, 200, 0, 1, 187];
    let six = "2001:db8::8".parse::<Ipv6Addr>().unwrap().octets();
    let padded = [&four[..], &[4, 2, 0], &[0; 512]].concat();
    for (header, address) in [
        (LINE.to_vec(), "203.0.113.7"),
        (
            b"PROXY TCP6 2001:db8::7 ::1 1 2\r\n".to_vec(),
            "2001:db8::7",
        ),
        (
            b"PROXY TCP6 ::ffff:203.0.113.9 ::1 1 2\r\n".to_vec(),
            "203.0.113.9",
        ),
        (b"PROXY UNKNOWN\r\n".to_vec(), "127.0.0.1"),
        (binary(0x21, 0x11, &padded), "203.0.113.8"),
        (
            binary(0x21, 0x21, &[&six[..], &six, &[0; 4]].concat()),
            "2001:db8::8",
        ),
        (binary(0x20, 0x11, &four), "127.0.0.1"),
        (binary(0x20, 0, &[]), "127.0.0.1"),
    ] {
        let client = Raw::open(gateway.address, [&header, CLAIMING].concat()).await;
        assert_eq!(forwarded(client).await, json!([address, "http"]));
    }
    let mut slow = Raw::open(gateway.address, "").await;
    for piece in [LINE, CLAIMING].concat().chunks(7) {
        slow.send(piece).await;
        outlast(2).await;
    }
    assert_eq!(forwarded(slow).await, json!(["203.0.113.7", "http"]));
}

async fn is_closed(gateway: &Gateway, header: &[u8]) -> bool {
    let mut client = Raw::open(gateway.address, [header, CLAIMING].concat()).await;
    client.rest().await.is_empty()
}

#[tokio::test]
async fn a_peer_that_is_not_trusted_or_sends_no_sound_header_is_closed() {
    let upstream = Script::new();
    let plan = |top| upstream.plan().top(top).top("limits: { header_time: 1s }");
    let gateway = plan(ON).start().await;
    for header in [
        &b""[..],
        b"PROXY TCP4 203.0.113.777 192.0.2.1 1 2\r\n",
        format!("PROXY UNKNOWN {}\r\n", "x".repeat(200)).as_bytes(),
        &binary(0x21, 0x11, &[1, 2, 3]),
        &binary(0x31, 0, &[]),
    ] {
        assert!(is_closed(&gateway, header).await, "{header:?}");
    }
    assert_eq!(
        Raw::open(gateway.address, &LINE[..20]).await.rest().await,
        ""
    );
    gateway
        .reload(&plan("proxy_protocol: true\ntrusted_proxies: 192.0.2.0/24").text())
        .await;
    assert!(is_closed(&gateway, LINE).await);
    assert!(upstream.was_left_alone());
}

#[tokio::test]
async fn the_port_that_redirects_takes_the_header_too() {
    let plan = Script::new()
        .plan()
        .top(ON)
        .top("tls: { cert: a.pem, key: a.key }\nredirect_http: 127.0.0.1:0");
    let gateway = Pair::new(&["a.test"], 90)
        .save(plan.setup(), "a")
        .start()
        .await;
    let mut client = Raw::open(redirect_address(&gateway), [LINE, CLAIMING].concat()).await;
    assert_eq!(client.message().await.header("location"), "https://a/pay");
}

#[tokio::test]
#[ignore = "needs haproxy"]
async fn haproxy_passes_tls_through_with_either_version() {
    let plan = Plan::new(&[&serve(echo()).await])
        .top(ON)
        .top("tls: { cert: a.pem, key: a.key }");
    let pair = Pair::new(&["127.0.0.1"], 90);
    let gateway = pair.save(plan.setup(), "a").start().await;
    for version in ["send-proxy", "send-proxy-v2 proxy-v2-options crc32c"] {
        let address = free_address();
        let (path, server) = (gateway.setup.path("haproxy.cfg"), gateway.address);
        let config = format!(
            "global\n maxconn 20\nlisten edge\n bind {address}\n timeout connect 30s\n timeout client 30s\n timeout server 30s\n server a {server} {version}\n"
        );
        std::fs::write(&path, config).unwrap();
        let _haproxy = Command::new("haproxy")
            .arg("-f")
            .arg(path)
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        eventually("haproxy listens", async || {
            TcpStream::connect(address).await.is_ok()
        })
        .await;
        let root = reqwest::Certificate::from_pem(pair.cert.as_bytes()).unwrap();
        let client = client()
            .tls_certs_only([root])
            .local_address("127.0.0.9".parse().ok());
        let request = client
            .build()
            .unwrap()
            .get(format!("https://{address}/pay"));
        let seen = seen(request.header("x-forwarded-for", "192.0.2.66")).await;
        assert_eq!(seen["headers"]["x-forwarded-for"], json!(["127.0.0.9"]));
    }
}
