//! A source file as nested keys. Spring and Sentinel's JSON reader both ignore case, `-` and `_`
//! in a key, so lookups do too.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

/// The deepest nesting in a source file.
pub(super) const MAX_DEPTH: usize = 64;
/// Under these keys, the keys are the user's own names, and are kept apart as they are spelled.
const NAMED: [&str; 4] = ["instances", "configs", "backends", "limiters"];

/// A key, with a value, or with keys or numbered items below it.
#[derive(Debug, Default)]
pub(super) struct ConfigNode {
    /// As it was first spelled.
    pub(super) key: String,
    pub(super) value: Option<String>,
    /// The last file that set something here.
    pub(super) file: Rc<str>,
    /// Whether the import has accounted for it.
    pub(super) used: Cell<bool>,
    pub(super) children: Vec<ConfigNode>,
    positions: HashMap<String, usize>,
}

/// A key as it is compared.
pub(super) fn relaxed(key: &str) -> String {
    key.replace(['-', '_'], "").to_lowercase()
}

impl ConfigNode {
    fn identity(&self, key: &str) -> String {
        if NAMED
            .iter()
            .any(|named| self.key.eq_ignore_ascii_case(named))
        {
            key.to_owned()
        } else {
            relaxed(key)
        }
    }

    pub(super) fn child(&self, key: &str) -> Option<&Self> {
        Some(&self.children[*self.positions.get(&self.identity(key))?])
    }

    /// The node at a dotted path.
    pub(super) fn at(&self, path: &str) -> Option<&Self> {
        path.split('.').try_fold(self, Self::child)
    }

    /// The value at a dotted path, unless it is blank.
    pub(super) fn text(&self, path: &str) -> Option<&str> {
        self.at(path)?.scalar()
    }

    pub(super) fn scalar(&self) -> Option<&str> {
        let text = self.value.as_deref()?.trim();
        (!text.is_empty()).then_some(text)
    }

    /// The nodes below a dotted path.
    pub(super) fn below(&self, path: &str) -> &[Self] {
        self.at(path).map_or(&[], |node| &node.children)
    }

    pub(super) fn is(&self, key: &str) -> bool {
        relaxed(&self.key) == relaxed(key)
    }

    pub(super) fn is_list(&self) -> bool {
        let first = self.children.first();
        first.is_some_and(|first| first.key.parse::<u32>().is_ok())
    }

    /// The values of a list, which may also be written with commas.
    pub(super) fn list(&self) -> Vec<&str> {
        let items = self.children.iter().chain([self]).filter_map(Self::scalar);
        let items = items.flat_map(|text| text.split(',')).map(str::trim);
        items.filter(|item| !item.is_empty()).collect()
    }

    /// The node under `key`, which is added if there is none.
    pub(super) fn entry(&mut self, key: &str) -> &mut Self {
        let (identity, next) = (self.identity(key), self.children.len());
        let position = *self.positions.entry(identity).or_insert(next);
        if position == next {
            self.children.push(Self {
                key: key.to_owned(),
                file: Rc::clone(&self.file),
                ..Self::default()
            });
        }
        &mut self.children[position]
    }

    /// The root of a file.
    pub(super) fn root(file: &str) -> Self {
        Self {
            file: file.into(),
            ..Self::default()
        }
    }

    /// Lays `other` over this node. Lists are replaced whole, as Spring does.
    pub(super) fn merge(&mut self, other: Self) {
        let is_plain_list = |node: &Self| node.is_list() && !NAMED.contains(&&*relaxed(&node.key));
        if is_plain_list(&other) || (is_plain_list(self) && other.value.is_some()) {
            *self = other;
            return;
        }
        self.file = other.file;
        self.value = other.value.or(self.value.take());
        for child in other.children {
            self.entry(&child.key).merge(child);
        }
    }
}

/// YAML or JSON as it was written, with every scalar as text.
pub(super) enum Raw {
    Nothing,
    Scalar(String),
    /// Keys with their values; a list's keys are its positions.
    Entries(Vec<(String, Raw)>),
}

/// Reads a [`Raw`] at this depth.
#[derive(Clone, Copy)]
struct AtDepth(usize);

impl AtDepth {
    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        if self.0 >= MAX_DEPTH {
            return Err(E::custom(format!("nested more than {MAX_DEPTH} deep")));
        }
        Ok(Self(self.0 + 1))
    }
}

macro_rules! scalars {
    ($($visit:ident($type:ty)),*) => {$(
        fn $visit<E: de::Error>(self, value: $type) -> Result<Raw, E> {
            Ok(Raw::Scalar(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for AtDepth {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("keys, a list or a value")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64));
    scalars!(visit_i128(i128), visit_u128(u128));
    scalars!(visit_f64(f64), visit_str(&str));

    fn visit_unit<E: de::Error>(self) -> Result<Raw, E> {
        Ok(Raw::Nothing)
    }

    fn visit_none<E: de::Error>(self) -> Result<Raw, E> {
        Ok(Raw::Nothing)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Raw, A::Error> {
        let mut entries = Vec::new();
        while let Some(item) = items.next_element_seed(self.deeper()?)? {
            entries.push((entries.len().to_string(), item));
        }
        Ok(Raw::Entries(entries))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Raw, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key()? {
            entries.push((key, map.next_value_seed(self.deeper()?)?));
        }
        Ok(Raw::Entries(entries))
    }
}

impl<'de> DeserializeSeed<'de> for AtDepth {
    type Value = Raw;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Raw, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> serde::Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        AtDepth(0).deserialize(input)
    }
}

impl Raw {
    /// What is under exactly this key.
    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        let Self::Entries(entries) = self else {
            return None;
        };
        entries
            .iter()
            .find(|(own, _)| own == key)
            .map(|(_, raw)| raw)
    }

    /// The keys or items under `key`.
    pub(super) fn entries(&self, key: &str) -> &[(String, Self)] {
        match self.get(key) {
            Some(Self::Entries(entries)) => entries,
            _ => &[],
        }
    }

    /// The value under `key`, unless it is blank.
    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.scalar()
    }

    pub(super) fn scalar(&self) -> Option<&str> {
        match self {
            Self::Scalar(text) => Some(text.trim()).filter(|text| !text.is_empty()),
            _ => None,
        }
    }

    /// Fills `node`, which stands at `depth`. A dotted key is the same as nesting.
    pub(super) fn fill(self, node: &mut ConfigNode, depth: usize) -> anyhow::Result<()> {
        match self {
            Self::Nothing => {}
            Self::Scalar(text) => node.value = Some(text),
            Self::Entries(entries) if entries.is_empty() => node.value = Some(String::new()),
            Self::Entries(entries) => {
                for (key, raw) in entries {
                    let steps = steps(&key);
                    let depth = depth + steps.len();
                    anyhow::ensure!(depth <= MAX_DEPTH, "nested more than {MAX_DEPTH} deep");
                    raw.fill(steps.into_iter().fold(&mut *node, ConfigNode::entry), depth)?;
                }
            }
        }
        Ok(())
    }
}

/// `a.b[0].[c.d]` is `a`, `b`, `0` and `c.d`.
pub(super) fn steps(mut key: &str) -> Vec<&str> {
    let mut steps = Vec::new();
    while !key.is_empty() {
        let (step, rest) = match key.strip_prefix('[') {
            Some(inner) => inner.split_once(']').unwrap_or((inner, "")),
            None => key.split_at(key.find(['.', '[']).unwrap_or(key.len())),
        };
        steps.extend(Some(step.trim()).filter(|step| !step.is_empty()));
        key = rest.strip_prefix('.').unwrap_or(rest);
    }
    steps
}
