//! What the queue asks of a store. The embedded file and Redis carry out the same operations, each
//! one atomically; `queue.lua` reads and writes these types as JSON.
//!
//! ```text
//! Accept -> waiting -Claim-> sending -Settle-> gone | waiting | dead -Revive-> waiting
//! ```

use serde::{Deserialize, Serialize};

use super::Id;

/// Where a request is on its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeliveryStage {
    /// In line for delivery.
    Waiting,
    /// It may be on the wire.
    Sending,
    /// Kept until an operator retries or drops it.
    Dead,
}

/// What is stored beside a sealed request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct DeferredRecord {
    pub(super) id: Id,
    pub(super) route: String,
    /// When its wait began, in Unix milliseconds. A retry by hand starts it afresh.
    pub(super) since: i64,
    /// What it counts for against the queue's size.
    pub(super) size: u64,
    pub(super) label: String,
    pub(super) stage: DeliveryStage,
    pub(super) attempts: u32,
    /// How the last attempt ended.
    pub(super) note: String,
    /// Whether sending it again could make it happen twice.
    pub(super) maybe_processed: bool,
}

/// The right to send one request. A token is never used twice, so settling can be repeated.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct DeliveryClaim {
    pub(super) route: String,
    pub(super) token: String,
}

/// What becomes of a claimed request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "is", rename_all = "lowercase")]
pub(super) enum Settlement {
    /// The id lets it leave the dead list too, if its claim was given up for abandoned meanwhile.
    Delivered {
        id: Id,
    },
    /// To the back of the line, where it holds up no other.
    Again {
        note: String,
    },
    Dead {
        note: String,
        maybe_processed: bool,
    },
}

/// How full the queue may get.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct QueueRoom {
    pub(super) total: u64,
    /// The last part of `total`, which is kept for routes that hold less than this.
    pub(super) reserve: u64,
}

impl QueueRoom {
    /// Whether the queue and the route may hold so many bytes.
    pub(super) fn fits(self, queue: u64, route: u64) -> bool {
        queue <= self.total && (queue <= self.total - self.reserve || route <= self.reserve)
    }
}

#[derive(Debug, Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub(super) enum Op {
    Accept {
        record: DeferredRecord,
        #[serde(skip)]
        sealed: Vec<u8>,
        room: QueueRoom,
    },
    /// Marks the route's next request as being sent, and hands it out.
    Claim {
        claim: DeliveryClaim,
    },
    Settle {
        claim: DeliveryClaim,
        verdict: Settlement,
    },
    /// Moves a dead request back into line.
    Revive {
        id: Id,
        now: i64,
    },
    /// Removes a request that is not being sent.
    Drop {
        id: Id,
    },
    Get {
        id: Id,
    },
    /// A route's dead requests, or its others, oldest first.
    List {
        route: String,
        dead: bool,
        offset: usize,
        limit: usize,
    },
    /// Renews the claims that this process holds, moves what has waited since before
    /// `expire_before` to the dead list, and takes stock.
    Survey {
        held: Vec<DeliveryClaim>,
        expire_before: i64,
    },
}

/// The note on a request that waited too long.
pub(super) const EXPIRED: &str = "not delivered within `deferred.max_age`";
/// The most requests of one route that a survey expires, or reports as abandoned.
pub(super) const SWEEP: usize = 500;

#[derive(Debug)]
pub(super) enum StoreReply {
    Done,
    /// There is no such request, or none at the stage that the operation needs.
    Absent,
    /// Nothing was changed, for this reason.
    Refused(String),
    Claimed(DeferredRecord, Vec<u8>),
    Records(Vec<DeferredRecord>),
    Surveyed(Vec<Depth>, Vec<DeliveryClaim>),
}

/// The reason for refusing a request that does not fit.
pub(super) const FULL: &str = "the queue is full (`deferred.max_size`)";

/// One route's requests. A route with none has no depth.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Depth {
    pub(super) route: String,
    pub(super) waiting: u64,
    pub(super) sending: u64,
    pub(super) dead: u64,
    pub(super) bytes: u64,
    /// The earliest `since` of those that are not dead.
    pub(super) oldest: Option<i64>,
    /// How many the survey that found this depth has expired.
    pub(super) expired: u64,
}
