//! Lets pages on the policy's origins read the gateway's own answers. An upstream's real answers
//! are left to the upstream.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method};

use crate::policy::Cors;

const EXPOSED: &str = "Corelane-Reason, Corelane-Fallback, Corelane-Deferred-Id, Retry-After, Age, Grpc-Status, Grpc-Message";

/// The `Access-Control-Allow-Origin` for a request, if its origin is allowed.
fn allowed(cors: &Cors, request: &HeaderMap) -> Option<HeaderValue> {
    let lists = |origin: &[u8]| {
        cors.origins
            .iter()
            .any(|allowed| allowed.0.as_bytes() == origin)
    };
    let origin = request.get(ORIGIN)?;
    if lists(origin.as_bytes()) {
        Some(origin.clone())
    } else {
        lists(b"*").then(|| HeaderValue::from_static("*"))
    }
}

/// Makes an answer readable by the request's origin, if that is allowed.
pub fn allow(cors: &Cors, request: &HeaderMap, response: &mut HeaderMap) {
    if cors.origins.is_empty() {
        return;
    }
    response.append(VARY, HeaderValue::from_static("Origin"));
    let Some(origin) = allowed(cors, request) else {
        return;
    };
    if origin != "*" {
        response.insert(
            ACCESS_CONTROL_ALLOW_CREDENTIALS,
            HeaderValue::from_static("true"),
        );
    }
    response.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.append(
        ACCESS_CONTROL_EXPOSE_HEADERS,
        HeaderValue::from_static(EXPOSED),
    );
}

/// The method that a preflight from an allowed origin asks about.
pub fn preflight(cors: &Cors, head: &Parts) -> Option<Method> {
    if head.method != Method::OPTIONS {
        return None;
    }
    allowed(cors, &head.headers)?;
    Method::from_bytes(head.headers.get(ACCESS_CONTROL_REQUEST_METHOD)?.as_bytes()).ok()
}

/// The headers that grant what a preflight asks for.
pub fn grant(request: &HeaderMap) -> HeaderMap {
    let mut response = HeaderMap::new();
    for (asked, granted) in [
        (ACCESS_CONTROL_REQUEST_METHOD, ACCESS_CONTROL_ALLOW_METHODS),
        (ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_ALLOW_HEADERS),
    ] {
        for value in request.get_all(asked) {
            response.append(&granted, value.clone());
        }
    }
    response
}
