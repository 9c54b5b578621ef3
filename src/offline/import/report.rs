//! What became of each setting. Only values of settings that the import understands are repeated,
//! so that no secret from a source gets into it.

use std::fmt;

use super::tree::{ConfigNode, relaxed};
use crate::offline::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    /// The policy does the same.
    Exact,
    /// The policy does something close.
    Approximated,
    /// The policy does not do it.
    Dropped,
    /// The original does not do it either, though its author may think so.
    Ignored,
    /// Something to know.
    Note,
    /// Something to fill in or decide before the policy is used.
    Todo,
}

/// The lines of the report about one route or file.
#[derive(Clone, Debug, Default)]
pub(super) struct ReportLines(pub(super) Vec<(Mark, String)>);

impl ReportLines {
    pub(super) fn add(&mut self, mark: Mark, text: impl AsRef<str>) {
        self.0.push((mark, printable(text.as_ref())));
    }

    pub(super) fn exact(&mut self, text: impl AsRef<str>) {
        self.add(Mark::Exact, text);
    }

    pub(super) fn approximated(&mut self, text: impl AsRef<str>) {
        self.add(Mark::Approximated, text);
    }

    pub(super) fn dropped(&mut self, text: impl AsRef<str>) {
        self.add(Mark::Dropped, text);
    }

    pub(super) fn ignored(&mut self, text: impl AsRef<str>) {
        self.add(Mark::Ignored, text);
    }

    pub(super) fn note(&mut self, text: impl AsRef<str>) {
        self.add(Mark::Note, text);
    }

    pub(super) fn todo(&mut self, text: impl AsRef<str>) {
        self.add(Mark::Todo, text);
    }

    pub(super) fn todos(&self) -> impl Iterator<Item = &(Mark, String)> {
        self.0.iter().filter(|(mark, _)| *mark == Mark::Todo)
    }

    /// A key that the original does not know, perhaps a misspelling of one that was `meant`.
    pub(super) fn unknown_key(&mut self, key: &str, meant: Option<&str>) {
        let hint = meant.map_or_else(String::new, |meant| format!("; did you mean `{meant}`?"));
        self.ignored(format!(
            "{key}: unknown key, which the original silently ignores too{hint}"
        ));
    }

    /// Accounts for the keys of `block` that are not `imported`: those that are `inert`, and those
    /// that the original does not know.
    pub(super) fn audit(
        &mut self,
        place: &str,
        block: &ConfigNode,
        imported: &[&str],
        inert: &[&str],
    ) {
        let mut harmless = Vec::new();
        for node in &block.children {
            if inert.iter().any(|key| node.is(key)) {
                harmless.push(node.key.as_str());
            } else if !imported.iter().any(|key| node.is(key)) {
                let meant = nearest(&node.key, &[imported, inert].concat());
                self.unknown_key(&format!("{place}{}", node.key), meant);
            }
        }
        if !harmless.is_empty() {
            let keys = harmless.join(", ");
            self.dropped(format!("{place}{keys}: no effect on decisions"));
        }
    }
}

/// The known key that `key` may be a misspelling of.
pub(super) fn nearest<'a>(key: &str, known: &[&'a str]) -> Option<&'a str> {
    let key = relaxed(key);
    let likeness = |other: &str| strsim::normalized_damerau_levenshtein(&key, &relaxed(other));
    let known = known.iter().copied();
    let best = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    (likeness(best) >= 0.7).then_some(best)
}

impl fmt::Display for ReportLines {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (mark, text) in &self.0 {
            let word = match mark {
                Mark::Exact => "exact",
                Mark::Approximated => "approximated",
                Mark::Dropped => "dropped",
                Mark::Ignored => "ignored",
                Mark::Note => "note",
                Mark::Todo => "to do",
            };
            writeln!(f, "  {word:<13} {text}")?;
        }
        Ok(())
    }
}
