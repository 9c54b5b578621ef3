//! Three lines: a pattern, a rewrite and a request target.

#![no_main]

use corelane::policy::Source;
use corelane::routing::{Router, forwarded};
use http::uri::PathAndQuery;
use http::{HeaderMap, Method};

fn check(text: &str) -> Option<()> {
    let mut lines = text.lines();
    let (pattern, rewrite) = (lines.next()?, lines.next()?);
    let target: PathAndQuery = lines
        .next()
        .filter(|line| line.starts_with('/'))?
        .parse()
        .ok()?;
    let route =
        format!("match: {{ path: {pattern:?} }}, rewrite: {rewrite:?}, upstream: u, class: core");
    let text =
        format!("upstreams: {{ u: {{ servers: [http://u] }} }}\nroutes: {{ r: {{ {route} }} }}");
    let policy = Source::new("policy.yaml", text).policy().ok()?;
    let (router, route) = (Router::new(&policy), &policy.routes["r"]);
    let matches = |path: &str| {
        let found = router.find(&Method::GET, "host", path, &HeaderMap::new());
        found.map(|found| found.is_some())
    };

    let verdict = matches(target.path());
    for respelt in [
        target.path().replace('/', "//"),
        target.path().replace('/', "/;v=1/"),
    ] {
        assert_eq!(
            matches(&respelt),
            verdict,
            "a backend reads {respelt} the same"
        );
    }
    verdict.ok()?.then_some(())?;
    let sent = forwarded(route, None, &route.matches.path[0], &target).ok()?;
    assert!(matches(sent.path()).is_ok(), "{sent} holds a dot segment");
    assert_eq!(sent.query(), target.query());
    Some(())
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    check(text);
});
