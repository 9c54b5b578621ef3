//! What ordinary traffic needs from a proxy.

mod bodies;
mod connections;
mod dns;
mod grpc;
mod headers;
pub(crate) mod kit;
mod outcomes;
mod peers;
mod retries;
mod routing;
mod servers;
mod shutdown;
mod tls;
mod upgrades;
