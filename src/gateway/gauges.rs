//! Metrics that are read from the gateway's status when they are collected.

use std::sync::Arc;

use super::Gateway;

/// Called once, when the gateway starts.
pub(super) fn register(_gateway: &Arc<Gateway>) {}
