//! The filters that set and remove headers.

use super::invocation::Invocation;
use super::text::may_be_secret;
use crate::offline::import::draft::DraftRoute;
use crate::offline::import::spring;
use crate::offline::import::tree::ConfigNode;
use crate::policy::{Header, PLACEHOLDER, Value};

/// Converts `AddRequestHeader`, `RemoveResponseHeader` and the four like them.
pub(super) fn convert(call: &Invocation, route: &mut DraftRoute) {
    let (label, kind) = (call.label(), call.name.to_lowercase());
    let Some(header) = call
        .arg("name", 0)
        .and_then(|name| name.parse::<Header>().ok())
    else {
        return (route.notes).dropped(format!("filter {label}: it names no header"));
    };
    let name = header.0.as_str();
    if let Some(why) = header.why_fixed() {
        return route.notes.dropped(format!("filter {label}: {why}"));
    }
    let is_request = kind.contains("request");
    let (key, edits) = if is_request {
        ("request_headers", &mut route.request_headers)
    } else {
        ("response_headers", &mut route.response_headers)
    };
    if kind.starts_with("remove") {
        edits.insert(name.to_owned(), None);
        return route.notes.exact(format!("{label} {name} -> {key}.remove"));
    }
    let value = call.arg("value", 1).unwrap_or_default();
    // Every client can read a response's headers, so they are no secret.
    let unfit = if (is_request || name == "set-cookie") && may_be_secret(name, value) {
        Some("may be a secret")
    } else if has_variable(value) || value.is_empty() || value.parse::<Value>().is_err() {
        Some("is not fixed text")
    } else {
        None
    };
    let value = unfit.map_or(value, |why| {
        (route.notes).todo(format!(
            "the value of the header {name} {why}, so it is a placeholder"
        ));
        PLACEHOLDER
    });
    edits.insert(name.to_owned(), Some(value.to_owned()));
    if kind.starts_with("add") {
        route.notes.approximated(format!(
            "{label} {name} -> {key}.set, which replaces a value that is already there"
        ));
    } else {
        route.notes.exact(format!("{label} {name} -> {key}.set"));
    }
    if call.block.is_none() && call.count() > 2 {
        route.notes.ignored(format!(
            "{label} {name}: the original ends the value at its first comma"
        ));
    }
}

/// `strip_prefix` sends `X-Forwarded-Prefix`, which the gateway's settings in `section` may turn off.
pub(super) fn withhold_prefix(section: &ConfigNode, route: &mut DraftRoute) {
    let enabled = section.text("x-forwarded.prefix-enabled");
    if enabled.and_then(spring::boolean) == Some(false) && !route.steps.is_empty() {
        (route.request_headers.entry("x-forwarded-prefix".into())).or_default();
        (route.notes).exact("x-forwarded.prefix-enabled false -> request_headers.remove");
    }
}

/// `${NAME}`, `#{expression}` or a path's `{id}`; but not JSON.
fn has_variable(value: &str) -> bool {
    let mut openings = value.split('{').skip(1);
    openings.any(|inner| !inner.trim_start().starts_with(['"', '}']))
}
