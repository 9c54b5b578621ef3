//! What figment would misread without a word. It takes a number for the choice in that position,
//! and of several keys where one choice belongs it keeps one and drops the rest.

use figment::value::{Dict, Value};

use super::Problem;

/// Readies the file for figment, and returns the mistakes that it would let through or garble.
pub(super) fn prepare(file: &mut Dict) -> Vec<Problem> {
    let mut problems = Vec::new();
    file.retain(|key, _| !key.starts_with("x-"));
    for (key, value) in file {
        walk(&[key], value, &mut problems);
    }
    problems
}

fn walk(path: &[&str], value: &mut Value, problems: &mut Vec<Problem>) {
    if let Some(message) = mistake(path, value) {
        return problems.push(Problem::new(path, message));
    }
    let mut enter = |key: &str, value| walk(&[path, &[key]].concat(), value, problems);
    match value {
        // `defer:` with nothing after it, or `admin:` with its lines commented out, means `{}`.
        Value::Empty(..) => *value = Dict::new().into(),
        Value::Dict(_, entries) => {
            for (key, value) in entries {
                enter(key, value);
            }
        }
        Value::Array(_, items) => {
            for (index, item) in items.iter_mut().enumerate() {
                enter(&index.to_string(), item);
            }
        }
        _ => {}
    }
}

fn mistake(path: &[&str], value: &Value) -> Option<String> {
    let keys = |entries: &Dict| {
        let names = entries
            .keys()
            .map(|key| format!("`{}`", key.escape_debug()));
        names.collect::<Vec<_>>().join(" and ")
    };
    let is_fallback = match path {
        ["routes", _, "fallback"] => true,
        ["routes", _, "fallback", index] => index.parse::<usize>().is_ok(),
        _ => false,
    };
    match (path, value) {
        (_, Value::Dict(_, entries)) if is_fallback && entries.len() > 1 => Some(format!(
            "{} stand in one fallback; start each fallback with its own `- `, and indent its settings under it",
            keys(entries)
        )),
        (_, Value::String(_, word)) if is_fallback && matches!(&**word, "cached" | "defer") => {
            Some(format!("write it as `{word}: {{}}`"))
        }
        (
            ["routes", _, "fallback", .., "static", "body"] | ["routes", _, "respond", "body"],
            Value::Dict(..) | Value::Array(..),
        ) => Some("put a JSON body in single quotes, as in '{\"items\":[]}'".into()),
        (
            ["caller"] | ["routes", _, "caller"] | ["routes", _, "rate_limit", "per"],
            Value::Dict(_, entries),
        ) if entries.len() > 1 => Some(format!("choose one of {}", keys(entries))),
        (_, Value::Num(..)) => choices(path).map(|words| format!("write {words}, not a number")),
        _ => None,
    }
}

/// The words that the key takes, if it takes one of a few.
fn choices(path: &[&str]) -> Option<&'static str> {
    Some(match path {
        ["mode"] | ["routes", _, "mode"] => "`enforce` or `shadow`",
        ["upstreams", _, "protocol"] => "`http1` or `http2`",
        ["routes", _, "class"] => "`core` or `auxiliary`",
        ["expect", _] => "`core`, `auxiliary` or `respond`",
        ["routes", _, "priority"] => "`high`, `normal` or `low`",
        ["caller"] | ["routes", _, "caller"] | ["routes", _, "rate_limit", "per"] => {
            "`route` or `client_ip`"
        }
        ["routes", _, "over_capacity"] => "`forward` or `queue`",
        ["routes", _, "rate_limit", "scope"] => "`replica` or `cluster`",
        _ => return None,
    })
}
