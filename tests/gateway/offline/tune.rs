use std::fmt::Write;

use serde_json::Value;

use super::{assert_says, printed};
use crate::support::{Ran, Setup};

const POLICY: &str = "\
upstreams:
  shop: { servers: ['http://127.0.0.1:1'] }   # the monolith
routes:
  tips:
    match: { path: /tips/** }
    upstream: shop
    class: auxiliary
    breakers:
      - { window: 5 calls, error_ratio: 50%, open_for: 7s }
    # Better than an error.
    fallback: [{ static: { body: '[]' } }]
  pay: { match: { path: /pay }, upstream: shop, class: core }
";

/// Four minutes at 40 calls a second, with a long tail of latencies and 2% errors. `change` gets
/// each call's second, and may alter its milliseconds and whether it fails.
fn traffic(seed: u64, route: &str, change: impl Fn(u32, &mut f64, &mut bool)) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut csv = "start_ms,route,duration_ms,status\n".to_owned();
    for call in 0..240 * 40 {
        let bell: f64 = (0..12).map(|_| random.f64() - 0.5).sum();
        let (mut millis, mut fails) = (80.0 * (0.7 * bell).exp(), random.f64() < 0.02);
        change(call / 40, &mut millis, &mut fails);
        let (start, status) = (call * 25 + random.u32(..25), if fails { 503 } else { 200 });
        writeln!(csv, "{start},{route},{millis:.1},{status}").unwrap();
    }
    csv
}

async fn tune(policy: &str, calls: &str) -> Ran {
    let setup = Setup::new(policy).file("calls.csv", calls);
    setup.run(&["tune", "policy.yaml", "calls.csv"]).await
}

/// The second in which a breaker first opens.
async fn first_opening(policy: &str, calls: String) -> Option<u64> {
    let setup = Setup::new(policy).file("calls.csv", calls);
    let ran = setup
        .run(&["replay", "--json", "policy.yaml", "calls.csv"])
        .await;
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    report["timeline"][0]["at_ms"].as_u64().map(|at| at / 1000)
}

#[tokio::test]
async fn the_recommendation_holds_on_a_worse_day_and_notices_faults_within_twenty_seconds() {
    let tuned = tune(POLICY, &traffic(1, "tips", |_, _, _| {})).await.stdout;
    let next_day = traffic(2, "tips", |second, millis, fails| {
        *millis *= 1.3;
        *fails |= (100..103).contains(&second);
    });
    assert_eq!(first_opening(&tuned, next_day).await, None);
    let faults: [fn(&mut f64, &mut bool); 3] = [
        |millis, _| *millis *= 6.0,
        |_, fails| *fails = true,
        |millis, _| *millis = 60_000.0,
    ];
    for fault in faults {
        let calls = traffic(3, "tips", |second, millis, fails| {
            if second >= 120 {
                fault(millis, fails);
            }
        });
        let opened = first_opening(&tuned, calls).await.unwrap();
        assert!((120..140).contains(&opened), "{opened}\n{tuned}");
    }
}

#[tokio::test]
async fn a_slowdown_is_noticed_even_under_a_very_heavy_tail() {
    let heavy = |seed, factor: f64| {
        let random = std::cell::RefCell::new(fastrand::Rng::with_seed(seed));
        traffic(seed, "tips", move |second, millis, _| {
            let usual = 30.0 / (1.0 - random.borrow_mut().f64()).powf(1.0 / 1.4);
            *millis = if second < 120 { usual } else { usual * factor };
        })
    };
    let tuned = tune(POLICY, &heavy(7, 1.0)).await.stdout;
    assert_eq!(first_opening(&tuned, heavy(8, 1.2)).await, None);
    let opened = first_opening(&tuned, heavy(9, 10.0)).await;
    assert!(matches!(opened, Some(120..140)), "{opened:?}\n{tuned}");
}

#[tokio::test]
async fn the_rest_of_the_policy_is_kept_and_every_number_has_its_reason() {
    let ran = tune(POLICY, &traffic(1, "tips", |_, _, _| {})).await;
    let kept = POLICY
        .lines()
        .filter(|line| !line.contains("breakers") && !line.contains("window"));
    assert_says(
        &ran.stdout,
        &kept.chain(["open_for: 7s"]).collect::<Vec<_>>(),
    );
    assert_says(
        &ran.stderr,
        &[
            "  timeout ",
            "  slow_call ",
            "  window ",
            "  min_calls ",
            "(an estimate)",
            "no false opening",
            "pay: 0 calls\n  unchanged",
        ],
    );
    let check = Setup::new(&ran.stdout)
        .run(&["check", "--strict", "policy.yaml"])
        .await;
    assert_eq!(check.code, 0, "{}", check.stderr);
}

#[tokio::test]
async fn an_incident_in_the_recording_is_not_taken_for_normal() {
    let calm = tune(POLICY, &traffic(1, "tips", |_, _, _| {})).await;
    let calls = traffic(1, "tips", |second, millis, _| {
        if (100..140).contains(&second) {
            *millis *= 50.0;
        }
    });
    let ran = tune(POLICY, &calls).await;
    let timeout = |ran| printed(ran).routes["tips"].timeout.0;
    assert!(timeout(&ran) < 2 * timeout(&calm));
    assert_says(
        &ran.stderr,
        &["set aside: an incident", "no false opening, and 1 during"],
    );
}

#[tokio::test]
async fn a_core_route_gets_no_bulkhead_and_no_timeout_that_would_cut_a_recorded_payment() {
    let calls = traffic(1, "pay", |_, _, _| {}) + "5000,pay,9000,200\n";
    let policy = printed(&tune(POLICY, &calls).await);
    assert_eq!(policy.routes["pay"].bulkhead, None);
    assert_eq!(policy.routes["pay"].timeout.0.as_secs(), 20);
}

#[tokio::test]
async fn too_little_data_changes_nothing() {
    let calls = traffic(1, "tips", |_, _, _| {});
    let ran = tune(
        POLICY,
        &calls.lines().take(200).collect::<Vec<_>>().join("\n"),
    )
    .await;
    assert_eq!((ran.code, ran.stdout.as_str()), (0, POLICY));
    assert_says(&ran.stderr, &["too little data"]);
}

#[tokio::test]
async fn a_route_that_shares_an_anchor_with_a_tuned_one_stays_as_it_was() {
    let policy = POLICY.replace("  tips:", "  tips: &tips")
        + "  other: { <<: *tips, match: { path: /other } }\n";
    let ran = tune(&policy, &traffic(1, "tips", |_, _, _| {})).await;
    let routes = printed(&ran).routes;
    assert!(routes["tips"].bulkhead.is_some() && routes["other"].bulkhead.is_none());
    assert_says(&ran.stderr, &["written afresh"]);
}
