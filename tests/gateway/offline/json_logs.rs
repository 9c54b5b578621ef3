//! Access logs in JSON lines.

use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::get;
use corelane::admission::Outcome;
use corelane::offline::calls::{RecordedCall, Recording};
use corelane::policy::Source;
use rustix::process::Signal;
use serde_json::Value;

use super::assert_says;
use crate::support::{Gateway, Setup, serve};

const POLICY: &str = "
upstreams: { shop: { servers: 'http://127.0.0.1:1' } }
routes:
  all: { match: { path: /** }, upstream: shop, class: auxiliary }
  pay: { match: { path: /pay, methods: POST, host: shop.test, query: { a: 1 } }, upstream: shop, class: core }
";

#[test]
fn each_proxys_line_gives_the_same_call() {
    let policy = Source::new("policy", POLICY)
        .policy_with(&figment::Figment::new())
        .unwrap();
    for line in [
        r#"{"timestamp":"2030-01-01T00:00:00.5Z","method":"POST","host":"shop.test","path":"/pay","status":503,"duration_ms":250.0,"route":"pay","class":"core","outcome":"failed","reason":"upstream-error"}"#,
        r#"{"timestamp":"2030-01-01T00:00:00.4Z","method":"POST","path":"/pay","status":200,"duration_ms":350,"queued_ms":100,"route":"pay","class":"auxiliary","outcome":"fallback","reason":"timeout","fallback":"static"}"#,
        r#"{"msec":"1893456000.750","request":"POST /pay?a=1 HTTP/1.1","status":"503","request_time":"0.250","host":"shop.test"}"#,
        r#"{"time":1893456000750,"request_method":"POST","uri":"/x","request_uri":"/pay?a=1","status":503,"request_time":0.25,"vhost":"shop.test"}"#,
        r#"{"start_time":"2030-01-01T00:00:00.500Z","method":"POST","path":"/pay?a=1","response_code":503,"duration":250,"authority":"shop.test"}"#,
        r#"{"StartUTC":"2030-01-01T00:00:00.5Z","time":"2030-01-01T00:00:00Z","RequestMethod":"POST","RequestPath":"/pay?a=1","RequestHost":"shop.test","DownstreamStatus":503,"Duration":250000000}"#,
        r#"{"ts":1893456000.75,"request":{"method":"POST","host":"shop.test:443","uri":"/pay?a=1"},"duration":0.25,"status":503}"#,
    ] {
        let file = format!("\u{feff}{{\"level\":\"INFO\"}}\r\n\r\n{line}\r\n{{\"cut");
        let mut recording = Recording::new(&policy, "");
        recording.read("log", file.as_bytes()).unwrap();
        assert_eq!((recording.rows, recording.bad.count), (1, 2), "{line}");
        let mut calls = Vec::new();
        let keep = |call: &RecordedCall| {
            calls.push(call.clone());
            Ok(())
        };
        recording.calls.each(keep).unwrap();
        let call = &calls[0];
        assert_eq!(
            (call.start, call.duration, call.route, call.outcome),
            (
                Duration::from_millis(1_893_456_000_500),
                Duration::from_millis(250),
                1,
                Outcome::Failure
            ),
            "{line}"
        );
    }
}

#[tokio::test]
async fn a_duration_with_no_unit_is_not_guessed() {
    let line =
        r#"{"time":"2030-01-01T00:00:00Z","method":"GET","path":"/","status":200,"duration":3}"#;
    let setup = Setup::new(POLICY).file("log", line);
    let ran = setup.run(&["replay", "policy.yaml", "log"]).await;
    assert_eq!(ran.code, 1);
    assert_says(&ran.stderr, &["no duration with a known unit"]);
}

#[tokio::test]
async fn the_gateways_own_access_log_replays_without_what_it_refused() {
    let app = axum::Router::new().route("/fail", get(async || StatusCode::BAD_GATEWAY));
    let policy = format!(
        "logs: {{ access: access.log }}
upstreams: {{ shop: {{ servers: {} }} }}
routes:
  tips: {{ match: {{ path: /** }}, upstream: shop, class: auxiliary, rate_limit: {{ rate: 3/h }}, fallback: [static: {{}}] }}
  health: {{ match: {{ path: /healthz }}, respond: {{}} }}",
        serve(app).await
    );
    let gateway = Gateway::start(&policy).await;
    for (path, status) in [
        ("/a", 404),
        ("/fail", 200),
        ("/b", 404),
        ("/c", 429),
        ("/healthz", 200),
    ] {
        assert_eq!(gateway.get(path).await.status(), status);
    }
    let (_, setup) = gateway.stop(Signal::TERM).await;
    let ran = setup
        .run(&["replay", "--json", "policy.yaml", "access.log"])
        .await;
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let tips = &report["routes"][0];
    assert_eq!(
        (&tips["calls"], &tips["failures"], &report["bad_rows"]),
        (&3.into(), &1.into(), &0.into()),
        "{report}"
    );
    assert_says(&ran.stderr, &["answered without a call, left out: 2"]);
    assert_eq!(
        setup.run(&["tune", "policy.yaml", "access.log"]).await.code,
        0
    );
}
