//! A predicate or a filter, in its short form (`Path=/a,/b`) or with `name` and `args`.

use std::slice;

use crate::offline::import::report::ReportLines;
use crate::offline::import::tree::{ConfigNode, relaxed};

pub(super) struct Invocation<'a> {
    pub(super) name: &'a str,
    /// The arguments in order, each with its key if it has one.
    args: Vec<(Option<&'a str>, &'a str)>,
    /// The long form's arguments.
    pub(super) block: Option<&'a ConfigNode>,
}

impl<'a> Invocation<'a> {
    /// The calls in the list `key` of `parent`. Spring reads a lone value as a list of one.
    pub(super) fn all(parent: &'a ConfigNode, key: &str, notes: &mut ReportLines) -> Vec<Self> {
        let items = match parent.child(key) {
            Some(list) if list.is_list() => &list.children,
            Some(one) if one.scalar().is_some() || !one.children.is_empty() => slice::from_ref(one),
            _ => &[],
        };
        for node in items {
            notes.audit(&format!("{key}."), node, &["name", "args"], &[]);
        }
        items.iter().map(Self::new).collect()
    }

    fn new(node: &'a ConfigNode) -> Self {
        if let Some(text) = node.scalar() {
            let (name, args) = text.split_once('=').unwrap_or((text, ""));
            let args = args.split(',').map(str::trim).filter(|arg| !arg.is_empty());
            return Self {
                name: name.trim(),
                args: args.map(|arg| (None, arg)).collect(),
                block: None,
            };
        }
        let mut args = Vec::new();
        // Whatever wrote the JSON may have shuffled `_genkey_0`, `_genkey_1`...
        let mut given: Vec<_> = node.below("args").iter().collect();
        given.sort_by_key(|arg| arg.key.strip_prefix("_genkey_")?.parse::<u32>().ok());
        for arg in given {
            let key = Some(arg.key.as_str()).filter(|key| !key.starts_with("_genkey"));
            let values = arg
                .children
                .iter()
                .chain([arg])
                .filter_map(ConfigNode::scalar);
            args.extend(values.map(|value| (key, value)));
        }
        Self {
            name: node.text("name").unwrap_or_default(),
            args,
            block: node.child("args"),
        }
    }

    /// Its name, if that is a word and so safe to print.
    pub(super) fn label(&self) -> &str {
        let is_word = !self.name.is_empty() && self.name.chars().all(char::is_alphanumeric);
        if is_word { self.name } else { "(malformed)" }
    }

    /// The argument called `key`, or else the unnamed one at `position`.
    pub(super) fn arg(&self, key: &str, position: usize) -> Option<&'a str> {
        let named =
            |(own, _): &&(Option<&str>, _)| own.is_some_and(|own| relaxed(own) == relaxed(key));
        let unnamed = self.args.get(position).filter(|(key, _)| key.is_none());
        Some(self.args.iter().find(named).or(unnamed)?.1)
    }

    pub(super) fn count(&self) -> usize {
        self.args.len()
    }

    /// Every value but flags, with lists split at their commas.
    pub(super) fn values(&self) -> impl Iterator<Item = &'a str> {
        let values = self
            .args
            .iter()
            .flat_map(|(_, value)| value.split(','))
            .map(str::trim);
        values.filter(|value| !["", "true", "false"].contains(value))
    }

    pub(super) fn has_value(&self, wanted: &str) -> bool {
        self.args.iter().any(|(_, value)| *value == wanted)
    }

    /// Reads `key=value` in the short form as named arguments, and says whether there were any.
    pub(super) fn name_arguments(&mut self, keys: &[&str]) -> bool {
        let mut any = false;
        for arg in self.args.iter_mut().filter(|(key, _)| key.is_none()) {
            if let Some((key, value)) = arg.1.split_once('=')
                && keys.iter().any(|known| relaxed(known) == relaxed(key))
            {
                (*arg, any) = ((Some(key), value), true);
            }
        }
        any
    }

    /// Every value of the list `key`, which takes the unnamed arguments from `position` on.
    pub(super) fn list(&self, key: &str, position: usize) -> impl Iterator<Item = &'a str> {
        let key = relaxed(key);
        let args = self.args.iter().enumerate();
        let args = args
            .filter(move |(at, (own, _))| own.map_or(*at >= position, |own| relaxed(own) == key));
        args.flat_map(|(_, (_, value))| value.split(','))
            .map(str::trim)
    }
}
