//! Bounds on what clients can make the gateway hold.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Size, Time};

/// Bounds on connections, headers, bodies and memory.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The whole process's resident memory. Default: 85% of the cgroup's limit, or 2GiB without one.
    pub memory: Option<Size>,
    /// Client connections, further bounded by the descriptor limit. Default: 100000.
    pub connections: NonZeroU32,
    /// The request line and headers together. Default: 64KiB.
    pub header_size: Size,
    /// The time to finish a TLS handshake or a request's headers. Default: 15s.
    pub header_time: Time,
    /// How long a client connection may carry no request. Default: 11m, above load balancers' own.
    pub idle_connection: Time,
    /// How long a body may make no progress in either direction. Default: 5m.
    pub stalled_body: Time,
    /// Concurrent streams on one HTTP/2 client connection. Default: 1024.
    pub http2_streams: NonZeroU32,
    /// WebSocket tunnels of auxiliary routes. Default: 10000.
    pub tunnels: NonZeroU32,
    /// How long a tunnel may be silent. Default: 1h.
    pub idle_tunnel: Time,
    /// The largest request body kept for a retry, an alternate upstream or deferral. Default: 1MiB.
    pub kept_body: Size,
    /// All kept request bodies together, for each class. Default: 64MiB.
    pub kept_bodies: Size,
    /// The largest answer kept for the cached fallback. Default: 1MiB.
    pub cache_entry: Size,
    /// All cached answers together. Default: 64MiB.
    pub cache: Size,
    /// Callers that one rate limit tracks. Default: 100000.
    pub rate_limit_keys: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Self {
        let count = |count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        Self {
            memory: None,
            connections: count(100_000),
            header_size: Size::kib(64),
            header_time: Time::secs(15),
            idle_connection: Time::secs(660),
            stalled_body: Time::secs(300),
            http2_streams: count(1024),
            tunnels: count(10_000),
            idle_tunnel: Time::secs(3600),
            kept_body: Size::mib(1),
            kept_bodies: Size::mib(64),
            cache_entry: Size::mib(1),
            cache: Size::mib(64),
            rate_limit_keys: count(100_000),
        }
    }
}
