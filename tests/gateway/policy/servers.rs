//! Weights, `health` and `sticky`.

use super::*;

const SERVERS: &str = r#"servers: ["http://127.0.0.1:9"]"#;

#[tokio::test]
async fn every_form_is_accepted() {
    for settings in [
        "servers: [{ url: 'http://a', weight: 90000 }, { url: 'http://b', weight: 0 }, 'http://c']",
        "servers: { url: 'http://a' }",
        "servers: http://a\n    health: /ready?deep=1\n    sticky: true",
        "servers: http://a\n    health: { path: /ready, interval: 5s }",
        "servers: http://a\n    health: { grpc: true, service: shop.Orders }",
    ] {
        let ran = check(CLEAN.replace(SERVERS, settings)).await;
        assert_eq!(ran.code, 0, "{settings}: {}", ran.stderr);
    }
}

#[tokio::test]
async fn a_bad_value_gets_an_error_with_its_line() {
    let server = |entry| format!("servers:\n      - {entry}");
    let beside = |setting| format!("{SERVERS}\n    {setting}");
    let mut wrong = Vec::new();
    for (settings, key, words) in [
        (
            server("{ url: 'http://a', weight: -1 }"),
            "servers[0].weight",
            "whole number",
        ),
        (
            server("{ url: 'http://a', weight: 0.1 }"),
            "servers[0].weight",
            "whole number",
        ),
        (
            server("{ url: 'http://a', weight: 10% }"),
            "servers[0].weight",
            "whole number",
        ),
        (
            server("{ url: 'http://a', wieght: 1 }"),
            "servers[0].wieght",
            "`weight`",
        ),
        (server("{ weight: 1 }"), "servers[0]", "`url`"),
        (server("{ url: 'a:80' }"), "servers[0].url", "http://a:80"),
        (
            "\n    servers: [{ url: 'http://a', weight: 0 }]".into(),
            "servers",
            "above 0",
        ),
        (beside("health: ready"), "health", "such as /ready"),
        (beside("health: true"), "health", "such as /ready"),
        (beside("health: http://a/ready"), "health", "such as /ready"),
        (
            beside("health: { interval: 1s }"),
            "health",
            "`path` or `grpc: true`",
        ),
        (
            beside("health: { path: /a, grpc: true }"),
            "health",
            "`path` or `grpc: true`",
        ),
        (
            beside("health: { path: /a, service: b }"),
            "health.service",
            "`grpc: true`",
        ),
        (
            beside("health: { path: /a, interval: 1ms }"),
            "health.interval",
            "100ms",
        ),
        (
            beside("health: { path: /a, interval: 5 }"),
            "health.interval",
            "`5s`",
        ),
        (beside("sticky: cookie"), "sticky", "true"),
    ] {
        let Ran { code, stderr, .. } = check(CLEAN.replace(SERVERS, &settings)).await;
        let place = format!("policy.yaml:4: upstreams.shop.{key}:");
        if code != 1 || !stderr.contains(&place) || !stderr.contains(words) {
            wrong.push(format!("{settings}\n{stderr}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
