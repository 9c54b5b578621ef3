//! What a connection came in by, and what it may turn into.

use bytes::Bytes;

use crate::budget::Share;
use crate::transport::Stream;

/// The upstream's side of an upgraded connection.
pub(crate) struct Tunnel {
    pub(crate) stream: Stream,
    /// What the upstream sent right after its 101.
    pub(crate) ahead: Bytes,
    pub(crate) _shares: [Option<Share>; 3],
}

/// What a listener is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Port {
    Serving,
    /// Plain HTTP, whose every request is sent on to HTTPS.
    Redirecting {
        tls_port: u16,
    },
}
