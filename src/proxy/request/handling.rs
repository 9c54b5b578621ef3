//! What every step of a request works on.

use std::sync::Arc;

use super::call::Accounts;
use super::inbound::Inbound;
use crate::budget::Share;
use crate::policy::HeaderEdits;
use crate::proxy::context::active::Active;

/// A request in hand.
pub(super) struct Handling {
    pub(super) request: Inbound,
    pub(super) accounts: Accounts,
    pub(super) active: Active,
    /// Its place among the auxiliary tunnels.
    pub(super) tunnel: Option<Share>,
    /// The changes to whatever answers it.
    pub(super) response_headers: Option<Arc<HeaderEdits>>,
}
