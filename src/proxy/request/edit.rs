//! The one step in which the policy edits a request.
//!
//! A request's head stays the client's, since rate limits, CORS, cache keys and the deferred queue
//! read it. `request_headers` change a copy, as each attempt is sent. So a credential that they set
//! is never stored, and a deferred request gets the one that is in force when it is delivered.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::inbound::Inbound;
use crate::fields::tokens;
use crate::gateway::Route;
use crate::guards::priority::Signer;
use crate::routing;

const PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");

/// Tells the upstream what `strip_prefix` removes, after what a trusted proxy removed before.
/// It is one path, since servers disagree on what a list of them means.
pub(super) fn announce_prefix(request: &mut Inbound, route: &Route) {
    let Some(prefix) = &route.spec.strip_prefix else {
        return;
    };
    let own = routing::stripped(prefix, request.head.uri.path());
    let headers = &mut request.head.headers;
    let whole = if headers.contains_key(PREFIX) {
        let earlier = tokens(headers, &PREFIX).map(|it| it.strip_suffix(b"/").unwrap_or(it));
        earlier.chain([own.as_bytes()]).collect::<Vec<_>>().concat()
    } else {
        own.into_bytes()
    };
    if !whole.is_empty()
        && let Ok(whole) = HeaderValue::try_from(whole)
    {
        headers.insert(PREFIX, whole);
    }
}

/// The headers that an upstream of `route` gets.
pub(super) fn for_upstream<'a>(
    request: &'a Inbound,
    route: &Route,
    signer: &Signer,
) -> Cow<'a, HeaderMap> {
    let mut headers = Cow::Borrowed(&request.head.headers);
    if let Some(descent) = request.onward(route) {
        signer.put(descent, headers.to_mut());
    }
    if let Some(edits) = &route.request_headers {
        edits.apply(headers.to_mut());
    }
    headers
}
