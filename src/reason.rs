//! Why the gateway answered a request itself, in the words of headers, metrics and spans.

use http::StatusCode;
use serde::{Deserialize, Serialize};

/// Declares an enum with the word for each variant, and the list of them all.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$each:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$each])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            /// Every one, in the order of its discriminant.
            pub const ALL: [Self; [$($word),+].len()] = [$(Self::$variant),+];

            /// The header value and metric label.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }
    };
}

words! {
    /// The value of `Corelane-Reason`.
    Reason {
        /// Shed by the adaptive controller or a `system` ceiling.
        Overload = "overload",
        /// A breaker is open.
        BreakerOpen = "breaker-open",
        /// A bulkhead, or the auxiliary share of connections or tunnels, is full.
        BulkheadFull = "bulkhead-full",
        /// A switch or a level turned the route off.
        SwitchedOff = "switched-off",
        /// Over a rate limit.
        RateLimited = "rate-limited",
        /// Certainly not sent.
        Unreachable = "unreachable",
        /// The upstream failed, and may have processed the request.
        UpstreamError = "upstream-error",
        /// No answer in time; the request may have been processed.
        Timeout = "timeout",
        /// The request is malformed or not allowed.
        BadRequest = "bad-request",
        /// No route matches.
        NoRoute = "no-route",
    }
}

words! {
    /// The value of `Corelane-Fallback`.
    FallbackKind {
        /// A fixed answer.
        Static = "static",
        /// An earlier answer.
        Cached = "cached",
        /// Another upstream's answer.
        Upstream = "upstream",
        /// A 202; the request is delivered later.
        Deferred = "deferred",
    }
}

/// Whose doing a [`Reason`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doing {
    /// A guard or a switch turned the request away.
    Gateway,
    /// The upstream failed.
    Upstream,
    /// The request could not be served by anyone.
    Client,
}

impl Reason {
    /// The status when no fallback answers.
    pub fn status(self) -> StatusCode {
        self.meaning().0
    }

    /// The `grpc-status` when no fallback answers.
    pub fn grpc_status(self) -> &'static str {
        self.meaning().1
    }

    /// Whose doing it is.
    pub fn doing(self) -> Doing {
        self.meaning().2
    }

    /// Whether a fallback may answer instead. A caller that is over its rate must get to know.
    pub fn allows_fallback(self) -> bool {
        self.doing() != Doing::Client && self != Self::RateLimited
    }

    fn meaning(self) -> (StatusCode, &'static str, Doing) {
        match self {
            Self::Overload | Self::BreakerOpen | Self::BulkheadFull | Self::SwitchedOff => {
                (StatusCode::SERVICE_UNAVAILABLE, "14", Doing::Gateway)
            }
            Self::RateLimited => (StatusCode::TOO_MANY_REQUESTS, "8", Doing::Gateway),
            Self::Unreachable | Self::UpstreamError => {
                (StatusCode::BAD_GATEWAY, "14", Doing::Upstream)
            }
            Self::Timeout => (StatusCode::GATEWAY_TIMEOUT, "4", Doing::Upstream),
            Self::BadRequest => (StatusCode::BAD_REQUEST, "3", Doing::Client),
            Self::NoRoute => (StatusCode::NOT_FOUND, "12", Doing::Client),
        }
    }
}
