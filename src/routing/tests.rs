use figment::Figment;

use super::*;
use crate::policy::Source;

fn policy(routes: &[(&str, &str)]) -> Policy {
    let routes = routes
        .iter()
        .map(|(name, keys)| format!("  {name}: {{ upstream: shop, class: core, {keys} }}\n"));
    let text = format!(
        "upstreams: {{ shop: {{ servers: [\"http://127.0.0.1:1\"] }} }}\nroutes:\n{}",
        routes.collect::<String>()
    );
    Source::new("test.yaml", text)
        .policy_with(&Figment::new())
        .unwrap()
}

fn route<'a>(policy: &'a Policy, request: &str, headers: &[(&'static str, &str)]) -> &'a str {
    let [method, host, path] = request.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{request}");
    };
    let headers = headers
        .iter()
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    match Router::new(policy).find(&method.parse().unwrap(), host, path, &headers.collect()) {
        Ok(Some(found)) => policy.routes.keys().nth(found.route).unwrap(),
        Ok(None) => "none",
        Err(DotSegment) => "dots",
    }
}

#[test]
fn the_most_specific_route_wins() {
    let policy = policy(&[
        ("all", "match: { path: /** }"),
        ("users", "match: { path: /users/** }"),
        ("user", r#"match: { path: "/users/{id}" }"#),
        ("me", "match: { path: /users/me }"),
        ("edit", "match: { path: /users/me, methods: [put] }"),
        ("beta", "match: { path: /users/me, headers: { X-Beta: 1 } }"),
        ("orders", r#"match: { path: "/users/{id}/orders" }"#),
        (
            "tenant",
            r#"match: { path: /t/**, host: "*.shop.example" }"#,
        ),
        ("admin", "match: { path: /**, host: Admin.shop.example }"),
    ]);
    for (request, expected) in [
        ("GET h /", "all"),
        ("GET h /users", "users"),
        ("GET h /usersx", "all"),
        ("GET h /users/7", "user"),
        ("GET h /users/7/", "user"),
        ("GET h /users/7/x", "users"),
        ("GET h /users/me", "me"),
        ("PUT h /users/me", "edit"),
        ("GET h /users/me/orders", "orders"),
        ("GET a.b.shop.example /t", "tenant"),
        ("GET shop.example /t", "all"),
        ("GET a.shop.example /users/7", "user"),
        ("GET ADMIN.shop.example.:8443 /t", "admin"),
        ("GET [::1] /t", "all"),
    ] {
        assert_eq!(route(&policy, request, &[]), expected, "{request}");
    }
    assert_eq!(
        route(&policy, "GET h /users/me", &[("x-beta", "1")]),
        "beta"
    );
    assert_eq!(route(&policy, "GET h /users/me", &[("x-beta", "2")]), "me");
}

#[test]
fn paths_match_as_a_backend_reads_them() {
    let policy = policy(&[
        ("pay", "match: { path: /pay/** }"),
        ("zh", "match: { path: /支付 }"),
    ]);
    let check = |paths: &[&str], expected| {
        for path in paths {
            assert_eq!(
                route(&policy, &format!("GET h {path}"), &[]),
                expected,
                "{path}"
            );
        }
    };
    check(
        &[
            "/%70ay", "//pay", "/pay;v=1", "/;a/pay", "/pay/a.b", "/pay/...", "/pay/..a",
        ],
        "pay",
    );
    check(&["/%E6%94%AF%e4%bb%98"], "zh");
    check(&["/pay%2Fx", "/Pay", "/pay%3Bv"], "none");
    check(
        &[
            "/pay/..",
            "/pay/./x",
            "/pay/%2e%2E/x",
            "/pay/.%2e",
            "/pay/..;/x",
            "/pay/..%2Fx",
        ],
        "dots",
    );
    check(
        &["/pay/..%5Cx", "/pay/x%2F..", "/pay/..\\x", "/pay/..%3B/x"],
        "dots",
    );
}

#[test]
fn rewriting_keeps_the_bytes_that_it_does_not_replace() {
    for (keys, target, expected) in [
        ("match: { path: /api/** }", "//%61pi/a?x", "//%61pi/a?x"),
        (
            "match: { path: /api/** }, strip_prefix: /api",
            "//%61pi;v/a%2Fb//c/?x=%20",
            "/a%2Fb//c/?x=%20",
        ),
        (
            "match: { path: /api/** }, strip_prefix: /api",
            "/api?x",
            "/?x",
        ),
        (
            "match: { path: /api/** }, strip_prefix: 2",
            "/api/v1/a",
            "/a",
        ),
        ("match: { path: /api/** }, strip_prefix: 2", "/api", "/"),
        (
            "match: { path: /a/** }, rewrite: /新/**",
            "/a/b/",
            "/%E6%96%B0/b/",
        ),
        (
            r#"match: { path: "/u/{id}/**" }, rewrite: "/v2/{id}/x/**""#,
            "/u/a%20b/c?q",
            "/v2/a%20b/x/c?q",
        ),
        ("match: { path: /a/** }, rewrite: /b/", "/a/c", "/b/"),
    ] {
        let route = &policy(&[("r", keys)]).routes["r"];
        let rewritten = forwarded(
            route,
            None,
            &route.matches.path[0],
            &target.parse().unwrap(),
        );
        assert_eq!(rewritten.unwrap(), expected, "{keys}");
    }
}

#[test]
fn a_part_of_a_segment_can_be_a_wildcard() {
    let policy = policy(&[
        ("order", r#"match: { path: "/orders/{id}" }"#),
        ("pay", r#"match: { path: "/orders/{id}:pay" }"#),
        ("verb", r#"match: { path: "/orders/{id}:{verb}" }"#),
        ("all", r#"match: { path: "/orders/all:pay" }"#),
        ("pdf", r#"match: { path: "/files/{id}.pdf", methods: GET }"#),
        ("files", "match: { path: /files/** }"),
        ("items", r#"match: { path: "/v{n}/items/**" }"#),
    ]);
    for (request, expected) in [
        ("POST h /orders/7:pay", "pay"),
        ("POST h /orders/7%3Apay;v=1/?a=b", "pay"),
        ("POST h /orders/a:b:pay", "pay"),
        ("POST h /orders/7:cancel", "verb"),
        ("POST h /orders/7:payx", "verb"),
        ("POST h /orders/all:pay", "all"),
        ("POST h /orders/:pay", "order"),
        ("POST h /orders/7:", "order"),
        ("POST h /orders/7;x=:pay", "order"),
        ("POST h /orders/7?x=:pay", "order"),
        ("GET h /files/a.b.pdf", "pdf"),
        ("PUT h /files/a.pdf", "files"),
        ("GET h /files/.pdf", "files"),
        ("GET h /files/a.pdf/x", "files"),
        ("GET h /v2/items/9", "items"),
        ("GET h /v/items/9", "none"),
    ] {
        assert_eq!(route(&policy, request, &[]), expected, "{request}");
    }
}

#[test]
fn queries_cookies_and_the_starts_of_values_choose_routes() {
    let policy = policy(&[
        ("page", "match: { path: / }"),
        ("ajax", "match: { path: /, query: { wc-ajax: '*' } }"),
        (
            "checkout",
            "match: { path: /, query: { wc-ajax: checkout } }",
        ),
        (
            "search",
            "match: { path: /s, query: { q: 红 茶*, page: 1 } }",
        ),
        ("canary", "match: { path: /, cookies: { canary: always } }"),
        ("any", "match: { path: /, headers: { authorization: '*' } }"),
        (
            "bearer",
            "match: { path: /, headers: { authorization: Bearer * } }",
        ),
        (
            "basic",
            "match: { path: /, headers: { authorization: Basic * } }",
        ),
        (
            "robot",
            "match: { path: /, headers: { authorization: Bearer r2 } }",
        ),
    ]);
    let canary = ("cookie", "a=1; canary=always");
    for (target, headers, expected) in [
        ("/?wc-ajax=checkout", &[][..], "checkout"),
        ("/?a=1&wc%2Dajax=%63heckout", &[canary], "checkout"),
        ("/?wc-ajax=checkouts", &[], "ajax"),
        ("/?wc-ajax", &[], "ajax"),
        ("/?xwc-ajax=checkout&a=wc-ajax=checkout", &[], "page"),
        ("/s?page=1&q=%E7%BA%A2+%E8%8C%B6x", &[], "search"),
        ("/s?page=10&q=%E7%BA%A2+%E8%8C%B6x", &[], "none"),
        ("/", &[canary], "canary"),
        ("/", &[("cookie", "canary=\"always\"")], "canary"),
        ("/", &[("cookie", "xcanary=always; canary2=always")], "page"),
        ("/", &[("authorization", "Bearer abc"), canary], "bearer"),
        ("/", &[("authorization", "Bearer r2")], "robot"),
        ("/", &[("authorization", "Basic abc")], "basic"),
        ("/", &[("authorization", "Bearerabc")], "any"),
    ] {
        let request = format!("GET h {target}");
        assert_eq!(
            route(&policy, &request, headers),
            expected,
            "{target} {headers:?}"
        );
    }
}

#[test]
fn a_rewrite_can_use_a_part_of_a_segment_but_not_climb_with_it() {
    for (path, rewrite, target, expected) in [
        (
            "/o/{id}:pay",
            "/pay/{id}",
            "/o/a%2Fb:pay?x",
            Some("/pay/a%2Fb?x"),
        ),
        ("/o/{id}", "/o/{id}.json", "/o/7;v=1", Some("/o/7.json")),
        ("/{a}.{b}", "/{b}/{a}", "/x.tar.gz", Some("/gz/x.tar")),
        ("/d/**", "/**/**/spec", "/d/a/", Some("/a/a/spec")),
        ("/f/{id}.pdf", "/store/{id}/raw", "/f/...pdf", None),
        ("/f/{id}.pdf", "/store/{id}/raw", "/f/a%2F...pdf", None),
    ] {
        let keys = format!("match: {{ path: {path:?} }}, rewrite: {rewrite:?}");
        let route = &policy(&[("r", &keys)]).routes["r"];
        let sent = forwarded(
            route,
            None,
            &route.matches.path[0],
            &target.parse().unwrap(),
        );
        assert_eq!(
            sent.ok().as_ref().map(http::uri::PathAndQuery::as_str),
            expected,
            "{target}"
        );
    }
}

#[test]
fn an_escaped_slash_does_not_get_past_a_route_that_hides() {
    let text = r#"
upstreams: { shop: { servers: ["http://127.0.0.1:1"] } }
routes:
  app: { match: { path: /app/** }, upstream: shop, class: core }
  file: { match: { path: "/files/{name}" }, upstream: shop, class: core }
  admin: { match: { path: /app/admin/** }, respond: { status: 404 } }
  rest: { match: { path: /** }, respond: { status: 404 } }
"#;
    let policy = Source::new("test.yaml", text).policy_with(&Figment::new());
    let policy = policy.unwrap();
    for (path, expected) in [
        ("/app/admin%2Fusers", "admin"),
        ("/app/%5cadmin\\users", "admin"),
        ("/app/a%2Fadmin", "app"),
        ("/files/a%2Fb", "file"),
    ] {
        let found = Router::new(&policy).find(&Method::GET, "h", path, &HeaderMap::new());
        let name = policy.matches().nth(found.unwrap().unwrap().route);
        assert_eq!(name.unwrap().0, expected, "{path}");
    }
}
