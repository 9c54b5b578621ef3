//! The path that the upstream gets. What is kept of the client's path keeps its original bytes.

use std::borrow::Cow;

use http::uri::PathAndQuery;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::path::{self, raw_segments};
use crate::policy::{PathPattern, Prefix, Route, Segment};

/// Everything but the characters that RFC 3986 allows in a segment, less `;`.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'!')
    .remove(b'$')
    .remove(b'&')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')')
    .remove(b'+')
    .remove(b',')
    .remove(b'=')
    .remove(b':')
    .remove(b'@');

/// Servers split `X-Forwarded-Prefix` at commas.
const ESCAPED_IN_PREFIX: &AsciiSet = &ESCAPED.add(b',');

/// Why a request has no rewritten target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the rewritten path would be too long, or hold a dot segment")]
pub struct Unforwardable;

/// The target for `route`'s upstream, where `matched` is the pattern that `target` matched.
/// A `template` takes the place of the route's own rewriting.
pub fn forwarded(
    route: &Route,
    template: Option<&PathPattern>,
    matched: &PathPattern,
    target: &PathAndQuery,
) -> Result<PathAndQuery, Unforwardable> {
    let mut path = match (template, &route.rewrite, &route.strip_prefix) {
        (Some(template), ..) => {
            let mut path = String::new();
            fill(&mut path, template, matched, target.path());
            checked(path)?
        }
        (None, Some(rewrite), _) => {
            let mut path = String::new();
            for part in rewrite.parts() {
                path.truncate(path.trim_end_matches('/').len());
                fill(&mut path, part, matched, target.path());
            }
            checked(path)?
        }
        (None, None, Some(prefix)) => after(target.path(), prefix.segments()).to_owned(),
        (None, None, None) => return Ok(target.clone()),
    };
    if path.is_empty() {
        path.push('/');
    }
    if let Some(query) = target.query() {
        path.push('?');
        path.push_str(query);
    }
    path.try_into().or(Err(Unforwardable))
}

/// What `strip_prefix` removes from `path`, in one spelling however the client spelt it.
pub fn stripped(prefix: &Prefix, path: &str) -> String {
    let mut stripped = String::new();
    for raw in raw_segments(path).take(prefix.segments()) {
        stripped.push('/');
        stripped.extend(percent_encode(&path::decode(raw), ESCAPED_IN_PREFIX));
    }
    stripped
}

/// What follows the first `count` segments, from its slash on.
fn after(path: &str, count: usize) -> &str {
    let Some(last) = count.checked_sub(1) else {
        return path;
    };
    raw_segments(path).nth(last).map_or("", |segment| {
        &path[segment.as_ptr().addr() - path.as_ptr().addr() + segment.len()..]
    })
}

fn fill(filled: &mut String, template: &PathPattern, matched: &PathPattern, path: &str) {
    for segment in &template.segments {
        filled.push('/');
        match segment {
            Segment::Literal(bytes) => filled.extend(percent_encode(bytes, ESCAPED)),
            Segment::Any(name) => filled.extend(capture(name, matched, path)),
            Segment::Mixed(mixed) => {
                for (at, text) in mixed.texts.iter().enumerate() {
                    filled.extend(percent_encode(text, ESCAPED));
                    let value = (mixed.names.get(at)).and_then(|name| capture(name, matched, path));
                    // Parameters would hide the rest of the segment from the backend.
                    filled.extend(value.as_deref().and_then(|value| value.split(';').next()));
                }
            }
        }
    }
    if template.below {
        filled.push_str(after(path, matched.segments.len()));
    } else if template.as_str().ends_with('/') {
        filled.push('/');
    }
}

/// `{name}.pdf` finds `..` in `...pdf`.
fn checked(path: String) -> Result<String, Unforwardable> {
    path::check(&path).or(Err(Unforwardable))?;
    Ok(path)
}

/// What `{name}` stands for in `path`, ready to be sent.
fn capture<'a>(name: &str, matched: &PathPattern, path: &'a str) -> Option<Cow<'a, str>> {
    let at = matched.position(name)?;
    let raw = raw_segments(path).nth(at)?;
    let Segment::Mixed(mixed) = &matched.segments[at] else {
        return Some(raw.into());
    };
    let (segment, index) = (
        path::decode(raw),
        mixed.names.iter().position(|own| own == name)?,
    );
    let value = mixed.captures(&segment)?[index];
    Some(percent_encode(value, ESCAPED).to_string().into())
}
