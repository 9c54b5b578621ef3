//! The overload controller's law. `docs/overload.md` explains it to operators.
//!
//! An [`Upstream`] holds everything that one request touches: its lanes (one for each route), its
//! calls in flight, its queue and its limit. The [`Controller`] visits the busy upstreams on a
//! tick and decides what concerns several of them. [`Ceilings`] cover the whole replica.
//!
//! | Part | Question |
//! |---|---|
//! | `baseline` | How long does this route take when nothing queues? |
//! | `alarm` | Has that doubled? Then the upstream gets a limit. |
//! | `admission` | Who starts, who waits and who is refused? |
//! | `steering` | Should the limit be higher or lower? |
//! | `sharing` | Is this upstream what delays the core routes of another? |
//! | `experiment` | Is it queueing, or just slower? |
//! | `containment` | Is one route hanging by itself? |
//! | `capacity` | Is core traffic alone too much? |
//! | `ceilings`, `utilization` | Is a measured signal over its maximum? |
//!
//! Invariants: a core call starts at once, whatever the state; and every count returns to zero
//! once every call has ended.

mod admission;
mod alarm;
mod baseline;
mod calls;
mod capacity;
mod cause;
mod ceilings;
mod containment;
mod controller;
mod experiment;
mod explain;
mod governor;
mod lane;
mod meter;
mod ration;
mod readings;
mod sharing;
mod steering;
mod tally;
mod throttle;
mod upstream;
mod utilization;

pub use self::admission::{Decision, MAX_QUEUED, Place, Verdict};
pub use self::calls::{CallId, End};
pub use self::cause::{Cause, Signal};
pub use self::ceilings::{Barred, Ceilings, Door, Maxima};
pub use self::controller::{Controller, TICK, Upstreams};
pub use self::explain::{LaneView, Notice, UpstreamView};
pub use self::lane::LaneId;
pub use self::meter::Totals;
pub use self::upstream::Upstream;
pub use self::utilization::{Reporter, STALE_AFTER};
use crate::policy::Priority;

/// A length of time, or a moment counted from any fixed start. The law is mostly statistics over
/// times, so it keeps them as floats.
pub type Seconds = f64;

/// The moment of something that has not happened: everything is long after it.
const NEVER: Seconds = f64::NEG_INFINITY;

/// How much a request matters. Lower ranks are shed first, and the highest never.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rank {
    /// Auxiliary, shed first.
    Low,
    /// Auxiliary.
    Normal,
    /// Auxiliary, shed last.
    High,
    /// Always forwarded.
    Core,
}

impl From<Option<Priority>> for Rank {
    /// A route with no priority is core.
    fn from(priority: Option<Priority>) -> Self {
        match priority {
            Some(Priority::Low) => Self::Low,
            Some(Priority::Normal) => Self::Normal,
            Some(Priority::High) => Self::High,
            None => Self::Core,
        }
    }
}
