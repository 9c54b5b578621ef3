//! Nothing that a client can vary makes the gateway grow.
//!
//! `CORELANE_TEST_KEYS` sets how many; `docs/testing.md` has the command for a million.

use std::net::Ipv4Addr;
use std::ops::Range;

use futures_util::future::join_all;

use super::{recovers, setting, shop, takes_a_payment};
use crate::proxy::kit::{Raw, memory};
use crate::support::{Gateway, serve};

const CLIENTS: u64 = 8;
/// The tables are small, so that the first quarter of the keys fills them.
const POLICY: &str = "
trusted_proxies: [127.0.0.1]
limits: { cache: 2MiB, rate_limit_keys: 1000 }
mode: shadow
upstreams: { shop: { servers: [URL] } }
routes:
  pay: { match: { path: /pay }, upstream: shop, class: core }
  by-key:
    { match: { path: /key/** }, upstream: shop, class: auxiliary,
      rate_limit: { rate: 1/h, per: { header: x-key } }, fallback: [{ cached: {} }] }
  by-address:
    { match: { path: /address/** }, upstream: shop, class: auxiliary, rate_limit: { rate: 1/h, per: client_ip } }
";

/// For each number: a cache key with a client key, a client address, and a request with no route.
async fn send(gateway: &Gateway, numbers: Range<u64>) {
    let clients = (0..CLIENTS).map(async |own| {
        let mut client = Raw::open(gateway.address, "").await;
        for number in numbers.clone().filter(|number| number % CLIENTS == own) {
            let (key, address) = (
                format!("{number:0>2000}"),
                Ipv4Addr::from_bits(number.try_into().unwrap()),
            );
            let rest = format!(
                "HTTP/1.1\r\nHost: h{number}\r\nX-Key: {key}\r\nX-Forwarded-For: {address}\r\n\r\n"
            );
            for (start, status) in [
                ("GET /key", 200),
                ("GET /address", 200),
                (&format!("M{number} /none"), 404),
            ] {
                assert_eq!(
                    client.ask(format!("{start}/{key} {rest}")).await.status(),
                    status
                );
            }
        }
    });
    join_all(clients).await;
}

#[tokio::test]
#[ignore = "heavy"]
async fn distinct_paths_client_keys_and_cache_keys_leave_memory_bounded() {
    let count = setting("CORELANE_TEST_KEYS", 8000);
    let gateway =
        Gateway::start(&POLICY.replace("URL", &format!("{:?}", serve(shop()).await))).await;
    let measure = async || {
        (
            memory(&gateway),
            gateway.admin_text("/metrics").await.lines().count(),
        )
    };
    send(&gateway, 0..count / 4).await;
    let early = measure().await;
    send(&gateway, count / 4..count).await;
    let late = measure().await;
    println!(
        "MiB and lines of metrics: {early:?} after {} keys, {late:?} after {count}",
        count / 4
    );
    assert!(late.0 < early.0 + 12 && late.1 < early.1 + 50);
    assert!(gateway.route_status("by-key").await["cache"]["stored"] == count);
    takes_a_payment(&gateway).await;
    recovers(&gateway).await;
}
