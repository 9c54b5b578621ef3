use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::Bench;
use crate::support::eventually;

/// A bench whose breaker has opened and is ready for its first probe.
async fn half_open(route_keys: &str, breaker_keys: &str) -> Bench {
    let breaker = format!("{{ error_count: 1, open_for: 50ms, {breaker_keys} }}");
    let bench = Bench::start(&format!("{route_keys} breakers: [{breaker}]")).await;
    bench.calls("500").await;
    bench.until("state", "half-open").await;
    bench
}

async fn closes_again(bench: &Bench) {
    eventually("the breaker closes", async || {
        bench.call("200").await;
        bench.breaker().await["state"] == "closed"
    })
    .await;
}

#[tokio::test]
async fn good_probes_close_it_and_every_transition_is_an_event() {
    let bench = half_open("", "probes: 2").await;
    bench.calls("200").await;
    assert_eq!(bench.breaker().await["state"], "half-open");
    bench.calls("200").await;
    let events = bench.events(3).await;
    let states: Vec<_> = events.iter().map(|event| &event["figures"]["to"]).collect();
    assert_eq!(states, ["open", "half-open", "closed"]);
    bench.calls(&["200"; 20].join(" ")).await;
}

#[tokio::test]
async fn only_the_probes_pass_and_an_abandoned_one_makes_room() {
    let bench = half_open("", "probes: 2").await;
    let probes = [bench.hang().await, bench.hang().await];
    assert_eq!(bench.call("200").await, "breaker-open");
    for probe in probes {
        probe.abort();
    }
    closes_again(&bench).await;
    assert_eq!(bench.breaker().await["opened"], 1);
}

#[tokio::test]
async fn a_probe_that_hangs_fails_at_the_timeout() {
    let bench = half_open("timeout: 1s,", "probes: 1").await;
    assert_eq!(bench.call("hang").await, "timeout");
    bench.until("opened", 2).await;
    closes_again(&bench).await;
}

#[tokio::test]
async fn a_probe_whose_upload_stalls_does_not_hold_it_half_open() {
    let bench = half_open("timeout: 1s,", "probes: 1").await;
    let mut stalled = TcpStream::connect(bench.gateway.address).await.unwrap();
    let head = b"POST /hang HTTP/1.1\r\nhost: shop\r\ncontent-length: 9\r\n\r\nx";
    stalled.write_all(head).await.unwrap();
    bench.until("half_opened", 1).await;
    closes_again(&bench).await;
}

#[tokio::test]
async fn a_probe_that_a_later_rule_refuses_is_given_back() {
    let keys = "breakers: [{ error_count: 1, open_for: 50ms, probes: 1 }]";
    let limited = format!("bulkhead: {{ max_in_flight: 2 }}, {keys}");
    let bench = Bench::start(&limited).await;
    let old = bench.hang().await;
    bench.calls("500").await;
    bench.until("state", "half-open").await;
    let full = limited.replace("max_in_flight: 2", "max_in_flight: 1");
    bench
        .gateway
        .reload(&super::policy(&bench.upstream, &full))
        .await;
    for _ in 0..3 {
        assert_eq!(bench.call("200").await, "bulkhead-full");
    }
    old.abort();
    closes_again(&bench).await;
    assert_eq!(bench.breaker().await["opened"], 1);
}

#[tokio::test]
async fn each_failed_probe_lengthens_the_wait_up_to_its_cap() {
    let bench = half_open("", "probes: 1, backoff: 3, max_open_for: 200ms").await;
    for opened in 2..=3 {
        bench.calls("500").await;
        bench.until("opened", opened).await;
        bench.until("state", "half-open").await;
    }
    let events = bench.events(5).await;
    let waits = events
        .iter()
        .filter_map(|event| event["figures"]["open_for_ms"].as_u64());
    assert_eq!(waits.collect::<Vec<_>>(), [50, 150, 200]);
}

#[tokio::test]
async fn a_ramp_admits_only_part_of_a_rush() {
    let bench = half_open("", "probes: 1, ramp: 1h").await;
    closes_again(&bench).await;
    let rush = futures_util::future::join_all((0..100).map(|_| bench.call("200"))).await;
    let refused = rush
        .iter()
        .filter(|reason| *reason == "breaker-open")
        .count();
    assert!((1..100).contains(&refused), "{refused}");
    assert!(bench.breaker().await["admitting"].as_f64().unwrap() < 0.5);
}

#[tokio::test]
async fn a_result_from_before_the_opening_does_not_reopen_it() {
    let keys = "timeout: 3s, breakers: [{ error_count: 1, open_for: 50ms, probes: 1 }]";
    let bench = Bench::start(keys).await;
    let old = bench.hang().await;
    bench.call("500").await;
    bench.until("opened", 1).await;
    closes_again(&bench).await;
    assert_eq!(old.await.unwrap().unwrap().status(), 504);
    bench.calls("200").await;
    assert_eq!(bench.breaker().await["opened"], 1);
}
