//! What is known of a store without asking it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::ops::DeliveryClaim;
use super::ops::Depth;
use crate::state::cluster::RedisTrouble;

/// The store as it was last seen.
#[derive(Default)]
pub(super) struct StoreView {
    pub(super) depths: BTreeMap<String, Depth>,
    /// Routes whose line has been found empty since their depth was taken.
    pub(super) exhausted: BTreeSet<String>,
    /// Claims whose process is gone.
    pub(super) abandoned: Vec<DeliveryClaim>,
    /// Why the store does not work.
    pub(super) down: Option<RedisTrouble>,
    /// Why it works, but takes no new requests.
    pub(super) unfit: Option<String>,
    /// Why it takes none for a moment, and until when.
    pub(super) resting: Option<(String, Instant)>,
    /// When the call to Redis that is under way counts as hanging.
    pub(super) overdue: Option<Instant>,
    /// When deliveries may start again.
    pub(super) paused_until: Option<Instant>,
}

impl StoreView {
    /// Why nothing should be claimed now.
    pub(super) fn hold(&self, now: Instant) -> Option<String> {
        let paused = self.paused_until.is_some_and(|until| now < until);
        let paused = paused.then(|| "Redis has only just come back".to_owned());
        self.down.as_ref().map(RedisTrouble::to_string).or(paused)
    }

    pub(super) fn refusal(&self, now: Instant) -> Option<String> {
        let resting = self.resting.as_ref().filter(|(_, until)| now < *until);
        let down = self.down.as_ref().map(RedisTrouble::to_string);
        let hanging = self.overdue.is_some_and(|overdue| now >= overdue);
        down.or_else(|| resting.map(|(why, _)| why.clone()))
            .or_else(|| hanging.then(|| "Redis is slow to answer".into()))
    }
}
