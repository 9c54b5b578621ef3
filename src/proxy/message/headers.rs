//! Which headers stop at the gateway, and the ones that it adds.

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

use crate::fields::lists;
use crate::fields::tokens;

pub(crate) const REASON: HeaderName = HeaderName::from_static("corelane-reason");
pub(crate) const FALLBACK: HeaderName = HeaderName::from_static("corelane-fallback");
pub(crate) const LOAD_REPORT: HeaderName = HeaderName::from_static("endpoint-load-metrics");
pub(crate) const DEFERRED_ID: HeaderName = HeaderName::from_static("corelane-deferred-id");

/// What the hop-by-hop headers of a message asked for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hop {
    pub(crate) trailers: bool,
    pub(crate) websocket: bool,
    /// A transfer coding other than `chunked`, which could not be passed on faithfully.
    pub(crate) unknown_coding: bool,
}

/// Removes the hop-by-hop headers (RFC 9110, section 7.6.1), and those that `also` names.
pub(crate) fn strip(headers: &mut HeaderMap, mut also: impl FnMut(&str) -> bool) -> Hop {
    let mut hop = Hop::default();
    let mut doomed = SmallVec::<[HeaderName; 4]>::new();
    for name in headers.keys() {
        match name.as_str() {
            "connection" => {
                let listed = tokens(headers, &CONNECTION)
                    .filter(|token| !token.eq_ignore_ascii_case(b"keep-alive"));
                let names = listed.filter_map(|token| HeaderName::from_bytes(token).ok());
                doomed.extend(names.filter(|name| name != HOST));
            }
            "te" => hop.trailers = lists(headers, &TE, "trailers"),
            "upgrade" => {
                hop.websocket =
                    lists(headers, &UPGRADE, "websocket") && lists(headers, &CONNECTION, "upgrade");
            }
            "transfer-encoding" => {
                let mut codings = tokens(headers, &TRANSFER_ENCODING);
                let chunked = codings
                    .next()
                    .is_some_and(|coding| coding.eq_ignore_ascii_case(b"chunked"));
                hop.unknown_coding = !chunked || codings.next().is_some();
                // The body was framed by its chunks, so a length beside them is not to be believed.
                doomed.push(CONTENT_LENGTH);
            }
            "keep-alive" | "proxy-connection" | "http2-settings" => {}
            other if also(other) => {}
            _ => continue,
        }
        doomed.push(name.clone());
    }
    for name in &doomed {
        headers.remove(name);
    }
    hop
}

/// A load report in any of its forms, such as gRPC's `-bin`, is for the gateway and not for clients.
pub(crate) fn is_load_report(name: &str) -> bool {
    name.starts_with(LOAD_REPORT.as_str())
}

/// Puts back the headers of a WebSocket handshake.
pub(crate) fn ask_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Whether `name` starts with `prefix` for a server that reads `_` as `-`, as CGI and WSGI do.
pub(crate) fn reads_as(name: &str, prefix: &str) -> bool {
    let same = |(own, wanted)| own == wanted || (own, wanted) == (b'_', b'-');
    name.len() >= prefix.len() && name.bytes().zip(prefix.bytes()).all(same)
}
