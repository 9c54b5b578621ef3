//! Which requests may share a cached answer, and which answers may be kept at all.

use std::net::IpAddr;

use http::header::{ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, VARY};
use http::request::Parts;
use http::{HeaderMap, HeaderName};
use ring::digest::{Context, SHA256};

use crate::fields::tokens;

/// A digest, so that keys have a fixed size and hold no credentials.
pub(super) type Key = [u8; 32];

/// Headers that differ from request to request and never say who is asking. The client's address
/// stands in for the last two, whose tails list the proxies on the way.
const HARMLESS: [&str; 28] = [
    "b3",
    "cache-control",
    "cf-ray",
    "content-length",
    "grpc-trace-bin",
    "if-modified-since",
    "if-none-match",
    "pragma",
    "priority",
    "sentry-trace",
    "sw8",
    "te",
    "traceparent",
    "tracestate",
    "uber-trace-id",
    "user-agent",
    "x-amzn-trace-id",
    "x-b3-parentspanid",
    "x-b3-sampled",
    "x-b3-spanid",
    "x-b3-traceid",
    "x-cloud-trace-context",
    "x-correlation-id",
    "x-datadog-parent-id",
    "x-datadog-trace-id",
    "x-request-id",
    "forwarded",
    "x-forwarded-for",
];

struct Digest(Context);

impl Digest {
    fn new() -> Self {
        Self(Context::new(&SHA256))
    }

    /// Each field carries its length, so that no two lists of fields run together the same way.
    fn field(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.update(&bytes.as_ref().len().to_le_bytes());
        self.0.update(bytes.as_ref());
    }

    fn headers<'a>(
        &mut self,
        names: impl IntoIterator<Item = &'a HeaderName>,
        headers: &HeaderMap,
    ) {
        for name in names {
            for value in headers.get_all(name) {
                self.field(name);
                self.field(value);
            }
        }
    }

    fn finish(self) -> Key {
        let mut key = Key::default();
        key.copy_from_slice(self.0.finish().as_ref());
        key
    }
}

/// The key of a request before `Vary` is known. `scope` stands for the route and its settings.
pub(super) fn primary(scope: &str, shared: bool, head: &Parts, client: IpAddr) -> Key {
    let mut digest = Digest::new();
    digest.field(scope);
    digest.field(
        head.uri
            .path_and_query()
            .map_or("", |target| target.as_str()),
    );
    if shared {
        let host = [
            http::header::HOST,
            HeaderName::from_static("x-forwarded-host"),
        ];
        digest.headers(&host, &head.headers);
    } else {
        digest.field(client.to_string());
        let mut names: Vec<_> = head
            .headers
            .keys()
            .filter(|name| !HARMLESS.contains(&name.as_str()))
            .collect();
        names.sort_unstable_by_key(|name| name.as_str());
        digest.headers(names, &head.headers);
    }
    digest.finish()
}

/// The key of one variant of an answer that varies by `names`.
pub(super) fn variant(primary: &Key, names: &[HeaderName], request: &HeaderMap) -> Key {
    let mut digest = Digest::new();
    digest.field(primary);
    digest.field(
        names
            .iter()
            .map(HeaderName::as_str)
            .collect::<Vec<_>>()
            .join(","),
    );
    digest.headers(names, request);
    digest.finish()
}

/// The request headers that a storable answer varies by, or why it cannot be stored.
pub(super) fn varies_by(
    request: &HeaderMap,
    response: &HeaderMap,
) -> Result<Vec<HeaderName>, &'static str> {
    let says = |headers, directive: &str| {
        let mut names = tokens(headers, &CACHE_CONTROL)
            .filter_map(|token| token.split(|&byte| byte == b'=').next());
        names.any(|name| name.trim_ascii().eq_ignore_ascii_case(directive.as_bytes()))
    };
    if says(response, "no-store") {
        return Err("the upstream sends Cache-Control: no-store");
    } else if says(response, "private") {
        return Err("the upstream sends Cache-Control: private");
    } else if says(request, "no-store") {
        return Err("the client sends Cache-Control: no-store");
    } else if response
        .get(CONTENT_TYPE)
        .is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"))
    {
        return Err("the answer is an event stream");
    }
    let name = |token| {
        HeaderName::from_bytes(token)
            .ok()
            .filter(|name| name != "*")
    };
    let names: Option<Vec<_>> = tokens(response, &VARY).map(name).collect();
    let mut names = names.ok_or("the upstream sends Vary: *")?;
    // Servers forget to say so, and a client cannot read an encoding that it did not ask for.
    names.extend(
        response
            .contains_key(CONTENT_ENCODING)
            .then_some(ACCEPT_ENCODING),
    );
    Ok(names)
}
