//! The counts of a minute or an hour. Their JSON is a stored format.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::policy::Priority;
use crate::telemetry::{Activity, Outcomes};

/// One replica's minute or hour, as it is stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Period {
    /// When its last request was counted.
    pub(super) until: Timestamp,
    pub(super) priorities: ByPriority,
    /// The routes that had a request.
    pub(super) routes: BTreeMap<Arc<str>, RouteCounts>,
}

impl Period {
    pub(super) fn add(&mut self, other: &Self) {
        self.until = self.until.max(other.until);
        self.priorities += other.priorities;
        for (name, counts) in &other.routes {
            *self.routes.entry(name.clone()).or_default() += *counts;
        }
    }
}

/// Requests by the priority of their route.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct ByPriority {
    pub(super) core: Outcomes,
    high: Outcomes,
    normal: Outcomes,
    low: Outcomes,
}

impl ByPriority {
    pub(super) fn of(&mut self, priority: Option<Priority>) -> &mut Outcomes {
        match priority {
            None => &mut self.core,
            Some(Priority::High) => &mut self.high,
            Some(Priority::Normal) => &mut self.normal,
            Some(Priority::Low) => &mut self.low,
        }
    }
}

impl AddAssign for ByPriority {
    fn add_assign(&mut self, other: Self) {
        self.core += other.core;
        self.high += other.high;
        self.normal += other.normal;
        self.low += other.low;
    }
}

/// One route's requests.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RouteCounts {
    /// What became of them.
    #[serde(flatten)]
    pub outcomes: Outcomes,
    /// The highest p99 of any minute on any replica, in milliseconds.
    pub worst_p99_ms: Option<f64>,
}

impl RouteCounts {
    pub(super) fn of(minute: &Activity) -> Self {
        Self {
            outcomes: minute.outcomes,
            worst_p99_ms: minute.latencies.quantile(0.99),
        }
    }
}

impl AddAssign for RouteCounts {
    fn add_assign(&mut self, other: Self) {
        self.outcomes += other.outcomes;
        self.worst_p99_ms = self
            .worst_p99_ms
            .into_iter()
            .chain(other.worst_p99_ms)
            .reduce(f64::max);
    }
}
