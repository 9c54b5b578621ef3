//! Sentinel's rules, from JSON. The rules of one resource become one route.

mod degrade;
mod flow;
mod rule;
mod system;

use std::num::NonZeroU32;

use self::rule::{DASHBOARD, Rule, RuleKind, SYSTEM, SkipReason};
use super::EMPTY_FILE;
use super::draft::{Draft, DraftRoute, DraftUpstream, ant_path, split_url};
use super::tree::ConfigNode;
use crate::offline::excerpt;
use crate::policy::{Method, PathPattern};

pub(super) fn import(files: &[&ConfigNode], cores: Option<NonZeroU32>, draft: &mut Draft) {
    let mut system = Vec::new();
    for file in files {
        let mut rules = Vec::new();
        collect(file, &mut rules);
        if rules.is_empty() {
            draft.notes.note(format!("{}: {EMPTY_FILE}", file.file));
        }
        // A file holds one kind, so a rule with only common fields is like its neighbours.
        let usual = rules.iter().find_map(|rule| rule.kind());
        let by_name = file
            .file
            .to_lowercase()
            .contains("degrade")
            .then_some(RuleKind::Degrade);
        for (rule, number) in rules.into_iter().zip(1..) {
            let place = format!("{} rule {number}", file.file);
            let usual = usual.filter(|kind| {
                matches!(
                    kind,
                    RuleKind::Degrade | RuleKind::Flow | RuleKind::GatewayFlow
                )
            });
            let converted = match rule.kind().or(usual).or(by_name).unwrap_or(RuleKind::Flow) {
                RuleKind::System => {
                    let inert = [&DASHBOARD[..], &["resource", "limitApp", "regex"]].concat();
                    draft
                        .notes
                        .audit(&format!("{place}: "), rule.0, &SYSTEM, &inert);
                    system.push(rule);
                    Ok(())
                }
                RuleKind::ApiGroup => api_group(rule, draft),
                RuleKind::HotParameter | RuleKind::Authority => {
                    draft.notes.dropped(format!(
                        "{place}: rules for a method's parameters or its callers are not imported"
                    ));
                    Ok(())
                }
                kind => resource_rule(kind, rule, draft),
            };
            if let Err(SkipReason(why)) = converted {
                draft.notes.ignored(format!(
                    "{place}: {why}, so the original skips this rule too"
                ));
            }
        }
    }
    system::convert(&system, cores, draft);
}

/// Finds the rules in a list, alone, or inside the dashboard's envelopes.
fn collect<'a>(node: &'a ConfigNode, rules: &mut Vec<Rule<'a>>) {
    let is_rule = ["resource", "apiName", "count"]
        .iter()
        .chain(&SYSTEM)
        .any(|key| node.text(key).is_some());
    if is_rule {
        rules.push(Rule(node));
    } else {
        (node.children.iter()).for_each(|child| collect(child, rules));
    }
}

fn resource_rule(kind: RuleKind, rule: Rule, draft: &mut Draft) -> Result<(), SkipReason> {
    let resource = rule
        .0
        .text("resource")
        .ok_or_else(|| SkipReason("it has no resource".into()))?;
    let (convert, keys, inert, label): (fn(Rule, &mut DraftRoute) -> _, &[_], &[_], _) = match kind
    {
        RuleKind::Degrade => (degrade::convert, &degrade::KEYS, &degrade::INERT, "degrade"),
        RuleKind::GatewayFlow => (
            flow::convert_gateway,
            &flow::GATEWAY_KEYS,
            &[],
            "gateway flow",
        ),
        _ => (flow::convert, &flow::KEYS, &[], "flow"),
    };
    // An invalid rule must not leave an empty route behind, though a misspelling may explain it.
    if let Err(invalid) = convert(rule, &mut DraftRoute::default()) {
        let inert = [&DASHBOARD[..], inert].concat();
        draft
            .notes
            .audit(&format!("{}: ", rule.0.file), rule.0, keys, &inert);
        return Err(invalid);
    }
    if !draft.has_route(resource) {
        add_route(resource, rule.flag("regex"), draft);
    }
    let route = draft.route(resource);
    route.comes_from(&format!("Sentinel {label} rules in {}", rule.0.file));
    convert(rule, route)?;
    route
        .notes
        .audit("", rule.0, keys, &[&DASHBOARD[..], inert].concat());
    Ok(())
}

/// A resource is often a path, `GET:/path`, or a Feign client's `GET:http://host/path`.
fn add_route(resource: &str, regex: bool, draft: &mut Draft) {
    let (method, target) = match resource
        .split_once(':')
        .map(|(method, rest)| (method.parse(), rest))
    {
        Some((Ok(Method(method)), rest)) => (Some(method.to_string()), rest),
        _ => (None, resource),
    };
    let url = split_url(target).filter(|_| !regex);
    let path = match &url {
        Some((_, path)) => Some(path.as_str()),
        None if target.starts_with('/') && !regex => Some(target),
        None => None,
    };
    let path = path.and_then(ant_path);
    let own_host = DraftUpstream {
        own_host: true,
        ..DraftUpstream::default()
    };
    let upstream = url.map(|(origin, _)| draft.server(origin, own_host));
    let route = draft.add_route(resource, &without_secrets(resource, regex));
    route.aliases.push(resource.to_owned());
    route.upstream = upstream;
    if let Some(path) = path {
        route.notes.exact(format!("resource -> path: {path}"));
        route.paths.push(path);
        route.methods.extend(method);
    }
    if regex {
        route.notes.approximated("regex true: the original keeps separate state for each resource that matches, and a route keeps one");
    } else if resource == "*" {
        route.notes.todo("this rule is unattached: it covers each resource with no rule of its own, so copy this route for each");
    }
}

/// The resource without the credentials and the query of a URL in it.
fn without_secrets(resource: &str, regex: bool) -> String {
    let name = match resource.split_once("://") {
        Some((scheme, rest)) => format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or(rest)),
        None => resource.to_owned(),
    };
    match name.split_once('?') {
        Some((before, _)) if !regex && before.contains('/') => before.to_owned(),
        _ => name,
    }
}

fn api_group(rule: Rule, draft: &mut Draft) -> Result<(), SkipReason> {
    let name = rule
        .0
        .text("apiName")
        .ok_or_else(|| SkipReason("apiName is empty".into()))?;
    let route = draft.route(name);
    route.comes_from(&format!("a Sentinel API group in {}", rule.0.file));
    route
        .notes
        .audit("", rule.0, &["apiName", "predicateItems"], &DASHBOARD);
    for item in rule.0.below("predicateItems") {
        let Some(pattern) = item.text("pattern") else {
            let nested = item
                .below("items")
                .iter()
                .filter_map(|item| item.text("pattern"));
            let nested: Vec<_> = nested.map(excerpt).collect();
            route.notes.dropped(format!(
                "nested items ({}): it is not known whether the original honours them; add the paths if it does",
                nested.join(", ")
            ));
            continue;
        };
        route
            .notes
            .audit("predicateItems.", item, &["pattern", "matchStrategy"], &[]);
        let is_wild = pattern.contains(['*', '{', '?']);
        let path: Option<PathPattern> = match Rule(item).whole("matchStrategy", 0, (0, 2)) {
            Ok(0) if is_wild => {
                route.notes.ignored(format!("pattern {pattern}: with matchStrategy 0 the original compares it letter by letter, so it matches nothing; did you mean matchStrategy 1?"));
                continue;
            }
            Ok(0 | 1) => ant_path(pattern),
            _ => None,
        };
        match path {
            Some(path) => {
                route
                    .notes
                    .exact(format!("pattern {pattern} -> path: {path}"));
                route.paths.push(path);
            }
            None => route.notes.dropped(format!(
                "pattern {pattern}: a path has no regular expressions, and `**` can only end one"
            )),
        }
    }
    Ok(())
}
