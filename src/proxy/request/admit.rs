//! The guards between a request and an upstream, in their order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout_at;

use super::call::Accounts;
use super::call::Call;
use super::refusal::Refusal;
use crate::admission::overload::Rank;
use crate::admission::shapes::Asked;
use crate::admission::shapes::Shape;
use crate::clock;
use crate::gateway::Route;
use crate::gateway::Target;
use crate::guards::breakers;
use crate::guards::breakers::Ruling;
use crate::guards::caller::Who;
use crate::guards::shedder::Admission;
use crate::guards::shedder::Asking;
use crate::guards::shedder::Pace;
use crate::guards::shedder::Shed;
use crate::policy::Class;
use crate::policy::Mode;
use crate::policy::OverCapacity;
use crate::reason::Reason;

/// A request, as the guards see it.
#[derive(Clone, Copy)]
pub(super) struct Applicant<'a> {
    pub(super) asked: Asked<'a>,
    pub(super) rank: Rank,
    pub(super) who: Who,
    /// Its worker's.
    pub(super) pace: &'a Pace,
}

/// What admission found out, for the request's record.
pub(super) struct Notes {
    /// The request's, which for a preflight may not be its route's.
    class: Class,
    queued: Duration,
    endpoint: Option<Shape>,
    breaker: Option<breakers::BreakerState>,
    shed: Option<Shed>,
    pub(super) would_refuse: Option<Reason>,
}

impl Notes {
    pub(super) fn new(class: Class) -> Self {
        Self {
            class,
            queued: Duration::ZERO,
            endpoint: None,
            breaker: None,
            shed: None,
            would_refuse: None,
        }
    }

    pub(super) fn report(self, accounts: &mut Accounts) {
        let observation = &mut accounts.observation;
        if let Some(endpoint) = self.endpoint {
            accounts.endpoint = Some(endpoint.id);
            observation.endpoint(endpoint.text);
        }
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
/// neither waits nor is refused unless its route asks for a queue. Whatever a refused or cancelled request held is given back.
pub(super) async fn admit(
    route: &Route,
    target: &Arc<Target>,
    applicant: Applicant<'_>,
    notes: &mut Notes,
    asked: Instant,
) -> Result<Call, Refusal> {
    let (mut lock, mut now) = (target.lane.lock(), asked);
    let Ruling {
        endpoint,
        permit,
        open,
    } = target.breakers.admit(&mut lock, applicant.asked, now);
    notes.endpoint = Some(endpoint.clone());
    notes.breaker = permit
        .is_probe()
        .then_some(breakers::BreakerState::HalfOpen);
    if let Some(open) = open {
        notes.breaker = Some(open.state);
        notes.object(route, Refusal::after(Reason::BreakerOpen, open.retry_after))?;
    }
    let mut places = [None, None];
    for (place, bulkhead) in places.iter_mut().zip(&target.bulkheads) {
        let Some(bulkhead) = bulkhead else {
            continue;
        };
        lock.release();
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
    let Applicant { rank, who, .. } = applicant;
    let mut swamped = applicant.pace.enter(rank, now).err();
    if swamped.is_some() && route.mode == Mode::Enforce {
        lock.release();
        let had_turn = Box::pin(applicant.pace.wait(rank)).await;
        swamped = swamped.filter(|_| !had_turn);
        now = clock::now();
    }
    let asking = Asking {
        endpoint: &endpoint,
        rank,
        who,
        may_wait: route.spec.over_capacity == OverCapacity::Queue,
        swamped,
    };
    let slot = match route.mode {
        Mode::Shadow => {
            let (slot, shed) = lock.force(asking, now);
            notes.would_refuse = notes
                .would_refuse
                .or(shed.as_ref().map(|_| Reason::Overload));
            notes.shed = shed;
            Ok(slot)
        }
        Mode::Enforce => match lock.admit(asking, now) {
            Admission::Now(slot) => Ok(slot),
            Admission::Shed(shed) => Err(shed),
            Admission::Wait(waiting) => {
                // The controller ends an auxiliary request's wait long before this.
                let slot =
                    Box::pin(timeout_at((asked + route.spec.timeout.0).into(), waiting)).await;
                now = clock::now();
                slot.unwrap_or_else(|_| Err(target.lane.gave_up(asking, now)))
            }
        },
    };
    notes.queued = now - asked;
    let slot = slot.map_err(|shed| {
        target.lane.refused(who, now);
        Refusal::after(Reason::Overload, notes.shed.insert(shed).retry_after())
    })?;
    Ok(Call::new(target.clone(), permit, places, slot, now))
}
