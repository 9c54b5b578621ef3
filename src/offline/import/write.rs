//! A finished draft as a commented policy, and as a report.

use std::collections::HashSet;
use std::fmt::{self, Write};

use super::draft::{Draft, DraftRoute, DraftUpstream, Edits, Forwarding, Redirect};
use crate::offline::{braces, bulkhead_text};
use crate::policy::{PLACEHOLDER, Time};

/// Text as a YAML scalar that is read back as the same text, in braces or out of them.
pub(super) fn quoted(text: &str) -> String {
    const WORDS: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && (text.chars()).all(|c| c.is_ascii_alphanumeric() || "/_-.*".contains(c))
        && !WORDS.contains(&text.to_lowercase().as_str());
    if plain {
        text.to_owned()
    } else {
        serde_json::Value::from(text).to_string()
    }
}

fn list(items: impl IntoIterator<Item: AsRef<str>>) -> String {
    let items: Vec<_> = items
        .into_iter()
        .map(|item| quoted(item.as_ref()))
        .collect();
    format!("[{}]", items.join(", "))
}

/// Statuses in order, with runs joined.
pub(super) fn statuses_text(statuses: &[u16]) -> String {
    let runs = statuses.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] if first % 100 == 0 && *last == first + 99 => {
            format!("{}xx", first / 100)
        }
        [first, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(u16::to_string).collect(),
    });
    format!("[{}]", runs.collect::<Vec<_>>().join(", "))
}

/// Hands out a different word for each name, fit for a path or a host.
#[derive(Default)]
struct Slugs(HashSet<String>);

impl Slugs {
    fn of(&mut self, name: &str) -> String {
        let words = name.split(|c: char| !c.is_ascii_alphanumeric());
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let mut slug: String = words.join("-").to_lowercase().chars().take(50).collect();
        while slug.is_empty() || slug.starts_with("xn-") || !self.0.insert(slug.clone()) {
            slug = format!("n{}-{slug}", self.0.len());
        }
        slug.trim_end_matches('-').to_owned() + if slug.ends_with('-') { "-0" } else { "" }
    }
}

/// The policy, and a line for each placeholder in it.
pub(super) fn policy(draft: &Draft) -> Result<(String, Vec<String>), fmt::Error> {
    let (mut out, mut placeholders) = (String::new(), Vec::new());
    writeln!(
        out,
        "# Written by `corelane import`. Fill in every `{PLACEHOLDER}`, and set `class: core` on the\n\
         # routes that must never be refused: any other may be shed under overload.\n\
         # To try it out while refusing nothing, uncomment the next line.\n\
         # mode: shadow"
    )?;
    for warning in &draft.warnings {
        writeln!(out, "\n# WARNING: {warning}.")?;
    }
    if let Some(listen) = draft.listen {
        writeln!(out, "\nlisten: {}", quoted(&listen.to_string()))?;
    }
    if !draft.system.is_empty() {
        writeln!(
            out,
            "\n# Ceilings for one replica, from Sentinel's system rules."
        )?;
        writeln!(out, "system: {}", braces(&draft.system))?;
    }
    let none = if draft.upstreams.is_empty() {
        " {}"
    } else {
        ""
    };
    writeln!(out, "\nupstreams:{none}")?;
    let mut slugs = Slugs::default();
    for (name, spec) in &draft.upstreams {
        let server = spec.server.as_ref().map(ToString::to_string);
        let server = server.unwrap_or_else(|| {
            let server = match name.as_str() {
                PLACEHOLDER => format!("http://{PLACEHOLDER}.invalid"),
                _ => format!("http://{}.{PLACEHOLDER}.invalid", slugs.of(name)),
            };
            placeholders.push(format!("upstreams.{name}.servers: {server}"));
            server
        });
        writeln!(out, "  {}: {}", quoted(name), upstream(spec, &server))?;
    }
    write!(out, "\nroutes:")?;
    let mut slugs = Slugs::default();
    for spec in &draft.routes {
        let mut paths: Vec<_> = spec.paths.iter().map(ToString::to_string).collect();
        if paths.is_empty() {
            paths.push(format!("/{PLACEHOLDER}/{}/**", slugs.of(&spec.name)));
            placeholders.push(format!("routes.{}.match.path: {}", spec.name, paths[0]));
        }
        route(&mut out, spec, &paths)?;
    }
    Ok((out, placeholders))
}

fn upstream(spec: &DraftUpstream, server: &str) -> String {
    let mut keys = vec![("servers", list([server]))];
    if let (true, Some(_), Some((_, host))) =
        (spec.own_host, &spec.server, server.split_once("://"))
    {
        keys.push(("host", quoted(host)));
    }
    keys.extend((spec.connect_timeout).map(|time| ("connect_timeout", Time(time).spelled())));
    braces(&keys)
}

fn route(out: &mut String, route: &DraftRoute, paths: &[String]) -> fmt::Result {
    writeln!(out)?;
    for origin in &route.origins {
        writeln!(out, "  # From {origin}.")?;
    }
    for (_, text) in route.notes.todos() {
        writeln!(out, "  # To do: {text}.")?;
    }
    writeln!(out, "  {}:", quoted(&route.name))?;
    let mut key = |key: &str, value: &str| writeln!(out, "    {key}: {value}");
    key("match", &conditions(route, paths))?;
    if let Some(Redirect { status, location }) = &route.redirect {
        let headers = braces(&[("location", quoted(location))]);
        let answer = [("status", status.to_string()), ("headers", headers)];
        key("respond", &braces(&answer))?;
        return edits(&route.response_headers).map_or(Ok(()), |it| key("response_headers", &it));
    }
    key(
        "upstream",
        &quoted(route.upstream.as_deref().unwrap_or(PLACEHOLDER)),
    )?;
    key("class", if route.core { "core" } else { "auxiliary" })?;
    let failure = |statuses: &Vec<u16>| braces(&[("statuses", statuses_text(statuses))]);
    match &route.forwarding {
        Forwarding::Unchanged => {}
        Forwarding::Strip(count) => key("strip_prefix", &count.to_string())?,
        Forwarding::Rewrite(template) => key("rewrite", &quoted(template))?,
    }
    for (name, value) in [
        ("request_headers", edits(&route.request_headers)),
        ("response_headers", edits(&route.response_headers)),
        ("timeout", route.timeout.map(|time| Time(time).spelled())),
        ("failure", route.statuses.as_ref().map(failure)),
        ("bulkhead", route.bulkhead.map(bulkhead_text)),
        (
            "rate_limit",
            route
                .rate_limit
                .as_ref()
                .map(super::draft::DraftRateLimit::text),
        ),
    ] {
        value.map_or(Ok(()), |value| key(name, &value))?;
    }
    if !route.breakers.is_empty() {
        writeln!(out, "    breakers:")?;
    } else if !route.keeps_defaults {
        key(
            "breakers",
            "[]  # The source has none. Remove this line to get the default one.",
        )?;
    }
    for breaker in &route.breakers {
        for (index, (key, value)) in breaker.written().into_iter().enumerate() {
            let bullet = if index == 0 { '-' } else { ' ' };
            writeln!(out, "      {bullet} {key}: {value}{}", remark(key))?;
        }
    }
    if !route.fallbacks.is_empty() {
        writeln!(out, "    fallback:")?;
    }
    for (name, path) in &route.fallbacks {
        let mut keys = vec![("name", quoted(name))];
        keys.extend(path.as_ref().map(|path| ("path", quoted(path.as_str()))));
        writeln!(out, "      - upstream: {}", braces(&keys))?;
    }
    Ok(())
}

/// Explains the keys that only imported breakers tend to have.
fn remark(key: &str) -> &'static str {
    match key {
        "step" => "  # how far the window moves at once",
        "strict" => "  # opens above a threshold, not at it",
        "open_inclusive" => "  # still refuses at the instant that open_for ends",
        "auto_half_open" => "  # max_half_open_for runs from the end of the wait",
        "close_undecided" => "  # closes when max_half_open_for is up",
        "min_probes" => "  # decides on this many of the probes",
        _ => "",
    }
}

fn conditions(route: &DraftRoute, paths: &[String]) -> String {
    let mut keys = match paths {
        [path] => vec![("path", quoted(path))],
        _ => vec![("path", list(paths))],
    };
    keys.extend((!route.methods.is_empty()).then(|| ("methods", list(&route.methods))));
    keys.extend((!route.hosts.is_empty()).then(|| ("host", list(&route.hosts))));
    keys.extend((route.values.iter()).map(|(key, values)| (*key, mapping(values))));
    braces(&keys)
}

fn mapping<'a>(entries: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    let entries = entries.into_iter();
    let entries = entries.map(|(name, value)| format!("{}: {}", quoted(name), quoted(value)));
    format!("{{ {} }}", entries.collect::<Vec<_>>().join(", "))
}

fn edits(edits: &Edits) -> Option<String> {
    let set = edits
        .iter()
        .filter_map(|(name, value)| Some((name, value.as_ref()?)));
    let removed = edits.iter().filter(|(_, value)| value.is_none());
    let (set, removed): (Vec<_>, Vec<_>) = (set.collect(), removed.map(|(name, _)| name).collect());
    let mut keys = Vec::new();
    keys.extend((!set.is_empty()).then(|| ("set", mapping(set))));
    keys.extend((!removed.is_empty()).then(|| ("remove", list(removed))));
    (!keys.is_empty()).then(|| braces(&keys))
}

pub(super) fn report(draft: &Draft, placeholders: &[String]) -> Result<String, fmt::Error> {
    let mut out = String::new();
    for route in &draft.routes {
        writeln!(out, "route {}", route.name)?;
        for origin in &route.origins {
            writeln!(out, "  from {origin}")?;
        }
        writeln!(out, "{}", route.notes)?;
    }
    if !draft.notes.0.is_empty() {
        writeln!(out, "general\n{}", draft.notes)?;
    }
    if !placeholders.is_empty() {
        writeln!(
            out,
            "placeholders to fill in, since the source has no path or address for them"
        )?;
        writeln!(out, "  {}\n", placeholders.join("\n  "))?;
    }
    let core = draft.routes.iter().filter(|route| route.core);
    let core: Vec<_> = core.map(|route| route.name.as_str()).collect();
    match core.as_slice() {
        [] => write!(
            out,
            "No route is core, so every route may be shed under overload."
        ),
        _ => write!(
            out,
            "Core: {}. Every other route may be shed under overload.",
            core.join(", ")
        ),
    }?;
    writeln!(
        out,
        " Name each one that must never be refused with --core NAME."
    )?;
    // Last, since that is what stays on the screen.
    for warning in &draft.warnings {
        writeln!(out, "\nWARNING: {warning}.")?;
    }
    Ok(out)
}
