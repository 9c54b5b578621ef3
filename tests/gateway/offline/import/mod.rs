mod decisions;

use std::fmt::Write;

use corelane::policy::{Class, Policy};

use super::{assert_says, printed};
use crate::support::{Ran, Setup};

/// Imports fixtures, and checks that the result holds none of their secrets, and passes `check`
/// once its placeholders are filled in.
pub(super) async fn import(fixtures: &[&str], options: &[&str]) -> (Policy, Ran) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
    let setup = fixtures.iter().fold(Setup::new(""), |setup, name| {
        setup.file(name, std::fs::read(format!("{folder}/{name}")).unwrap())
    });
    let ran = setup.run(&[&["import"], fixtures, options].concat()).await;
    let policy = printed(&ran);
    let setup = setup.file("policy.yaml", ran.stdout.replace("replace-me", "filled"));
    assert_eq!(setup.run(&["check", "policy.yaml"]).await.code, 0);
    assert!(!format!("{ran:?}").contains("hunter2"), "{ran:?}");
    (policy, ran)
}

pub(super) async fn import_text(name: &str, text: impl AsRef<[u8]>) -> Ran {
    Setup::new("").file(name, text).run(&["import", name]).await
}

fn breakers(policy: &Policy, route: &str) -> Vec<String> {
    let breakers = policy.routes[route].effective_breakers();
    breakers.iter().map(ToString::to_string).collect()
}

#[tokio::test]
async fn resilience4j_instances_inherit_as_the_library_does() {
    let (policy, ran) = import(&["shop.yml"], &[]).await;
    for (route, expected) in [
        (
            "coupons",
            "{ window: 12 calls, min_calls: 6, error_ratio: 40%, slow_call: 750ms, slow_ratio: 100%, open_for: 4s, open_inclusive: true, backoff: 2, max_open_for: 20s, probes: 10, min_probes: 6 }",
        ),
        (
            "stock",
            "{ window: 8s, step: 1s, min_calls: 100, error_ratio: 50%, slow_call: 60s, slow_ratio: 100%, open_for: 60s, open_inclusive: true, probes: 2 }",
        ),
        (
            "search",
            "{ window: 30 calls, min_calls: 30, error_ratio: 35.5%, slow_call: 60s, slow_ratio: 100%, open_for: 60s, open_inclusive: true, probes: 10 }",
        ),
        (
            "ledger.v2",
            "{ window: 12 calls, min_calls: 6, error_ratio: 50%, slow_call: 60s, slow_ratio: 100%, open_for: 9s, open_inclusive: true, probes: 10, min_probes: 6 }",
        ),
    ] {
        assert_eq!(breakers(&policy, route), [expected], "{route}");
    }
    assert_says(
        &ran.stdout,
        &[
            "timeout: 1500ms",
            "failure: { statuses: [429, 5xx] }",
            "bulkhead: { max_in_flight: 7, queue: 1000, max_wait: 20ms }",
            "bulkhead: { max_in_flight: 4, queue: 9, max_wait: 2m }",
            "rate_limit: { rate: 5/250ms }",
        ],
    );
    assert!(policy.routes["search"].bulkhead.is_none());
    assert_says(
        &ran.stderr,
        &[
            "slowCallRateTreshold: unknown key",
            "did you mean `slowCallRateThreshold`?",
            "dropped       resilience4j.retry",
            "registerHealthIndicator: no effect",
            "--set NAME=VALUE: WINDOW",
            "rules that apply only with the profile `sale & !test`",
            "routes.coupons.match.path: /replace-me/coupons/**",
            "every route may be shed",
        ],
    );
}

#[tokio::test]
async fn profiles_variables_and_core_routes_come_from_the_command_line() {
    let options = [
        "--profile",
        "sale",
        "--set",
        "WINDOW=50",
        "--core",
        "coupons",
    ];
    let (policy, ran) = import(&["shop.yml"], &options).await;
    assert_says(
        &breakers(&policy, "coupons")[0],
        &["50 calls", "error_ratio: 70%"],
    );
    let coupons = &policy.routes["coupons"];
    assert_eq!((coupons.class, coupons.bulkhead), (Class::Core, None));
    assert_says(
        &ran.stderr,
        &[
            "the bulkhead above: a core route",
            "Every other route may be shed",
        ],
    );
}

#[tokio::test]
async fn a_profile_s_file_overrides_the_main_one_only_when_it_is_active() {
    let size = |size| format!("resilience4j.circuitbreaker.instances.a.slidingWindowSize: {size}");
    let setup =
        (Setup::new("").file("application.yml", size(11))).file("application-sale.yml", size(22));
    for (args, window) in [
        (&["application-sale.yml", "application.yml"][..], "11 calls"),
        (
            &[
                "application-sale.yml",
                "application.yml",
                "--profile",
                "sale",
            ],
            "22 calls",
        ),
        (&["application-sale.yml"], "22 calls"),
    ] {
        let ran = setup.run(&[&["import"], args].concat()).await;
        assert_says(&breakers(&printed(&ran), "a")[0], &[window]);
    }
}

#[tokio::test]
async fn a_default_config_alone_becomes_an_unattached_route() {
    let (policy, ran) = import(&["defaults.properties"], &[]).await;
    assert_eq!(
        breakers(&policy, "default"),
        [
            "{ window: 14 calls, min_calls: 7, error_ratio: 50%, open_for: 2500ms, open_inclusive: true, probes: 10, min_probes: 7 }"
        ]
    );
    assert_says(&ran.stdout, &["timeout: 4s", "statuses: [503]"]);
    assert_says(&ran.stderr, &["unattached"]);
    let (_, ran) = import(&["defaults.properties"], &["--profile", "sale"]).await;
    assert_says(&ran.stdout, &["timeout: 2s"]);
}

#[tokio::test]
async fn gateway_routes_keep_their_predicates_and_are_never_widened() {
    let (policy, ran) = import(&["gateway.yml"], &["--core", "spare"]).await;
    assert_says(
        &ran.stdout,
        &[
            r#"match: { path: [/api/basket/**, "/api/cart/{id}"], methods: [GET, POST], host: [shop.test, "*.shop.test"], headers: { x-channel: app } }"#,
            r#"{ servers: ["http://basket.test:8081"], host: "basket.test:8081", connect_timeout: 700ms }"#,
            "strip_prefix: 1\n    request_headers: { set: { authorization: replace-me } }\n    timeout: 3s\n    failure: { statuses: [500, 502] }",
            "upstream: { name: spare.test, path: /spare/basket }",
            "headers: { x-api-key: replace-me }",
            "timeout: 1s\n    failure: { statuses: [] }",
            "upstream: { name: fallbacks, path: /sorry }",
            "path: /**, query: { beta: replace-me }",
            "request_headers: { set: { authorization: replace-me } }",
            "path: /replace-me/later/**",
        ],
    );
    assert_says(
        &breakers(&policy, "basket")[0],
        &["window: 40 calls, min_calls: 20"],
    );
    assert_eq!(policy.routes.len(), 5);
    assert_says(
        &ran.stderr,
        &[
            "AddRequestHeader authorization",
            "predicate After",
            "the path in uri",
        ],
    );
}

#[tokio::test]
async fn degrade_rules_become_strict_tumbling_breakers() {
    let (policy, ran) = import(&["degrade.json"], &[]).await;
    assert_eq!(
        breakers(&policy, "/quotes/{id}"),
        [
            "{ window: 2500ms, step: 2500ms, min_calls: 9, slow_call: 250ms, slow_ratio: 30%, strict: true, open_for: 7s, probes: 1 }",
            "{ window: 1s, step: 1s, min_calls: 5, error_count: 3, strict: true, open_for: 2s, probes: 1 }",
        ]
    );
    assert_says(
        &breakers(&policy, "GET:http://rates.test/today")[0],
        &["error_ratio: 7%, strict"],
    );
    assert_says(
        &breakers(&policy, "allSlow")[0],
        &["slow_ratio: 100%, open_for"],
    );
    assert_eq!(policy.routes.len(), 3);
    assert_says(&ran.stdout, &["match: { path: /today, methods: [GET] }"]);
    assert_says(
        &ran.stderr,
        &[
            "did you mean `minRequestAmount`?",
            "rule 5: timeWindow must be 1 or more",
        ],
    );
}

#[tokio::test]
async fn flow_and_system_rules_become_limits_unless_they_are_narrower_than_a_route() {
    let (policy, ran) = import(&["limits.json"], &["--cores", "4"]).await;
    assert_says(
        &ran.stdout,
        &[
            "bulkhead: { max_in_flight: 6 }\n    rate_limit: { rate: 120/s }",
            "match: { path: [/brands, /items/**] }",
            "rate_limit: { rate: 30/10s, burst: 35, per: { header: X-Tenant } }",
            "system: { rps: 700, in_flight: 200, load: 1.5, cpu: 85% }",
        ],
    );
    assert_eq!(policy.routes["report"].rate_limit, None);
    assert_eq!(policy.routes["login"].rate_limit, None);
    assert_says(
        &ran.stderr,
        &[
            "only the caller `batch`",
            "match its pattern",
            "it blocks the requests",
            "/v[0-9]+/x",
        ],
    );
}

#[tokio::test]
async fn the_oldest_spelling_is_read_as_its_version_read_it() {
    let old = "circuitbreaker.backends.a: { ringBufferSizeInClosedState: 6, ringBufferSizeInHalfOpenState: 2, waitInterval: 700 }";
    assert_eq!(
        breakers(&printed(&import_text("old.yml", old).await), "a"),
        [
            "{ window: 6 calls, min_calls: 6, error_ratio: 50%, open_for: 700ms, open_inclusive: true, probes: 2 }"
        ]
    );
}

#[tokio::test]
async fn what_the_original_would_not_start_with_is_an_error_that_names_the_cause() {
    let breaker = |body| format!("resilience4j.circuitbreaker: {body}");
    for (name, text, cause) in [
        ("a.yml", "server.port: 1".into(), "nothing to import"),
        ("a.json", "[]".into(), "nothing to import"),
        ("a.json", "[{".into(), "a.json: not valid JSON"),
        ("a.json", "[".repeat(100_000), "nested more than"),
        (
            "a.yml",
            "password: hunter2\n\tb: [".into(),
            "a.yml: not valid YAML",
        ),
        (
            "a.yml",
            "password: *hunter2".into(),
            "a.yml: not valid YAML",
        ),
        (
            "a.yml",
            "password: !hunter2!x y".into(),
            "a.yml: not valid YAML",
        ),
        (
            "a.yml",
            breaker("{ instances.a.waitDurationInOpenState: 1.5s }"),
            "`1.5s`",
        ),
        (
            "a.yml",
            breaker("{ instances.a.failureRateThreshold: 0.5 }"),
            "from 1 to 100",
        ),
        (
            "a.yml",
            breaker("{ instances.a.baseConfig: b }"),
            "unknown config `b`",
        ),
        (
            "a.yml",
            breaker("{ instances.a.baseConfig: b, configs.b.baseConfig: b }"),
            "circle",
        ),
    ] {
        let ran = import_text(name, text).await;
        assert_eq!((ran.code, ran.stdout.as_str()), (1, ""), "{cause}");
        assert_says(&ran.stderr, &[cause]);
        assert!(!ran.stderr.contains("hunter2"), "{}", ran.stderr);
    }
}

#[tokio::test]
async fn odd_names_stay_text_and_routes_that_would_tie_still_pass_check() {
    let names = [
        "null",
        "12",
        "a: b # c",
        "x\n\u{1b}[2J",
        "下单",
        "退款",
        "/same/{a}",
        "/same/{b}",
    ];
    let rules =
        names.map(|name| serde_json::json!({ "resource": name, "count": 9, "timeWindow": 1 }));
    let ran = import_text("rules.json", serde_json::to_vec(&rules).unwrap()).await;
    let policy = printed(&ran);
    assert_eq!(policy.routes.len(), names.len());
    assert!(policy.routes.contains_key("a: b # c") && policy.routes.contains_key("下单"));
    assert!(!ran.stderr.contains('\u{1b}') && !ran.stdout.contains('\u{1b}'));
}

#[tokio::test]
async fn an_address_that_cannot_be_read_safely_becomes_a_placeholder() {
    for uri in [
        "http://hunter2:12/34@a.test",
        "http://a\"b",
        "http://${HOST}",
        "lb://u:hunter2/@a",
    ] {
        let ran = import_text(
            "a.yml",
            format!("spring.cloud.gateway.routes: [{{ uri: '{uri}' }}]"),
        )
        .await;
        assert_eq!(printed(&ran).routes.len(), 1);
        assert_says(&ran.stdout, &["replace-me.invalid"]);
        assert!(!format!("{ran:?}").contains("hunter2"), "{ran:?}");
    }
}

#[tokio::test]
async fn loosely_written_gateway_routes_are_not_widened_and_lose_nothing_silently() {
    let text = "
spring.cloud.circuitbreaker.resilience4j.enabled: false
spring.cloud.gateway.routes:
  - { id: lone, uri: 'lb://a', predicates: Path=/lone/**, filters: StripPrefix=2 }
  - { id: misspelt, uri: 'lb://a', predicate: [Path=/b] }
  - id: guarded
    uri: lb://a
    predicates: ['Header=X-Api-Key-Id, hunter2', 'Header=X-Jwt, hunter2']
    filters: [JwtCheck, { name: StripPrefix, args: { part: 2 } }, { name: Retry, arg: 1 }]
";
    let ran = import_text("a.yml", text).await;
    assert_says(
        &ran.stdout,
        &[
            "path: /lone/**",
            "strip_prefix: 2",
            "/replace-me/misspelt/**",
        ],
    );
    assert_says(
        &ran.stderr,
        &[
            "spring.cloud.circuitbreaker.resilience4j.enabled: not imported",
            "JwtCheck may have kept requests from the upstream",
            "did you mean `parts`?",
            "did you mean `args`?",
        ],
    );
    assert!(!format!("{ran:?}").contains("hunter2"), "{ran:?}");
}
