//! `corelane demo`, and the example policies.

mod examples;
mod running;

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::Value;

use self::running::{Demo, setup};
use crate::support::{client, eventually, header};

/// The percentages in a verdict: with the gateway, then without.
fn percentages(verdict: &str) -> Vec<u32> {
    let words = verdict.split([' ', ',', '.']);
    let numbers = words.filter_map(|word| word.strip_suffix('%'));
    numbers.map(|number| number.parse().unwrap()).collect()
}

fn routes(status: &Value) -> impl Iterator<Item = &Value> {
    status["routes"].as_array().unwrap().iter()
}

#[tokio::test]
async fn a_surge_drowns_only_the_shop_without_a_gateway_even_with_256_descriptors() {
    let limited = ["sh", "-c", r#"ulimit -n 256 && exec "$0" "$@""#];
    let mut demo = Demo::start(setup().under(&limited)).await;
    let verdict = demo.line("Surge: ").await;
    let [with, without] = percentages(&verdict)[..] else {
        panic!("{verdict}");
    };
    assert!(with > without && without < 60, "{}", demo.output);

    let status = demo.status().await;
    for route in routes(&status).filter(|route| route["class"] == "core") {
        assert_eq!(route["traffic"]["totals"]["refused"], 0, "{route}");
        assert_eq!(route["traffic"]["totals"]["failed"], 0, "{route}");
    }
    let shed = |route: &Value| route["traffic"]["refusals"]["overload"].as_u64() > Some(0);
    assert!(routes(&status).any(shed), "{status}");
    assert!(demo.output.is_ascii() && !demo.output.contains('\x1b'));
}

#[tokio::test]
async fn the_printed_commands_work_as_they_stand_and_bring_out_all_four_fallbacks() {
    let mut demo = Demo::start(setup()).await;
    let page = client().build().unwrap().get(&demo.page);
    let get = async || page.try_clone().unwrap().send().await.unwrap();
    assert!(get().await.text().await.unwrap().contains("teapot"));
    demo.line("   2 s").await;

    let (first, others) = demo.after("Try").split_once(" (").unwrap();
    assert!(first.ends_with("corelane status"), "{first}");
    for command in others.trim_end_matches(')').split(", ").chain(["status"]) {
        let words: Vec<_> = command.split(' ').collect();
        let ran = demo.setup.run(&words).await;
        assert_eq!(ran.code, 0, "{command}: {ran:?}");
    }
    assert_eq!(header(&get().await, "corelane-reason"), "switched-off");
    eventually("every kind of fallback has answered", async || {
        let status = demo.status().await;
        let counts = routes(&status).flat_map(|it| it["traffic"]["fallbacks"].as_object().unwrap());
        let used = counts.filter(|(_, count)| count.as_u64() > Some(0));
        let kinds: BTreeSet<_> = used.map(|(kind, _)| kind.as_str()).collect();
        kinds == ["cached", "deferred", "static", "upstream"].into()
    })
    .await;

    demo.line("Act 2 ").await;
    assert_eq!(demo.status().await["level"]["name"], "busy");
}

#[tokio::test]
async fn however_it_is_stopped_it_leaves_nothing_behind() {
    for signal in [
        Some(Signal::INT),
        Some(Signal::TERM),
        Some(Signal::HUP),
        None,
    ] {
        let demo = Demo::start(setup()).await;
        assert_eq!(running::leftovers(&demo.setup), 1);
        let (exit, setup) = demo.stop(signal).await;
        assert!(exit.success(), "{signal:?}: {exit}");
        assert_eq!(running::leftovers(&setup), 0, "{signal:?}");
    }
}

#[tokio::test]
async fn a_port_in_use_is_one_line_that_says_what_to_set() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for variable in ["CORELANE__LISTEN", "CORELANE__ADMIN__LISTEN"] {
        let setup = setup().env(variable, &address);
        let ran = setup.run(&["demo"]).await;
        assert_eq!((ran.code, ran.stderr.lines().count()), (1, 1), "{ran:?}");
        assert!(ran.stderr.contains(&address) && ran.stderr.contains(variable));
        assert_eq!((&*ran.stdout, running::leftovers(&setup)), ("", 0));
    }
}

#[tokio::test]
async fn it_keeps_out_of_a_real_gateways_state_and_cluster() {
    let redis = crate::support::ClosedPort::new();
    let setup = setup()
        .env("CORELANE__STATE_DIR", "real-state")
        .env(
            "CORELANE__CLUSTER__REDIS",
            &redis.url().replace("http", "redis"),
        )
        .env("CORELANE_ADMIN_TOKEN", "a token & more #1");
    let demo = Demo::start(setup).await;
    assert_eq!(demo.status().await["cluster"], Value::Null);
    assert!(!demo.setup.path("real-state").exists());

    let (_, command) = demo.after("Try").split_once("corelane ").unwrap();
    let words: Vec<_> = command.split(' ').take(3).collect();
    assert_eq!(words[1], "--state-dir");
    assert_eq!(demo.setup.run(&words).await.code, 0);
}
