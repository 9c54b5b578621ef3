//! The `corelane` binary as a black box, with real servers and clients on loopback.
//!
//! Tests that need a program other than cargo are `#[ignore]`d; `.ci/run` installs those programs
//! and runs them too.

#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a helper fails its test by panicking"
)]

mod abuse;
mod breakers;
mod demo;
mod edge;
mod guards;
mod kubernetes;
mod offline;
mod operate;
mod overload;
mod policy;
mod proxy;
mod support;
mod telemetry;
