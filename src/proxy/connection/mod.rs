//! Clients' connections: accepting them, the threads that serve them, and their protocols.

pub(super) mod accept;
mod http1;
mod http2;
mod proxy_protocol;
mod serve;
mod shortage;
pub(super) mod thread;
mod tunnel;
mod wire;
