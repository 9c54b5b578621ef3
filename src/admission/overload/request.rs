//! What the law is asked, and its names for what is asked of.

use super::{Caller, Cause, Rank};
use crate::admission::shapes::Shape;

/// Names a route within an upstream that it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RouteId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct EndpointId(pub(super) usize);

/// A request for a slot.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// Its route.
    pub route: RouteId,
    /// Its endpoint.
    pub shape: &'a Shape,
    /// How much it matters.
    pub rank: Rank,
    /// Who it is from.
    pub caller: Caller,
    /// The address that it came from, if a key names its caller.
    pub address: Option<Caller>,
    /// Whether it may wait although it is core, while core alone is more than the service can do.
    pub may_wait: bool,
    /// Why its worker has no time for it, if that is so.
    pub swamped: Option<Cause>,
}
