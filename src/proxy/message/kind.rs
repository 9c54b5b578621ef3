//! The kinds of request, which are answered in different forms.

use std::time::Instant;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RequestKind {
    Plain,
    /// With the caller's own deadline.
    Grpc(Option<Instant>),
    WebSocket,
}
