//! What a request knows of its connection and of its worker.

pub(super) mod active;
pub(super) mod client;
pub(super) mod port;
pub(super) mod retries;
pub(super) mod sign_in;
pub(super) mod worker;
