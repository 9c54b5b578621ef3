//! Spring Cloud Gateway's routes. A route keeps its id as its name.

mod filters;
mod headers;
mod invocation;
mod order;
mod paths;
mod predicates;
mod redirect;
mod server;
mod text;

use std::collections::BTreeMap;
use std::time::Duration;

use self::invocation::Invocation;
pub(super) use self::order::twins_for_hosts;
use super::draft::{Draft, DraftRoute, DraftUpstream, ant_path, covers, split_url};
use super::report::{ReportLines, nearest};
use super::resilience4j::Library;
use super::spring;
use super::tree::ConfigNode;
use crate::policy::{PathPattern, Segment, Time};

/// Where the versions and flavours of the gateway keep their settings.
const PREFIXES: [&str; 4] = [
    "spring.cloud.gateway",
    "spring.cloud.gateway.server.webflux",
    "spring.cloud.gateway.server.webmvc",
    "spring.cloud.gateway.mvc",
];
const SECTION_KEYS: [&str; 6] = [
    "routes",
    "default-filters",
    "httpclient",
    "x-forwarded",
    "server",
    "mvc",
];
const ROUTE_KEYS: [&str; 7] = [
    "id",
    "uri",
    "predicates",
    "filters",
    "order",
    "metadata",
    "enabled",
];

/// The routes in a JSON file, as Nacos keeps them and the actuator lists them: alone, in a list, or
/// inside an envelope.
pub(super) fn stored_routes(node: &ConfigNode) -> Vec<&ConfigNode> {
    if node.child("predicates").is_some()
        || (node.text("uri").is_some() && node.text("id").is_some())
    {
        vec![node]
    } else {
        node.children.iter().flat_map(stored_routes).collect()
    }
}

/// `stored` are files with [`stored_routes`], to which the application's default filters apply too.
pub(super) fn import(
    config: &ConfigNode,
    stored: &[&ConfigNode],
    library: &Library,
    draft: &mut Draft,
) -> anyhow::Result<()> {
    let untimed = config.text("spring.cloud.circuitbreaker.resilience4j.disable-time-limiter");
    let timed = untimed.and_then(spring::boolean) != Some(true);
    for node in config.below("spring.cloud.circuitbreaker") {
        let settings = node.children.iter();
        for setting in settings.filter(|setting| !setting.is("disable-time-limiter")) {
            draft.notes.dropped(format!(
                "spring.cloud.circuitbreaker.{}.{}: not imported",
                node.key, setting.key
            ));
        }
    }
    let mut specs = Vec::new();
    for prefix in PREFIXES {
        if let Some(section) = config.at(prefix) {
            audit(prefix, section, !stored.is_empty(), &mut draft.notes);
            specs.extend(section.below("routes").iter().map(|spec| (section, spec)));
        }
    }
    let mut sections = PREFIXES.iter().rev().filter_map(|prefix| config.at(prefix));
    let no_settings = ConfigNode::default();
    let section = sections.next().unwrap_or(&no_settings);
    specs.extend(
        stored
            .iter()
            .flat_map(|file| stored_routes(file))
            .map(|spec| (section, spec)),
    );
    specs.sort_by_key(|(_, spec)| {
        let order = spec.text("order").and_then(|order| order.parse().ok());
        (order.unwrap_or(0_i64), spec.key.parse::<u32>().ok())
    });
    let (mut fallbacks, mut ids, mut authenticates) = (Vec::new(), Vec::new(), false);
    for (section, spec) in specs {
        let unnamed = format!("route-{}", spec.key);
        let id = spec.text("id").unwrap_or(&unnamed);
        if spec.text("enabled").and_then(spring::boolean) == Some(false) {
            draft
                .notes
                .ignored(format!("the gateway route `{id}` is not enabled"));
            continue;
        }
        let index = draft.routes.len();
        ids.push((index, id.to_owned()));
        let route = draft.add_route(id, id);
        route.comes_from(&format!(
            "the Spring Cloud Gateway route `{id}` in {}",
            spec.file
        ));
        route.notes.audit("", spec, &ROUTE_KEYS, &[]);
        let conditions = Invocation::all(spec, "predicates", &mut route.notes);
        predicates::convert(&conditions, route);
        let mut filters = Invocation::all(section, "default-filters", &mut route.notes);
        filters.extend(Invocation::all(spec, "filters", &mut route.notes));
        let wishes = filters::convert(
            filters,
            predicates::rest_name(&conditions),
            (library, timed),
            route,
        )?;
        authenticates |= wishes.authenticates;
        if route.redirect.is_some() {
            continue;
        }
        headers::withhold_prefix(section, route);
        let upstream = DraftUpstream {
            server: None,
            source: None,
            own_host: !wishes.preserve_host,
            connect_timeout: timeouts(section, spec, route),
        };
        let (name, notes) = address(spec.text("uri").unwrap_or_default(), upstream, draft);
        draft.routes[index].upstream = Some(name);
        draft.routes[index].notes.0.extend(notes.0);
        fallbacks.extend(wishes.fallbacks.into_iter().map(|uri| (index, uri)));
    }
    for (index, uri) in fallbacks {
        fallback(index, uri, draft);
    }
    order::point_out(&mut draft.routes);
    point_out_sharing(draft);
    // Routes may share an id, and `--core` then means them all.
    for (index, id) in ids {
        draft.routes[index].aliases.push(id);
    }
    server::convert(config, authenticates, draft);
    Ok(())
}

fn audit(prefix: &str, section: &ConfigNode, has_stored: bool, notes: &mut ReportLines) {
    for node in &section.children {
        match nearest(&node.key, &SECTION_KEYS) {
            Some(known) if node.is(known) => {}
            // `forwarded` is a section of its own, and no misspelt `x-forwarded`.
            Some(known) if !node.is("forwarded") => {
                notes.unknown_key(&format!("{prefix}.{}", node.key), Some(known));
            }
            _ => notes.dropped(format!("{prefix}.{}: not imported", node.key)),
        }
    }
    for (key, imported) in [
        ("httpclient", &["connect-timeout", "response-timeout"][..]),
        ("x-forwarded", &["prefix-enabled"]),
    ] {
        for node in section.below(key) {
            if !imported.iter().any(|known| node.is(known)) {
                notes.dropped(format!("{prefix}.{key}.{}: not imported", node.key));
            }
        }
    }
    if section
        .text("discovery.locator.enabled")
        .and_then(spring::boolean)
        == Some(true)
    {
        notes.todo(format!(
            "{prefix}.discovery.locator gives every registered service a route; for each that clients use, add one for `/SERVICE/**` with `strip_prefix: 1`"
        ));
    }
    if !has_stored
        && section.below("routes").is_empty()
        && !section.below("default-filters").is_empty()
    {
        notes.dropped(format!(
            "{prefix}.default-filters: there are no routes to apply them to"
        ));
    }
}

/// Sets the response timeout, and returns the connect timeout. A route's metadata overrides the
/// client's settings, and a negative value there turns one off.
fn timeouts(section: &ConfigNode, spec: &ConfigNode, route: &mut DraftRoute) -> Option<Duration> {
    let [connect, response] = ["connect-timeout", "response-timeout"].map(|key| {
        let own = spec.text(&format!("metadata.{key}"));
        let text = own.or(section.text(&format!("httpclient.{key}")))?;
        let time = spring::duration(text).filter(|time| !time.is_zero());
        let target = if key == "connect-timeout" {
            "the upstream's connect_timeout"
        } else {
            "timeout, at most"
        };
        match time {
            Some(time) => (route.notes).exact(format!(
                "{key} {text} -> {target}: {}",
                Time(time).spelled()
            )),
            None => route.notes.dropped(format!("{key}: not a time above 0")),
        }
        time
    });
    for node in spec.below("metadata") {
        if !node.is("connect-timeout") && !node.is("response-timeout") {
            route
                .notes
                .dropped(format!("metadata.{}: not imported", node.key));
        }
    }
    if let Some(response) = response {
        route.limit_time(response);
    }
    connect
}

/// The upstream for a route's `uri`.
fn address(uri: &str, upstream: DraftUpstream, draft: &mut Draft) -> (String, ReportLines) {
    let mut notes = ReportLines::default();
    // Applications add balancers of their own, such as `grayLb://`.
    let is_balancer =
        |scheme: &str| scheme.starts_with("lb:") || scheme.to_lowercase().ends_with("lb:");
    let service = uri
        .split_once("//")
        .filter(|(scheme, _)| is_balancer(scheme));
    let service = service.and_then(|(_, rest)| rest.rsplit('@').next()?.split(['/', '?']).next());
    let name = if let Some(service) = service {
        notes.approximated(format!(
            "uri lb://{service} -> an upstream of that name, which needs its servers' addresses"
        ));
        draft.upstream(service, upstream)
    } else if let Some((origin, path)) = split_url(uri) {
        notes.exact(format!("uri -> the server {origin}"));
        if path != "/" {
            notes.ignored("the path in uri: the original forwards the request's own path");
        }
        if uri.contains('@') {
            notes.dropped("the credentials in uri");
        }
        draft.server(origin, upstream)
    } else {
        let after_credentials = uri.rsplit('@').next().unwrap_or(uri);
        let variable = after_credentials
            .split_once("${")
            .and_then(|(_, rest)| rest.split_once('}'));
        let (name, why) = match variable {
            Some((variable, _)) => (variable, "a variable in it has no value"),
            None => ("unknown", "it is not the address of an HTTP server"),
        };
        let source = Some(uri.to_owned());
        let name = draft.upstream(name, DraftUpstream { source, ..upstream });
        notes.approximated(format!(
            "uri -> the upstream `{name}`, which needs an address, since {why}"
        ));
        name
    };
    (name, notes)
}

/// `forward:/path` goes to another route if one matches, and otherwise to a controller in the
/// gateway's own application.
fn fallback(index: usize, uri: &str, draft: &mut Draft) {
    let path = uri.strip_prefix("forward:").unwrap_or(uri);
    let path = path.split_once('?').map_or(path, |(path, _)| path);
    let fixed = |path: &PathPattern| {
        !path.below
            && path
                .segments
                .iter()
                .all(|segment| matches!(segment, Segment::Literal(_)))
    };
    let Some(path) = ant_path(path).filter(fixed).filter(|_| !path.contains(':')) else {
        draft.routes[index]
            .notes
            .dropped("fallbackUri: only `forward:` to a fixed path can be imported");
        return;
    };
    let matches = |route: &&DraftRoute| {
        let specific = |own: &PathPattern| !own.segments.is_empty() && covers(own, &path);
        route.steps.is_empty() && route.paths.iter().any(specific)
    };
    let served = draft
        .routes
        .iter()
        .find(matches)
        .and_then(|route| route.upstream.clone());
    let name = served
        .clone()
        .unwrap_or_else(|| draft.upstream("fallbacks", DraftUpstream::default()));
    let route = &mut draft.routes[index];
    if served.is_some() {
        route.notes.exact(format!(
            "fallbackUri {path} -> that path on the upstream `{name}`"
        ));
    } else {
        route.notes.approximated(format!(
            "fallbackUri {path} -> that path on the upstream `{name}`"
        ));
        route.notes.todo(format!("the old gateway itself answers {path}; give the upstream `{name}` its address, or write the answer as a `static` fallback"));
    }
    let fallback = (name, Some(path));
    if !route.fallbacks.contains(&fallback) {
        route.fallbacks.push(fallback);
    }
}

fn point_out_sharing(draft: &mut Draft) {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for route in &draft.routes {
        for breaker in &route.aliases {
            users.entry(breaker).or_default().push(route.name.as_str());
        }
    }
    for (breaker, routes) in users.into_iter().filter(|(_, routes)| routes.len() > 1) {
        draft.notes.approximated(format!(
            "the one breaker `{breaker}` is shared by {} routes ({}); here each has its own, so one failing service no longer cuts off the others",
            routes.len(),
            routes.join(", ")
        ));
    }
}
