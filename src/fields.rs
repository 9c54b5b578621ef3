//! Header fields that several modules read, and those that hold comma-separated lists.

use std::net::{IpAddr, SocketAddr};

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

/// The `for` of one element of `Forwarded`.
pub fn for_parameter(element: &[u8]) -> Option<&[u8]> {
    element.split(|&byte| byte == b';').find_map(|pair| {
        let (name, value) = pair.trim_ascii().split_at_checked(4)?;
        name.eq_ignore_ascii_case(b"for=").then_some(value)
    })
}

/// A hop, written as `10.0.0.1`, `10.0.0.1:443`, `::1` or `"[::1]:443"`.
pub fn address(item: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(item).ok()?.trim_matches('"');
    let address = text.parse().map(|with_port: SocketAddr| with_port.ip());
    let address = address.or_else(|_| text.trim_matches(['[', ']']).parse());
    address.ok().map(|address| address.to_canonical())
}
