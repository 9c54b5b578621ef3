//! One endpoint of a route: its baseline, its alarm, its cap and its place in the limit.

mod capping;
mod evidence;

use std::sync::Arc;

use super::alarm::Alarm;
use super::baseline::Baseline;
use super::calls::TrackedCall;
use super::cap::{Cap, Situation};
use super::episodes::QUIET;
use super::holding::Core;
use super::lateness::Lateness;
use super::membership::{Delay, Membership};
use super::meter::Meter;
use super::stats::{Mean, Reading, level_of, time_of};
use super::{EndpointView, NEVER, Rank, RouteId, Seconds, Signal};
use crate::admission::shapes::Shape;

/// The answers that show how it is doing just now.
const RECENT: f64 = 10.0;
/// An answer with less stretch than this shows that its call met no queue worth the name.
const PROMPT: f64 = 0.5;
/// Evidence is forgotten after this long with no call.
pub(super) const STALE: Seconds = 5.0;
/// Asked for this much more than usual, it is being flooded. That is checked at every so many requests.
const FLOOD: f64 = 1.6;
const FLOOD_CHECK: u64 = 8;
/// Its calls have grown when they are this far above their mean of two minutes.
const GROWN: f64 = 1.1;
/// Its calls show a delay when this many are late, and one in so many. Chance makes one in a
/// hundred.
const DELAYED_CALLS: u32 = 3;
const DELAYED_ONE_IN: u32 = 4;
/// Fewer calls in flight than this on top of that are chance.
const FLOOD_SPARE: f64 = 2.0;

/// Calls that the service is working on, including those whose client has left.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct EndpointLoad {
    pub(super) busy: u32,
    pub(super) late: u32,
}

/// What the rest of the upstream shows.
#[derive(Clone, Copy, Debug)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each can be true whatever the others are"
)]
pub(super) struct Neighbours {
    /// When the latest call began that another endpoint has answered on time. No queue that they
    /// share would have let it overtake.
    pub(super) prompt_start: Seconds,
    /// The delay of another member of the limit.
    pub(super) delay: Delay,
    /// Whether there is anyone to protect, whether they are slow, and whether core cannot get in.
    pub(super) present: bool,
    pub(super) hurt: bool,
    pub(super) core: Core,
    /// Whether core is slow for a reason that auxiliary calls do not share.
    pub(super) bystander: bool,
    pub(super) limited: bool,
    pub(super) shedding: bool,
    /// When answers last resumed after a gap. Calls that spanned it are no samples.
    pub(super) resumed: Seconds,
}

#[derive(Debug)]
pub(super) struct Endpoint {
    route: RouteId,
    shape: Shape,
    rank: Rank,
    fallback: bool,
    baseline: Baseline,
    alarm: Alarm,
    /// The stretch of its last calls.
    recent: Mean,
    lateness: Lateness,
    membership: Membership,
    cap: Option<Cap>,
    arrivals: Meter,
    /// Its answers a second, times their cost: its healthy concurrency.
    work: Meter,
    /// The calls that each arriving request has found.
    found: Meter,
    /// All its calls, and those of them that are not long.
    all: EndpointLoad,
    short: EndpointLoad,
    /// Requests that wait, and calls that have not ended or still linger.
    users: u32,
    requests: u64,
    /// Whether much more is asked of it than it has been doing.
    flooded: bool,
    first_answer: Option<Seconds>,
    answered_at: Seconds,
    asked_at: Seconds,
    refused_at: Seconds,
    prompt_start: Seconds,
}

pub(super) fn is_prompt(reading: &Reading) -> bool {
    reading.known && !reading.late && reading.stretch < PROMPT
}

impl Endpoint {
    pub(super) fn new(route: RouteId, shape: Shape, fallback: bool) -> Self {
        Self {
            route,
            shape,
            rank: Rank::Core,
            fallback,
            baseline: Baseline::default(),
            alarm: Alarm::default(),
            recent: Mean::default(),
            lateness: Lateness::default(),
            membership: Membership::default(),
            cap: None,
            arrivals: Meter::default(),
            work: Meter::default(),
            found: Meter::default(),
            all: EndpointLoad::default(),
            short: EndpointLoad::default(),
            users: 0,
            requests: 0,
            flooded: false,
            first_answer: None,
            answered_at: NEVER,
            asked_at: NEVER,
            refused_at: NEVER,
            prompt_start: NEVER,
        }
    }

    pub(super) fn name(&self) -> (RouteId, &Shape) {
        (self.route, &self.shape)
    }

    pub(super) fn is_core(&self) -> bool {
        self.rank == Rank::Core
    }

    pub(super) fn baseline(&self) -> &Baseline {
        &self.baseline
    }

    pub(super) fn alarm(&self) -> Alarm {
        self.alarm
    }

    pub(super) fn cap(&self) -> Option<&Cap> {
        self.cap.as_ref()
    }

    pub(super) fn membership(&mut self) -> &mut Membership {
        &mut self.membership
    }

    /// Its calls that are not long.
    pub(super) fn load(&self) -> EndpointLoad {
        self.short
    }

    pub(super) fn busy(&self) -> u32 {
        self.all.busy
    }

    /// Whether its lateness is its own, and so says nothing about the upstream.
    pub(super) fn is_alone(&self) -> bool {
        self.cap.as_ref().is_some_and(Cap::is_alone)
    }

    pub(super) fn is_member(&self) -> bool {
        self.membership.is_member() && !self.is_alone()
    }

    pub(super) fn needs_review(&self) -> bool {
        self.cap.is_some() || self.alarm.is_suspicious()
    }

    /// If nothing refers to it: how much it was used, and how long ago.
    pub(super) fn disuse(&self, now: Seconds) -> Option<(u64, Seconds)> {
        (self.users == 0).then_some((self.requests, now - self.asked_at))
    }

    /// Whether a call that began at `moment` has been overtaken by one of its own.
    pub(super) fn has_overtaken(&self, moment: Seconds) -> bool {
        self.prompt_start > moment
    }

    pub(super) fn is_often_late(&self) -> bool {
        self.lateness.is_habitual()
    }

    /// Its healthy concurrency: lately, and in the last second.
    pub(super) fn work(&self, now: Seconds) -> (f64, f64) {
        (self.work.usual(now), self.work.current(now))
    }

    /// The work that one request is taken to be, over both modes.
    pub(super) fn cost(&self) -> Seconds {
        self.baseline.cost()
    }

    /// The concurrency that its arrivals ask for.
    pub(super) fn demand(&self, now: Seconds) -> f64 {
        self.arrivals.current(now) * self.cost()
    }

    /// Whether it has clearly more calls than it used to.
    pub(super) fn has_grown(&self, now: Seconds) -> bool {
        f64::from(self.all.busy) * self.arrivals.lasting(now) > GROWN * self.found.lasting(now)
    }

    /// How much its calls are delayed at this moment, judged by the share that are late. Its
    /// answers alone would not do: they are stale while a backlog drains.
    pub(super) fn delay(&self) -> Option<Delay> {
        let EndpointLoad { busy, late } = self.short;
        (self.alarm.is_ringing() && late >= DELAYED_CALLS && DELAYED_ONE_IN * late >= busy).then(
            || {
                let on_time =
                    (1.0 - f64::from(late) / f64::from(busy)).max(1.0 / f64::from(DELAYED_ONE_IN));
                let typical = self.baseline.typical();
                let time = (self.baseline.late_after() / on_time).min(self.recent_time());
                Delay {
                    time: time - typical,
                    stretch: level_of(time) - level_of(typical),
                }
            },
        )
    }

    pub(super) fn recent_time(&self) -> Seconds {
        time_of(level_of(self.baseline.typical()) + self.recent.value)
    }

    /// A request has come. It stays a user until [`Endpoint::left`].
    pub(super) fn arrived(&mut self, shape: &Shape, rank: Rank, now: Seconds) {
        if !Arc::ptr_eq(&self.shape.text, &shape.text) {
            self.shape = shape.clone();
        }
        (self.rank, self.asked_at) = (rank, now);
        (self.users, self.requests) = (self.users + 1, self.requests + 1);
        self.arrivals.add(1.0, now);
        if self.requests.is_multiple_of(FLOOD_CHECK) {
            self.flooded = self.arrivals.higher(now) * self.cost()
                > FLOOD * self.work.lasting(now) + FLOOD_SPARE;
        }
        self.found.add(self.all.busy.into(), now);
        if self.cap.is_none() && self.baseline.is_known() {
            self.lateness.arrived(self.all.late, now);
        }
    }

    pub(super) fn refused(&mut self, now: Seconds) {
        self.refused_at = now;
    }

    pub(super) fn left(&mut self) {
        self.users -= 1;
    }

    /// A call has been answered after some time, has turned long, or has ended in another way.
    pub(super) fn settle_debut(&mut self, call: &TrackedCall, time: Option<Seconds>, now: Seconds) {
        if call.debut {
            self.baseline.settle(time, now);
        }
    }

    /// Says whether the call is one of its first.
    pub(super) fn started(&mut self, now: Seconds) -> bool {
        if let Some(cap) = &mut self.cap {
            cap.started(now);
        }
        self.baseline.takes_debut()
    }

    /// Adds a call to its load, or takes it away.
    pub(super) fn count(&mut self, call: &TrackedCall, change: i32) {
        let loads = [(&mut self.all, true), (&mut self.short, !call.long)];
        for (load, _) in loads
            .into_iter()
            .filter(|(_, counts)| *counts && !call.excused)
        {
            load.busy = load.busy.strict_add_signed(change);
            load.late = load.late.strict_add_signed(change * i32::from(call.late));
        }
    }

    /// Takes in what an experiment has measured, or else the `shift` that others have shown.
    pub(super) fn rebase(
        &mut self,
        levels: Option<Mean>,
        shift: Option<f64>,
        rose: bool,
        now: Seconds,
    ) {
        if let Some(cap) = self.cap.as_mut().filter(|_| rose) {
            cap.drop_charge(now);
        }
        match (levels, shift) {
            _ if !self.is_member() => return,
            (Some(levels), _) if !rose && self.baseline.is_exceeded_by(levels) => return,
            (Some(levels), _) if self.baseline.measured(levels, now) => {}
            (None, Some(shift)) if self.baseline.is_known() => self.baseline.shift(shift, now),
            _ => return,
        }
        self.start_afresh();
    }

    pub(super) fn view(&self, now: Seconds) -> EndpointView {
        let known = self.baseline.is_known();
        EndpointView {
            shape: self.shape.clone(),
            requests: self.requests,
            rate: self.arrivals.usual(now),
            baseline: known.then(|| self.baseline.typical()),
            cost: known.then(|| self.cost()),
            response_time: known.then(|| self.recent_time()),
            busy: self.all.busy,
            cap: self
                .cap
                .as_ref()
                .filter(|cap| cap.is_alone())
                .map(Cap::room),
            contained: self.is_alone(),
            member: self.is_member(),
            shedding: now - self.refused_at < QUIET,
        }
    }

    fn start_afresh(&mut self) {
        (self.alarm, self.recent) = Default::default();
        self.cap
            .take_if(|cap| cap.cause().signal == Signal::Overdue);
    }

    fn situation(&self, others: &Neighbours) -> Situation {
        Situation {
            busy: self.all.busy,
            late: self.all.late,
            others_hurt: others.hurt,
            core: others.core,
            shedding: others.shedding,
        }
    }
}
