//! Reads the filters that change the path.

use super::invocation::Invocation;
use super::text::literal;
use crate::offline::import::path_filter::{PathStep, Replace, Rest};

/// What the filter does, if a policy can do the same. `rest` is the name that a `Path` predicate
/// gives to the rest of the path, as in `/files/{*rest}`.
pub(super) fn step(call: &Invocation, rest: Option<&str>) -> Option<PathStep> {
    let path = |key| call.arg(key, 0).filter(|path| is_path(path));
    match call.name.to_lowercase().as_str() {
        "stripprefix" => Some(PathStep::Strip(
            call.arg("parts", 0).unwrap_or("1").parse().ok()?,
        )),
        "prefixpath" => Some(PathStep::Prefix(path("prefix")?.to_owned())),
        "setpath" => {
            let template = path("template")?;
            let filled = rest.map(|name| template.replace(&format!("{{{name}}}"), "/**"));
            Some(PathStep::Set(filled.unwrap_or_else(|| template.to_owned())))
        }
        "rewritepath" => {
            let replacement = call.arg("replacement", 1)?;
            replace(call.arg("regexp", 0)?, replacement).map(PathStep::Replace)
        }
        _ => None,
    }
}

/// A variable with no value, or an expression, is no path yet.
fn is_path(text: &str) -> bool {
    !text.contains(['$', '#', '*', '\\']) && !text.contains(char::is_control)
}

/// Java's `path.replaceAll(regexp, replacement)`.
fn replace(regexp: &str, replacement: &str) -> Option<Replace> {
    let (anchored, regexp) = (regexp.strip_prefix('^')).map_or((false, regexp), |it| (true, it));
    let (ended, regexp) = (regexp.strip_suffix('$')).map_or((false, regexp), |it| (true, it));
    let (text, name, mut rest) = match group(regexp) {
        Some((text, name)) => (text, name, Rest::Captured),
        None if ended => (regexp, None, Rest::Forbidden),
        None => (regexp, None, Rest::Untouched),
    };
    let mut text = text;
    if let (Some(shorter), Rest::Captured) = (text.strip_suffix("/?"), rest) {
        (text, rest) = (shorter, Rest::CapturedAfterSlash);
    }
    // `$\{name}` is how a file keeps Spring from reading `${name}` as a variable.
    let mut replacement = replacement.replace("$\\", "$");
    if let Some(name) = name {
        replacement = replacement.replace(&format!("${{{name}}}"), "$1");
    }
    let with: Vec<_> = replacement.split("$1").map(str::to_owned).collect();
    let captures = matches!(rest, Rest::Captured | Rest::CapturedAfterSlash);
    let text = literal(text).filter(|text| is_path(text) && !text.contains(['{', '}']))?;
    let sound = with.iter().all(|part| is_path(part) && !part.contains('{'))
        && (captures || (with.len() == 1 && !text.is_empty()));
    sound.then_some(Replace {
        text,
        anchored,
        rest,
        with,
    })
}

/// What stands before a last group that takes the rest of the path, and that group's name.
fn group(regexp: &str) -> Option<(&str, Option<&str>)> {
    if let Some(text) = regexp.strip_suffix(".*") {
        return Some((text, None));
    }
    let closed = regexp.strip_suffix(")?").or(regexp.strip_suffix(')'))?;
    let (text, inner) = closed.split_once('(')?;
    let (name, body) = match inner.strip_prefix("?<") {
        Some(named) => named
            .split_once('>')
            .map(|(name, body)| (Some(name), body))?,
        None => (None, inner),
    };
    [".*", ".+", "/.*", "/?.*"]
        .contains(&body)
        .then_some((text, name))
}
