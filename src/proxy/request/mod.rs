//! A request from its headers to the end of its answer. [`handle`] has its steps in order.

mod admit;
pub(super) mod answer;
mod call;
pub(super) mod courier;
mod early;
mod edit;
mod exchange;
mod fall_back;
mod forward;
pub(super) mod handle;
mod handling;
mod inbound;
mod preflight;
mod redirect;
mod refusal;
pub(super) mod relay;
mod respond;
