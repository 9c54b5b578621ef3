//! What is read from and written to the headers of a request or an answer.

pub(super) mod added;
pub(super) mod forwarded;
pub(super) mod grpc;
pub(super) mod headers;
pub(super) mod kind;
