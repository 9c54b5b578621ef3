//! The path that the upstream gets. What is kept of the client's path keeps its original bytes.

use http::uri::{InvalidUri, PathAndQuery};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::path::raw_segments;
use crate::policy::{PathPattern, Route, Segment};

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

/// The target for `route`'s upstream, where `matched` is the pattern that `target` matched.
/// A `template` takes the place of the route's own rewriting.
pub fn forwarded(
    route: &Route,
    template: Option<&PathPattern>,
    matched: &PathPattern,
    target: &PathAndQuery,
) -> Result<PathAndQuery, InvalidUri> {
    let mut path = match (template.or(route.rewrite.as_ref()), &route.strip_prefix) {
        (Some(template), _) => fill(template, matched, target.path()),
        (None, Some(prefix)) => after(target.path(), prefix.segments()).to_owned(),
        (None, None) => return Ok(target.clone()),
    };
    if path.is_empty() {
        path.push('/');
    }
    if let Some(query) = target.query() {
        path.push('?');
        path.push_str(query);
    }
    path.try_into()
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

fn fill(template: &PathPattern, matched: &PathPattern, path: &str) -> String {
    let mut filled = String::new();
    for segment in &template.segments {
        filled.push('/');
        match segment {
            Segment::Literal(bytes) => filled.extend(percent_encode(bytes, ESCAPED)),
            Segment::Any(name) => filled.extend(
                matched
                    .position(name)
                    .and_then(|at| raw_segments(path).nth(at)),
            ),
        }
    }
    if template.below {
        filled.push_str(after(path, matched.segments.len()));
    } else if template.as_str().ends_with('/') {
        filled.push('/');
    }
    filled
}
