//! The overload controller's law. `docs/law.md` explains it, with its equations.
//!
//! Two rules cover it. Evidence is only what a queue would cause; and only what shares the queue
//! is held back, for as long as the service is working on it.
//!
//! | Part | Scope | Question |
//! |---|---|---|
//! | `baseline`, `modes` | endpoint | How long does this take when nothing queues? |
//! | `alarm`, `lateness` | endpoint | Has that doubled? Does it hang? |
//! | `cap` | endpoint | How many calls may it have while its trouble is its own? |
//! | `membership` | endpoint | Does it share the queue? |
//! | `traffic`, `symptoms`, `core_health` | upstream | Whose fault is a late call? How is core? |
//! | `regulator`, `limit`, `full_queue` | upstream | Is there a limit, and how high? |
//! | `experiment` | upstream | Is it queueing, or just slower? |
//! | `sharing` | upstream | Which core calls steer its limit? |
//! | `upstream`, `queue`, `callers` | upstream | Who starts, who waits and who is refused? |
//! | `ceilings`, `utilization`, `pacing` | replica | Is a measured signal over its maximum? |
//! | `swamp` | worker | Has this worker fallen behind? |
//!
//! Invariants: a core call that may not wait starts at once, whatever the state; and every count returns to zero
//! once every call has ended.

mod alarm;
mod baseline;
mod callers;
mod calls;
mod cap;
mod cause;
mod ceilings;
mod controller;
mod core_health;
mod debut;
mod endpoint;
mod endpoints;
mod episodes;
mod experiment;
mod full_queue;
mod holding;
mod lateness;
mod limit;
mod membership;
mod meter;
mod modes;
mod pacing;
mod queue;
mod regulator;
mod request;
mod sharing;
mod stats;
mod survey;
mod swamp;
mod symptoms;
mod throttle;
mod traffic;
mod upstream;
mod utilization;
mod view;

pub use self::callers::Caller;
pub use self::calls::{CallEnd, CallId};
pub use self::cause::{Brake, Cause, Lasting, Signal};
pub use self::ceilings::{Barred, Ceilings, Gate, Maxima};
pub use self::controller::{Controller, TICK, Upstreams};
pub use self::episodes::{LawNotice, ShedGrounds};
pub use self::meter::MeterTotals;
pub use self::queue::{MAX_QUEUED, QueuePlace};
use self::request::EndpointId;
pub use self::request::{Request, RouteId};
pub use self::swamp::Swamp;
pub use self::upstream::{Decision, Start, UpstreamLaw, WaitResult};
pub use self::utilization::{Reporter, STALE_AFTER, Utilization};
pub use self::view::{EndpointView, Output, UpstreamView};
use super::NEVER;
pub use super::Seconds;

/// How much a request matters. Lower ranks are shed first, and the highest never.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rank {
    /// Auxiliary, shed first.
    Low,
    /// Auxiliary.
    Normal,
    /// Auxiliary, shed late.
    High,
    /// Auxiliary, and called for by a core request.
    Errand,
    /// Always forwarded, unless its route asks for a queue.
    Core,
}

/// How many ranks there are.
pub const RANKS: usize = Rank::Core as usize + 1;

impl Rank {
    /// The ranks that can be shed, in that order.
    pub const AUXILIARY: [Self; RANKS - 1] = [Self::Low, Self::Normal, Self::High, Self::Errand];
}
