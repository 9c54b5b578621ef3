//! What ordinary traffic needs from a proxy.

mod answers;
mod bodies;
mod channels;
mod connections;
mod dns;
mod early;
mod grpc;
mod headers;
pub(crate) mod kit;
mod lifetime;
mod outcomes;
mod peers;
mod retries;
mod routing;
mod servers;
mod shutdown;
mod sign_in;
mod tls;
mod tomcat;
mod trust;
mod upgrades;
