//! What the queue needs from the proxy.

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};

/// A request to deliver later, exactly as the upstream is to get it.
#[derive(Clone, Debug)]
pub struct Parcel {
    /// Its route.
    pub route: String,
    /// Its method.
    pub method: Method,
    /// The path and query, already rewritten.
    pub target: http::uri::PathAndQuery,
    /// The headers, with `Host`. The queue adds `Idempotency-Key` if the client sent none.
    pub headers: HeaderMap,
    /// The whole body.
    pub body: Bytes,
    /// The `traceparent` of the span that accepted it.
    pub accepted_in: Option<String>,
}

/// Why a delivery cannot start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// The policy no longer has the route.
    NoRoute,
    /// The route is shed, open, full or switched off.
    Refused,
    /// No connection could be made.
    Unreachable,
}

/// What became of a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryResult {
    /// The upstream answered.
    Answered(StatusCode),
    /// It certainly was not processed.
    NeverSent,
    /// It may have been processed.
    Unknown,
}

/// Carries deferred requests to upstreams. The proxy is one; the queue's tests have another.
pub trait Courier {
    /// An admitted call with an open connection, on which nothing has been sent.
    type Call;

    /// Whether the route says `idempotent: true`.
    fn is_idempotent(&self, route: &str) -> bool;

    /// Passes the route's admission and connects.
    fn connect(&self, route: &str) -> impl Future<Output = Result<Self::Call, Hold>>;

    /// Sends the request once, within the route's timeout.
    fn send(&self, call: Self::Call, parcel: Parcel) -> impl Future<Output = DeliveryResult>;
}
