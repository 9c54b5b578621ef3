//! `import`, `replay` and `tune`.

mod damaged;
mod import;
mod json_logs;
mod replay;
mod routes;
mod tune;

use corelane::policy::{Policy, Source};

use crate::support::Ran;

/// The policy that a command printed.
fn printed(ran: &Ran) -> Policy {
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    let source = Source::new("printed", ran.stdout.as_str());
    source.policy_with(&figment::Figment::new()).unwrap()
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no `{phrase}` in:\n{text}");
    }
}
