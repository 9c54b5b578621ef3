//! `check`, `explain`, the schema, and what stops `run` from starting.

mod edge;
mod mistakes;
mod servers;

use crate::support::{Gateway, Ran, Setup};

const CLEAN: &str = r#"upstreams:
  shop:
    servers: ["http://127.0.0.1:9"]
routes:
  pay:
    match: { path: /pay/**, methods: [POST] }
    upstream: shop
    class: core
    timeout: 3s
  推荐:
    match: { path: "/api/users/{id}", host: shop.example, headers: { x-beta: 1 } }
    upstream: shop
    class: auxiliary
    priority: low
    switch: "off"
    strip_prefix: /api
    bulkhead: { max_in_flight: 50, queue: 20, max_wait: 100ms }
    rate_limit: { rate: 100/s, burst: 20, per: client_ip }
    fallback:
      - cached: { max_age: 10m }
      - defer: {}
levels:
  - { name: busy, disable: ["off"] }
"#;

async fn check(policy: impl AsRef<[u8]>) -> Ran {
    Setup::new("")
        .file("policy.yaml", policy)
        .run(&["check", "policy.yaml"])
        .await
}

async fn explain(policy: &str, request: &[&str]) -> Ran {
    Setup::new(policy)
        .run(&[&["explain", "policy.yaml"], request].concat())
        .await
}

const USER: &[&str] = &[
    "get",
    "http://SHOP.example:8080/api/users/7?a=b",
    "-H",
    "X-Beta: 1",
];

#[tokio::test]
async fn explain_gives_the_route_and_its_effective_settings() {
    let explained = explain(CLEAN, USER).await.stdout;
    for expected in [
        "route             推荐 (matches /api/users/{id})",
        "class             auxiliary, priority low",
        "forwarded as      /users/7?a=b",
        "timeout           30s",
        "switch            off (off from level busy)",
        "bulkhead          50 in flight; 20 may wait 100ms",
        "rate limit        100/s, burst 20, per client address, on each replica",
        "fallback          cached up to 10m, per caller",
    ] {
        assert!(
            explained.lines().any(|line| line == expected),
            "{expected}\n{explained}"
        );
    }
    let payment = explain(CLEAN, &["POST", "//%70ay;v=1"]).await.stdout;
    assert!(
        payment.contains("core: always forwarded")
            && payment.contains("only if certainly not processed")
    );
    for (path, answer) in [("/pay", "404"), ("/pay/%2e%2e/x", "400")] {
        let refused = explain(CLEAN, &["GET", path]).await;
        assert!(
            refused.code == 1 && refused.stderr.contains(answer),
            "{refused:?}"
        );
    }
}

#[tokio::test]
async fn a_policy_as_people_save_it_reads_the_same_as_a_clean_one() {
    let anchors = format!(
        "x-common: &common {{ upstream: shop }}\n{}",
        CLEAN.replace("    upstream: shop", "    <<: *common")
    );
    let both = async |policy: &str| {
        (
            explain(policy, USER).await.stdout,
            explain(policy, &["POST", "/pay"]).await.stdout,
        )
    };
    let clean = both(CLEAN).await;
    for variant in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        format!(
            "---\n# 支付网关\n{}...\n",
            CLEAN.replace('\n', "  # 注释\n")
        ),
        format!("admin:\n  # listen: 127.0.0.1:1\n{}", CLEAN.trim_end()),
        CLEAN
            .replace("[POST]", "post")
            .replace("\"off\"", "off")
            .replace("defer: {}", "defer:"),
        CLEAN
            .replace("3s", "3 S")
            .replace("50,", "'50',")
            .replace("127.0.0.1:9\"", "127.0.0.1:9/\""),
        anchors,
    ] {
        assert_eq!(
            both(&variant).await,
            clean,
            "{variant}\n{}",
            check(&variant).await.stderr
        );
    }
}

#[tokio::test]
async fn a_value_that_looks_like_a_number_keeps_its_spelling() {
    for value in ["1.10", "0x10", "007", "+1", "True", "1e3"] {
        let policy = format!(
            "\u{feff}x-值: &value {value}\n{}",
            CLEAN.replace("x-beta: 1", &format!("a: {value}, b: *value"))
        );
        let [a, b] = ["a", "b"].map(|name| format!("{name}: {value}"));
        let explained = explain(&policy, &[USER[0], USER[1], "-H", &a, "-H", &b]).await;
        assert_eq!(explained.code, 0, "{value}: {explained:?}");
    }
}

#[tokio::test]
async fn the_environment_overrides_the_file_and_kubernetes_variables_do_not() {
    let setup = Setup::new(CLEAN)
        .env("CORELANE_PORT", "tcp://10.0.0.1:80")
        .env("CORELANE__ROUTES__PAY__TIMEOUT", "7s");
    let explained = setup.run(&["explain", "policy.yaml", "POST", "/pay"]).await;
    assert!(
        explained.stdout.contains("timeout           7s"),
        "{explained:?}"
    );
    let refused = setup
        .env("CORELANE__ADMIN__LISTN", "x")
        .run(&["check", "policy.yaml"])
        .await;
    assert!(
        refused
            .stderr
            .starts_with("error: CORELANE__ADMIN__LISTN in the environment"),
        "{refused:?}"
    );
}

#[tokio::test]
async fn a_core_route_hidden_by_a_hosts_broad_route_is_a_warning() {
    let policy = CLEAN.replace("levels:", "  site: { match: { path: /**, host: a.example }, upstream: shop, class: auxiliary }\nlevels:");
    let setup = Setup::new(&policy);
    let checked = setup.run(&["check", "policy.yaml"]).await;
    assert!(
        checked.code == 0
            && checked
                .stderr
                .starts_with("warning: policy.yaml:6: routes.pay.match"),
        "{checked:?}"
    );
    assert_eq!(
        setup.run(&["check", "--strict", "policy.yaml"]).await.code,
        1
    );
}

#[tokio::test]
async fn the_committed_schema_is_the_generated_one() {
    let generated = Setup::new("").run(&["schema"]).await.stdout;
    let committed = include_str!("../../../policies/policy.schema.json");
    assert!(
        generated == committed,
        "run: cargo run -- schema > policies/policy.schema.json"
    );
}

#[tokio::test]
async fn what_stops_a_start_is_said_in_one_line() {
    let first = Gateway::start(CLEAN).await;
    let state = first.setup.path("state");
    for (setup, expected) in [
        (
            Setup::new(CLEAN).env("CORELANE__LISTEN", &first.address.to_string()),
            "Address already in use",
        ),
        (
            Setup::new(CLEAN).env("CORELANE__STATE_DIR", state.to_str().unwrap()),
            state.to_str().unwrap(),
        ),
        (
            Setup::new(&format!("tls: {{ cert: a.pem, key: a.pem }}\n{CLEAN}")),
            "policy.yaml:1: tls.cert: cannot use a.pem",
        ),
        (
            Setup::new(&format!("tls: {{ cert: a, key: a }}\n{CLEAN}")).file("a", "text"),
            "holds no PEM certificate",
        ),
    ] {
        let ran = setup.run(&["run", "policy.yaml"]).await;
        assert!(
            ran.code == 1 && ran.stderr.lines().count() == 1 && ran.stderr.contains(expected),
            "{ran:?}"
        );
    }
}
