//! A gateway route's predicates. If one cannot be expressed, the route is left matching nothing,
//! since without it the route would take requests that were never its own.

use super::call::Call;
use crate::offline::import::draft::{PLACEHOLDER, Route, ant_path};
use crate::offline::import::spring::holds_secret;
use crate::policy::{Header, HostPattern, Method, Value};

pub(super) fn convert(predicates: &[Call], route: &mut Route) {
    if predicates.is_empty() {
        return (route.notes).todo("it has no predicates, so the path is a placeholder");
    }
    let (mut complete, mut seen) = (true, Vec::new());
    for call in predicates {
        let kind = call.name.to_lowercase();
        let repeated = seen.contains(&kind);
        let converted = match kind.as_str() {
            "path" if !repeated => paths(call, route),
            "method" if !repeated => methods(call, route),
            "host" if !repeated => hosts(call, route),
            "header" => header(call, route).is_some(),
            _ => false,
        };
        if !converted {
            route.notes.dropped(format!(
                "predicate {}: a `match` cannot say this",
                call.label()
            ));
            complete = false;
        }
        seen.push(kind);
    }
    if !complete {
        let paths: Vec<_> = route.paths.drain(..).map(|path| path.to_string()).collect();
        let had = if paths.is_empty() {
            String::new()
        } else {
            format!(" in place of {}", paths.join(", "))
        };
        route.notes.todo(format!(
            "a predicate was dropped, so the path is a placeholder{had}, lest the route match more than the original"
        ));
    } else if route.paths.is_empty() {
        route.paths.extend(ant_path("/**"));
    }
}

fn paths(call: &Call, route: &mut Route) -> bool {
    for pattern in call.values() {
        match ant_path(pattern) {
            Some(path) => {
                route.notes.exact(format!("Path {pattern} -> path: {path}"));
                route.paths.push(path);
            }
            None => route.notes.dropped(format!(
                "Path {pattern}: only whole segments can be wildcards, and `**` only at the end"
            )),
        }
    }
    if call.has_value("false") {
        route
            .notes
            .dropped("matchTrailingSlash false: a path matches with or without its last slash");
    }
    !route.paths.is_empty()
}

fn methods(call: &Call, route: &mut Route) -> bool {
    for text in call.values() {
        match text.parse() {
            Ok(Method(method)) => {
                route
                    .notes
                    .exact(format!("Method {text} -> methods: {method}"));
                route.methods.push(method.to_string());
            }
            Err(_) => {
                (route.notes).dropped(format!("Method {text}: not a method that routes can match"));
            }
        }
    }
    !route.methods.is_empty()
}

fn hosts(call: &Call, route: &mut Route) -> bool {
    for pattern in call.values() {
        let (name, port) = match pattern.rsplit_once(':') {
            Some((name, port)) if port.parse::<u16>().is_ok() || port.starts_with('*') => {
                (name, true)
            }
            _ => (pattern, false),
        };
        let (hosts, exact) = match name.split_once('.') {
            Some(("**", rest)) => (vec![rest.to_owned(), format!("*.{rest}")], true),
            Some((first, rest)) if first == "*" || is_variable(first) => {
                (vec![format!("*.{rest}")], false)
            }
            _ => (vec![name.to_owned()], true),
        };
        let hosts: Result<Vec<HostPattern>, _> = hosts.iter().map(|host| host.parse()).collect();
        let hosts = hosts.unwrap_or_default().into_iter().map(|host| host.0);
        let hosts: Vec<_> = hosts.filter(|host| !host.contains(['{', '$'])).collect();
        let text = format!("Host {pattern} -> host: {}", hosts.join(", "));
        match (hosts.is_empty(), exact, port) {
            (true, ..) => (route.notes).dropped(format!(
                "Host {pattern}: only the start of a host can be a wildcard"
            )),
            (_, false, _) => (route.notes).approximated(format!(
                "{text}, which also matches names that are several labels deeper"
            )),
            (_, _, true) => route.notes.approximated(format!("{text}, on any port")),
            _ => route.notes.exact(text),
        }
        route.hosts.extend(hosts);
    }
    !route.hosts.is_empty()
}

fn is_variable(label: &str) -> bool {
    label.starts_with('{') && label.ends_with('}') && !label.contains(':')
}

fn header(call: &Call, route: &mut Route) -> Option<()> {
    let Header(name) = call
        .arg("header", 0)
        .or(call.arg("name", 0))?
        .parse()
        .ok()?;
    if call.count() > 2 || route.headers.contains_key(name.as_str()) {
        return None;
    }
    let value = match call.arg("regexp", 1) {
        None | Some(".*" | ".+" | "^.*$" | "^.+$") => {
            route.notes.exact(format!("Header {name} -> any value"));
            "*".into()
        }
        Some(pattern)
            if is_credential(name.as_str()) || pattern.contains("${") || looks_random(pattern) =>
        {
            route.notes.todo(format!(
                "the value of the header {name} may be a secret, so it is a placeholder"
            ));
            PLACEHOLDER.into()
        }
        Some(pattern) => {
            let value =
                literal(pattern).filter(|value| value != "*" && value.parse::<Value>().is_ok())?;
            if pattern.replace("\\.", "").contains('.') {
                route
                    .notes
                    .approximated(format!("Header {name} {pattern} -> exactly {value}"));
            } else {
                route
                    .notes
                    .exact(format!("Header {name} {pattern} -> exactly {value}"));
            }
            value
        }
    };
    route.headers.insert(name.to_string(), value);
    Some(())
}

/// Any word of a header's name may give it away, as in `x-api-key-id`.
fn is_credential(name: &str) -> bool {
    name.split(['-', '_']).any(holds_secret)
}

/// Long runs of letters and digits are keys, whatever the header is called.
fn looks_random(value: &str) -> bool {
    value.len() >= 16 && value.contains(|c: char| c.is_ascii_digit()) && !value.contains('/')
}

/// The text that a regular expression spells out, if it is no more than that.
fn literal(pattern: &str) -> Option<String> {
    let pattern = pattern.strip_prefix('^').unwrap_or(pattern);
    let mut chars = pattern.strip_suffix('$').unwrap_or(pattern).chars();
    let mut text = String::new();
    while let Some(c) = chars.next() {
        match c {
            '\\' => text.push(chars.next().filter(char::is_ascii_punctuation)?),
            _ if "[](){}|*+?^$".contains(c) || c.is_control() => return None,
            _ => text.push(c),
        }
    }
    Some(text)
}
