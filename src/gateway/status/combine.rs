//! Several replicas' figures as one. Counts and rates add up, and of states the worst is shown.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::{BulkheadStatus, RouteStatus, Status, UpstreamStatus};
use crate::findings::RouteVerdict;
use crate::guards::breakers::{BreakerState, BreakerStatus};
use crate::guards::shedder::{
    CeilingReport, EndpointReport, HeldBack, OverloadReport, RouteReport, ServerStatus, Signals,
    UpstreamReport,
};
use crate::state::Backlog;
use crate::telemetry::TrafficReport;

pub(super) trait Combine {
    /// Takes in another replica's figures for the same thing.
    fn add(&mut self, other: Self);
}

/// Adds the fields of the second struct to those of the first.
macro_rules! sum {
    ($own:expr, $other:expr; $($field:ident),+) => {{ $($own.$field += $other.$field;)+ }};
}

/// Likewise for fields that are optional numbers, of which the greater is kept.
macro_rules! greatest {
    ($own:expr, $other:expr; $($field:ident),+) => {{
        $($own.$field = $own.$field.into_iter().chain($other.$field).reduce(f64::max);)+
    }};
}

impl Combine for u64 {
    fn add(&mut self, other: Self) {
        *self += other;
    }
}

impl<T: Combine> Combine for Option<T> {
    fn add(&mut self, other: Self) {
        match (self, other) {
            (Some(own), Some(other)) => own.add(other),
            (own @ None, other) => *own = other,
            (Some(_), None) => {}
        }
    }
}

impl<K: Ord, T: Combine> Combine for BTreeMap<K, T> {
    fn add(&mut self, other: Self) {
        for (key, other) in other {
            match self.entry(key) {
                Entry::Occupied(own) => own.into_mut().add(other),
                Entry::Vacant(place) => _ = place.insert(other),
            }
        }
    }
}

/// Combines the items with the same `key`, and appends the rest.
fn add_by<T: Combine, K: Ord>(own: &mut Vec<T>, others: Vec<T>, key: impl Fn(&T) -> K) {
    let places: BTreeMap<_, _> = own.iter().map(&key).zip(0..).collect();
    for other in others {
        match places.get(&key(&other)) {
            Some(&place) => T::add(&mut own[place], other),
            None => own.push(other),
        }
    }
}

impl Combine for Status {
    fn add(&mut self, other: Self) {
        self.counted.extend(other.counted);
        self.connections += other.connections;
        add_by(&mut self.routes, other.routes, |it| it.name.clone());
        add_by(&mut self.upstreams, other.upstreams, |it| it.name.clone());
        self.overload.add(other.overload);
        if let (Some(own), Some(other)) = (&mut self.state.deferred, other.state.deferred) {
            add_by(&mut own.routes, other.routes, |it| it.route.clone());
        }
    }
}

impl Combine for RouteStatus {
    fn add(&mut self, other: Self) {
        self.core.add(other.core);
        self.traffic.add(other.traffic);
        for (own, other) in self.breakers.iter_mut().zip(other.breakers) {
            own.add(other);
        }
        add_by(&mut self.endpoint_breakers, other.endpoint_breakers, |it| {
            it.endpoint.clone()
        });
        self.bulkhead.add(other.bulkhead);
        if let (Some(own), Some(other)) = (&mut self.cache, other.cache) {
            sum!(own, other; stored, skipped);
            own.skipped_because = own.skipped_because.take().or(other.skipped_because);
        }
    }
}

impl Combine for RouteVerdict {
    fn add(&mut self, other: Self) {
        sum!(self, other; arriving, waiting, overdue);
        self.usual_ms = self.usual_ms.or(other.usual_ms);
        if other.verdict > self.verdict {
            (self.verdict, self.why) = (other.verdict, other.why);
        }
    }
}

impl Combine for TrafficReport {
    fn add(&mut self, other: Self) {
        let weights = (self.recent.admitted, other.recent.admitted);
        self.p50_ms = match self.p50_ms.zip(other.p50_ms) {
            Some((own, other)) => {
                Some((own * weights.0 + other * weights.1) / (weights.0 + weights.1))
            }
            None => self.p50_ms.or(other.p50_ms),
        };
        if other.recent.shed > self.recent.shed || self.last_refusal.is_none() {
            self.last_refusal = other.last_refusal;
        }
        greatest!(self, other; p99_ms);
        sum!(self, other; in_flight, rate);
        sum!(self.recent, other.recent; admitted, shed, failed, fallback, abandoned, would_refuse);
        sum!(self.totals, other.totals; ok, failed, refused, fallback, abandoned);
        self.refusals.add(other.refusals);
        self.failures.add(other.failures);
        self.would_refuse.add(other.would_refuse);
        self.fallbacks.add(other.fallbacks);
    }
}

impl Combine for BreakerStatus {
    fn add(&mut self, mut other: Self) {
        let strictness = |it: &Self| {
            (
                it.state == BreakerState::Open,
                it.state == BreakerState::HalfOpen,
                -it.admitting,
            )
        };
        if strictness(&other) > strictness(self) {
            std::mem::swap(self, &mut other);
        }
        sum!(self, other; opened, half_opened, closed);
    }
}

impl Combine for BulkheadStatus {
    fn add(&mut self, other: Self) {
        self.max_in_flight = self.max_in_flight.saturating_add(other.max_in_flight);
        sum!(self, other; in_flight, queued);
    }
}

impl Combine for UpstreamStatus {
    fn add(&mut self, other: Self) {
        add_by(&mut self.servers, other.servers, |it| it.address);
        self.bulkhead.add(other.bulkhead);
        // Each replica's is already of them all.
        if other.capacity.capacity_seen > self.capacity.capacity_seen {
            self.capacity = other.capacity;
        }
    }
}

impl Combine for ServerStatus {
    fn add(&mut self, mut other: Self) {
        if other.ejected && !self.ejected {
            std::mem::swap(self, &mut other);
        }
        sum!(self, other; in_flight);
        greatest!(self, other; response_time_seconds);
    }
}

/// The queue itself is shared, but each replica counts what it has done.
impl Combine for Backlog {
    fn add(&mut self, other: Self) {
        sum!(self, other; accepted, refused, delivered);
        self.held = self.held.take().and(other.held);
    }
}

impl Combine for OverloadReport {
    fn add(&mut self, other: Self) {
        self.signals.add(other.signals);
        add_by(&mut self.ceilings, other.ceilings, |it| it.name.clone());
        self.experimenting |= other.experimenting;
        self.upstreams.add(other.upstreams);
        self.routes.add(other.routes);
    }
}

impl Combine for Signals {
    fn add(&mut self, other: Self) {
        sum!(self, other; in_flight, rps);
        greatest!(self, other; response_time_seconds, cpu, load, cpu_pressure, cpu_throttled);
        self.scheduling_delay_seconds = self
            .scheduling_delay_seconds
            .max(other.scheduling_delay_seconds);
        self.swamped = self.swamped.or(other.swamped);
    }
}

/// A ceiling holds for each replica alone.
impl Combine for CeilingReport {
    fn add(&mut self, other: Self) {
        greatest!(self, other; value);
        self.shedding |= other.shedding;
    }
}

impl Combine for UpstreamReport {
    fn add(&mut self, mut other: Self) {
        let trouble = |it: &Self| (it.shedding, it.limit.is_some());
        if trouble(&other) > trouble(self) {
            std::mem::swap(self, &mut other);
        }
        // A replica without a limit takes what it has in flight.
        self.limit = self
            .limit
            .map(|own| own + other.limit.unwrap_or(other.in_flight.into()));
        sum!(self, other; in_flight, queued);
        self.shed_priorities.extend(other.shed_priorities);
        self.shed_priorities.sort();
        self.shed_priorities.dedup();
        add_by(&mut self.held_back, other.held_back, |it| {
            (it.address, it.by_key)
        });
        self.experimenting |= other.experimenting;
        self.core_over_capacity |= other.core_over_capacity;
        greatest!(self, other; utilization);
        self.signal_problem = self.signal_problem.take().or(other.signal_problem);
    }
}

impl Combine for HeldBack {
    fn add(&mut self, other: Self) {
        sum!(self, other; refused_per_second);
    }
}

impl Combine for RouteReport {
    fn add(&mut self, other: Self) {
        greatest!(self, other; baseline_seconds, response_time_seconds, work_seconds);
        sum!(self, other; in_flight);
        self.contained |= other.contained;
        self.shedding |= other.shedding;
        add_by(&mut self.endpoints, other.endpoints, |it| it.shape.clone());
    }
}

impl Combine for EndpointReport {
    fn add(&mut self, other: Self) {
        greatest!(self, other; baseline_seconds, response_time_seconds);
        if self.cap.or(other.cap).is_some() {
            let room = |it: &Self| it.cap.unwrap_or(it.in_flight.into());
            self.cap = Some(room(self) + room(&other));
        }
        sum!(self, other; rate, in_flight);
        self.shares_limit |= other.shares_limit;
        self.shedding |= other.shedding;
    }
}
