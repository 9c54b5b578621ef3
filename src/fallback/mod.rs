//! What the gateway can answer with when a route's upstream does not. The proxy tries these in the
//! policy's order, together with alternate upstreams and the deferred queue.

pub mod cache;
pub mod cors;
pub mod fixed;
