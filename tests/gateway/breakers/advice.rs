use crate::support::{Ran, Setup};

const FALLBACK: &str = "fallback: [{ static: {} }]";

async fn check(class: &str, keys: &str, strict: &[&str]) -> Ran {
    let policy = format!(
        "upstreams:
  shop: {{ servers: ['http://a.test', 'http://b.test'], depends_on: [orders-db] }}
  twin: {{ servers: ['http://B.test:80'] }}
  reader: {{ servers: ['http://c.test'], depends_on: [cache, orders-db] }}
  apart: {{ servers: ['http://b.test:81'], depends_on: [cache] }}
routes:
  tips: {{ match: {{ path: /** }}, upstream: shop, class: {class}, {keys} }}"
    );
    let args = [&["check", "policy.yaml"], strict].concat();
    Setup::new(&policy).run(&args).await
}

#[tokio::test]
async fn each_known_mistake_gets_one_warning_that_names_the_keys_to_change() {
    let guarded = |keys: &str| format!("{keys}, {FALLBACK}");
    for (keys, phrases) in [
        (
            guarded("breakers: [{ slow_call: 2s }]"),
            ["far above", "set `timeout` to about 4s"],
        ),
        (
            guarded("timeout: 1s, breakers: [{ slow_call: 2s }]"),
            ["never fire", "lower `slow_call`"],
        ),
        (
            guarded("breakers: [{ min_calls: 2 }]"),
            ["1 failed of 2", "`min_calls`"],
        ),
        (
            guarded("breakers: [{ error_ratio: 5% }]"),
            ["flap", "`error_ratio`"],
        ),
        (
            guarded("timeout: 2s, breakers: [{ slow_call: 1s, slow_ratio: 10% }]"),
            ["flap", "`slow_ratio`"],
        ),
        (
            guarded("breakers: [{ error_count: 2 }]"),
            ["flap", "`error_count`"],
        ),
        (
            "breakers: [{ open_for: 5s }]".into(),
            ["routes.tips.breakers", "add a `fallback`"],
        ),
        (
            "fallback: [{ upstream: { name: twin } }]".into(),
            ["server http://b.test", "`servers`"],
        ),
        (
            "fallback: [{ upstream: { name: reader } }]".into(),
            ["`orders-db`", "`depends_on`"],
        ),
        (
            "rate_limit: { rate: 5/s, scope: cluster }".into(),
            ["whole rate", "add `cluster`"],
        ),
    ] {
        let ran = check("auxiliary", &keys, &[]).await;
        assert_eq!(
            (ran.code, ran.stderr.lines().count()),
            (0, 1),
            "{keys}\n{}",
            ran.stderr
        );
        assert!(
            phrases.iter().all(|phrase| ran.stderr.contains(phrase)),
            "{}",
            ran.stderr
        );
        assert_eq!(check("auxiliary", &keys, &["--strict"]).await.code, 1);
    }
}

#[tokio::test]
async fn sound_policies_pass_strictly() {
    let usual = "timeout: 3s, breakers: [
      { window: 20 calls, min_calls: 10, error_ratio: 50%, slow_call: 2s, slow_ratio: 80%, open_for: 15s, probes: 3 },
      { window: 60s, error_count: 100, open_for: 30s } ]";
    for (class, keys) in [
        ("auxiliary", String::new()),
        ("auxiliary", "breakers: []".into()),
        (
            "auxiliary",
            format!("{usual}, fallback: [{{ upstream: {{ name: apart }} }}]"),
        ),
        (
            "auxiliary",
            format!("timeout: 1s, breakers: [{{ slow_call: 50ms }}, {{}}], {FALLBACK}"),
        ),
        ("core", "breakers: [{ slow_call: 2s }]".into()),
    ] {
        let ran = check(class, &keys, &["--strict"]).await;
        assert_eq!((ran.code, ran.stderr.as_str()), (0, ""), "{keys}");
    }
}

#[tokio::test]
async fn a_breaker_that_makes_no_sense_is_an_error_at_its_key() {
    let ran = check("core", "breakers: [{}, { slow_ratio: 50% }]", &[]).await;
    assert_eq!(ran.code, 1);
    let expected = "policy.yaml:7: routes.tips.breakers[1].slow_ratio: add `slow_call`";
    assert!(ran.stderr.contains(expected), "{}", ran.stderr);
}
