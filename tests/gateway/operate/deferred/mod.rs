//! The deferred queue in the state folder.

mod room;

use std::fs;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use super::shop::{Crowd, Shop};
use super::{KEY, attempt, backlog, json, policy, refusal, review, run};
use crate::proxy::kit::{OK, Raw, Script, outlast};
use crate::support::{ClosedPort, Gateway, Setup, eventually, header};

/// A gateway whose route `review` is switched off, and so defers.
async fn deferring(setup: Setup) -> Gateway {
    let gateway = setup.start().await;
    run(&gateway, "switch review off").await;
    gateway
}

async fn defer(gateway: &Gateway, body: &str) -> String {
    let answer = review(gateway, body).await;
    assert_eq!(answer.status(), 202);
    answer.json::<Value>().await.unwrap()["id"]
        .as_str()
        .unwrap()
        .into()
}

async fn drains(gateway: &Gateway) {
    eventually("the queue drains", async || {
        backlog(gateway).await["waiting"] == 0
    })
    .await;
}

#[tokio::test]
async fn a_request_waits_encrypted_and_arrives_as_it_was_sent() {
    let (port, shop) = (ClosedPort::new(), Shop::default());
    let gateway = Gateway::start(&policy(&port.url(), "")).await;
    let request = gateway
        .request("POST", "/review/SECRET%2F1?q=SECRET")
        .bearer_auth("SECRET");
    let answer = request
        .header("idempotency-key", "mine")
        .body("SECRET 好")
        .send()
        .await
        .unwrap();
    assert_eq!(
        (
            answer.status().as_u16(),
            header(&answer, "corelane-fallback")
        ),
        (202, "deferred")
    );
    let id = defer(&gateway, "second").await;

    let listed = run(&gateway, "deferred list").await;
    assert!(
        listed.contains(&id) && !listed.contains("q=SECRET"),
        "{listed}"
    );
    for file in fs::read_dir(gateway.setup.path("state")).unwrap() {
        let bytes = fs::read(file.unwrap().path()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("SECRET"));
    }
    port.open(shop.app());
    drains(&gateway).await;
    let [first, second] = &shop.received()[..] else {
        panic!("{:?}", shop.received());
    };
    assert_eq!(
        (&*first.uri.to_string(), &*first.body),
        ("/review/SECRET%2F1?q=SECRET", "SECRET 好")
    );
    assert_eq!(first.headers["authorization"], "Bearer SECRET");
    assert_eq!(first.headers["idempotency-key"], "mine");
    assert_eq!(second.headers["idempotency-key"], id);
}

#[tokio::test]
async fn the_answer_decides_between_delivered_again_and_dead() {
    let shop = Shop::start().await;
    let gateway = deferring(Setup::new(&policy(&shop.url, ""))).await;
    let mut ids = Vec::new();
    for status in ["503", "404", "500", "422", "303"] {
        ids.push(defer(&gateway, status).await);
    }
    run(&gateway, "switch review on").await;
    eventually("503 is tried again", async || shop.count("503") >= 2).await;
    shop.mend();
    drains(&gateway).await;
    assert_eq!(
        ["404", "500", "422", "303"].map(|it| shop.count(it)),
        [1; 4]
    );
    assert_eq!(json(&gateway, "deferred list --dead").await["total"], 3);

    run(&gateway, &format!("deferred drop {}", ids[3])).await;
    let gone = attempt(&gateway, &format!("deferred retry {}", ids[3])).await;
    assert!(
        gone.code == 1 && gone.stderr.contains("not on the dead list"),
        "{gone:?}"
    );
    let careful = attempt(&gateway, "deferred retry --all").await;
    assert!(careful.stderr.contains("may have processed"), "{careful:?}");
    drains(&gateway).await;
    assert_eq!(["404", "500", "422"].map(|it| shop.count(it)), [2, 1, 1]);

    run(
        &gateway,
        &format!("deferred retry {} --even-if-processed", ids[2]),
    )
    .await;
    drains(&gateway).await;
    assert_eq!(shop.count("500"), 2);
    assert_eq!(gateway.status().await["deferred"]["bytes"], 0);
}

#[tokio::test]
async fn a_kill_in_mid_delivery_repeats_only_an_idempotent_request() {
    for (idempotent, sent, dead) in [(false, 1, 1), (true, 2, 0)] {
        let shop = Shop::start().await;
        let setting = format!("review: {{ idempotent: {idempotent},");
        let text = policy(&shop.url, "").replace("review: {", &setting);
        let gateway = deferring(Setup::new(&text)).await;
        defer(&gateway, "hang").await;
        run(&gateway, "switch review on").await;
        eventually("it is sent", async || shop.count("hang") == 1).await;

        let (_, setup) = gateway.stop(Signal::KILL).await;
        shop.mend();
        let gateway = setup.start().await;
        drains(&gateway).await;
        assert_eq!(shop.count("hang"), sent);
        assert_eq!(backlog(&gateway).await["dead"], dead);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn five_kills_under_load_lose_nothing_and_repeat_nothing() {
    let shop = Shop::start().await;
    // A bulkhead of two makes the route defer and deliver at the same time.
    let text = policy(&shop.url, "deferred: { rate: 1000/s }");
    let text = text.replace("review: {", "review: { bulkhead: { max_in_flight: 2 },");
    let (mut gateway, crowd) = (Gateway::start(&text).await, Crowd::start(16));
    for _ in 0..5 {
        crowd.add(&gateway);
        crowd.has_deferred(60).await;
        crowd.doom(&gateway);
        shop.is_taking_a_delivery().await;
        let url = gateway.url.clone();
        let (_, setup) = gateway.stop(Signal::KILL).await;
        crowd.remove(&url).await;
        gateway = setup.start().await;
    }
    crowd.audit(&gateway, &shop, 5 * 16).await;
}

#[tokio::test]
async fn delivery_is_paced() {
    let shop = Shop::start().await;
    let gateway = deferring(Setup::new(&policy(&shop.url, "deferred: { rate: 10/s }"))).await;
    for _ in 0..12 {
        defer(&gateway, "fine").await;
    }
    let before = corelane::clock::now();
    run(&gateway, "switch review on").await;
    drains(&gateway).await;
    assert!(corelane::clock::now() - before >= Duration::from_secs(1));
    assert_eq!(shop.count("fine"), 12);
}

#[tokio::test]
async fn a_wrong_key_stops_the_start_and_destroys_nothing() {
    let shop = Shop::start().await;
    let setup = Setup::new(&policy(&shop.url, "")).env("CORELANE_DEFERRED_KEY", KEY);
    let gateway = deferring(setup).await;
    defer(&gateway, "kept").await;
    let (_, mut setup) = gateway.stop(Signal::KILL).await;
    for (key, why) in [
        (&*KEY.to_uppercase(), "another key"),
        ("", "another key"),
        ("short", "at least 32"),
    ] {
        setup = setup.env("CORELANE_DEFERRED_KEY", key);
        let refused = refusal(&setup).await;
        assert!(refused.contains(why), "{refused}");
    }
    let gateway = setup
        .env("CORELANE_DEFERRED_KEY", &format!("{KEY}\n"))
        .start()
        .await;
    run(&gateway, "switch review on").await;
    drains(&gateway).await;
    assert_eq!(shop.count("kept"), 1);

    // An empty queue takes any key.
    let (_, setup) = gateway.stop(Signal::TERM).await;
    setup.without_env("CORELANE_DEFERRED_KEY").start().await;
}

#[tokio::test]
async fn a_removed_routes_requests_are_kept_listed_and_delivered_on_its_return() {
    let shop = Shop::start().await;
    let with = policy(&shop.url, "");
    let without: Vec<_> = with
        .lines()
        .filter(|line| !line.contains("review"))
        .collect();
    let without = without.join("\n");
    let gateway = Gateway::start(&without).await;
    gateway.reload(&with).await;
    run(&gateway, "switch review off").await;
    let id = defer(&gateway, "orphan").await;
    gateway.reload(&without).await;
    run(&gateway, "switch review on").await;

    let gateway = gateway.stop(Signal::TERM).await.1.start().await;
    assert!(
        run(&gateway, "deferred list --route review")
            .await
            .contains(&id)
    );
    let explained = async || {
        run(&gateway, "status")
            .await
            .contains("no longer has the route")
    };
    eventually("status says why it waits", explained).await;
    gateway.reload(&with).await;
    drains(&gateway).await;
    assert_eq!(shop.count("orphan"), 1);
}

#[tokio::test]
async fn a_request_that_waits_too_long_goes_to_the_dead_list() {
    let text = policy(&Shop::start().await.url, "deferred: { max_age: 200ms }");
    let gateway = deferring(Setup::new(&text)).await;
    defer(&gateway, "late").await;
    eventually("it is dead", async || backlog(&gateway).await["dead"] == 1).await;
    assert!(
        run(&gateway, "deferred list --dead")
            .await
            .contains("max_age")
    );
}

#[tokio::test]
async fn a_delivery_is_the_probe_that_closes_an_open_breaker() {
    let shop = Shop::start().await;
    let breaker = "review: { breakers: [{ window: 60s, error_count: 1, open_for: 2s, probes: 1 }],";
    let gateway = Gateway::start(&policy(&shop.url, "").replace("review: {", breaker)).await;

    eventually("the open breaker defers", async || {
        review(&gateway, "500").await.status() == 202
    })
    .await;
    shop.mend();
    drains(&gateway).await;
    assert_eq!(backlog(&gateway).await["delivered"], 1);
    let breaker = &gateway.route_status("review").await["breakers"][0];
    assert!(
        breaker["state"] == "closed" && breaker["closed"] == 1,
        "{breaker}"
    );
}

#[tokio::test]
async fn a_redirect_is_not_a_delivery() {
    for (status, maybe_processed) in [("301", true), ("302", true), ("307", false), ("308", false)]
    {
        let gateway = deferring(Setup::new(&policy(&Shop::start().await.url, ""))).await;
        defer(&gateway, status).await;
        run(&gateway, "switch review on").await;
        drains(&gateway).await;
        let dead = &json(&gateway, "deferred list --dead").await["requests"][0];
        assert_eq!(dead["maybe_processed"], maybe_processed, "{dead}");
        assert!(
            dead.to_string().contains(&format!("answered {status}")),
            "{dead}"
        );
    }
}

#[tokio::test]
async fn a_run_of_failures_slows_the_line_and_a_408_is_tried_again() {
    for (status, most_dead) in [("404", 10), ("408", 0)] {
        let shop = Shop::start().await;
        let gateway = deferring(Setup::new(&policy(&shop.url, "deferred: { rate: 1000/s }"))).await;
        futures_util::future::join_all((0..60).map(|_| defer(&gateway, status))).await;
        run(&gateway, "switch review on").await;
        eventually("the first fails", async || shop.count(status) > 0).await;
        outlast(1000).await;
        shop.mend();
        drains(&gateway).await;
        let backlog = backlog(&gateway).await;
        let [dead, delivered] = ["dead", "delivered"].map(|it| backlog[it].as_u64().unwrap());
        assert!(dead <= most_dead && dead + delivered == 60, "{backlog}");
    }
}

#[tokio::test]
async fn a_delivery_that_is_answered_early_is_still_sent_whole() {
    const SIZE: usize = 12 << 20;
    let upstream = Script::new();
    let text = policy(&upstream.url, "limits: { kept_body: 16MiB }");
    let gateway = deferring(Setup::new(&text)).await;
    defer(&gateway, &"x".repeat(SIZE)).await;
    run(&gateway, "switch review on").await;
    let mut server = upstream.accept().await;
    server.head().await;
    server.send(OK).await;
    outlast(100).await;
    assert!(server.take(SIZE).await.is_some());
    drains(&gateway).await;
    assert_eq!(backlog(&gateway).await["delivered"], 1);
}
