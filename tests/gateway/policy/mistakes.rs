use super::*;

/// Replaces the first `from` in the clean policy, and expects each part of `message` in the error.
async fn rejects(from: &str, to: &str, message: &[&str]) {
    assert!(CLEAN.contains(from), "{from}");
    let Ran { code, stderr, .. } = check(CLEAN.replacen(from, to, 1)).await;
    assert!(
        code == 1 && message.iter().all(|part| stderr.contains(part)),
        "{to}: wanted {message:?}, got {stderr}"
    );
}

#[tokio::test]
async fn a_mistake_gives_the_file_line_key_and_a_suggestion() {
    for (from, to, message) in [
        (
            "timeout",
            "timout",
            [
                "policy.yaml:9: routes.pay.timout:",
                "did you mean `timeout`?",
            ],
        ),
        (
            "max_age",
            "maxAge",
            [":20: routes.推荐.fallback[0].cached.maxAge:", "`max_age`"],
        ),
        (
            "- defer",
            "- deffer",
            [":21: routes.推荐.fallback[1]", "`defer`"],
        ),
        ("3s", "3", [":9: routes.pay.timeout:", "`3s`"]),
        ("3s", "0s", [":9: routes.pay.timeout:", "above 0"]),
        ("3s", "", [":9: routes.pay.timeout:", "a duration"]),
        (
            "upstream: shop",
            "upstream: shpo",
            [":7: routes.pay.upstream:", "did you mean `shop`?"],
        ),
        (
            "    class: core\n",
            "",
            [":5: routes.pay:", "`class: core`"],
        ),
        (
            "class: core",
            "class: Core",
            [":8: routes.pay.class:", "did you mean `core`?"],
        ),
        (
            "POST",
            "PSOT",
            [":6: routes.pay.match.methods[0]:", "`POST`"],
        ),
        (
            "/pay/**",
            "pay/**",
            [":6: routes.pay.match.path:", "`/pay/**`"],
        ),
        ("/pay/**", "/pay*", [":6:", "`/**`"]),
        (
            "http://127",
            "127",
            [":3: upstreams.shop.servers[0]:", "`http://127.0.0.1:9`"],
        ),
        (
            "50,",
            "0,",
            [":17: routes.推荐.bulkhead.max_in_flight:", "above 0"],
        ),
        (
            "queue: 20, ",
            "",
            [":17: routes.推荐.bulkhead.max_wait:", "`queue`"],
        ),
        (
            "strip_prefix: /api",
            "strip_prefix: /v1",
            [":16:", "does not start with `/v1`"],
        ),
        (
            "strip_prefix: /api",
            "rewrite: /u/{name}",
            [":16:", "no segment called `{name}`"],
        ),
        (
            "disable: [\"off\"]",
            "disable: [pay]",
            [":23: levels[0].disable", "core route"],
        ),
    ] {
        rejects(from, to, &message).await;
    }
}

#[tokio::test]
async fn broken_yaml_gives_the_line_and_the_usual_cause() {
    rejects(
        "\"/api/users/{id}\"",
        "/api/users/{id}",
        &["policy.yaml:11:", "quote the path: \"/api/users/{id}\""],
    )
    .await;
    rejects(
        "path: /pay/**, methods: [POST] }",
        "path: /pay/{id}}",
        &[":6:", "quote the path: \"/pay/{id}\""],
    )
    .await;
    rejects(
        "host: shop.example",
        "host: *.example",
        &[":11:", "quote the wildcard"],
    )
    .await;
    rejects("    class: core", "\tclass: core", &[":8:", "spaces"]).await;
    rejects("  推荐:", "  pay:", &[":10:", "duplicate", "pay"]).await;
}

#[tokio::test]
async fn a_core_route_can_have_nothing_that_refuses_or_answers_for_it() {
    for key in [
        "fallback: [static: {}]",
        "bulkhead: { max_in_flight: 1 }",
        "rate_limit: { rate: 1/s }",
        "priority: high",
        "switch: a",
    ] {
        let place = format!(":9: routes.pay.{}:", key.split_once(':').unwrap().0);
        rejects("timeout: 3s", key, &[&place, "`priority: high`"]).await;
    }
}

#[tokio::test]
async fn routes_that_tie_are_an_error_and_routes_that_differ_are_not() {
    let with =
        |matches| format!("  other: {{ match: {matches}, upstream: shop, class: core }}\nlevels:");
    for tie in [
        "{ path: /pay/**, methods: [POST, PUT] }",
        r#"{ path: "/api/users/{x}/", host: shop.example, headers: { a: b } }"#,
    ] {
        rejects("levels:", &with(tie), &["ties with the route"]).await;
    }
    for apart in [
        "{ path: /pay/**, methods: PUT }",
        "{ path: /pay/** }",
        "{ path: /api/users/*, host: shop.example, headers: { x-beta: 2 } }",
    ] {
        assert_eq!(
            check(CLEAN.replace("levels:", &with(apart))).await.code,
            0,
            "{apart}"
        );
    }
}

#[tokio::test]
async fn a_file_that_is_no_policy_says_what_it_is() {
    let bomb = (1..12).fold("x-0: &a0 [1, 1]\n".to_owned(), |text, n| {
        format!(
            "{text}x-{n}: &a{n} [{}]\n",
            format!("*a{}, ", n - 1).repeat(9)
        )
    });
    for (contents, expected) in [
        (b"# nothing\n".to_vec(), "`upstreams` is missing"),
        (b"\xff\xfeu\0p\0".to_vec(), "UTF-8"),
        (vec![b'#'; 17 << 20], "at most 16"),
        (
            format!("a: {}", "[".repeat(100_000)).into(),
            "policy.yaml:1:",
        ),
        (bomb.into(), "policy.yaml:"),
    ] {
        let ran = check(contents).await;
        assert!(
            ran.code == 1 && ran.stderr.contains(expected),
            "{expected}: {ran:?}"
        );
    }
}

#[tokio::test]
async fn nothing_that_is_written_is_dropped_or_taken_for_something_else() {
    let both = "      - cached: { max_age: 10m }\n      - defer: {}";
    let undashed = both.replace("- ", "");
    for (from, to, message) in [
        ("- defer", "  defer", "`cached` and `defer` stand in one"),
        (both, &undashed, "`cached` and `defer` stand in one"),
        (
            "{ max_age: 10m }",
            "\n        max_age: 1m",
            "`max_age` stand in one",
        ),
        ("client_ip", "{ header: a, cookie: b }", "choose one of"),
        (
            "class: auxiliary",
            "class: 0",
            ":13: routes.推荐.class: write `core`",
        ),
        ("priority: low", "priority: 0", "not a number"),
        ("priority: low", "caller: 0", "not a number"),
        (
            "priority: low",
            "caller: { header: a, cookie: b }",
            "choose one of",
        ),
        (
            "class: core",
            "class: core\n    over_capacity: 1",
            "not a number",
        ),
        (
            "    servers",
            "    protocol: 1\n    servers",
            "`http1` or `http2`",
        ),
        ("defer: {}", "defer", "write it as `defer: {}`"),
        ("defer: {}", "static: { body: {\"a\": 1} }", "single quotes"),
        (
            "defer: {}",
            "static: { status: 204, body: x }",
            "has no body",
        ),
        (
            "defer: {}",
            "static: { headers: { upgrade: h2 } }",
            "sets `upgrade`",
        ),
        ("upstreams:", "workers:\u{a0}1\nupstreams:", "no-break"),
        (
            "upstreams:",
            "request_headers: { set:\u{a0}x }\nupstreams:",
            "no-break",
        ),
    ] {
        rejects(from, to, &[message]).await;
    }
}

#[tokio::test]
async fn a_route_that_can_never_match_is_warned_of() {
    let ran = check(CLEAN.replace("x-beta: 1", "Connection: close")).await;
    assert!(
        ran.stderr.contains("removes `connection` before"),
        "{ran:?}"
    );
}

#[tokio::test]
async fn a_state_folder_needs_a_name_and_a_tilde_is_the_home() {
    let unnamed = Setup::new(CLEAN).env("CORELANE__STATE_DIR", "");
    let ran = unnamed.run(&["check", "policy.yaml"]).await;
    assert!(ran.stderr.contains("name a folder"), "{ran:?}");
    let setup = Setup::new(CLEAN).env("CORELANE__STATE_DIR", "~/kept");
    let gateway = setup.start().await;
    assert!(gateway.setup.path("kept/lock").exists());
}

#[tokio::test]
async fn only_a_core_route_can_ask_for_a_queue() {
    let message = [":14: routes.推荐.over_capacity:", "is for core routes"];
    rejects("priority: low", "over_capacity: queue", &message).await;
    rejects("timeout: 3s", "over_capacity: queu", &["`queue`"]).await;
    let queued = CLEAN.replace("timeout: 3s", "over_capacity: queue");
    let explained = explain(&queued, &["POST", "/pay"]).await.stdout;
    assert!(explained.contains("core: queued while"), "{explained}");
}

#[tokio::test]
async fn an_error_that_quotes_the_file_cannot_drive_the_terminal() {
    for (from, to) in [
        ("3s", "[/a/{\x1b[2J"),
        ("3s", "\"\\e[2J\""),
        ("class: core", "class: \"\\e[2J\""),
    ] {
        let Ran { code, stderr, .. } = check(CLEAN.replacen(from, to, 1)).await;
        assert!(
            code == 1 && stderr.contains(r"\u{1b}") && !stderr.contains('\x1b'),
            "{stderr:?}"
        );
    }
}
