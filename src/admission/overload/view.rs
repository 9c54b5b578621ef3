//! What the law says about itself at one moment.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::{Cause, Rank, Seconds, ShedGrounds};
use crate::admission::shapes::Shape;

/// An upstream.
#[derive(Clone, Debug)]
pub struct UpstreamView {
    /// Its limit, as steering has set it.
    pub limit: Option<f64>,
    /// Whether that is lowered for an experiment.
    pub experimenting: bool,
    /// Calls that wait for their response headers.
    pub in_flight: u32,
    /// Calls that count against the limit, including abandoned ones.
    pub counted: u32,
    /// Requests that wait.
    pub queued: u32,
    /// The priorities being shed, lowest first.
    pub shed: Vec<Rank>,
    /// What is shedding, or else what set the limit.
    pub reason: Option<ShedGrounds>,
    /// The response time that the limit is holding.
    pub holding: Option<Cause>,
    /// Whether core traffic alone exceeds its capacity.
    pub core_over_capacity: bool,
    /// The utilisation that it reports.
    pub utilization: Option<f64>,
}

/// What an upstream has got done in some stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// Calls that it answered well.
    pub answers: f64,
    /// Calls that timed out or whose client left, on which it may have worked for nothing.
    pub lost: f64,
    /// The seconds that those answers take when nothing queues, if they share its limit.
    pub work: f64,
    /// The part of that which was core.
    pub core_work: f64,
}

impl Output {
    /// The same as rates, if it took this `time`.
    #[must_use]
    pub fn per_second(self, time: Seconds) -> Self {
        Self {
            answers: self.answers / time,
            lost: self.lost / time,
            work: self.work / time,
            core_work: self.core_work / time,
        }
    }
}

impl AddAssign for Output {
    fn add_assign(&mut self, other: Self) {
        self.answers += other.answers;
        self.lost += other.lost;
        self.work += other.work;
        self.core_work += other.core_work;
    }
}

/// An endpoint.
#[derive(Clone, Debug)]
pub struct EndpointView {
    /// Its method and path.
    pub shape: Shape,
    /// Its requests so far.
    pub requests: u64,
    /// Its requests a second, lately.
    pub rate: f64,
    /// Its typical response time when nothing queues; that of the slow mode, if it has two.
    pub baseline: Option<Seconds>,
    /// The work that one request is, on average.
    pub cost: Option<Seconds>,
    /// Its typical response time lately.
    pub response_time: Option<Seconds>,
    /// Calls that the service is taken to be working on, including abandoned ones.
    pub busy: u32,
    /// The most calls that it may have, while its trouble is its own.
    pub cap: Option<f64>,
    /// Whether that trouble is known to be its own.
    pub contained: bool,
    /// Whether the upstream's limit, when there is one, counts and holds its calls.
    pub member: bool,
    /// Whether its requests are being shed.
    pub shedding: bool,
}
