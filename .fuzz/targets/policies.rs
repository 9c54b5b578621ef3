//! Any text is a policy or an error, and nothing said about it can drive a terminal.

#![no_main]

use corelane::policy::Source;
use corelane::routing::Router;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let source = Source::new("policy.yaml", text);
    let said = match source.policy() {
        Ok(policy) => {
            Router::new(&policy);
            source.warnings(&policy).concat()
        }
        Err(invalid) => invalid.to_string(),
    };
    assert!(!said.contains('\x1b'), "{said:?}");
});
