//! An HTTP gateway that keeps core traffic alive when the cluster behind it is overloaded.
//!
//! The library exists for the `corelane` binary and its tests, and its API may change freely.
//! `docs/architecture.md` follows one request through these modules.

pub mod admin;
pub mod admission;
pub mod budget;
pub mod cli;
pub mod clock;
pub mod demo;
pub mod events;
pub mod fallback;
pub mod fields;
pub mod findings;
pub mod gateway;
pub mod guards;
pub mod local;
pub mod memory;
pub mod offline;
pub mod policy;
pub mod process;
pub mod proxy;
pub mod reason;
pub mod routing;
pub mod server;
pub mod signals;
pub mod sockets;
pub mod stall;
pub mod state;
pub mod telemetry;
pub mod text;
pub mod tls;
pub mod transport;
pub mod upstream;
pub mod vitals;
