//! Damaged files get a result or an error, never a panic.

use corelane::offline::calls::Recording;
use corelane::offline::import::{Input, Options, import};
use corelane::offline::replay::replay;
use corelane::policy::Source;

const ROUNDS: u32 = 200;
const PIECES: [&str; 16] = [
    "",
    "0",
    "-1",
    "99999999999",
    "1e308",
    "0.0000001",
    "\"",
    "${",
    "[",
    "/",
    ":",
    ",",
    "\n",
    "é",
    "\u{85}",
    "*",
];

/// `text` with one word replaced by a troublesome one.
fn damaged(text: &str, random: &mut fastrand::Rng) -> String {
    let mut words: Vec<_> = text
        .split_inclusive(|c: char| !c.is_alphanumeric())
        .collect();
    let at = random.usize(..words.len());
    let ending = words[at].trim_start_matches(char::is_alphanumeric);
    let word = format!("{}{ending}", random.choice(PIECES).unwrap());
    words[at] = &word;
    words.concat()
}

#[test]
fn whatever_is_imported_is_a_valid_policy() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
    let mut random = fastrand::Rng::with_seed(1);
    for name in [
        "shop.yml",
        "gateway.yml",
        "defaults.properties",
        "degrade.json",
        "limits.json",
        "rewrites.yml",
        "nacos-routes.json",
        "openapi.yaml",
        "swagger.json",
    ] {
        let clean = std::fs::read_to_string(format!("{folder}/{name}")).unwrap();
        for _ in 0..ROUNDS {
            let input = Input::read(name, damaged(&clean, &mut random).as_bytes()).unwrap();
            let text = input.text.clone();
            if let Err(error) = import(&[input], &Options::default()) {
                let error = format!("{error:#}");
                assert!(!error.contains("do not fit in a policy"), "{error}\n{text}");
            }
        }
    }
}

#[test]
fn a_damaged_row_is_at_worst_left_out() {
    let policy = "{ upstreams: { a: { servers: 'http://a.test' } }, routes: { a: { match: { path: /** }, upstream: a, class: auxiliary } } }";
    let policy = Source::new("policy", policy)
        .policy_with(&figment::Figment::new())
        .unwrap();
    let log =
        "::1 - - [01/Jan/2030:00:00:00 +0000] \"GET /a HTTP/1.1\" 200 2 \"-\" \"-\" rt=0.250\n";
    let mut random = fastrand::Rng::with_seed(1);
    for (header, row) in [
        (
            "start_ms,route,duration_ms,status\n",
            "1893456000000,a,2.5,200\n",
        ),
        ("", log),
        (
            "",
            "{\"msec\":1893456000.5,\"request\":\"GET /a HTTP/1.1\",\"status\":200,\"request_time\":0.25}\n",
        ),
    ] {
        for _ in 0..ROUNDS {
            let file = [header, row, row, &damaged(row, &mut random)].concat();
            let mut recording = Recording::new(&policy, "");
            recording.read("calls", file.as_bytes()).unwrap();
            let replayed = replay(&policy, &mut recording, || {}).unwrap();
            assert!((2..=3).contains(&replayed.routes[0].calls), "{file}");
        }
    }
}
