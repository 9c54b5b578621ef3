//! Why the gateway answered a request itself, in the words of headers, metrics and spans.

use http::StatusCode;
use serde::{Deserialize, Serialize};

/// The value of `Corelane-Reason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// Shed by the adaptive controller or a `system` ceiling.
    Overload,
    /// A breaker is open.
    BreakerOpen,
    /// A bulkhead, or the auxiliary share of connections or tunnels, is full.
    BulkheadFull,
    /// A switch or a level turned the route off.
    SwitchedOff,
    /// Over a rate limit.
    RateLimited,
    /// Certainly not sent.
    Unreachable,
    /// The upstream failed, and may have processed the request.
    UpstreamError,
    /// No answer in time; the request may have been processed.
    Timeout,
    /// The request is malformed or not allowed.
    BadRequest,
    /// No route matches.
    NoRoute,
}

impl Reason {
    /// Every reason, in the order of its discriminant.
    pub const ALL: [Self; 10] = [
        Self::Overload,
        Self::BreakerOpen,
        Self::BulkheadFull,
        Self::SwitchedOff,
        Self::RateLimited,
        Self::Unreachable,
        Self::UpstreamError,
        Self::Timeout,
        Self::BadRequest,
        Self::NoRoute,
    ];

    /// The header value and metric label.
    pub fn as_str(self) -> &'static str {
        self.names().0
    }

    /// The status when no fallback answers.
    pub fn status(self) -> StatusCode {
        self.names().1
    }

    /// The `grpc-status` when no fallback answers.
    pub fn grpc_status(self) -> &'static str {
        self.names().2
    }

    fn names(self) -> (&'static str, StatusCode, &'static str) {
        match self {
            Self::Overload => ("overload", StatusCode::SERVICE_UNAVAILABLE, "14"),
            Self::BreakerOpen => ("breaker-open", StatusCode::SERVICE_UNAVAILABLE, "14"),
            Self::BulkheadFull => ("bulkhead-full", StatusCode::SERVICE_UNAVAILABLE, "14"),
            Self::SwitchedOff => ("switched-off", StatusCode::SERVICE_UNAVAILABLE, "14"),
            Self::RateLimited => ("rate-limited", StatusCode::TOO_MANY_REQUESTS, "8"),
            Self::Unreachable => ("unreachable", StatusCode::BAD_GATEWAY, "14"),
            Self::UpstreamError => ("upstream-error", StatusCode::BAD_GATEWAY, "14"),
            Self::Timeout => ("timeout", StatusCode::GATEWAY_TIMEOUT, "4"),
            Self::BadRequest => ("bad-request", StatusCode::BAD_REQUEST, "3"),
            Self::NoRoute => ("no-route", StatusCode::NOT_FOUND, "12"),
        }
    }

    /// Whether a fallback may answer instead.
    pub fn allows_fallback(self) -> bool {
        !matches!(self, Self::RateLimited | Self::BadRequest | Self::NoRoute)
    }
}

/// The value of `Corelane-Fallback`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FallbackKind {
    /// A fixed answer.
    Static,
    /// An earlier answer.
    Cached,
    /// Another upstream's answer.
    Upstream,
    /// A 202; the request is delivered later.
    Deferred,
}

impl FallbackKind {
    /// Every kind, in the order of its discriminant.
    pub const ALL: [Self; 4] = [Self::Static, Self::Cached, Self::Upstream, Self::Deferred];

    /// The header value and metric label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Static => "static",
            Self::Cached => "cached",
            Self::Upstream => "upstream",
            Self::Deferred => "deferred",
        }
    }
}
