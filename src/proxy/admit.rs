//! The guards between a request and an upstream, in their order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::call::Call;
use super::refusal::Refusal;
use crate::clock;
use crate::gateway::{Route, Target};
use crate::guards::breakers;
use crate::guards::shedder::{Admission, Shed};
use crate::policy::{Class, Mode};
use crate::reason::Reason;
use crate::telemetry::Observation;

/// What admission found out, for the request's record.
pub(super) struct Notes {
    /// The request's, which for a preflight may not be its route's.
    class: Class,
    queued: Duration,
    breaker: Option<breakers::State>,
    shed: Option<Shed>,
    pub(super) would_refuse: Option<Reason>,
}

impl Notes {
    pub(super) fn new(class: Class) -> Self {
        Self {
            class,
            queued: Duration::ZERO,
            breaker: None,
            shed: None,
            would_refuse: None,
        }
    }

    pub(super) fn report(self, observation: &mut Observation) {
        if !self.queued.is_zero() {
            observation.queued(self.queued);
        }
        if let Some(state) = self.breaker {
            observation.breaker(state);
        }
        if let Some(shed) = self.shed {
            observation.shed(shed);
        }
        if let Some(reason) = self.would_refuse {
            observation.would_refuse(reason);
        }
    }

    /// Refuses, unless the request is core or its route in shadow mode.
    pub(super) fn object(&mut self, route: &Route, refusal: Refusal) -> Result<(), Refusal> {
        match (self.class, route.mode) {
            (Class::Core, _) => {}
            (Class::Auxiliary, Mode::Shadow) => _ = self.would_refuse.get_or_insert(refusal.reason),
            (Class::Auxiliary, Mode::Enforce) => return Err(refusal),
        }
        Ok(())
    }
}

/// Asks the breakers, the bulkheads and the controller. A core request is counted by each, and
/// neither waits nor is refused. Whatever a refused or cancelled request held is given back.
pub(super) async fn admit(
    route: &Route,
    target: &Arc<Target>,
    notes: &mut Notes,
    asked: Instant,
) -> Result<Call, Refusal> {
    let mut now = asked;
    let permit = target.breakers.admit(now);
    match &permit {
        Ok(permit) => notes.breaker = permit.is_probe().then_some(breakers::State::HalfOpen),
        Err(open) => {
            notes.breaker = Some(open.state);
            notes.object(route, Refusal::after(Reason::BreakerOpen, open.retry_after))?;
        }
    }
    let mut places = [None, None];
    for (place, bulkhead) in places.iter_mut().zip(&target.bulkheads) {
        let Some(bulkhead) = bulkhead else {
            continue;
        };
        *place = match (notes.class, route.mode) {
            (Class::Core, _) => Some(bulkhead.force()),
            (Class::Auxiliary, Mode::Shadow) => bulkhead.pretend(),
            (Class::Auxiliary, Mode::Enforce) => Box::pin(bulkhead.enter()).await,
        };
        now = clock::now();
        notes.queued = now - asked;
        if place.is_none() {
            notes.object(route, Refusal::new(Reason::BulkheadFull))?;
        }
    }
    let slot = if notes.class != route.spec.class {
        Ok(target.lane.force(now).0)
    } else if route.mode == Mode::Shadow {
        let (slot, shed) = target.lane.force(now);
        notes.shed = shed;
        notes.would_refuse = notes.would_refuse.or(shed.map(|_| Reason::Overload));
        Ok(slot)
    } else {
        match target.lane.admit(now) {
            Admission::Now(slot) => Ok(slot),
            Admission::Shed(shed) => Err(shed),
            Admission::Wait(waiting) => {
                let slot = waiting.await;
                now = clock::now();
                notes.queued = now - asked;
                slot
            }
        }
    };
    let slot = slot.map_err(|shed| {
        notes.shed = Some(shed);
        Refusal::after(Reason::Overload, shed.retry_after)
    })?;
    Ok(Call::new(target.clone(), permit.ok(), places, slot, now))
}
