//! The life of an upstream's limit: when it starts, when it is experimented with, and when it goes.

mod running;
mod starting;
#[cfg(test)]
mod tests;

use super::calls::CallEnd;
use super::endpoint::Endpoint;
use super::experiment::Experiment;
use super::full_queue::FullQueue;
use super::limit::Limit;
use super::meter::Meter;
use super::sharing::CoreReport;
use super::stats::{Samples, by_chance};
use super::throttle::Throttle;
use super::traffic::{Ended, Traffic};
use super::{Cause, EndpointId, NEVER, RANKS, Rank, Seconds, Signal};

/// The first limit leaves room for this many times the usual calls in flight.
const HEADROOM: f64 = 1.5;
/// A limit that has been needed for this long is no false alarm.
const SURE: Seconds = 2.0;
/// The longest that a limit stays after it was last needed.
pub(super) const LINGER: Seconds = 30.0;
/// Shadow mode allows this much more than the work that gets done, so that chance sheds nothing.
const SHADOW_MARGIN: f64 = 1.08;
/// The auxiliary answers whose mean is precise enough to show another upstream's short queue.
const STEADY: f64 = 256.0;
/// Those that are enough to show a queue that doubles core's time.
const TESTIMONY: f64 = 128.0;
/// Calls that are allowed on top of any proportion, since a pool may have only a handful.
const SPARE: f64 = 2.0;
/// A long wait shows that the limit is needed for this long.
const PRESSED_FOR: Seconds = 0.25;
/// One such wait adds at most this much to the time for which it has been needed.
const MAX_PRESS: Seconds = 0.1;
/// A need is remembered for this many times the square of its length, so one of over a second stays
/// for [`LINGER`].
const REMEMBERED: f64 = 20.0;
/// The moment's wait after a pause is remembered for this long.
const MIN_REMEMBERED: Seconds = 0.5;
/// A full queue is cut at most this often, so that one burst of 503s makes one cut.
const CUT_INTERVAL: Seconds = 0.1;
/// Late calls are a backlog beyond this many, plus this share of the limit.
const PILED_CALLS: f64 = 4.0;
const PILED_SHARE: f64 = 0.25;

/// What the other upstreams showed at a tick.
#[derive(Debug, Default)]
pub(super) struct Elsewhere {
    pub(super) core: Vec<CoreReport>,
    /// The lowest priority held back by a limit that has not yet taken all of a surge away.
    pub(super) lowest_shed: Option<Rank>,
    /// Whether any limit is needed.
    pub(super) pressed: bool,
    /// Whether any has been for so long that there is no doubt of an overload.
    pub(super) overloaded: bool,
}

/// All that exists only while there is a limit.
#[derive(Debug)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each can be true whatever the others are"
)]
struct Limited {
    limit: Limit,
    /// The worst figure since it was set, and the one that decided the last step.
    cause: Cause,
    latest: Option<Cause>,
    alarmed_at: Seconds,
    /// When it last made a request wait for long, and for how long it has done so.
    pressed_at: Seconds,
    pressed_for: Seconds,
    /// When core was last well, and the auxiliary calls since then.
    core_well_at: Seconds,
    testimony: Samples,
    /// Whether those show none of core's delay, so that holding them back would not help it.
    bystander: bool,
    experiment: Option<Experiment>,
    /// The wall time of the last tick.
    ticked_at: f64,
    /// Whether baselines may have been learned in a queue, and whether they seemed too low once.
    unchecked: bool,
    rose: bool,
    /// Whether no other replica can be filling the room that the experiment makes.
    together: bool,
    /// The work that shadow mode takes the upstream to be good for, and when it last went past it.
    shadow: Throttle,
    ignored_at: Seconds,
}

#[derive(Debug)]
pub(super) struct Regulator {
    upstream: u64,
    limited: Option<Limited>,
    full_queue: FullQueue,
    last_tag: u32,
    calls: u64,
    first_call: Seconds,
    /// When each auxiliary priority last asked.
    asked_at: [Seconds; RANKS],
    /// The work that members ask for and get done, by their baselines.
    demand: Meter,
    work: Meter,
    steady: Samples,
    /// Core answers since the last tick.
    fresh_core: Samples,
}

fn roomy(concurrency: f64) -> f64 {
    by_chance(concurrency) + (HEADROOM - 1.0) * concurrency + SPARE
}

impl Regulator {
    pub(super) fn new(upstream: u64) -> Self {
        Self {
            upstream,
            limited: None,
            full_queue: FullQueue::default(),
            last_tag: 0,
            calls: 0,
            first_call: f64::INFINITY,
            asked_at: [NEVER; RANKS],
            demand: Meter::default(),
            work: Meter::default(),
            steady: Samples::default(),
            fresh_core: Samples::default(),
        }
    }

    /// The limit as steering has set it, and the worst figure that called for it.
    pub(super) fn limit(&self) -> Option<(f64, Cause)> {
        self.limited.as_ref().map(|it| (it.limit.value(), it.cause))
    }

    /// Whether the limit is making requests wait for long.
    pub(super) fn is_pressed(&self, now: Seconds) -> bool {
        self.limited
            .as_ref()
            .is_some_and(|it| now - it.pressed_at < PRESSED_FOR)
    }

    /// The limit, if the upstream's own queue is what makes it turn requests away, or would outside
    /// shadow mode. Not while the baselines are in doubt: the service may then have threads to spare.
    pub(super) fn saturating_limit(&self, now: Seconds) -> Option<f64> {
        let limited = self.limited.as_ref()?;
        let binds = now - limited.pressed_at.max(limited.ignored_at) < PRESSED_FOR;
        let in_doubt = limited.rose || limited.limit.is_futile();
        (binds && !in_doubt && limited.cause.signal != Signal::CoreElsewhere)
            .then(|| limited.limit.value())
    }

    pub(super) fn is_queue_full(&self) -> bool {
        self.full_queue.is_full()
    }

    /// Whether core is slow for a reason that auxiliary calls do not share.
    pub(super) fn is_bystander(&self) -> bool {
        self.limited.as_ref().is_some_and(|it| it.bystander)
    }

    /// The response time that the limit is holding, in the terms of its cause.
    pub(super) fn holding(&self) -> Option<Cause> {
        self.limited.as_ref()?.latest
    }

    pub(super) fn is_experimenting(&self) -> bool {
        self.limited
            .as_ref()
            .is_some_and(|it| it.experiment.is_some())
    }

    /// Whether much more is asked of the upstream than it used to do.
    pub(super) fn is_in_a_rush(&self, now: Seconds) -> bool {
        let usual = self.limited.as_ref().map(|it| it.limit.usual());
        self.demand.current(now) > HEADROOM * usual.unwrap_or_else(|| self.work.usual(now)) + SPARE
    }

    pub(super) fn arrived(&mut self, endpoint: &Endpoint, rank: Rank, now: Seconds) {
        (self.calls, self.first_call) = (self.calls + 1, self.first_call.min(now));
        if !endpoint.is_member() {
            return;
        }
        let cost = endpoint.cost();
        self.demand.add(cost, now);
        match (rank, &mut self.limited) {
            (Rank::Core, Some(limited)) => limited.shadow.take(cost, now),
            (Rank::Core, None) => {}
            _ => self.asked_at[rank as usize] = now,
        }
    }

    /// Whether a member's auxiliary call may start while `counted` are in flight.
    pub(super) fn admits(&mut self, rank: Rank, counted: u32, now: Seconds) -> bool {
        let Some(limited) = &mut self.limited else {
            return true;
        };
        let lowered = limited.experiment.as_ref().and_then(Experiment::limit);
        let limit = lowered.unwrap_or(limited.limit.value());
        let admits = f64::from(counted) < limit;
        if !admits {
            limited.limit.hold(rank, now);
        }
        admits
    }

    /// For shadow mode, where nothing is held back and calls in flight say nothing about what a
    /// limit would do: whether a member's call is work beyond what the upstream gets done.
    pub(super) fn would_shed(&mut self, rank: Rank, cost: Seconds, now: Seconds) -> Option<Cause> {
        let limited = self.limited.as_mut()?;
        (!limited.shadow.admit(rank, cost, now)).then(|| {
            limited.ignored_at = now;
            limited.cause
        })
    }

    /// The limit has made a request wait for long, or has refused it.
    pub(super) fn press(&mut self, now: Seconds) {
        if let Some(limited) = &mut self.limited {
            limited.pressed_for += (now - limited.pressed_at).min(MAX_PRESS);
            limited.pressed_at = now;
        }
    }

    /// The tag for a member's call that starts now.
    pub(super) fn tag(&mut self, endpoint: EndpointId) -> u32 {
        let experiment = self.limited.as_mut().and_then(|it| it.experiment.as_mut());
        experiment.map_or(0, |experiment| experiment.tag(endpoint))
    }

    /// Takes in a call that has ended. Says whether a full queue turned it away.
    pub(super) fn ended(
        &mut self,
        ended: &Ended,
        end: CallEnd,
        traffic: &mut Traffic,
        now: Seconds,
    ) -> bool {
        let Ended {
            call,
            reading,
            sample,
        } = *ended;
        let auxiliary = sample.filter(|_| call.rank != Rank::Core);
        let testimony = reading.filter(|it| it.known && !it.ambiguous && call.rank != Rank::Core);
        let testimony = testimony.as_ref().map(Samples::of);
        if let Some(sample) = testimony.filter(|_| !self.is_experimenting()) {
            self.steady.follow(sample, STEADY);
        }
        self.fresh_core.add(
            sample
                .filter(|_| call.rank == Rank::Core)
                .unwrap_or_default(),
        );
        let answered = reading.is_some() && end == CallEnd::Answered;
        let work = if answered {
            traffic.endpoints[call.endpoint].cost()
        } else {
            0.0
        };
        if answered {
            self.work.add(work, now);
            self.full_queue.served(call.crowd, call.admitted, now);
        }
        if let Some(limited) = &mut self.limited {
            if let Some(sample) = testimony.filter(|_| call.admitted > limited.core_well_at) {
                limited.testimony.follow(sample, TESTIMONY);
            }
            limited.limit.worked(work);
            if sample.is_some() {
                limited.limit.sample(auxiliary, call.crowd);
            }
            if let Some(experiment) = &mut limited.experiment {
                let lost =
                    matches!(end, CallEnd::TimedOut | CallEnd::Abandoned) && reading.is_some();
                experiment.record(call.tag, call.endpoint, reading.as_ref(), lost);
            }
        }
        match (end, self.full_queue.escaped(call.endpoint, call.admitted)) {
            (CallEnd::Answered, Some(share)) if call.rank != Rank::Core => {
                traffic
                    .endpoints
                    .update(call.endpoint, |it| it.membership().escaped(share));
                false
            }
            (CallEnd::Rejected, _) if !call.late && !call.excused => {
                let round_trip = traffic.recent().typical().max(CUT_INTERVAL);
                let strained =
                    self.is_in_a_rush(now) || traffic.symptoms().shared_alarm().is_suspicious();
                let full = self.full_queue.rejected(
                    call.endpoint,
                    call.crowd,
                    call.admitted,
                    (round_trip, strained),
                    now,
                );
                if let Some(bound) = self.full_queue.bound(now) {
                    traffic
                        .endpoints
                        .update(call.endpoint, |it| it.membership().join());
                    let cause = Cause::new(Signal::FullQueue, call.crowd.into(), bound);
                    self.start(cause, traffic, now).limit.resume(bound, now);
                    self.press(now);
                }
                full
            }
            _ => false,
        }
    }

    /// What this upstream has to tell the others.
    pub(super) fn report(
        &mut self,
        traffic: &Traffic,
        elsewhere: &mut Elsewhere,
        now: Seconds,
    ) -> Option<CoreReport> {
        let (core, fresh) = (traffic.core(), std::mem::take(&mut self.fresh_core));
        let lowest_held = self.limited.as_ref().and_then(|limited| {
            let lowest_held = limited.limit.lowest_held(now);
            elsewhere.pressed |= limited.is_needed(now);
            elsewhere.overloaded |= limited.is_established(now);
            if limited.limit.value() > limited.limit.usual().max(SPARE) {
                elsewhere.lowest_shed = elsewhere.lowest_shed.into_iter().chain(lowest_held).min();
            }
            lowest_held
        });
        (now - core.asked_at() < 1.0 + core.typical()?).then(|| CoreReport {
            upstream: self.upstream,
            fresh,
            figure: core.figure(Signal::CoreElsewhere),
            state: core.state(),
            lowest_held: lowest_held.filter(|_| traffic.endpoints.sums().auxiliary.busy > 2),
        })
    }

    /// Whether its auxiliary calls may be what another upstream's core calls wait behind: they are
    /// piled up above the limit, or those core calls are still steering it down.
    pub(super) fn has_backlog(&self, traffic: &Traffic) -> bool {
        let late = f64::from(traffic.endpoints.sums().auxiliary.late);
        let answerable = self
            .holding()
            .is_some_and(|it| it.signal == Signal::CoreElsewhere);
        self.limit().is_some_and(|(limit, _)| {
            late > PILED_CALLS + PILED_SHARE * limit || (answerable && limit > SPARE)
        })
    }
}

impl Limited {
    /// Whether it was needed lately. Overloads come back, so a long need is long remembered; the
    /// moment's wait that follows a pause is not.
    fn is_needed(&self, now: Seconds) -> bool {
        now - self.pressed_at
            < (REMEMBERED * self.pressed_for.powi(2)).clamp(MIN_REMEMBERED, LINGER)
    }

    fn is_established(&self, now: Seconds) -> bool {
        self.pressed_for > SURE && now - self.pressed_at < SURE
    }
}
