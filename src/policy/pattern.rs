//! Path and host patterns, as written in `match` and `rewrite`.

use std::fmt;
use std::slice;
use std::str::FromStr;

use super::Mixed;
use super::units::scalar;

/// One step of a path pattern.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Segment {
    /// Exactly these bytes, once percent-decoded.
    Literal(Vec<u8>),
    /// Any one segment: `{id}`, or `*` with an empty name.
    Any(String),
    /// Text with wildcards in it, such as `{id}.pdf`.
    Mixed(Mixed),
}

impl Segment {
    /// Its texts, which tell it from any segment that matches something else.
    pub fn shape(&self) -> &[Vec<u8>] {
        match self {
            Self::Literal(text) => slice::from_ref(text),
            Self::Any(_) => &[],
            Self::Mixed(mixed) => &mixed.texts,
        }
    }

    fn names(&self) -> &[String] {
        match self {
            Self::Literal(_) => &[],
            Self::Any(name) => slice::from_ref(name),
            Self::Mixed(mixed) => &mixed.names,
        }
    }
}

/// A path such as `/users/{id}` or `/pay/**`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathPattern {
    text: String,
    /// The segments before any `**`.
    pub segments: Vec<Segment>,
    /// Whether it ends in `**`, and so covers everything below.
    pub below: bool,
}
scalar!(PathPattern, "a path such as /pay/** or \"/users/{id}\"");

impl PathPattern {
    /// The most segments in a pattern, which bounds the depth of a route lookup.
    const MAX_SEGMENTS: usize = 64;

    /// The position of the segment that holds `{name}`.
    pub fn position(&self, name: &str) -> Option<usize> {
        let holds = |segment: &Segment| segment.names().iter().any(|own| own == name);
        self.segments.iter().position(holds)
    }

    /// The same for two patterns that differ only in the names of their wildcards.
    pub fn shape(&self) -> (Vec<Vec<Vec<u8>>>, bool) {
        let segments = self.segments.iter().map(|it| it.shape().to_vec());
        (segments.collect(), self.below)
    }

    /// What this template uses and `matched` does not capture, if anything.
    pub fn lacks(&self, matched: &Self) -> Option<String> {
        let mut names = self.segments.iter().flat_map(Segment::names);
        match names.find(|name| name.is_empty() || matched.position(name).is_none()) {
            Some(name) => Some(format!("`{matched}` has no segment called `{{{name}}}`")),
            None if self.below && !matched.below => {
                Some(format!("`{matched}` does not end in `/**`"))
            }
            None => None,
        }
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl FromStr for PathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !text.starts_with('/') {
            return Err(format!("a path starts with a slash, as in `/{text}`"));
        }
        if text.contains(['?', '#', ';']) {
            return Err(format!(
                "`{text}` holds `?`, `#` or `;`, which are not part of the path that routes match"
            ));
        }
        let mut parts: Vec<_> = text.split('/').filter(|part| !part.is_empty()).collect();
        let below = parts.pop_if(|last| *last == "**").is_some();
        if parts.len() > Self::MAX_SEGMENTS {
            return Err(format!(
                "a path has at most {} segments",
                Self::MAX_SEGMENTS
            ));
        }
        Ok(Self {
            text: text.to_owned(),
            segments: parts.into_iter().map(segment).collect::<Result<_, _>>()?,
            below,
        })
    }
}

fn segment(part: &str) -> Result<Segment, String> {
    let mixed = match part {
        "*" => return Ok(Segment::Any(String::new())),
        "**" => return Err("`**` can only end a path".into()),
        _ => Mixed::parse(part)?,
    };
    match (&mixed.texts[..], &mixed.names[..]) {
        ([text], _) if text == b"." || text == b".." => {
            Err("a path cannot hold `.` or `..` segments".into())
        }
        ([text], _) => Ok(Segment::Literal(text.clone())),
        (texts, [name]) if texts.iter().all(Vec::is_empty) => Ok(Segment::Any(name.clone())),
        _ => Ok(Segment::Mixed(mixed)),
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(f)
    }
}

/// The path that a route forwards. Unlike a pattern, it may go on after a `**`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rewrite(Vec<PathPattern>);
scalar!(Rewrite, "a path such as \"/v2/users/{id}/**\"");

impl Rewrite {
    /// Each `**` repeats a client's text, so their number bounds the result.
    const MAX_PARTS: usize = 4;

    /// Its parts in order, of which all but the last end in `**`.
    pub fn parts(&self) -> impl Iterator<Item = &PathPattern> {
        self.0.iter()
    }
}

impl FromStr for Rewrite {
    type Err = String;

    fn from_str(mut text: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some((_, after)) = text.split_once("/**/")
            && !after.trim_matches('/').is_empty()
        {
            let (part, rest) = text.split_at(text.len() - after.len() - 1);
            parts.push(part.parse()?);
            text = rest;
        }
        parts.push(text.parse()?);
        if parts.len() > Self::MAX_PARTS {
            return Err(format!(
                "a rewrite goes on after `**` at most {} times",
                Self::MAX_PARTS - 1
            ));
        }
        Ok(Self(parts))
    }
}

/// A host name in lower case, or `*.` and a name for everything under it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPattern(pub String);
scalar!(
    HostPattern,
    "a host such as shop.example or \"*.shop.example\""
);

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (wildcard, name) = text
            .strip_prefix("*.")
            .map_or(("", text), |name| ("*.", name));
        match url::Host::parse(name.trim_end_matches('.')) {
            Ok(host) if !name.contains('*') => Ok(Self(format!("{wildcard}{host}"))),
            _ => Err(format!(
                "`{text}` is not a host such as shop.example or *.shop.example; leave out the scheme and port"
            )),
        }
    }
}

/// What `strip_prefix` removes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Prefix {
    /// This many segments.
    Count(usize),
    /// These segments.
    Path(PathPattern),
}
scalar!(
    Prefix,
    "a path such as /api, or a number of segments",
    ["string", "integer"]
);

impl Prefix {
    /// How many segments go.
    pub fn segments(&self) -> usize {
        match self {
            Self::Count(count) => *count,
            Self::Path(path) => path.segments.len(),
        }
    }
}

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(count) => Ok(Self::Count(count)),
            Err(_) if text == "true" => {
                Err("name the prefix, as in /api, or give a number of segments".into())
            }
            Err(_) => text.parse().map(Self::Path),
        }
    }
}
