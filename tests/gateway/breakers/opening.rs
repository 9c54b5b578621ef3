use serde_json::json;

use super::{Bench, policy};
use crate::support::header;

/// Checks that the last call of `script` opens the breaker, and no earlier one.
async fn opens_on_the_last(keys: &str, script: &str) -> Bench {
    let bench = Bench::start(keys).await;
    bench.calls(script).await;
    bench.until("state", "open").await;
    assert_eq!(bench.call("200").await, "breaker-open");
    assert_eq!(bench.arrivals(), script.split(' ').count());
    bench
}

#[tokio::test]
async fn an_error_ratio_is_judged_on_the_last_calls_and_the_event_has_the_figures() {
    let keys = "breakers: [{ window: 4 calls, error_ratio: 50%, open_for: 1h }]";
    let bench = opens_on_the_last(keys, "500 200 200 404 200 503 200 500").await;
    let event = &bench.events(1).await[0];
    assert_eq!(event["subject"], "tips");
    assert_eq!(
        event["message"],
        "The breaker opened for 3600s: 2 of 4 calls failed (error_ratio)."
    );
    for (key, value) in [
        ("calls", json!(4)),
        ("failures", json!(2)),
        ("to", json!("open")),
    ] {
        assert_eq!(event["figures"][key], value);
    }
    let refused = bench.gateway.get("/200").await;
    assert_eq!(refused.status(), 503);
    assert!(header(&refused, "retry-after").parse::<u32>().unwrap() > 1);
}

#[tokio::test]
async fn nothing_is_judged_below_the_minimum() {
    let keys = "breakers: [{ window: 1h, min_calls: 5, error_ratio: 50%, open_for: 1h }]";
    opens_on_the_last(keys, "500 500 500 500 200").await;
}

#[tokio::test]
async fn slow_calls_open_it_though_they_succeed() {
    let keys = "breakers: [{ window: 3 calls, slow_call: 20ms, slow_ratio: 100%, open_for: 1h }]";
    opens_on_the_last(keys, "slow slow slow").await;
}

#[tokio::test]
async fn an_error_count_needs_no_minimum_and_timeouts_are_errors() {
    let keys = "timeout: 2s, breakers: [{ window: 1h, error_count: 2, open_for: 1h }]";
    opens_on_the_last(keys, "500 hang").await;
}

#[tokio::test]
async fn a_window_of_time_forgets() {
    let bench = Bench::start("breakers: [{ window: 100ms, error_count: 2, open_for: 1h }]").await;
    for _ in 0..3 {
        bench.calls("500").await;
        bench.until("failures", 0).await;
    }
    assert_eq!(bench.breaker().await["opened"], 0);
}

#[tokio::test]
async fn any_of_several_breakers_refuses() {
    let keys =
        "breakers: [{ window: 1h, error_count: 9 }, { window: 1h, error_count: 2, open_for: 1h }]";
    let bench = Bench::start(keys).await;
    bench.calls("500 500").await;
    assert_eq!(bench.events(1).await[0]["figures"]["breaker"], 1);
    assert_eq!(bench.call("200").await, "breaker-open");
    assert_eq!(bench.breaker().await["state"], "closed");
}

#[tokio::test]
async fn the_route_says_what_a_failure_is() {
    let keys = "failure: { statuses: [429], grpc: [NOT_FOUND], headers: { x-degraded: '*' } }, \
                breakers: [{ window: 1h, error_count: 3, open_for: 1h }]";
    opens_on_the_last(keys, "500 grpc-14 429 flagged 503 grpc-5").await;
}

#[tokio::test]
async fn by_default_a_caller_s_mistakes_are_no_failures() {
    let keys = "breakers: [{ window: 1h, error_count: 2, open_for: 1h }]";
    opens_on_the_last(keys, "400 401 429 grpc-7 grpc-14 500").await;
}

#[tokio::test]
async fn the_default_breaker_needs_twenty_calls_and_an_empty_list_has_none() {
    let bench = Bench::start("").await;
    bench.calls(&["500"; 20].join(" ")).await;
    // On a slow machine, the first failures may have left the window by now.
    while bench.breaker().await["opened"] == 0 {
        bench.call("500").await;
    }
    assert_eq!(bench.events(1).await[0]["figures"]["calls"], 20);

    let none = Bench::start("breakers: []").await;
    none.calls(&["500"; 40].join(" ")).await;
}

#[tokio::test]
async fn on_a_core_route_and_in_shadow_mode_it_only_watches() {
    for (keys, why) in [
        ("class: core", "core route"),
        ("mode: shadow", "shadow mode"),
    ] {
        let bench = Bench::start(&format!(
            "{keys}, breakers: [{{ error_count: 1, open_for: 1h }}]"
        ))
        .await;
        bench.calls("500").await;
        let event = &bench.events(1).await[0];
        assert!(event["message"].as_str().unwrap().contains(why), "{event}");
        assert_eq!(event["figures"]["enforced"], false);
        bench.calls("200 500 200").await;
        assert_eq!(bench.arrivals(), 4);
    }
}

#[tokio::test]
async fn a_reload_keeps_an_unchanged_breaker_open_and_resets_a_changed_one() {
    let open = "{ error_count: 1, open_for: 1h }";
    let bench = opens_on_the_last(&format!("breakers: [{open}]"), "500").await;
    for (keys, reason) in [
        (format!("priority: low, breakers: [{open}]"), "breaker-open"),
        (
            format!("timeout: 9s, breakers: [{{}}, {open}]"),
            "breaker-open",
        ),
        ("breakers: [{ error_count: 2, open_for: 1h }]".into(), ""),
    ] {
        bench.gateway.reload(&policy(&bench.upstream, &keys)).await;
        assert_eq!(bench.call("200").await, reason, "{keys}");
    }
}

#[tokio::test]
async fn a_breaker_follows_its_route_to_another_upstream_and_goes_on_from_there() {
    let keys = "breakers: [{ window: 1h, error_count: 2, open_for: 1h }]";
    let bench = Bench::start(keys).await;
    bench.calls("500").await;
    let moved = policy(&bench.upstream, keys).replace("shop", "store");
    bench.gateway.reload(&moved).await;
    bench.calls("200 500").await;
    assert_eq!(bench.call("200").await, "breaker-open");
}
