//! What figment does not keep: the line of each key, and how each value was spelt. The text is
//! parsed once more for these, with positions.

use std::fmt;

use figment::value::{Dict, Num, Value};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

/// The keys and items of a YAML node, each with its line.
#[derive(Default)]
pub(super) struct Outline(Vec<(String, u64, Spanned<Outline>)>);

impl Outline {
    /// The line of the deepest part of `path` that the file has.
    pub(super) fn line(&self, path: &[String]) -> Option<u64> {
        let (first, rest) = path.split_first()?;
        match self.0.iter().find(|(key, ..)| key == first) {
            Some((_, line, inner)) => inner.value.line(rest).or(Some(*line)),
            // A list of one may be written without its brackets.
            None if first == "0" => self.line(rest),
            None => None,
        }
    }

    /// Turns back into text what YAML read as a number or boolean and would not print the same way,
    /// so that a header value of `1.10`, `0x10` or `True` stays as it was written.
    pub(super) fn respell(&self, entries: &mut Dict, text: &str) {
        for (key, _, node) in &self.0 {
            if let Some(value) = entries.get_mut(key) {
                respell(node, value, text);
            }
        }
    }
}

fn respell(node: &Spanned<Outline>, value: &mut Value, text: &str) {
    let printed = match value {
        Value::Dict(_, entries) => return node.value.respell(entries, text),
        Value::Array(_, items) => {
            return (node.value.0.iter().zip(items))
                .for_each(|((.., node), item)| respell(node, item, text));
        }
        Value::Bool(_, flag) => Some(flag.to_string()),
        Value::Num(_, Num::U64(number)) => Some(number.to_string()),
        Value::Num(_, Num::I64(number)) => Some(number.to_string()),
        Value::Num(..) => None,
        _ => return,
    };
    let span = node.defined.span();
    let [start, length] =
        [span.byte_offset(), span.byte_len()].map(|count| usize::try_from(count?).ok());
    let written = start
        .zip(length)
        .and_then(|(start, length)| text.get(start..start + length));
    if let Some(written) = written.filter(|written| Some(*written) != printed.as_deref()) {
        *value = written.into();
    }
}

struct Walk;

macro_rules! leaves {
    ($($visit:ident($($type:ty)?)),*) => {$(
        fn $visit<E: de::Error>(self $(, _: $type)?) -> Result<Outline, E> {
            Ok(Outline::default())
        }
    )*};
}

impl<'de> Visitor<'de> for Walk {
    type Value = Outline;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("YAML")
    }

    leaves!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64)
    );
    leaves!(visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Outline, A::Error> {
        let mut outline = Vec::new();
        while let Some(item) = items.next_element::<Spanned<Outline>>()? {
            outline.push((outline.len().to_string(), item.referenced.line(), item));
        }
        Ok(Outline(outline))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Outline, A::Error> {
        let mut outline = Vec::new();
        while let Some((key, inner)) = entries.next_entry::<Spanned<String>, _>()? {
            outline.push((key.value, key.defined.line(), inner));
        }
        Ok(Outline(outline))
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Walk)
    }
}
