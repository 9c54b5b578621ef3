//! Spring Boot's view of its configuration files: documents, profiles, overriding and `${...}`.

mod placeholders;
mod profiles;
mod values;

use std::path::Path;

use anyhow::{Context, anyhow};

pub(super) use self::values::*;
use super::report::{ReportLines, nearest};
use super::tree::{ConfigNode, MAX_DEPTH, Raw};
use super::{EMPTY_FILE, Format, Input, Options};
use crate::offline::excerpt;
use crate::policy::ODD_SPACES;

/// The parts of a configuration that hold anything to import.
const SECTIONS: [&str; 3] = [
    "resilience4j",
    "circuitbreaker.backends",
    "spring.cloud.gateway",
];

/// Enough for the largest source that is read.
const MAX_NODES: usize = 1_000_000;

/// One YAML document, or one part of a properties file.
struct Document {
    root: ConfigNode,
    /// The profile in its file's name.
    file_profile: Option<String>,
}

/// The configuration that an application started with these files would see.
pub(super) fn load(
    inputs: &[&Input],
    options: &Options,
    notes: &mut ReportLines,
) -> anyhow::Result<ConfigNode> {
    let mut inputs = inputs.to_vec();
    inputs.sort_by_key(|input| (file_profile(input).is_some(), input.format()));
    // A profile's file that is given without the main one is simply the file to import.
    let alone = inputs.iter().all(|input| file_profile(input).is_some());
    let mut documents = Vec::new();
    for input in inputs {
        let roots = parse(input).with_context(|| input.name.clone())?;
        if !roots.iter().any(has_rules) {
            notes.note(format!("{}: {EMPTY_FILE}", input.name));
        }
        let file_profile = file_profile(input).filter(|_| !alone || !options.profiles.is_empty());
        documents.extend(roots.into_iter().map(|root| Document {
            root,
            file_profile: file_profile.clone(),
        }));
    }
    let mut root = ConfigNode::default();
    for document in profiles::select(documents, options, notes) {
        root.merge(document);
    }
    placeholders::resolve(&mut root, &options.variables, notes);
    point_out_the_unseen(&root, notes);
    Ok(root)
}

fn has_rules(root: &ConfigNode) -> bool {
    SECTIONS.iter().any(|path| !root.below(path).is_empty())
}

/// `prod`, for `application-prod.yml`.
fn file_profile(input: &Input) -> Option<String> {
    let stem = Path::new(&input.name).file_stem()?.to_str()?;
    let profile = (stem.strip_prefix("application-")).or(stem.strip_prefix("bootstrap-"));
    profile.map(str::to_owned)
}

fn parse(input: &Input) -> anyhow::Result<Vec<ConfigNode>> {
    let documents = match input.format() {
        Format::Properties => properties(&input.text)?,
        _ => yaml(&input.text)?,
    };
    let node = |raw: Raw| {
        let mut root = ConfigNode::root(&input.name);
        raw.fill(&mut root, 0).map(|()| root)
    };
    documents.into_iter().map(node).collect()
}

pub(super) fn yaml(text: &str) -> anyhow::Result<Vec<Raw>> {
    let lines = text.split_inclusive('\n').map(respaced);
    // Maven fills in `@name@` before Spring reads the file; as it stands, it is not YAML.
    let lines = lines.map(|line| match line.split_once(": @") {
        Some((key, rest)) if rest.contains('@') => format!("{key}: _@{rest}"),
        _ => line,
    });
    let options = serde_saphyr::options! {
        strict_booleans: true,
        reject_unsupported_tags: false,
        strict_indentation: false,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: MAX_NODES, max_events: 2 * MAX_NODES, enforce_alias_anchor_ratio: false },
    };
    serde_saphyr::from_multiple_with_options(&lines.collect::<String>(), options).map_err(|error| {
        // The snippet is left out, since the lines around a mistake may hold secrets.
        let cause =
            (error.without_snippet()).render_with_formatter(&serde_saphyr::UserMessageFormatter);
        anyhow!("not valid YAML: {}", crate::offline::printable(&cause))
    })
}

/// A line with plain spaces, if it is a key, an item, a comment or blank. Others may be prose in a
/// block, where more indentation would be a mistake.
fn respaced(line: &str) -> String {
    let mut words = line.split_whitespace();
    let Some(first) = words.next() else {
        return "\n".into();
    };
    let is_key = first.ends_with(':') || words.next() == Some(":");
    if is_key || first == "-" || first.starts_with('#') {
        line.replace(ODD_SPACES, " ")
    } else {
        line.into()
    }
}

fn properties(text: &str) -> anyhow::Result<Vec<Raw>> {
    use java_properties::{LineContent, PropertiesIter};
    let (mut documents, mut entries) = (Vec::new(), Vec::new());
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = line.map_err(|error| {
            let number = error.line_number().unwrap_or(1);
            anyhow!("line {number}: not a valid property; check its backslashes")
        })?;
        match line.consume_content() {
            LineContent::KVPair(key, value) => entries.push((key, Raw::Scalar(value))),
            LineContent::Comment(text) if text == "---" => {
                documents.push(Raw::Entries(std::mem::take(&mut entries)));
            }
            LineContent::Comment(_) => {}
        }
    }
    documents.push(Raw::Entries(entries));
    Ok(documents)
}

/// Rules that may exist where an import cannot look, or that Spring itself does not find.
fn point_out_the_unseen(root: &ConfigNode, notes: &mut ReportLines) {
    if root.at("spring.config.import").is_some() || root.at("spring.cloud.config.uri").is_some() {
        notes.note("spring.config.import or a config server is not fetched, and may override these values; save those files and import them too");
    }
    if root.at("spring.cloud.sentinel.datasource").is_some() {
        notes.note("spring.cloud.sentinel.datasource is not fetched; save its rules as JSON and import them too");
    }
    for path in [
        "hystrix",
        "feign.client.config",
        "feign.sentinel.rules",
        "spring.cloud.sentinel.scg",
        "spring.cloud.openfeign.client.config",
    ] {
        if root.at(path).is_some() {
            notes.dropped(format!("{path}: not imported"));
        }
    }
    for (parent, key) in [
        ("", "resilience4j"),
        ("spring.cloud.", "gateway"),
        ("spring.config.", "activate"),
    ] {
        let siblings = match parent.strip_suffix('.') {
            Some(path) => root.below(path),
            None => &root.children,
        };
        let misspelt = |node: &&ConfigNode| !node.is(key) && nearest(&node.key, &[key]).is_some();
        for node in siblings.iter().filter(misspelt) {
            notes.unknown_key(&format!("{parent}{}", excerpt(&node.key)), Some(key));
        }
    }
    for path in [
        "spring.resilience4j",
        "spring.cloud.resilience4j",
        "management.resilience4j",
    ] {
        if root.at(path).is_some() {
            notes.ignored(format!(
                "{path}: the original reads `resilience4j` only at the top level"
            ));
        }
    }
}
