//! Switches, levels, events and status on one gateway.

use std::process::Stdio;

use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::shop::Shop;
use super::{attempt, is_off, json, policy, run};
use crate::support::{Gateway, PATIENCE, eventually, header};

async fn start() -> Gateway {
    Gateway::start(&policy(&Shop::start().await.url, "")).await
}

#[tokio::test]
async fn a_switch_brings_the_fallback_and_survives_a_kill() {
    let gateway = start().await;
    run(&gateway, "switch tips off --reason 双十一 --by ana").await;
    let gateway = gateway.stop(Signal::KILL).await.1.start().await;

    let answer = gateway.get("/tips").await;
    assert_eq!(header(&answer, "corelane-reason"), "switched-off");
    assert_eq!(answer.text().await.unwrap(), "none today");
    let status = run(&gateway, "status").await;
    assert!(
        status.contains("by ana at") && status.contains("双十一"),
        "{status}"
    );
    let events = run(&gateway, "events --since 1h --kind switch").await;
    assert!(
        events.ends_with("tips: the switch `tips` is off, by ana: 双十一\n"),
        "{events}"
    );

    run(&gateway, "switch tips on").await;
    assert!(!is_off(&gateway, "/tips").await);
}

#[tokio::test]
async fn levels_are_cumulative_lapse_and_spare_core_routes() {
    let gateway = start().await;
    let off = async || {
        [
            is_off(&gateway, "/tips").await,
            is_off(&gateway, "/export").await,
        ]
    };
    run(&gateway, "level critical").await;
    assert_eq!(off().await, [true, true]);
    run(&gateway, "level busy").await;
    assert_eq!(off().await, [true, false]);

    run(&gateway, "level critical --for 300ms").await;
    let lapsed = async || {
        run(&gateway, "events")
            .await
            .contains("time is up: the level is `busy`")
    };
    eventually("the level lapses", lapsed).await;
    assert_eq!(off().await, [true, false]);

    for (line, why) in [
        ("switch pay off", "`pay` is a core route"),
        ("switch export off", "its switch is called `报表`"),
        ("switch tip off", "did you mean `tips`"),
        ("level bussy", "did you mean `busy`"),
    ] {
        let ran = attempt(&gateway, line).await;
        assert!(ran.code == 1 && ran.stderr.contains(why), "{ran:?}");
    }
    assert_eq!(gateway.get("/pay").await.status(), 200);
    run(&gateway, "level none").await;
    assert_eq!(off().await, [false, false]);
}

#[tokio::test]
async fn a_dry_run_shows_routes_and_their_load_and_changes_nothing() {
    let gateway = start().await;
    eventually("the preview shows the load", async || {
        gateway.get("/tips").await;
        let routes = &json(&gateway, "level critical --dry-run").await["routes"];
        assert_eq!(routes.as_array().unwrap().len(), 2);
        routes[0]["name"] == "tips" && routes[0]["share"] == 1.0
    })
    .await;
    let shown = run(&gateway, "switch 报表 off --dry-run").await;
    assert!(
        shown.contains("export") && shown.contains("503, with no fallback"),
        "{shown}"
    );
    assert!(!is_off(&gateway, "/tips").await && !is_off(&gateway, "/export").await);
    assert_eq!(run(&gateway, "events --kind level").await, "");
}

#[tokio::test]
async fn following_events_goes_on_through_a_restart() {
    let gateway = start().await;
    run(&gateway, "switch tips off --reason first").await;
    let words = [
        "events",
        "--follow",
        "--kind",
        "switch",
        "--state-dir",
        "state",
    ];
    let mut follower = gateway.setup.command(&words);
    let mut follower = follower
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut next = async || {
        let line = tokio::time::timeout(PATIENCE, lines.next_line()).await;
        line.unwrap().unwrap().unwrap()
    };
    assert!(next().await.ends_with("first"));

    let gateway = gateway.stop(Signal::KILL).await.1.start().await;
    run(&gateway, "switch tips on --reason second").await;
    assert!(next().await.ends_with("second"));
}

#[tokio::test]
async fn status_says_what_needs_attention() {
    let private = axum::Router::new().fallback(async || ([("cache-control", "no-store")], "mine"));
    let text = format!(
        "
upstreams: {{ shop: {{ servers: '{}' }} }}
routes:
  cart: {{ match: {{ path: /cart }}, upstream: shop, class: auxiliary, fallback: [{{ cached: {{}} }}] }}
  trial: {{ match: {{ path: /trial }}, upstream: shop, class: auxiliary, mode: shadow, rate_limit: {{ rate: 1/h }} }}
",
        crate::support::serve(private).await
    );
    let gateway = Gateway::start(&text).await;
    for path in ["/cart", "/trial", "/trial", "/trial"] {
        assert_eq!(gateway.get(path).await.text().await.unwrap(), "mine");
    }
    gateway
        .reload(&format!(
            "{text}cluster: {{ redis: 'redis://:hunter2@127.0.0.1:1' }}"
        ))
        .await;
    std::fs::write(
        gateway.setup.path("policy.yaml"),
        format!("{text}levles: []"),
    )
    .unwrap();
    gateway.signal(Signal::HUP);
    eventually("the reload fails", async || {
        run(&gateway, "status").await.contains("levles")
    })
    .await;

    let status = run(&gateway, "status").await;
    for expected in [
        "only after a restart: cluster",
        "`cart` has stored nothing",
        "2 rate-limited",
    ] {
        assert!(status.contains(expected), "no `{expected}` in\n{status}");
    }
    assert!(!format!("{status}{}", gateway.log()).contains("hunter2"));
}
