//! A request's path as a backend would read it. Matching on anything else would let a client
//! reach one route under the class and guards of another.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use crate::admission::shapes::segments;

/// The path holds `.` or `..` in some spelling, so where it leads depends on the backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the path holds a dot segment")]
pub struct DotSegment;

/// The segments as sent, leaving out those that a backend ignores: `//` and a bare `;v=1`.
pub(super) fn raw_segments(path: &str) -> impl Iterator<Item = &str> + Clone {
    segments(path).filter(|raw| !raw.starts_with(';'))
}

/// A segment without its `;` parameters, percent-decoded.
pub(super) fn decode(raw: &str) -> Cow<'_, [u8]> {
    let raw = raw.as_bytes();
    if !raw.iter().any(|byte| matches!(byte, b';' | b'%')) {
        return raw.into();
    }
    let end = raw.iter().position(|&byte| byte == b';');
    percent_decode(&raw[..end.unwrap_or(raw.len())]).into()
}

/// The path for a backend that takes `%2F` or a backslash for a separator, if it holds any.
pub(super) fn fully_separated(path: &str) -> Option<String> {
    path.contains(['%', '\\']).then_some(())?;
    let spellings = ["%2F", "%2f", "%5C", "%5c", "\\"].into_iter();
    let separated = spellings.fold(path.to_owned(), |path, it| path.replace(it, "/"));
    (separated != path).then_some(separated)
}

/// Rejects dot segments, also behind separators that only some backends decode.
pub(super) fn check(path: &str) -> Result<(), DotSegment> {
    if !path.bytes().any(|byte| byte == b'.' || byte == b'%') {
        return Ok(());
    }
    let decoded = Cow::from(percent_decode(path.as_bytes()));
    let mut segments = decoded.split(|byte| matches!(byte, b'/' | b'\\'));
    let is_dots = |segment: &[u8]| {
        matches!(
            segment,
            [b'.'] | [b'.', b'.'] | [b'.', b';', ..] | [b'.', b'.', b';', ..]
        )
    };
    if segments.any(is_dots) {
        Err(DotSegment)
    } else {
        Ok(())
    }
}
