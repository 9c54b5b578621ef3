//! A gateway route's predicates. If one cannot be expressed, the route is left matching nothing,
//! since without it the route would take requests that were never its own.

use super::invocation::Invocation;
use super::text::{literal, may_be_secret};
use crate::offline::import::draft::{DraftRoute, ant_path};
use crate::offline::printable;
use crate::policy::{Header, HostPattern, Method, PLACEHOLDER, Value};

pub(super) fn convert(predicates: &[Invocation], route: &mut DraftRoute) {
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
            "header" => value(call, ("headers", "header"), route).is_some(),
            "query" => value(call, ("query", "param"), route).is_some(),
            "cookie" => value(call, ("cookies", "name"), route).is_some(),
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

fn paths(call: &Invocation, route: &mut DraftRoute) -> bool {
    for pattern in call.values() {
        match ant_path(pattern) {
            Some(path) => {
                route.notes.exact(format!("Path {pattern} -> path: {path}"));
                route.paths.push(path);
            }
            None => route.notes.dropped(format!(
                "Path {pattern}: a path has no regular expressions, `*` is a whole segment, and `**` can only end it"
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

fn methods(call: &Invocation, route: &mut DraftRoute) -> bool {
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

fn hosts(call: &Invocation, route: &mut DraftRoute) -> bool {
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

/// A condition on a header, a query parameter or a cookie: `key` in `match`, and the `argument`
/// that names it in the source.
fn value(
    call: &Invocation,
    (key, argument): (&'static str, &str),
    route: &mut DraftRoute,
) -> Option<()> {
    let written = call.arg(argument, 0).or(call.arg("name", 0))?;
    let name = match key {
        "headers" => written.parse::<Header>().ok()?.0.to_string(),
        "cookies" => written.parse::<Header>().ok().map(|_| written.to_owned())?,
        _ => Some(printable(written)).filter(|name| name == written && !name.contains("${"))?,
    };
    let repeated = (route.values.get(key)).is_some_and(|values| values.contains_key(&name));
    if call.count() > 2 || repeated {
        return None;
    }
    let said = format!("{} {name}", call.label());
    let pattern = call.arg("regexp", 1).unwrap_or(".*");
    let pattern = pattern.strip_prefix('^').unwrap_or(pattern);
    let pattern = pattern.strip_suffix('$').unwrap_or(pattern);
    let start = pattern.strip_suffix(".*").or(pattern.strip_suffix(".+"));
    let text = start.unwrap_or(pattern);
    let value = if start == Some("") {
        route.notes.exact(format!("{said} -> any value"));
        "*".into()
    } else if !matches!(text, "Bearer " | "Basic ")
        && (may_be_secret(&name, text) || text.contains("${"))
    {
        (route.notes).todo(format!(
            "the value of {said} may be a secret, so it is a placeholder"
        ));
        PLACEHOLDER.into()
    } else {
        let value = literal(text).filter(|it| !it.ends_with('*') && it.parse::<Value>().is_ok())?;
        let value = value + if start.is_some() { "*" } else { "" };
        let note = format!("{said} {pattern} -> {value}");
        if text.replace("\\.", "").contains('.') {
            route
                .notes
                .approximated(format!("{note}, where a dot is only a dot"));
        } else {
            route.notes.exact(note);
        }
        value
    };
    route.values.entry(key).or_default().insert(name, value);
    Some(())
}

/// The name in a path such as `/files/{*rest}`.
pub(super) fn rest_name<'a>(predicates: &[Invocation<'a>]) -> Option<&'a str> {
    let paths = predicates
        .iter()
        .filter(|it| it.name.eq_ignore_ascii_case("path"));
    (paths.flat_map(Invocation::values))
        .find_map(|path| path.rsplit_once("/{*")?.1.strip_suffix('}'))
}
