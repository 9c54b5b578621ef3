//! Finds the line of a key. figment reports paths only, so the text is parsed once more, with
//! positions, when there is something to report.

use std::fmt;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

/// The keys and items of a YAML node, each with its line.
#[derive(Default)]
pub(super) struct Outline(Vec<(String, u64, Outline)>);

impl Outline {
    /// The line of the deepest part of `path` that the file has.
    pub(super) fn line(&self, path: &[String]) -> Option<u64> {
        let (first, rest) = path.split_first()?;
        match self.0.iter().find(|(key, ..)| key == first) {
            Some((_, line, inner)) => inner.line(rest).or(Some(*line)),
            // A list of one may be written without its brackets.
            None if first == "0" => self.line(rest),
            None => None,
        }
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
            outline.push((
                outline.len().to_string(),
                item.referenced.line(),
                item.value,
            ));
        }
        Ok(Outline(outline))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Outline, A::Error> {
        let mut outline = Vec::new();
        while let Some((key, inner)) = entries.next_entry::<Spanned<String>, Outline>()? {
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
