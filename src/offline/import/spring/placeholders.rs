//! `${NAME}` and `${NAME:default}`, filled from `--set`, from the files, or with the default.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;

use super::{SECTIONS, holds_secret};
use crate::offline::import::report::ReportLines;
use crate::offline::import::tree::{ConfigNode, steps};

/// The most placeholders that one value may lead to, which also ends a circle of them.
const MAX_LOOKUPS: u32 = 64;
const MAX_LENGTH: usize = 8192;

struct Resolver<'a> {
    root: &'a ConfigNode,
    variables: &'a BTreeMap<String, String>,
    defaulted: BTreeSet<String>,
    missing: BTreeSet<String>,
    lookups: u32,
    /// The groups of a regular expression beside the value, which `${name}` refers to.
    groups: Vec<&'a str>,
}

/// Fills the placeholders in what will be imported. One that has no value stays as `${NAME}`.
pub(super) fn resolve(
    root: &mut ConfigNode,
    variables: &BTreeMap<String, String>,
    notes: &mut ReportLines,
) {
    let mut resolver = Resolver {
        root,
        variables,
        defaulted: BTreeSet::new(),
        missing: BTreeSet::new(),
        lookups: 0,
        groups: Vec::new(),
    };
    let mut filled = Vec::new();
    for section in SECTIONS
        .into_iter()
        .chain(["server.port", "server.address"])
    {
        if let Some(node) = root.at(section) {
            resolver.walk(
                node,
                &mut section.split('.').map(str::to_owned).collect(),
                &mut filled,
            );
        }
    }
    let join = |names: BTreeSet<String>| Vec::from_iter(names).join(", ");
    if !resolver.defaulted.is_empty() {
        notes.note(format!(
            "variables whose defaults were used; give others with --set NAME=VALUE: {}",
            join(resolver.defaulted)
        ));
    }
    if !resolver.missing.is_empty() {
        notes.todo(format!(
            "variables with no value; give those that matter with --set NAME=VALUE: {}",
            join(resolver.missing)
        ));
    }
    for (path, value) in filled {
        path.iter()
            .fold(&mut *root, |node, key| node.entry(key))
            .value = Some(value);
    }
}

/// The value of a text that may be one placeholder, before the files have been merged.
pub(super) fn default_of<'a>(
    text: &'a str,
    variables: &'a BTreeMap<String, String>,
) -> Option<&'a str> {
    let Some(("", inner, "")) = split(text) else {
        return Some(text);
    };
    let (name, default) = name_and_default(inner);
    variables.get(name).map(String::as_str).or(default)
}

impl<'a> Resolver<'a> {
    fn walk(
        &mut self,
        node: &'a ConfigNode,
        path: &mut Vec<String>,
        filled: &mut Vec<(Vec<String>, String)>,
    ) {
        if let Some(value) = node.value.as_deref().filter(|value| value.contains("${")) {
            self.lookups = 0;
            filled.push((path.clone(), self.fill(value)));
        }
        for child in &node.children {
            // A filter is one line of a list, or has its expression among its `args`.
            let near = if node.is("args") {
                &node.children
            } else {
                slice::from_ref(child)
            };
            self.groups = near
                .iter()
                .filter_map(ConfigNode::scalar)
                .flat_map(groups)
                .collect();
            path.push(child.key.clone());
            self.walk(child, path, filled);
            path.pop();
        }
    }

    fn fill(&mut self, mut text: &str) -> String {
        let mut filled = String::new();
        while let Some((before, inner, after)) = split(text) {
            let (name, default) = name_and_default(inner);
            if self.groups.contains(&inner) {
                filled.extend([before, "${", inner, "}"]);
                text = after;
                continue;
            }
            let in_files = steps(name)
                .into_iter()
                .try_fold(self.root, ConfigNode::child);
            let known =
                (self.variables.get(name)).or(in_files.and_then(|node| node.value.as_ref()));
            self.lookups += 1;
            let value = known.map(String::as_str).or(default);
            filled += before;
            match value.filter(|value| self.lookups <= MAX_LOOKUPS && value.len() <= MAX_LENGTH) {
                // A secret must not reach the output by way of a path or a header. A URL is
                // safe, since only its host and port are ever printed.
                Some(value) if holds_secret(name) && !value.contains("://") => {
                    filled.extend(["${", name, "}"]);
                }
                Some(value) => {
                    if known.is_none() {
                        self.defaulted.insert(name.to_owned());
                    }
                    filled += &self.fill(value);
                }
                None => {
                    self.missing.insert(name.to_owned());
                    filled.extend(["${", name, "}"]);
                }
            }
            text = after;
        }
        filled + text
    }
}

/// The names in each `(?<name>...)`.
fn groups(regexp: &str) -> impl Iterator<Item = &str> {
    let openings = regexp.split("(?<").skip(1);
    openings.filter_map(|rest| Some(rest.split_once('>')?.0))
}

/// What is before, inside and after the first placeholder.
fn split(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once("${")?;
    let mut depth = 1;
    let end = rest.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    })?;
    Some((before, &rest[..end], &rest[end + 1..]))
}

fn name_and_default(inner: &str) -> (&str, Option<&str>) {
    match inner.split_once(':') {
        Some((name, default)) => (name, Some(default)),
        None => (inner, None),
    }
}
