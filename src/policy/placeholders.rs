//! Finds what `corelane import` left for its user to fill in.

use super::{Policy, Problem, Segment, Value};

/// The word in every value that the user must replace.
pub const PLACEHOLDER: &str = "replace-me";

impl Policy {
    /// A problem for each placeholder. Such a policy can be studied, but must not serve.
    pub fn placeholders(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut report = |found: bool, keys: &[&str], what: &str| {
            if found {
                let message = format!("`{PLACEHOLDER}` is a placeholder; fill in {what}");
                problems.push(Problem::new(keys, message));
            }
        };
        let is_unfilled = |value: &Value| value.0 == PLACEHOLDER;
        for (name, upstream) in &self.upstreams {
            let mut hosts = upstream.origins().map(|it| it.host.to_string());
            let found = hosts.any(|host| host.split('.').any(|label| label == PLACEHOLDER));
            report(found, &["upstreams", name, "servers"], "the address");
        }
        let word = Segment::Literal(PLACEHOLDER.into());
        for (name, own) in self.matches() {
            let found = own.path.iter().any(|path| path.segments.contains(&word));
            report(found, &["routes", name, "match", "path"], "the path");
            for (key, found) in [
                ("headers", own.headers.values().any(is_unfilled)),
                ("query", own.query.values().any(is_unfilled)),
                ("cookies", own.cookies.values().any(is_unfilled)),
            ] {
                report(found, &["routes", name, "match", key], "the value");
            }
        }
        for (place, edits) in self.header_edits() {
            for (name, value) in &edits.set {
                let keys = [&place[..], &["set", name.0.as_str()]].concat();
                report(is_unfilled(value), &keys, "the value");
            }
        }
        problems
    }
}
