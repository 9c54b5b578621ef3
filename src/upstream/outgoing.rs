//! A request to a server and its failures, in terms that both protocols share.

use std::error::Error;

use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method};

use crate::fields::AddedHeader;

pub(super) type AnyError = Box<dyn Error>;

/// The head of a request to a server.
pub struct Outgoing<'a> {
    /// Its method.
    pub method: &'a Method,
    /// Its path and query.
    pub target: &'a PathAndQuery,
    /// Its host, which replaces any in `headers`.
    pub host: &'a HeaderValue,
    /// Its other headers.
    pub headers: &'a HeaderMap,
    /// The headers that the gateway adds. None of them is in `headers`.
    pub added: &'a [AddedHeader<'a>],
    /// Whether the connection is over TLS.
    pub tls: bool,
    /// Whether it could be sent again. If not, more care is taken that the connection is alive.
    pub repeatable: bool,
}

/// Why a request got no response.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// It is certain that the server did not process it.
    #[error("{0}")]
    Unprocessed(AnyError),
    /// The connection or the stream broke.
    #[error("{0}")]
    Broken(AnyError),
    /// The server answered, with something that cannot be passed on.
    #[error("{0}")]
    Malformed(AnyError),
}

impl SendError {
    pub(super) fn unprocessed(cause: impl Into<AnyError>) -> Self {
        Self::Unprocessed(cause.into())
    }
}
