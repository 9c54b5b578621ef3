//! The process's log, the access log and the call log.

use std::fs;
use std::process::Stdio;
use std::time::UNIX_EPOCH;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::collector::Collector;
use super::{Shop, fetch, sample, turn};
use crate::support::{Gateway, PATIENCE, Setup, client, eventually};

fn json_lines(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    text.lines().map(parse).collect()
}

#[tokio::test]
async fn logs_are_json_and_lead_to_the_trace() {
    let (shop, collector) = (Shop::start().await, Collector::default());
    let policy = shop.policy("logs: { access: logs/access.log }");
    let gateway = collector.behind(&policy, "grpc").await.start().await;
    fetch(&gateway, "/pay/fail?card=1").await;
    let trace = hex::encode(collector.span("corelane.route=pay").await.trace_id);
    let (_, setup) = gateway.stop(Signal::TERM).await;

    let read = |name| json_lines(&fs::read_to_string(setup.path(name)).unwrap());
    let [line] = &read("logs/access.log")[..] else {
        panic!("one request is not one line");
    };
    assert_eq!(
        (&line["path"], &line["status"]),
        (&"/pay/fail".into(), &500.into())
    );
    assert_eq!(
        (&line["route"], &line["outcome"]),
        (&"pay".into(), &"failed".into())
    );
    assert_eq!(line["trace_id"], trace);
    let log = read("log");
    let warning = log
        .iter()
        .find(|line| line["message"] == "a core request failed");
    assert_eq!(warning.unwrap()["trace_id"], trace);
}

#[tokio::test]
async fn logs_for_people_are_text_and_a_misspelt_level_silences_nothing() {
    let shop = Shop::start().await;
    let setup = Setup::new(&shop.policy("logs: { access: stdout }"));
    let setup = setup
        .env("CORELANE_LOG_FORMAT", "text")
        .env("CORELANE_LOG", "degub");
    let gateway = setup.start().await;
    fetch(&gateway, "/tips/fail").await;
    let end = "route=tips reason=upstream-error fallback=static request_id=\"";
    eventually("it is logged", async || gateway.log().contains(end)).await;
    assert!(gateway.log().contains(" GET /tips/fail 200 "));
    assert!(
        gateway
            .log()
            .contains("WARN the log level \"degub\" is ignored")
    );
}

#[tokio::test]
async fn the_call_log_holds_what_upstreams_did_and_nothing_else() {
    let shop = Shop::start().await;
    let more = "  'a,\"b': { match: { path: /odd }, upstream: shop, class: core }\nlogs: { calls: calls.csv }";
    let gateway = Gateway::start(&shop.policy(more)).await;
    let unix_ms = || {
        corelane::clock::wall()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_millis()
    };
    let before = unix_ms();
    turn(&gateway, "ads", "off").await;
    for path in ["/pay", "/ads", "/nowhere", "/tips/fail", "/odd"] {
        fetch(&gateway, path).await;
    }
    shop.hold(&gateway).await.abort();
    let (_, setup) = gateway.stop(Signal::TERM).await;

    let mut file = csv::Reader::from_path(setup.path("calls.csv")).unwrap();
    assert_eq!(
        file.headers().unwrap(),
        vec!["start_ms", "route", "duration_ms", "status"]
    );
    let rows: Vec<(u128, String, f64, u16)> = file.deserialize().map(Result::unwrap).collect();
    let calls: Vec<_> = rows.iter().map(|row| (&*row.1, row.3)).collect();
    assert_eq!(
        calls,
        [("pay", 200), ("tips", 500), ("a,\"b", 200), ("pay", 499)]
    );
    assert!(
        rows.iter()
            .all(|row| (before..=unix_ms()).contains(&row.0) && row.2 > 0.0)
    );
}

#[tokio::test]
async fn a_log_that_cannot_be_kept_stops_the_start_with_its_key() {
    let shop = Shop::start().await;
    for (logs, expected) in [
        ("{ calls: policy.yaml }", "already holds something else"),
        ("{ access: policy.yaml }", "already holds something else"),
        ("{ access: . }", "not a regular file"),
        ("{ access: true }", "write `stdout` or the path of a file"),
        ("{ access: a.log, calls: ./a.log }", "the same place"),
    ] {
        let setup = Setup::new(&shop.policy(&format!("logs: {logs}")));
        let ran = setup.run(&["run", "policy.yaml"]).await;
        assert_eq!(ran.code, 1, "{logs}");
        assert!(
            ran.stderr.contains(expected) && ran.stderr.contains("logs."),
            "{}",
            ran.stderr
        );
    }
}

#[tokio::test]
async fn a_reader_that_stops_reading_blocks_neither_requests_nor_the_exit() {
    let shop = Shop::start().await;
    let setup = Setup::new(&shop.policy("logs: { access: stdout }"));
    let mut command = setup.command(&["run", "policy.yaml"]);
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    let (url, admin) = loop {
        let line = log.next_line().await.unwrap().unwrap();
        if let Some((_, rest)) = line.split_once("listening on ") {
            let urls = rest
                .split('"')
                .next()
                .unwrap()
                .split_once(", admin on ")
                .unwrap();
            break (
                format!("{}/{}", urls.0, "x".repeat(300)),
                format!("{}/metrics", urls.1),
            );
        }
    };

    // Each quote and backslash takes two bytes in the log, which is full after some 4,000 lines.
    let client = client().user_agent("\"\\".repeat(128)).build().unwrap();
    loop {
        for _ in 0..500 {
            assert_eq!(client.get(&url).send().await.unwrap().status(), 404);
        }
        let metrics = client
            .get(&admin)
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap();
        if sample(&metrics, "corelane_telemetry_dropped_total", "kind=line") > Some(0.0) {
            break;
        }
        assert!(sample(&metrics, "corelane_requests_total", "") < Some(20_000.0));
    }
    let pid = Pid::from_raw(child.id().unwrap().cast_signed()).unwrap();
    kill_process(pid, Signal::TERM).unwrap();
    let exit = tokio::time::timeout(PATIENCE, child.wait()).await;
    assert!(exit.unwrap().unwrap().success());
}
