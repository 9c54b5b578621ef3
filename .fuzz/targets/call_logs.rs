//! Any file is an error or a recording, and a replay accounts for each of its calls.

#![no_main]

use std::sync::LazyLock;

use corelane::offline::calls::Recording;
use corelane::offline::replay::replay;
use corelane::policy::{Policy, Source};

const TEXT: &str = "
upstreams: { shop: { servers: [http://shop] } }
routes:
  pay: { match: { path: /pay/** }, upstream: shop, class: core }
  extra:
    match: { path: /extra/** }
    upstream: shop
    class: auxiliary
    breakers: [{ window: 2 calls, min_calls: 2, error_ratio: 50% }, { window: 5s, error_count: 2 }]
";
static POLICY: LazyLock<Policy> =
    LazyLock::new(|| Source::new("policy.yaml", TEXT).policy().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut recording = Recording::new(&POLICY, "shop");
    if recording.read("calls", bytes).is_ok() {
        let replay = replay(&POLICY, &mut recording, || {}).unwrap();
        let calls: u64 = replay.routes.iter().map(|route| route.calls).sum();
        assert_eq!(calls + recording.unmatched.count, u64::from(recording.rows));
        replay.write_text(&mut std::io::sink(), 10).unwrap();
        replay.to_json(10);
    }
});
