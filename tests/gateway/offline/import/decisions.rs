//! Imported breakers decide as their originals do.

use super::*;

/// Imports `rules`, and replays calls of 1 ms that start at the given times, failing where marked.
async fn decisions(name: &str, rules: &str, calls: &str) -> String {
    let mut csv = "start_ms,route,duration_ms,status\n".to_owned();
    for call in calls.split(' ') {
        let status = if call.ends_with('x') { 500 } else { 200 };
        writeln!(csv, "{},a,1,{status}", call.trim_end_matches('x')).unwrap();
    }
    let setup = Setup::new(&import_text(name, rules).await.stdout).file("calls.csv", csv);
    let ran = setup
        .run(&["replay", "--decisions", "policy.yaml", "calls.csv"])
        .await;
    ran.stdout.lines().map(|line| &line[..1]).collect()
}

#[tokio::test]
async fn imported_breakers_keep_each_library_s_edges() {
    // Opens at 50% at 11; refuses up to and including 1011; of 3 probes the first 2 decide.
    let resilience4j = "resilience4j.circuitbreaker.instances.a: { slidingWindowSize: 4, minimumNumberOfCalls: 2, waitDurationInOpenState: 1s, permittedNumberOfCallsInHalfOpenState: 3 }";
    let calls = "0 10x 20 1011 1012 1020x 1030 2022 2030 2040x";
    assert_eq!(decisions("a.yml", resilience4j, calls).await, "aarraaraaa");
    // 50% is not above it; the window starts afresh at 1000; the probe goes at 2021 exactly.
    let sentinel = r#"[{ "resource": "a", "grade": 1, "count": 0.5, "timeWindow": 1, "minRequestAmount": 2 }]"#;
    let calls = "980 990x 1010x 1020x 2020 2021 2021 2030";
    assert_eq!(decisions("a.json", sentinel, calls).await, "aaaarara");
}

#[tokio::test]
async fn the_half_open_limit_starts_and_ends_as_in_resilience4j() {
    // Opens at 1 and waits until 1001; with the timer, half-open is over at 1501.
    let automatic = "automaticTransitionFromOpenToHalfOpenEnabled: true";
    let closing = format!("{automatic}, transitionToStateAfterWaitDuration: CLOSED");
    for (keys, expected) in [("", "aaar"), (automatic, "arra"), (&closing, "aaaa")] {
        let rules = format!(
            "resilience4j.circuitbreaker.instances.a: {{ slidingWindowSize: 1, waitDurationInOpenState: 1s, maxWaitDurationInHalfOpenState: 500, {keys} }}"
        );
        let decided = decisions("a.yml", &rules, "0x 1600 1700 2600").await;
        assert_eq!(decided, expected, "{keys}");
    }
}
