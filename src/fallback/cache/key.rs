//! Which requests may share a cached answer, and which answers may be kept at all.

use std::net::IpAddr;

use http::header::{
    ACCEPT_ENCODING, AUTHORIZATION, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, COOKIE,
    FORWARDED, SET_COOKIE, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName};
use ring::digest::{Context, SHA256};

use crate::fields::{FORWARDED_FOR, address, for_parameter, lists, tokens};

/// A digest, so that keys have a fixed size and hold no credentials.
pub(super) type CacheKey = [u8; 32];

/// Headers that differ from request to request and never say who is asking.
const HARMLESS: [&str; 26] = [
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
];
/// Headers by which a server learns which site and page were asked for. WSGI reads `_` as `-`.
const PLACE: [&str; 11] = [
    "host",
    "x-forwarded-host",
    "x-forwarded-port",
    "x-forwarded-prefix",
    "x-forwarded-proto",
    "x-forwarded-scheme",
    "x-forwarded-ssl",
    "x-host",
    "x-original-host",
    "x-original-url",
    "x-rewrite-url",
];
/// Parts of the names of headers that carry a caller's credentials.
const CREDENTIAL: [&str; 7] = ["auth", "cookie", "jwt", "key", "secret", "session", "token"];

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

    /// The headers whose names are `wanted`, in a fixed order.
    fn headers_named(&mut self, wanted: impl Fn(&str) -> bool, headers: &HeaderMap) {
        let mut names: Vec<_> = headers
            .keys()
            .filter(|name| wanted(name.as_str()))
            .collect();
        names.sort_unstable_by_key(|name| name.as_str());
        self.headers(names, headers);
    }

    /// A list of hops up to the client. A server may believe any of those, such as a user behind
    /// an office's proxy. The rest are trusted proxies, which differ from request to request.
    fn hops(&mut self, name: &HeaderName, headers: &HeaderMap, is_client: impl Fn(&[u8]) -> bool) {
        let hops: Vec<_> = tokens(headers, name).collect();
        let client = hops.iter().rposition(|hop| is_client(hop));
        self.field(name);
        self.field(hops[..client.unwrap_or(hops.len())].join(&b','));
    }

    /// What `Forwarded` says besides the addresses, such as `host` and `proto`.
    fn forwarded_place(&mut self, headers: &HeaderMap) {
        let pairs = tokens(headers, &FORWARDED).flat_map(|hop| hop.split(|&byte| byte == b';'));
        let is_address = |pair: &&[u8]| {
            let name = pair.split(|&byte| byte == b'=').next().unwrap_or_default();
            name.eq_ignore_ascii_case(b"for") || name.eq_ignore_ascii_case(b"by")
        };
        let pairs = pairs
            .map(<[u8]>::trim_ascii)
            .filter(|pair| !is_address(pair));
        self.field(pairs.collect::<Vec<_>>().join(&b';'));
    }

    fn finish(self) -> CacheKey {
        let mut key = CacheKey::default();
        key.copy_from_slice(self.0.finish().as_ref());
        key
    }
}

/// The key of a request before `Vary` is known. `scope` stands for the route and its settings.
pub(super) fn primary(scope: &str, shared: bool, head: &Parts, client: IpAddr) -> CacheKey {
    let mut digest = Digest::new();
    digest.field(scope);
    digest.field(
        head.uri
            .path_and_query()
            .map_or("", |target| target.as_str()),
    );
    let headers = &head.headers;
    digest.forwarded_place(headers);
    if shared {
        digest.headers_named(|name| PLACE.contains(&&*name.replace('_', "-")), headers);
    } else {
        let is_client = |hop: &[u8]| address(hop) == Some(client);
        digest.field(client.to_string());
        digest.hops(&FORWARDED_FOR, headers, is_client);
        digest.hops(&FORWARDED, headers, |hop| {
            for_parameter(hop).is_some_and(is_client)
        });
        let is_other =
            |name: &str| !HARMLESS.contains(&name) && FORWARDED != name && FORWARDED_FOR != name;
        digest.headers_named(is_other, headers);
    }
    digest.finish()
}

/// The key of a caller's credentials, on any route. Beside `Authorization` the others are left
/// out, since they may be a whole application's, or differ from page to page.
pub(super) fn credentials(request: &HeaderMap) -> Option<CacheKey> {
    let is_credential = |name: &str| {
        if request.contains_key(AUTHORIZATION) {
            AUTHORIZATION == name
        } else {
            let is_per_request = ["csrf", "xsrf", "idempotency"]
                .iter()
                .any(|it| name.contains(it));
            !is_per_request && CREDENTIAL.iter().any(|part| name.contains(part))
        }
    };
    let mut names = request.keys();
    names.any(|name| is_credential(name.as_str())).then(|| {
        let mut digest = Digest::new();
        digest.field("credentials");
        digest.headers_named(is_credential, request);
        digest.finish()
    })
}

/// Why an answer's cookies keep it from being stored. Its body may hold their session's secrets,
/// such as a CSRF token, which must not reach anyone else.
pub(super) fn check_cookies(
    shared: bool,
    request: &HeaderMap,
    response: &HeaderMap,
) -> Result<(), &'static str> {
    if shared && response.contains_key(SET_COOKIE) && !lists(response, &CACHE_CONTROL, "public") {
        Err("the upstream sets a cookie, without Cache-Control: public")
    } else if !shared && starts_session(request, response) {
        Err("the upstream sets a new cookie")
    } else {
        Ok(())
    }
}

/// Whether an answer gives a new cookie to a caller that only cookies tell from its neighbours.
fn starts_session(request: &HeaderMap, response: &HeaderMap) -> bool {
    fn pairs(line: &http::HeaderValue) -> impl Iterator<Item = &[u8]> {
        let pairs = line.as_bytes().split(|&byte| byte == b';');
        pairs.map(<[u8]>::trim_ascii)
    }
    let was_sent = |cookie: &[u8]| {
        let mut sent = request.get_all(COOKIE).iter().flat_map(pairs);
        sent.any(|pair| pair == cookie)
    };
    let lines = response.get_all(SET_COOKIE).iter();
    let mut set = lines.filter_map(|line| pairs(line).next());
    !request.contains_key(AUTHORIZATION) && set.any(|cookie| !was_sent(cookie))
}

/// The key of one variant of an answer that varies by `names`.
pub(super) fn variant(
    primary: &CacheKey,
    edition: u64,
    names: &[HeaderName],
    request: &HeaderMap,
) -> CacheKey {
    let mut digest = Digest::new();
    digest.field(primary);
    digest.field(edition.to_le_bytes());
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
