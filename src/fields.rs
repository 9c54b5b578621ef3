//! Header fields that several modules read, and those that hold comma-separated lists.

use std::net::{IpAddr, SocketAddr};

use http::header::COOKIE;
use http::{HeaderMap, HeaderName, HeaderValue};

/// What ties together the logs of one request in every service.
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// The client's address, and those of the proxies on its way.
pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
/// The host that the client asked for.
pub const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
/// The scheme that the client used.
pub const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
/// The headers that the gateway adds to a request which lacks them.
pub static ADDED: [HeaderName; 4] = [FORWARDED_PROTO, FORWARDED_HOST, FORWARDED_FOR, REQUEST_ID];

/// The name and value of one of [`ADDED`]; none if the request already has that header.
pub type AddedHeader<'a> = Option<(&'static HeaderName, &'a [u8])>;

/// A line in the form that a header map takes.
pub fn map_entry(line: AddedHeader) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line?;
    Some((name.clone(), HeaderValue::from_bytes(value).ok()?))
}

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

/// The values of the cookie `name`, without the quotes that RFC 6265 allows around one.
pub fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let lines = headers.get_all(COOKIE).into_iter();
    let pairs = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    pairs.filter_map(move |pair| {
        match (pair.trim_ascii().strip_prefix(name.as_bytes())?).strip_prefix(b"=")? {
            [b'"', value @ .., b'"'] | value => Some(value),
        }
    })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_is_found_by_its_whole_name_on_every_line() {
        let mut headers = HeaderMap::new();
        for line in ["xid=0; id2=0;id=1", "ID=0; id; id=\"2\" ; id=a=b"] {
            headers.append(COOKIE, line.parse().unwrap());
        }
        let values: Vec<_> = cookies(&headers, "id").collect();
        assert_eq!(values, [&b"1"[..], b"2", b"a=b"]);
    }
}
