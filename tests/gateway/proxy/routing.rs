//! Which route a request takes, and the path that its upstream gets.

use axum::Router;
use http::Uri;

use super::kit::ask;
use crate::support::{Gateway, serve};

const ROUTES: &str = r#"
routes:
  pay: { match: { path: /pay/**, methods: [POST] }, upstream: a, class: core }
  rest: { match: { path: /pay/** }, upstream: b, class: core }
  host: { match: { path: /site, host: "*.shop.example" }, upstream: a, class: core }
  canary: { match: { path: /users/me, headers: { x-canary: "1" } }, upstream: a, class: core }
  user: { match: { path: "/users/{id}/**" }, rewrite: "/v2/people/{id}/**", upstream: b, class: core }
  api: { match: { path: /api/v1/** }, strip_prefix: /api/v1, upstream: a, class: core }
"#;

/// Sends each request line, with its headers, and expects `UPSTREAM TARGET` or `STATUS REASON`.
async fn expect(cases: &[(&str, &str, &str)]) {
    let named = |name| serve(Router::new().fallback(async move |uri: Uri| format!("{name} {uri}")));
    let (a, b) = (named("a").await, named("b").await);
    let policy =
        format!("upstreams: {{ a: {{ servers: ['{a}'] }}, b: {{ servers: ['{b}'] }} }}{ROUTES}");
    let gateway = Gateway::start(&policy).await;
    for (line, headers, expected) in cases {
        let answer = ask(
            &gateway,
            format!("{line} HTTP/1.1\r\nHost: {headers}\r\n\r\n"),
        )
        .await;
        let got = match answer.verdict() {
            (200, _) => answer.body.clone(),
            (status, reason) => format!("{status} {reason}"),
        };
        assert_eq!(got, *expected, "{line}");
    }
}

#[tokio::test]
async fn the_most_specific_route_wins_by_path_method_host_and_header() {
    expect(&[
        ("POST /pay", "shop", "a /pay"),
        ("GET /pay/1", "shop", "b /pay/1"),
        ("GET /payday", "shop", "404 no-route"),
        ("GET /site", "EU.Shop.example:8080", "a /site"),
        ("GET /site", "shop", "404 no-route"),
        ("GET /users/me", "shop\r\nX-Canary: 1", "a /users/me"),
        ("GET /users/me", "shop\r\nX-Canary: 2", "b /v2/people/me"),
    ])
    .await;
}

#[tokio::test]
async fn paths_match_as_a_backend_reads_them_and_keep_their_bytes() {
    expect(&[
        ("POST /%70ay?q=%2e%2E&&", "shop", "a /%70ay?q=%2e%2E&&"),
        ("POST //pay", "shop", "a //pay"),
        ("POST /pay;v=1/a%2Fb", "shop", "a /pay;v=1/a%2Fb"),
        ("POST /pay%2Fa", "shop", "404 no-route"),
    ])
    .await;
}

#[tokio::test]
async fn dot_segments_are_refused_in_every_spelling() {
    let lines =
        ["..", ".", "%2e%2E", "..;", "..%2Fa", "..%5Ca"].map(|dots| format!("GET /pay/{dots}/b"));
    expect(
        &lines
            .each_ref()
            .map(|line| (&**line, "shop", "400 bad-request")),
    )
    .await;
}

#[tokio::test]
async fn prefixes_are_stripped_and_paths_rewritten_with_their_query() {
    expect(&[
        ("GET /api/v1", "shop", "a /"),
        ("GET /api/v1/a%20b/?c=d", "shop", "a /a%20b/?c=d"),
        ("GET //%61pi/v1/a", "shop", "a /a"),
        (
            "GET /users/a%2Fb/orders/7?c=d",
            "shop",
            "b /v2/people/a%2Fb/orders/7?c=d",
        ),
    ])
    .await;
}
