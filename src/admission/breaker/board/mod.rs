//! A route's breakers, with the endpoints that they guard.
//!
//! Written breakers cover the whole route. The default breaker exists once for each endpoint, so
//! that one broken URL opens only its own, and once for the route. That one sees every result, so
//! it is as quick as can be when everything fails, and may open only then.

use std::time::Duration;

use super::{BreakerChange, BreakerRefusal, BreakerState, BreakerView, Panel, Settings, Ticket};
use crate::admission::Outcome;
use crate::admission::shapes::{Asked, MAX_DEPTH, Shape, Shapes, Untried};

/// An endpoint is evidently well after this many successes in a row. Where every endpoint fails
/// half its calls, one result in sixteen completes such a run.
const WELL_AFTER: u32 = 4;
/// Failures since an endpoint was evidently well, before the route's default breaker may open: the
/// fewest with which it can.
const OUTAGE_AFTER: u32 = 10;
/// An endpoint that nobody has asked for in this time is no longer reported. Only a request can
/// close its breaker, so an alert would otherwise last for ever. It is six of the longest waits.
const DESERTED: Duration = Duration::from_mins(1);

/// The breakers of one route.
#[derive(Clone, Debug)]
pub struct Board {
    route: Panel,
    /// If each endpoint has a breaker like the route's: the seed of its jitter.
    seed: Option<u64>,
    shapes: Shapes<Own>,
    outage: Outage,
    /// How often the endpoints' breakers have entered each state.
    entered: [u64; 3],
}

#[derive(Clone, Debug, Default)]
struct Own {
    panel: Option<Panel>,
    successes: u32,
    asked_at: Duration,
}

/// The failures since an endpoint was last evidently well.
#[derive(Clone, Copy, Debug, Default)]
struct Outage {
    failures: u32,
    first_endpoint: Option<u64>,
    widespread: bool,
    /// The latest failures in a row of paths that had yet to get an endpoint of their own.
    unplaced: usize,
}

/// A call that has been put to the breakers, whatever they said.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    endpoint: u64,
    untried: Option<Untried>,
    /// From the route's breakers and from its endpoint's, if they admitted it.
    tickets: Option<(Ticket, Option<Ticket>)>,
}

/// How a call went.
#[derive(Clone, Copy, Debug)]
pub struct FinishedCall {
    /// What it says about the upstream.
    pub outcome: Outcome,
    /// From the end of the upload to the response headers.
    pub latency: Duration,
    /// Whether the service knew the path, if it answered.
    pub path_known: Option<bool>,
    /// Whether a full queue turned it away. A limit cures that, where a breaker would only flap.
    pub queue_full: bool,
}

/// The breaker that has changed.
#[derive(Clone, Copy, Debug)]
pub enum Which<'a> {
    /// The route's, by its place in the list.
    Route(usize),
    /// An endpoint's.
    Endpoint(&'a Shape),
}

impl Pass {
    /// Whether a half-open breaker is waiting for this call.
    pub fn is_probe(&self) -> bool {
        self.tickets
            .is_some_and(|(route, own)| route.probe || own.is_some_and(|own| own.probe))
    }

    /// Whether its result would change nothing.
    pub fn is_moot(&self) -> bool {
        self.tickets.is_none() && self.untried.is_none()
    }
}

impl Board {
    /// Closed breakers for a route with this `timeout`. `default` says that none was written.
    pub fn new(settings: &[Settings], default: bool, timeout: Duration, seed: u64) -> Self {
        Self {
            route: Panel::new(settings, timeout, seed),
            seed: default.then_some(seed),
            shapes: Shapes::default(),
            outage: Outage::default(),
            entered: [0; 3],
        }
    }

    /// Takes over the endpoints of `previous`, and the state of each breaker that is unchanged.
    pub fn inherit(&mut self, previous: &Self) {
        self.route.inherit(&previous.route);
        (self.shapes, self.entered) = (previous.shapes.clone(), previous.entered);
        for (_, own) in self.shapes.iter_mut() {
            let both = own
                .panel
                .take()
                .zip(self.seed.map(|seed| self.route.afresh(seed)));
            own.panel = both.map(|(old, mut new)| {
                new.inherit(&old);
                new
            });
        }
    }

    /// Finds a request's endpoint, and asks for leave to call it.
    pub fn admit(
        &mut self,
        asked: Asked,
        now: Duration,
        mut changed: impl FnMut(Which, BreakerChange),
    ) -> (&Shape, Pass, Option<BreakerRefusal>) {
        let (shape, own, untried) = self.shapes.find(asked, now.as_secs_f64());
        own.asked_at = now;
        if own.panel.is_none()
            && let Some(mut panel) = self.seed.map(|seed| self.route.afresh(seed))
        {
            if !untried.is_some_and(|name| name.is_new) {
                self.outage.hand_over(&mut panel, now);
            }
            own.panel = Some(panel);
        }
        let mut tickets = || {
            if let Some(own) = &mut own.panel {
                own.ask(now)?;
            }
            let route = self
                .route
                .admit(now, |index, change| changed(Which::Route(index), change))?;
            let own = own.panel.as_mut().map(|own| {
                own.take(now, |_, change| {
                    self.entered[change.to as usize] += 1;
                    changed(Which::Endpoint(shape), change);
                })
            });
            Ok((route, own))
        };
        let tickets = tickets();
        let pass = Pass {
            endpoint: shape.id,
            untried,
            tickets: tickets.ok().filter(|_| !self.route.breakers.is_empty()),
        };
        (shape, pass, tickets.err())
    }

    /// Records how a call went.
    pub fn settle(
        &mut self,
        pass: Pass,
        result: FinishedCall,
        now: Duration,
        mut changed: impl FnMut(Which, BreakerChange),
    ) {
        if let Some((untried, known)) = pass.untried.zip(result.path_known) {
            self.shapes.answered(untried, known);
        }
        let Some((ticket, own_ticket)) = pass.tickets else {
            return;
        };
        let (outcome, latency) = (result.outcome, result.latency);
        if own_ticket.is_some() && result.queue_full {
            return self.release(pass);
        }
        if let Some(((shape, own), ticket)) = self.shapes.get(pass.endpoint).zip(own_ticket) {
            self.outage.note(&pass, outcome, &mut own.successes);
            if let Some(panel) = &mut own.panel {
                panel.settle(ticket, outcome, latency, now, |_, change| {
                    self.entered[change.to as usize] += 1;
                    changed(Which::Endpoint(shape), change);
                });
            }
        }
        let outage = self.outage.widespread && self.outage.failures >= OUTAGE_AFTER;
        self.route.may_open = own_ticket.is_none() || outage;
        self.route
            .settle(ticket, outcome, latency, now, |index, change| {
                changed(Which::Route(index), change);
            });
    }

    /// Takes back the leave for a call that was never made.
    pub fn release(&mut self, pass: Pass) {
        let Some((ticket, own_ticket)) = pass.tickets else {
            return;
        };
        self.route.release(ticket);
        if let Some(((_, own), ticket)) = self.shapes.get(pass.endpoint).zip(own_ticket)
            && let Some(panel) = &mut own.panel
        {
            panel.release(ticket);
        }
    }

    /// Each of the route's breakers. While the default one is closed, it stands for the endpoint's
    /// that admits least, which is then named. Its counts of transitions are those of all.
    pub fn view(
        &mut self,
        now: Duration,
        mut changed: impl FnMut(Which, BreakerChange),
    ) -> Vec<(BreakerView, Option<Shape>)> {
        let changed = |index, change| changed(Which::Route(index), change);
        let views = self.route.view(now, changed).into_iter();
        let mut views: Vec<_> = views.map(|view| (view, None)).collect();
        let strictness = |view: &BreakerView| (view.state == BreakerState::Open, 1.0 - view.share);
        let troubled = self.troubled(now);
        if let ([(route, endpoint)], Some(_)) = (&mut views[..], self.seed) {
            let mut shown = *route;
            for (shape, view) in troubled {
                if route.state == BreakerState::Closed && strictness(&view) > strictness(&shown) {
                    (shown, *endpoint) = (view, Some(shape));
                }
            }
            *route = BreakerView {
                opened: route.opened + self.entered[BreakerState::Open as usize],
                half_opened: route.half_opened + self.entered[BreakerState::HalfOpen as usize],
                closed: route.closed + self.entered[BreakerState::Closed as usize],
                ..shown
            };
        }
        views
    }

    /// Whether an endpoint's own breaker is open, with its next probe not yet due.
    pub fn is_resting(&mut self, endpoint: u64, now: Duration) -> bool {
        let panel = self
            .shapes
            .get(endpoint)
            .and_then(|(_, own)| own.panel.as_mut());
        let view = panel.and_then(|panel| Some(panel.breakers.first_mut()?.view(now)));
        view.is_some_and(|view| view.open_for.is_some_and(|wait| !wait.is_zero()))
    }

    /// The endpoints in use whose own breaker refuses some calls.
    pub fn troubled(&mut self, now: Duration) -> Vec<(Shape, BreakerView)> {
        let troubled = self.shapes.iter_mut().filter_map(|(shape, own)| {
            let view = own.panel.as_mut()?.breakers.first_mut()?.view(now);
            (view.share < 1.0 && now < own.asked_at + DESERTED).then(|| (shape.clone(), view))
        });
        troubled.collect()
    }
}

impl Outage {
    fn note(&mut self, pass: &Pass, outcome: Outcome, successes: &mut u32) {
        match outcome {
            Outcome::Success if *successes + 1 >= WELL_AFTER => *self = Self::default(),
            Outcome::Success => (*successes, self.unplaced) = (*successes + 1, 0),
            Outcome::Failure => {
                *successes = 0;
                self.failures = self.failures.saturating_add(1);
                // A path's first calls, and deferred deliveries, are not counted under its own
                // endpoint. They must not make one broken URL look like two.
                if pass.untried.is_some_and(|name| name.is_new) {
                    self.unplaced = MAX_DEPTH.min(self.unplaced + 1);
                } else if pass.endpoint != Shape::other().id {
                    let first = *self.first_endpoint.get_or_insert(pass.endpoint);
                    self.widespread |= first != pass.endpoint;
                }
            }
            Outcome::Abandoned => {}
        }
    }

    /// Starts a new endpoint's breaker with the failures in which its path was learned, a name at a
    /// time, so that it needs no more calls to open than any other.
    fn hand_over(&mut self, panel: &mut Panel, now: Duration) {
        for _ in 0..std::mem::take(&mut self.unplaced) {
            let ticket = panel.take(now, |_, _| {});
            panel.settle(ticket, Outcome::Failure, Duration::ZERO, now, |_, _| {});
        }
    }
}

#[cfg(test)]
mod tests;
