//! Header fields that several modules read, and those that hold comma-separated lists.

use http::{HeaderMap, HeaderName};

/// What ties together the logs of one request in every service.
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// The items of every `name` line, in order, trimmed.
pub fn tokens<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a> {
    let items = headers
        .get_all(name)
        .into_iter()
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    items
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

/// Whether any `name` line lists `token`, in any case.
pub fn lists(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|item| item.eq_ignore_ascii_case(token.as_bytes()))
}
