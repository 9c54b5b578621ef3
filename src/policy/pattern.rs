//! Path and host patterns, as written in `match` and `rewrite`.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::units::scalar;

/// One step of a path pattern.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Segment {
    /// Exactly these bytes, once percent-decoded.
    Literal(Vec<u8>),
    /// Any one segment: `{id}`, or `*` with an empty name.
    Any(String),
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

    /// The position of the segment `{name}`.
    pub fn position(&self, name: &str) -> Option<usize> {
        let named = |segment: &Segment| matches!(segment, Segment::Any(own) if own == name);
        self.segments.iter().position(named)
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
    let name = part
        .strip_prefix('{')
        .and_then(|part| part.strip_suffix('}'));
    let is_name = |name: &str| {
        name.chars()
            .all(|c| c.is_alphanumeric() || "_-".contains(c))
    };
    let literal: Vec<u8> = percent_decode_str(part).collect();
    match name {
        Some(name) if is_name(name) => Ok(Segment::Any(name.to_owned())),
        _ if part == "*" => Ok(Segment::Any(String::new())),
        _ if part == "**" => Err("`**` can only end a path".into()),
        _ if part.contains(['*', '{', '}']) => Err(format!(
            "`{part}` mixes text and a wildcard; a whole segment is `{{name}}`, and `/**` at the end is everything below"
        )),
        _ if literal == b"." || literal == b".." => {
            Err("a path cannot hold `.` or `..` segments".into())
        }
        _ => Ok(Segment::Literal(literal)),
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(f)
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
