//! Mistakes in the edge's keys, `expect`, and placeholders.

use super::{check, explain};
use crate::support::{Gateway, Setup, eventually};

const SHOP: &str = r#"upstreams: { shop: { servers: "http://127.0.0.1:9" } }
expect:
  "POST /orders/7:pay": core
  "GET /orders/7": auxiliary
  "POST /?wc-ajax=checkout | cookie: a=1": core
  "GET https://shop.example/actuator/env": respond
routes:
  pay:
    match: { path: "/orders/{id}:pay", methods: POST }
    upstream: shop
    class: core
  checkout: { match: { path: /, query: { wc-ajax: checkout } }, upstream: shop, class: core }
  rest: { match: { path: /** }, upstream: shop, class: auxiliary }
  hidden:
    match: { path: /actuator/** }
    respond: { status: 404 }
"#;

#[tokio::test]
async fn a_bad_value_is_an_error_that_names_its_line() {
    assert_eq!(
        check(SHOP).await.stdout,
        "ok: core routes 2, auxiliary routes 1, upstreams 1, respond routes 1, expectations met 4\n"
    );
    let (core, status, top) = ("    class: core\n", "{ status: 404 }", "expect:\n");
    let on_pay = |line| (core, format!("{core}    {line}\n"));
    let on_top = |line| (top, format!("{line}\n{top}"));
    let instead = |from, to: &str| (from, to.to_owned());
    for ((from, to), place, words) in [
        (
            on_pay("max_body: big"),
            ":12: routes.pay.max_body",
            "not a size",
        ),
        (
            on_pay("request_headers: { set: { Content-Length: 1 } }"),
            ":12: routes.pay.request_headers.set",
            "frames the message",
        ),
        (
            on_pay("response_headers: { remove: [a, transfer-encoding] }"),
            ":12: routes.pay.response_headers.remove[1]",
            "frames the message",
        ),
        (
            on_pay("request_headers: { set: { a: 1 }, remove: A }"),
            ":12: routes.pay.request_headers.set.a",
            "in `remove` too",
        ),
        (
            on_pay("request_headers: { set: { a: \"1\\r\\nb: 2\" } }"),
            ":12: routes.pay.request_headers.set.a",
            "line breaks",
        ),
        (
            on_pay("request_headers: { add: { a: 1 } }"),
            ":12: routes.pay.request_headers.add",
            "unknown key",
        ),
        (
            on_pay("respond: {}"),
            ":11: routes.pay.class",
            "answers a route with `respond` itself",
        ),
        (
            on_pay("respnd: {}"),
            ":12: routes.pay.respnd",
            "did you mean `respond`",
        ),
        (
            on_pay("rewrite: /a/**/b"),
            ":12: routes.pay.rewrite",
            "does not end in `/**`",
        ),
        (
            on_pay("rewrite: /a/{order}.json"),
            ":12: routes.pay.rewrite",
            "`{order}`",
        ),
        (
            on_top("request_headers: { set: { host: a } }"),
            ":2: request_headers.set.host",
            "on the upstream",
        ),
        (
            on_top("response_headers: { remove: corelane-reason }"),
            ":2: response_headers.remove",
            "the gateway's own",
        ),
        (
            on_top("proxy_protocol: true"),
            ":2: proxy_protocol",
            "`trusted_proxies`",
        ),
        (
            on_top("proxy_protocol: v2"),
            ":2: proxy_protocol",
            "true or false",
        ),
        (
            on_top("redirect_http: 127.0.0.1:80"),
            ":2: redirect_http",
            "needs `tls`",
        ),
        (
            on_top("redirect_http: 80"),
            ":2: redirect_http",
            "not an address and port",
        ),
        (on_top("tls: []"), ":2: tls", "at least one"),
        (
            on_top("tls:\n  - { cert: a, key: a }\n  - { cert: a }"),
            ":4: tls[1]",
            "`key` is missing",
        ),
        (
            on_top("tls: { cert: a, key: a }\nlisten: 0.0.0.0:443\nredirect_http: 0.0.0.0:443"),
            ":4: redirect_http",
            "must differ",
        ),
        (
            instead(status, "{ status: 99 }"),
            ":16: routes.hidden.respond.status",
            "200 to 599",
        ),
        (
            instead(status, "{ status: 302 }"),
            ":16: routes.hidden.respond.status",
            "location",
        ),
        (
            instead(status, "{ status: 204, body: a }"),
            ":16: routes.hidden.respond.body",
            "no body",
        ),
        (
            instead(status, "{ body: { a: 1 } }"),
            ":16: routes.hidden.respond.body",
            "single quotes",
        ),
        (
            instead(status, "{ headers: { content-length: 1 } }"),
            ":16: routes.hidden.respond.headers",
            "frames",
        ),
        (
            instead("/actuator/** }", "/** }"),
            ":15: routes.hidden.match",
            "ties with the route `rest`",
        ),
        (
            instead("{id}:pay\",", "{id}{verb}\","),
            ":9: routes.pay.match.path",
            "text between",
        ),
        (
            instead("{id}:pay\",", "*:pay\","),
            ":9: routes.pay.match.path",
            "`{name}.pdf`",
        ),
        (
            instead("{id}:pay\",", "{id:[0-9]+}\","),
            ":9: routes.pay.match.path",
            "no regular expression",
        ),
        (
            instead("query: { wc-ajax:", "cookies: { a=b:"),
            ":12: routes.checkout.match.cookies",
            "not a cookie's name",
        ),
        (
            instead("GET /orders/7\": auxiliary", "GET /orders/7\": aux"),
            ":4: expect.GET /orders/7",
            "`auxiliary`",
        ),
        (
            instead("GET /orders/7\": auxiliary", "GET /orders/7\": 1"),
            ":4: expect.GET /orders/7",
            "not a number",
        ),
        (
            instead("GET /orders/7", "/orders/7"),
            ":4: expect./orders/7",
            "a method and a path",
        ),
        (
            instead("GET /orders/7", "GET /orders/{id}"),
            ":4: expect.GET /orders/{id}",
            "one real request",
        ),
        (
            instead("GET /orders/7", "GET /a/../b"),
            ":4: expect.GET /a/../b",
            "gets 400",
        ),
        (
            instead("127.0.0.1:9", "a.replace-me.invalid"),
            ":1: upstreams.shop.servers",
            "is a placeholder",
        ),
        (
            instead("/actuator/** }", "[/actuator/**, /replace-me/**] }"),
            ":15: routes.hidden.match.path",
            "is a placeholder",
        ),
        (
            on_pay("request_headers: { set: { a: replace-me } }"),
            ":12: routes.pay.request_headers.set.a",
            "is a placeholder",
        ),
    ] {
        let setup = Setup::new(&SHOP.replacen(from, &to, 1)).without_env("CORELANE__LISTEN");
        let ran = setup.run(&["check", "policy.yaml"]).await;
        let said =
            ran.stderr.contains(&format!("policy.yaml{place}")) && ran.stderr.contains(words);
        assert!(ran.code == 1 && said, "{to}: {ran:?}");
    }
}

#[tokio::test]
async fn a_new_route_that_takes_a_payment_fails_a_check_a_start_and_a_reload() {
    let gateway = Gateway::start(SHOP).await;
    for (route, expected) in [
        (
            "{ match: { path: '/orders/7:pay' }, upstream: shop, class: auxiliary }",
            "the auxiliary route `new` takes it",
        ),
        (
            "{ match: { path: /orders/**, host: '*.shop.example' }, upstream: shop, class: auxiliary }",
            "on the host *.shop.example the auxiliary route `new` takes it",
        ),
        (
            "{ match: { path: '/orders/7:pay' }, respond: {} }",
            "the route `new` answers it with `respond`",
        ),
    ] {
        let policy = format!("{SHOP}  new: {route}\n");
        let expected =
            format!("policy.yaml:3: expect.POST /orders/7:pay: expected core, but {expected}");
        for command in ["check", "run"] {
            let ran = Setup::new(&policy).run(&[command, "policy.yaml"]).await;
            assert!(ran.code == 1 && ran.stderr.contains(&expected), "{ran:?}");
        }
        assert_eq!(explain(&policy, &["POST", "/orders/7:pay"]).await.code, 0);
        std::fs::write(gateway.setup.path("policy.yaml"), policy).unwrap();
        eventually("the reload is refused", async || {
            gateway.status().await["policy"]["error"]
                .to_string()
                .contains(&expected)
        })
        .await;
    }
    assert_eq!(gateway.status().await["policy"]["reloads"], 0);
    let unrouted = check(SHOP.replace("path: /** }", "path: /other }")).await;
    assert!(
        unrouted
            .stderr
            .contains("expected auxiliary, but no route matches it"),
        "{unrouted:?}"
    );
}

#[tokio::test]
async fn explain_knows_queries_edits_and_the_gateways_own_answers() {
    let policy =
        format!("request_headers: {{ set: {{ x-token: hunter2 }}, remove: cookie }}\n{SHOP}");
    let checkout = explain(&policy, &["POST", "/?wc-ajax=checkout"])
        .await
        .stdout;
    assert!(
        checkout.starts_with("route             checkout"),
        "{checkout}"
    );
    assert!(
        checkout.ends_with("request headers   set x-token, remove cookie\n"),
        "{checkout}"
    );
    assert_eq!(
        explain(&policy, &["GET", "/actuator"]).await.stdout,
        "route             hidden (matches /actuator/**)\nanswer            404 Not Found, from the gateway; never shed\n"
    );
}

#[tokio::test]
async fn a_running_gateway_matches_on_the_query() {
    let gateway = Gateway::start(
        &SHOP
            .replace(
                "{ path: /actuator/** }",
                "{ path: [/actuator/**, /a], query: { b: c* } }",
            )
            .replace("/env\"", "/env?b=c\""),
    )
    .await;
    assert_eq!(gateway.get("/a?b=cd").await.status(), 404);
}

#[tokio::test]
async fn placeholders_stop_a_gateway_but_not_the_commands_that_study_a_policy() {
    let setup = Setup::new(&SHOP.replace("127.0.0.1:9", "replace-me.invalid")).file(
        "calls.csv",
        "start_ms,route,duration_ms,status\n0,pay,5,200\n",
    );
    for (args, code) in [
        (&["check", "policy.yaml"][..], 1),
        (&["run", "policy.yaml"], 1),
        (&["explain", "policy.yaml", "GET", "/"], 0),
        (&["replay", "policy.yaml", "calls.csv"], 0),
        (&["tune", "policy.yaml", "calls.csv"], 0),
    ] {
        assert_eq!(setup.run(args).await.code, code, "{args:?}");
    }
}

#[tokio::test]
async fn the_worked_shop_in_the_manual_passes_a_strict_check() {
    let page = include_str!("../../../docs/classifying.md");
    let blocks = page
        .split("```yaml\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next());
    let policy = blocks.max_by_key(|block| block.len()).unwrap();
    let ran = Setup::new(policy)
        .run(&["check", "--strict", "policy.yaml"])
        .await;
    assert!(
        ran.code == 0 && ran.stdout.contains("expectations met"),
        "{ran:?}"
    );
}
