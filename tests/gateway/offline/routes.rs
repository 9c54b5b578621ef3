//! Importing routes: Spring Cloud Gateway's filters, Nacos, Sentinel's API groups and OpenAPI.

use corelane::policy::{Class, Policy};
use corelane::routing::{Router, forwarded};
use http::HeaderMap;

use super::import::{import, import_text};
use super::{assert_says, printed};
use crate::support::Setup;

/// The route, the upstream and the path that a request gets.
fn fate(policy: &Policy, request: &str, headers: &[(&'static str, &str)]) -> String {
    let (method, target) = request.split_once(' ').unwrap();
    let headers = headers
        .iter()
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    let headers: HeaderMap = headers.collect();
    let found = Router::new(policy).find(&method.parse().unwrap(), "h", target, &headers);
    let Some(found) = found.unwrap() else {
        return "none".into();
    };
    let (name, route) = policy.routes.iter().nth(found.route).unwrap();
    let sent = forwarded(
        route,
        None,
        &route.matches.path[found.pattern],
        &target.parse().unwrap(),
    );
    format!("{name} {} {}", route.upstream, sent.unwrap())
}

#[track_caller]
fn assert_fates(policy: &Policy, fates: &[(&str, &str)]) {
    for (request, expected) in fates {
        assert_eq!(fate(policy, request, &[]), *expected, "{request}");
    }
}

#[tokio::test]
async fn path_filters_send_the_upstream_what_the_original_sent() {
    let (policy, ran) = import(
        &["rewrites.yml"],
        &["--set", "rest=wrong", "--core", "several"],
    )
    .await;
    assert_fates(
        &policy,
        &[
            ("GET /cart/7/items?a=1", "plain CART_URL /7/items?a=1"),
            ("GET /api/v1/pay/7", "optional-slash PAY_URL /pay/7"),
            ("GET /api/v1/stock", "no-slash HOST /v2/stock"),
            ("GET /api/v1/stock/7/", "no-slash HOST /v2/stock/7/"),
            ("GET /docs/cart", "suffix HOST-2 /cart/v3/spec"),
            ("GET /docs/a/b?x", "suffix HOST-2 /a/b/v3/spec?x"),
            ("GET /a/b/c", "constant CART_URL /d"),
            ("GET /users/7", "several users /users/7"),
            ("GET /me", "several-2 users /profile/self"),
            ("GET /users/old/7", "several-3 users /archive/7"),
            ("GET /files/9.pdf", "set files /store/9/print"),
            ("GET /old/a/pages/1?mode=draft2", "none"),
        ],
    );
    let headers = [("cookie", "beta=yes"), ("authorization", "Bearer x")];
    assert_eq!(
        fate(&policy, "GET /old/a/pages/1?mode=draft2", &headers),
        "chained files /new/a/pages/1?mode=draft2"
    );
    assert_eq!(policy.routes["several-3"].class, Class::Core);
    assert_says(
        &ran.stderr,
        &["give those that matter with --set NAME=VALUE: CART_URL, HOST, PAY_URL\n"],
    );
    assert_eq!(
        ran.stdout
            .matches("# To do: RewritePath changed the path")
            .count(),
        1
    );
}

#[tokio::test]
async fn header_filters_and_the_port_are_carried_over() {
    let (policy, ran) = import(&["rewrites.yml"], &[]).await;
    assert_says(
        &ran.stdout,
        &[
            "request_headers: { set: { x-api-key: replace-me, x-tier: edge }, remove: [cookie] }",
            r#"response_headers: { set: { strict-transport-security: "max-age=31536000" }, remove: [server] }"#,
        ],
    );
    assert_says(&ran.stderr, &["`content-length` frames the message"]);
    assert_eq!(policy.listen.0.to_string(), "0.0.0.0:8222");
    assert!(!ran.stderr.contains("WARNING"), "{}", ran.stderr);
}

#[tokio::test]
async fn authentication_and_tls_that_are_left_behind_are_said_loudly() {
    let routes = "server.port: 8443\nspring.cloud.gateway.routes: [{ id: a, uri: 'lb://a', predicates: [Path=/a] }]";
    for (line, warning) in [
        (
            "spring.security.user.password: hunter2",
            Some("WARNING: the source authenticates"),
        ),
        (
            "server.ssl.key-store-password: hunter2",
            Some("WARNING: the source serves TLS"),
        ),
        (
            "spring.cloud.gateway.default-filters: [AdminAuthFilter=hunter2]",
            Some("WARNING: the source authenticates"),
        ),
        ("server.ssl.enabled: false", None),
    ] {
        let ran = import_text("a.yml", format!("{routes}\n{line}")).await;
        let listen = printed(&ran).listen.0;
        assert_eq!(
            (listen.port(), listen.ip().is_loopback()),
            (8443, warning.is_some())
        );
        assert_says(&ran.stdout, warning.as_slice());
        assert_says(ran.stderr.lines().last().unwrap(), warning.as_slice());
        assert!(!format!("{ran:?}").contains("hunter2"), "{ran:?}");
    }
}

#[tokio::test]
async fn routes_kept_as_json_are_read_with_any_name_and_envelope() {
    let (policy, ran) = import(&["nacos-routes.json"], &[]).await;
    assert_fates(
        &policy,
        &[
            ("GET /shop/a", "shop shop.test-8081 /a"),
            ("POST /shop/a", "site site.test /shop/a"),
            ("GET /cart/7", "cart cart.test /v2/7"),
        ],
    );
    assert_says(&ran.stdout, &["set: { x-tier: edge }"]);
    let list = include_str!("../../fixtures/nacos-routes.json");
    let wrapped = import_text(
        "gateway-routes",
        format!("\u{feff}{{ \"routes\": {list} }}"),
    )
    .await;
    assert_eq!(printed(&wrapped), policy);
}

#[tokio::test]
async fn an_api_group_forwards_as_the_routes_that_it_lies_in() {
    let group = |name: &str, patterns: &[&str]| {
        let items = patterns
            .iter()
            .map(|it| serde_json::json!({ "pattern": it, "matchStrategy": 1 }));
        serde_json::json!([
            { "apiName": name, "predicateItems": items.collect::<Vec<_>>() },
            { "resource": name, "resourceMode": 1, "count": 5 },
        ])
    };
    let run = async |patterns: &[&str]| {
        let setup = Setup::new("")
            .file(
                "routes.json",
                include_str!("../../fixtures/nacos-routes.json"),
            )
            .file("groups.json", group("hot", patterns).to_string());
        setup
            .run(&["import", "groups.json", "routes.json", "--core", "shop"])
            .await
    };
    let ran = run(&["/shop/hot/**", "/cart/hot/**"]).await;
    let policy = printed(&ran);
    assert_fates(
        &policy,
        &[
            ("GET /shop/hot/1", "hot shop.test-8081 /hot/1"),
            ("GET /shop/cold/1", "shop shop.test-8081 /cold/1"),
            ("GET /cart/hot/1", "hot-2 cart.test /v2/hot/1"),
            ("POST /shop/hot/1", "hot-3 site.test /shop/hot/1"),
        ],
    );
    let (hot, shop) = (&policy.routes["hot"], &policy.routes["shop"]);
    assert!(hot.rate_limit.is_some() && hot.request_headers == shop.request_headers);
    assert!(policy.placeholders().is_empty());
    assert_says(&ran.stdout, &["takes requests from the core route `shop`"]);

    let whole = printed(&run(&["/cart/**"]).await);
    assert_fates(&whole, &[("GET /cart/1", "cart cart.test /v2/1")]);
    assert!(whole.routes["cart"].rate_limit.is_some() && whole.routes.len() == 3);
}

fn core(policy: &Policy) -> Vec<&str> {
    let core = policy
        .routes
        .iter()
        .filter(|(_, route)| route.class == Class::Core);
    core.map(|(name, _)| name.as_str()).collect()
}

#[tokio::test]
async fn openapi_operations_become_routes_under_the_base_path() {
    let options = ["--core", "payments", "--core", "placeOrder"];
    let (policy, ran) = import(&["openapi.yaml"], &options).await;
    assert_fates(
        &policy,
        &[
            (
                "POST /api/v2/orders/7:pay",
                "pay eu.shop.test /api/v2/orders/7:pay",
            ),
            (
                "GET /api/v2/orders/7",
                "getOrder eu.shop.test /api/v2/orders/7",
            ),
            (
                "DELETE /api/v2/orders/7",
                "DELETE /orders/{order.id} eu.shop.test /api/v2/orders/7",
            ),
            (
                "POST /api/v2/refunds",
                "refund eu.shop.test /api/v2/refunds",
            ),
            (
                "GET /static/files/a.pdf",
                "getFile Shop /static/files/a.pdf",
            ),
            ("GET /orders/7", "none"),
        ],
    );
    assert_eq!(core(&policy), ["pay", "placeOrder", "refund"]);
    assert!(!ran.stdout.contains("breakers") && !ran.stdout.contains("timeout"));
    assert_says(
        &ran.stderr,
        &["/elsewhere is a $ref that leads outside this file"],
    );

    let text = include_str!("../../fixtures/openapi.yaml");
    let json = serde_saphyr::from_str::<serde_json::Value>(text)
        .unwrap()
        .to_string();
    let setup = Setup::new("").file("api-docs", json);
    assert_eq!(
        printed(
            &setup
                .run(&[&["import", "api-docs"][..], &options].concat())
                .await
        ),
        policy
    );
    let misspelt = setup
        .run(&["import", "api-docs", "--core", "payment"])
        .await;
    assert_says(&misspelt.stderr, &["did you mean `payments`?"]);
}

#[tokio::test]
async fn swagger_2_is_read_and_a_spring_key_of_that_name_is_not() {
    let (policy, ran) = import(&["swagger.json"], &["--core", "PUT /items/{id}"]).await;
    assert_fates(
        &policy,
        &[
            ("GET /v1/items/7", "getItem stock.test-8443 /v1/items/7"),
            (
                "GET /v1/items/7/a/b",
                "deep stock.test-8443 /v1/items/7/a/b",
            ),
        ],
    );
    assert_eq!((core(&policy), policy.routes.len()), (vec!["getItem-2"], 3));
    assert_says(&ran.stdout, &["https://stock.test:8443"]);
    let spring =
        "swagger: { enabled: true }\nresilience4j.circuitbreaker.instances.a.slidingWindowSize: 5";
    assert!(
        printed(&import_text("a.yml", spring).await)
            .routes
            .contains_key("a")
    );
}

#[tokio::test]
async fn earlier_routes_keep_their_requests_on_a_later_routes_host() {
    let text = "
spring.cloud.gateway.routes:
  - { id: pay, uri: 'grayLb://bank', predicates: [Path=/pay/**], filters: [StripPrefix=1] }
  - { id: pay, uri: 'tcp://refunds', predicates: [Path=/refund] }
  - { id: site, uri: 'tcp://site', predicates: [Host=h] }
";
    let rules = r#"[{ "resource": "pay", "resourceMode": 0, "count": 5 }]"#;
    let setup = Setup::new("").file("a.yml", text).file("flow.json", rules);
    let limited = printed(&setup.run(&["import", "a.yml", "flow.json"]).await);
    let limit = &limited.routes["pay"].rate_limit;
    assert!(limit.is_some() && *limit == limited.routes["pay-3"].rate_limit);

    let policy = printed(&setup.run(&["import", "a.yml", "--core", "pay"]).await);
    assert_fates(
        &policy,
        &[
            ("POST /pay/7", "pay-3 bank /7"),
            ("POST /refund", "pay-2-2 unknown /refund"),
            ("GET /", "site unknown-2 /"),
        ],
    );
    assert_eq!(core(&policy), ["pay", "pay-2", "pay-2-2", "pay-3"]);
}

#[tokio::test]
async fn the_report_names_requests_that_would_go_elsewhere() {
    let text = "
spring.cloud.gateway:
  discovery.locator.enabled: true
  routes:
    - { id: canary, uri: 'lb://new', predicates: [Path=/api/**, 'Header=X-Canary, 1'] }
    - { id: cart, uri: 'lb://cart', predicates: [Path=/api/cart/**] }
    - { id: api, uri: 'lb://old', predicates: [Path=/api/**] }
";
    let report = import_text("a.yml", text).await.stderr;
    assert_says(
        &report,
        &[
            "the earlier route `canary` those of these requests that meet its conditions",
            "gives every registered service a route",
        ],
    );
    assert_eq!(report.matches("order: ").count(), 1, "{report}");
}

#[tokio::test]
async fn the_report_names_requests_that_two_patterns_share_in_part() {
    let text = "
spring.cloud.gateway.routes:
  - { id: maps, uri: 'lb://maps', predicates: ['Path=/{space}/{layer}/map'] }
  - { id: tiles, uri: 'lb://tiles', predicates: [Path=/tiles/**] }
  - { id: deeper, uri: 'lb://deeper', predicates: [Path=/a/b/map/c] }
  - { id: rest, uri: 'lb://rest', predicates: [Path=/**] }
";
    let report = import_text("a.yml", text).await.stderr;
    assert_says(
        &report,
        &["the earlier route `maps` the requests for /tiles/{layer}/map;"],
    );
    assert_eq!(report.matches("order: ").count(), 1, "{report}");
}

#[tokio::test]
async fn a_rewrite_is_called_exact_only_if_no_path_fares_differently() {
    let text = r"
spring.cloud.gateway.routes:
  - { id: a, uri: 'lb://a', predicates: [Path=/a/**], filters: ['RewritePath=/a/(?<r>.*), /x/$\{r}'] }
  - { id: b, uri: 'lb://b', predicates: [Path=/b/**], filters: ['RewritePath=/b/spec, /spec'] }
  - { id: c, uri: 'lb://c', predicates: [Path=/c/**], filters: ['RewritePath=/c(?<r>.*), /x$\{r}'] }
";
    assert_says(
        &import_text("a.yml", text).await.stderr,
        &[
            "approximated  the path filters, on /a/** -> rewrite: /x/**; the original sends a bare /a as /a\n",
            "strip_prefix: 1; the original also rewrites longer names, such as /b/spec.json\n",
            "exact         the path filters, on /c/** -> rewrite: /x/**\n",
        ],
    );
}

#[tokio::test]
async fn a_redirect_becomes_an_answer_of_the_gateway() {
    let text = "
spring.cloud.gateway.routes:
  - { id: home, uri: 'no://op', predicates: [Path=/], filters: ['RedirectTo=302, /web/'] }
";
    let ran = import_text("a.yml", text).await;
    assert!(printed(&ran).upstreams.is_empty());
    assert_says(
        &ran.stdout,
        &["respond: { status: 302, headers: { location: /web/ } }"],
    );
    for url in [
        "https://a:hunter2@b/",
        "/?k=hunter2",
        "/#k=hunter2",
        "/;k=hunter2",
    ] {
        let ran = import_text("a.yml", &text.replace("/web/", url)).await;
        assert_says(&ran.stdout, &["# To do: RedirectTo may have kept requests"]);
        assert!(!(ran.stdout + &ran.stderr).contains("hunter2"));
    }
}

#[tokio::test]
async fn what_the_old_gateway_did_besides_routing_is_accounted_for() {
    let text = "
server.compression.enabled: true
spring.cloud.gateway:
  forwarded.enabled: false
  routes: [{ id: a, uri: 'lb://a', predicates: [Path=/a], filters: [CaptchaFilter, SaveSession] }]
";
    let ran = import_text("a.yml", text).await;
    assert_says(
        &ran.stdout,
        &["# To do: the filter CaptchaFilter no longer runs"],
    );
    assert_eq!(ran.stdout.matches("# To do").count(), 1);
    assert_says(
        &ran.stderr,
        &[
            "server.compression: not imported",
            "gateway.forwarded: not imported",
        ],
    );
}

#[tokio::test]
async fn a_prefix_that_the_original_withholds_is_not_sent() {
    let text = "
spring.cloud.gateway:
  x-forwarded: { prefix-enabled: false, port-append: false }
  routes: [{ id: a, uri: 'lb://a', predicates: [Path=/a/**], filters: [StripPrefix=1] }]
";
    let ran = import_text("a.yml", text).await;
    assert_says(
        &ran.stdout,
        &["request_headers: { remove: [x-forwarded-prefix] }"],
    );
    assert_says(&ran.stderr, &["x-forwarded.port-append: not imported"]);
}

#[tokio::test]
async fn a_file_pasted_with_no_break_spaces_imports_as_a_clean_one() {
    let text =
        "server:\n  port: 8222\n  \n  # TLS\n  ssl: { bundle: a }\nspring.cloud.gateway.routes:
  - id: a\n    uri : lb://a\n    predicates:\n      - Path=/a, /b\n";
    let clean = import_text("a.yml", text).await;
    assert_eq!(printed(&clean).listen.0.to_string(), "127.0.0.1:8222");
    for (plain, odd) in [
        (" ", "\u{a0}"),
        (": ", ":\u{a0}"),
        ("  ", "\u{3000}\u{202f}"),
    ] {
        let pasted = import_text("a.yml", text.replace(plain, odd)).await;
        assert_eq!(pasted.stdout, clean.stdout, "{odd:?}: {}", pasted.stderr);
    }
}

#[tokio::test]
async fn prose_and_schemas_do_not_stop_an_openapi_import() {
    let text = "
openapi: 3.0.3
info:
  description: |
    \u{a0}Pasted from a letter,
    with its spaces.
paths:
  /pay:
    post:
      operationId: pay
      parameters: [{ name: sum, schema: { maximum: .inf } }]
      responses: { 200: { description: Paid } }
";
    let policy = printed(&import_text("api.yaml", text).await);
    assert_fates(&policy, &[("POST /pay", "pay api /pay")]);
}
