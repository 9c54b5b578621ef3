//! Changes some keys of some routes in a policy's text, and leaves every other byte alone.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_saphyr::granit_parser::{Event, Parser, Span, StructureStyle};

/// For each route, the keys to set and their values as one line of YAML.
pub(super) type Changes<'a> = BTreeMap<&'a str, Vec<(&'static str, String)>>;

/// A YAML node and where it stands.
#[derive(Default)]
struct YamlNode {
    bytes: Range<usize>,
    column: usize,
    /// A scalar's text.
    text: String,
    /// Whether it is in braces or brackets.
    flow: bool,
    alias: bool,
    /// A list's items, or a mapping's keys and values in turn.
    children: Vec<YamlNode>,
}

impl YamlNode {
    fn entries(&self) -> impl Iterator<Item = (&Self, &Self)> {
        let (pairs, _) = self.children.as_chunks();
        pairs.iter().map(|[key, value]| (key, value))
    }

    fn entry(&self, name: &str) -> Option<(&Self, &Self)> {
        self.entries().find(|(key, _)| key.text == name)
    }
}

fn outline(text: &str) -> Option<YamlNode> {
    let at = |span: &Span| {
        Some(YamlNode {
            bytes: span.byte_range()?,
            column: span.start.col(),
            ..YamlNode::default()
        })
    };
    let mut open = vec![YamlNode::default()];
    for event in Parser::new_from_str(text) {
        let (event, span) = event.ok()?;
        let node = match event {
            Event::Scalar { value, .. } => YamlNode {
                text: value.into_owned(),
                ..at(&span)?
            },
            Event::Alias { .. } => YamlNode {
                alias: true,
                ..at(&span)?
            },
            Event::MappingStart { style, .. } | Event::SequenceStart { style, .. } => {
                let flow = matches!(style, StructureStyle::Flow);
                open.push(YamlNode { flow, ..at(&span)? });
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                let mut node = open.pop()?;
                // A block only ends where the next thing starts, beyond any comments.
                node.bytes.end = match node.children.last() {
                    Some(last) if !node.flow => last.bytes.end,
                    _ => span.byte_range()?.end,
                };
                node
            }
            _ => continue,
        };
        open.last_mut()?.children.push(node);
    }
    open.pop()?.children.pop()
}

/// The text with the changes made in place. Anchors can carry a change to other routes, so the
/// caller checks that the result means what it should.
pub(super) fn in_place(text: &str, changes: &Changes) -> Option<String> {
    let text = text.trim_start_matches('\u{feff}');
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let root = outline(text)?;
    let mut edits: Vec<(Range<usize>, String)> = Vec::new();
    for (name, route) in root.entry("routes")?.1.entries() {
        let Some(keys) = changes.get(name.text.as_str()) else {
            continue;
        };
        let mut added = String::new();
        for (key, value) in keys {
            let entry = format!("{key}: {value}");
            match route.entry(key) {
                Some((old, value)) => edits.push((old.bytes.start..value.bytes.end, entry)),
                None if route.flow || route.alias => added.extend([", ", &entry]),
                None => {
                    added.extend([newline, &" ".repeat(route.children.first()?.column), &entry]);
                }
            }
        }
        if route.alias {
            let merged = format!("{{ <<: {}{added} }}", text.get(route.bytes.clone())?);
            edits.push((route.bytes.clone(), merged));
            continue;
        }
        let mut end = text
            .get(..route.children.last()?.bytes.end)?
            .trim_end()
            .len();
        if !route.flow {
            end += text[end..].find(['\r', '\n']).unwrap_or(text.len() - end);
        }
        edits.push((end..end, added));
    }
    edits.sort_by_key(|(bytes, _)| bytes.start);
    let (mut edited, mut kept_from) = (String::new(), 0);
    for (bytes, replacement) in edits {
        edited.extend([text.get(kept_from..bytes.start)?, &replacement]);
        kept_from = bytes.end;
    }
    Some(edited + text.get(kept_from..)?)
}

/// The policy written afresh with the changes: anchors are expanded, and comments are lost.
pub(super) fn afresh(text: &str, changes: &Changes) -> anyhow::Result<String> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        // The policy has passed the loader's own limits.
        budget: None,
    };
    let mut policy: serde_json::Value = serde_saphyr::from_str_with_options(text, options)?;
    for (name, keys) in changes {
        for (key, value) in keys {
            policy["routes"][name][key] = serde_saphyr::from_str(value)?;
        }
    }
    Ok(serde_saphyr::to_string(&policy)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_layout_survive_in_every_style() {
        let before = "\
# Café
routes:
  block:
    breakers:
      - error_count: 5
      - { probes: 1 }
    # Who serves it
    upstream: a   # ours

  flow: &flow { upstream: a, breakers: [] }
  alias: *flow
  other: { timeout: 9s }
";
        let after = "\
# Café
routes:
  block:
    breakers: [{}]
    # Who serves it
    upstream: a   # ours
    timeout: 1s

  flow: &flow { upstream: a, breakers: [{}], timeout: 1s }
  alias: { <<: *flow, timeout: 1s, breakers: [{}] }
  other: { timeout: 9s }
";
        let keys = vec![("timeout", "1s".into()), ("breakers", "[{}]".into())];
        let changes = ["block", "flow", "alias"].map(|name| (name, keys.clone()));
        assert_eq!(in_place(before, &changes.into()).unwrap(), after);
    }
}
