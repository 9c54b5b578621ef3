//! A path segment that mixes text and wildcards, such as `{id}:pay` or `{name}.{type}`.

use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

/// Text and wildcards in turn. Each wildcard stands for at least one byte.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mixed {
    /// What stands before, between and after the wildcards, percent-decoded. Only the first and
    /// the last can be empty.
    pub texts: Vec<Vec<u8>>,
    /// The wildcards' names, one fewer.
    pub names: Vec<String>,
}

impl Mixed {
    /// Reads a segment of a pattern. One with no wildcard has a single text.
    pub(super) fn parse(part: &str) -> Result<Self, String> {
        let is_name = |name: &str| (name.chars()).all(|c| c.is_alphanumeric() || "_-".contains(c));
        let (mut texts, mut names, mut rest) = (Vec::new(), Vec::new(), part);
        while let Some((text, after)) = rest.split_once('{')
            && let Some((name, after)) = after.split_once('}').filter(|(name, _)| is_name(name))
        {
            if text.is_empty() && !names.is_empty() {
                return Err(format!("`{part}` needs text between its wildcards"));
            }
            texts.push(text);
            names.push(name.to_owned());
            rest = after;
        }
        texts.push(rest);
        if texts.iter().any(|text| text.contains('*')) {
            return Err(format!(
                "`{part}` mixes text and `*`; a part of a segment is `{{name}}`, as in `{{name}}.pdf`, and `/**` at the end is everything below"
            ));
        }
        if texts.iter().any(|text| text.contains(['{', '}'])) {
            return Err(format!(
                "`{part}` has braces around something other than a name; a wildcard is `{{name}}`, with no regular expression"
            ));
        }
        let decoded = |text| percent_decode_str(text).collect();
        Ok(Self {
            texts: texts.into_iter().map(decoded).collect(),
            names,
        })
    }

    /// What each wildcard stands for in a decoded segment, if that matches. An earlier wildcard
    /// takes as much as it can, so `{name}.{type}` reads `a.tar.gz` as `a.tar` and `gz`.
    pub fn captures<'a>(&self, segment: &'a [u8]) -> Option<SmallVec<[&'a [u8]; 2]>> {
        let [first, between @ .., last] = &self.texts[..] else {
            return None;
        };
        let mut rest = segment.strip_prefix(&first[..])?.strip_suffix(&last[..])?;
        let mut captures = SmallVec::new();
        for text in between.iter().rev() {
            let (_, searched) = rest.split_last()?;
            let at = (searched.windows(text.len())).rposition(|window| window == text)?;
            captures.push(&rest[at + text.len()..]);
            rest = &rest[..at];
        }
        captures.push(rest);
        captures.reverse();
        (!rest.is_empty()).then_some(captures)
    }

    /// Orders those that may match the same segment: the smallest, with the most text, wins.
    pub fn rank(&self) -> impl Ord + use<> {
        let length: usize = self.texts.iter().map(Vec::len).sum();
        std::cmp::Reverse((length, self.texts.clone()))
    }
}
