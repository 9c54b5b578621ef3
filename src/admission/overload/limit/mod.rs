//! Moves an upstream's limit until the service is busy and its queue is short.
//!
//! Once a window, the limit is multiplied by a power of the error: the target stretch less the
//! measured one. The error is the worst of the members' own and those of core calls.

use super::core_health::CoreState;
use super::sharing::{CoreReport, Suspect};
use super::stats::{FEW, UNLIKELY};
use super::stats::{MAX_STRETCH, Mean, Samples, level_of};
use super::{Cause, NEVER, RANKS, Rank, Seconds, Signal};

/// A window sees the step before last, so a gain above a half would swing.
const GAIN: f64 = 0.4;
/// The bounds on one step, as logarithms: 26% down and 22% up.
const MAX_CUT: f64 = 0.3;
const MAX_RISE: f64 = 0.2;
/// A window lasts a round trip and at least this long.
const MIN_WINDOW: Seconds = 0.05;
/// It waits for enough samples for [`WINDOW_TRIPS`], or this long.
const WINDOW_WAIT: Seconds = 1.0;
/// The stretch to steer for.
const TARGET: f64 = 0.1;
/// What a limit of one would get on top: few workers need some queue to stay busy, and the spread
/// of their use falls with the root of their number.
const TARGET_OF_FEW: f64 = 0.38;
/// With no core calls to protect, this much delay is put up with however quick the calls. Less is
/// scheduling noise, and steering for it would leave a quick service idle.
const LEAST_DELAY: Seconds = 0.003;
/// The extra stretch that an upstream accepts while another sheds less important traffic.
/// It accepts more if its own traffic has not grown, since the other is then the likely cause.
const DEFERENCE: [f64; 2] = [0.12, 0.3];
/// Steps upwards grow after this many in a row, or at once below this stretch.
const HASTE_RISES: u32 = 3;
const HASTE_STRETCH: f64 = 0.05;
/// A crowd of this many times the limit, plus this many calls, is a backlog that the limit has
/// already cut off.
const BACKLOG_FACTOR: f64 = 1.25;
const BACKLOG_CALLS: f64 = 2.0;
/// The share of the capacity that a backlog has shown with which steering starts.
const SHOWN: f64 = 0.8;
/// A limit that is not reached comes down to the calls in flight when they have been slow for this
/// long: enough to see first whether auxiliary calls share the delay.
const SLACK: Seconds = 2.0;
/// Once the crowd has thinned by this much, as a logarithm, a queue would have eased.
const THINNED: f64 = 0.3;
/// It would have by at least this share of that.
const EASED: f64 = 0.4;
/// Slow windows after which a crowd that will not thin puts the baselines in doubt.
const STUCK: u32 = 6;
/// A priority counts as held back for this long.
const HELD: Seconds = 0.5;
/// Replicas steer for the same queue with baselines that differ by a few percent, so the most
/// lenient would take all of the service. Each therefore leans towards the limit that it has had:
/// by this stretch for each factor of e, within these bounds.
const PULL: f64 = 0.25;
const MIN_PULL: f64 = -0.04;
const MAX_PULL: f64 = 0.08;
const ANCHOR_SET: Seconds = 2.0;
const ANCHOR_TICKS: f64 = 6000.0;
const SHARE_TICKS: f64 = 100.0;
/// Below 1, so that a quick core endpoint still steers somewhat harder than a slow auxiliary one.
const SCALING: f64 = 0.8;
/// A window that did not reach the limit is slow beyond this stretch, which chance does not
/// explain.
const SLOW: f64 = 1.5 * TARGET;
/// A mean stretch above this is mostly clipped values.
const CLIPPED: f64 = 0.95 * MAX_STRETCH;
/// The round trips for which a window waits for enough samples.
const WINDOW_TRIPS: f64 = 3.0;
/// Slow windows that did not reach the limit count once they add up to this long.
const TOO_SLOW: Seconds = SLACK / 8.0;
/// They count until the window after them is this old.
const TOO_SLOW_EXPIRES: Seconds = 5.0 * WINDOW_WAIT;
/// The least error that core calls with no queue give, so that the limit still rises.
const UNQUEUED: f64 = TARGET / 2.0;

#[derive(Debug, Default)]
struct LimitWindow {
    opened: Seconds,
    auxiliary: Samples,
    /// The calls in flight when each sample's call started.
    crowd: Mean,
    work: Seconds,
    core: Vec<CoreReport>,
    held: bool,
}

/// A run of windows that were all too slow.
#[derive(Clone, Copy, Debug)]
struct Cuts {
    windows: u32,
    /// The largest crowd in it, and the stretch that came with that.
    peak: (f64, f64),
    futile: bool,
}

/// What steering needs to know at a tick.
#[derive(Clone, Copy, Debug)]
pub(super) struct Conditions<'a> {
    pub(super) upstream: u64,
    pub(super) core: &'a [CoreReport],
    /// The calls that count against the limit, and those of them that are core.
    pub(super) counted: u32,
    pub(super) core_calls: u32,
    pub(super) steady_stretch: f64,
    pub(super) rush: bool,
    /// Whether the baselines come from a calm time, or have been checked.
    pub(super) trusted: bool,
    /// The lowest priority that it has, and that any upstream has more of to shed.
    pub(super) lowest: Option<Rank>,
    pub(super) lowest_shed: Option<Rank>,
}

#[derive(Debug)]
pub(super) struct Limit {
    value: f64,
    /// The healthy concurrency before it was set.
    usual: f64,
    set_at: Seconds,
    /// When it last held back each priority.
    held_at: [Seconds; RANKS],
    window: LimitWindow,
    /// Windows in a row that raised it, and the time for which they were slow without reaching it.
    rises: u32,
    slack: Seconds,
    cuts: Option<Cuts>,
    core_share: Mean,
    counted: Mean,
    /// The logarithm of what it has been over a longer time.
    anchor: Mean,
    /// The stretch that is put up with until an experiment has shown whose it is.
    tolerance: f64,
}

impl Limit {
    pub(super) fn new(value: f64, usual: f64, now: Seconds) -> Self {
        let mut limit = Self {
            value,
            usual,
            set_at: now,
            held_at: [NEVER; RANKS],
            window: LimitWindow::default(),
            rises: 0,
            slack: 0.0,
            cuts: None,
            core_share: Mean::default(),
            counted: Mean::default(),
            anchor: Mean::default(),
            tolerance: 0.0,
        };
        limit.resume(value, now);
        limit
    }

    pub(super) fn value(&self) -> f64 {
        self.value
    }

    pub(super) fn usual(&self) -> f64 {
        self.usual
    }

    /// As much of it as has been in use lately.
    pub(super) fn in_use(&self) -> f64 {
        self.value.min(self.counted.value)
    }

    /// Whether so many calls in flight are a backlog that it has already cut off.
    pub(super) fn is_backlog(&self, calls: f64) -> bool {
        calls > BACKLOG_FACTOR * self.value + BACKLOG_CALLS
    }

    /// It has made a request wait.
    pub(super) fn hold(&mut self, rank: Rank, now: Seconds) {
        self.held_at[rank as usize] = now;
        self.window.held = true;
    }

    /// The least important priority that it is holding back.
    pub(super) fn lowest_held(&self, now: Seconds) -> Option<Rank> {
        Rank::AUXILIARY
            .into_iter()
            .find(|rank| now - self.held_at[*rank as usize] < HELD)
    }

    /// Whether its last windows, which did not reach it, were slow all the same.
    pub(super) fn is_too_slow(&self, now: Seconds) -> bool {
        self.slack > TOO_SLOW && now - self.window.opened < TOO_SLOW_EXPIRES
    }

    /// Whether response times have stayed up while it was cut.
    pub(super) fn is_futile(&self) -> bool {
        self.cuts.is_some_and(|cuts| cuts.futile)
    }

    /// Takes in an answer. Those of core calls come through a [`CoreReport`].
    pub(super) fn sample(&mut self, auxiliary: Option<Samples>, crowd: u32) {
        self.window.auxiliary.add(auxiliary.unwrap_or_default());
        self.window.crowd.add(crowd.into());
    }

    pub(super) fn worked(&mut self, work: Seconds) {
        self.window.work += work;
    }

    pub(super) fn tolerate(&mut self, stretch: f64) {
        self.tolerance = stretch;
    }

    pub(super) fn lower_to(&mut self, most: f64) {
        self.value = self.value.min(most).max(1.0);
    }

    /// Starts afresh, as after an experiment.
    pub(super) fn resume(&mut self, value: f64, now: Seconds) {
        (self.value, self.cuts) = (value.max(1.0), None);
        self.reopen(now);
    }

    /// If the window is over, takes a step and returns the figure that decided it.
    pub(super) fn steer(&mut self, conditions: &Conditions, now: Seconds) -> Option<Cause> {
        self.watch(conditions, now);
        let suspect = Suspect {
            upstream: conditions.upstream,
            window: self.window.auxiliary,
            steady_stretch: conditions.steady_stretch,
            lowest: conditions.lowest,
            limited_for: now - self.set_at,
        };
        let age = now - self.window.opened;
        if age < MIN_WINDOW || self.window.crowd.count == 0.0 {
            return None;
        }
        let linked: Vec<_> = self
            .window
            .core
            .iter()
            .filter(|core| suspect.may_delay(core))
            .copied()
            .collect();
        let mut own = self.window.auxiliary;
        if let Some(core) = linked
            .iter()
            .find(|core| core.upstream == conditions.upstream)
        {
            own.add(core.fresh);
        }
        let mut target = self.target(conditions, now);
        if linked.is_empty() {
            target = target.max(level_of(own.typical() + LEAST_DELAY) - level_of(own.typical()));
        }
        let idle = own.stretch() + UNLIKELY * own.standard_error() < target;
        let agrees = |core: &Samples| core.settle(target) || (idle && core.stretch() < target);
        let settled = own.settle(target) && linked.iter().all(|core| agrees(&core.fresh));
        if own.count() == 0.0
            || age < own.typical()
            || !(settled || age >= (WINDOW_TRIPS * own.typical()).max(WINDOW_WAIT))
        {
            return None;
        }
        let (mut error, mut figure, mut floor) =
            (target - own.stretch(), (Signal::ResponseTime, own), 1.0);
        for core in linked.iter().filter(|core| core.fresh.count() >= FEW) {
            // The same queue stretches a quick endpoint more. Unscaled, that would be too much gain.
            let scale = (core.fresh.typical() / own.typical())
                .min(1.0)
                .powf(SCALING);
            let its = -(scale * (core.fresh.stretch() - target).exp_m1()).ln_1p();
            // While core shows no queue at all, it is no guide to how near one is.
            let its = if core.fresh.stretch() < HASTE_STRETCH {
                its.max(UNQUEUED)
            } else {
                its
            };
            if its < error && core.upstream == conditions.upstream {
                (error, figure, floor) = (its, (Signal::CoreResponseTime, core.fresh), 1.0);
            } else if its < error {
                // It may be unrelated, so its usual traffic is taken only when core is truly hurt.
                let kept = if core.state >= CoreState::Hurt {
                    1.0
                } else {
                    self.usual.min(self.value)
                };
                (error, figure, floor) = (its, (Signal::CoreElsewhere, core.fresh), kept);
            }
        }
        self.step(error, figure.1.stretch(), age);
        if conditions.trusted && self.is_backlog(self.window.crowd.value) {
            // Behind a backlog the service works flat out, and so shows its capacity (Little's law).
            floor = floor.max(SHOWN * self.window.work / age);
        }
        self.value = self.value.max(floor).max(1.0);
        self.reopen(now);
        Some(figure.1.cause(figure.0))
    }

    /// Takes in what a tick has found.
    fn watch(&mut self, conditions: &Conditions, now: Seconds) {
        for report in conditions.core {
            match self
                .window
                .core
                .iter_mut()
                .find(|old| old.upstream == report.upstream)
            {
                Some(old) => {
                    old.fresh.add(report.fresh);
                    (old.state, old.lowest_held) = (report.state, report.lowest_held);
                }
                None => self.window.core.push(*report),
            }
        }
        self.anchor.follow(
            self.value.ln(),
            if now - self.set_at < ANCHOR_SET {
                1.0
            } else {
                ANCHOR_TICKS
            },
        );
        self.counted.follow(conditions.counted.into(), SHARE_TICKS);
        self.core_share.follow(
            f64::from(conditions.core_calls) / f64::from(conditions.counted.max(1)),
            SHARE_TICKS,
        );
    }

    /// The stretch to steer for.
    fn target(&self, conditions: &Conditions, now: Seconds) -> f64 {
        let defers =
            conditions.lowest_shed.is_some() && self.lowest_held(now) > conditions.lowest_shed;
        // The more of the work is core, the less of a chance burst can be held back.
        let few = TARGET_OF_FEW * (1.0 - self.core_share.value) / self.value.sqrt();
        let pull = (PULL * (self.anchor.value - self.value.ln())).clamp(MIN_PULL, MAX_PULL);
        TARGET
            + few
            + pull
            + self.tolerance
            + if defers {
                DEFERENCE[usize::from(!conditions.rush)]
            } else {
                0.0
            }
    }

    fn reopen(&mut self, now: Seconds) {
        self.window = LimitWindow {
            opened: now,
            ..LimitWindow::default()
        };
    }

    /// `stretch` is that of the samples that gave the error.
    fn step(&mut self, error: f64, stretch: f64, age: Seconds) {
        let (crowd, held, slow) = (self.window.crowd.value, self.window.held, error < 0.0);
        self.rises = if held && !slow { self.rises + 1 } else { 0 };
        self.slack = match (held, slow && stretch > SLOW) {
            (true, _) => 0.0,
            (false, true) => (self.slack + age).min(SLACK),
            (false, false) => (self.slack - age).max(0.0),
        };
        if self.slack >= SLACK {
            // Clients that wait for their answers can keep a queue just short of the limit.
            self.lower_to(crowd + 1.0);
        }
        self.cuts = (slow && held).then(|| Cuts::after(self.cuts, crowd, stretch, self.value));
        let backlog = slow && self.is_backlog(crowd);
        if held && !backlog {
            let unqueued = if stretch < HASTE_STRETCH {
                HASTE_RISES
            } else {
                0
            };
            let haste = f64::from((self.rises + unqueued).saturating_sub(HASTE_RISES).max(1));
            self.value *= (GAIN * error * haste).clamp(-MAX_CUT, MAX_RISE).exp();
        }
    }
}

impl Cuts {
    /// A queue shrinks with the crowd. If response times do not, or if the crowd cannot be made
    /// to, the baselines are in doubt.
    fn after(run: Option<Self>, crowd: f64, stretch: f64, limit: f64) -> Self {
        let windows = run.map_or(1, |run| run.windows + 1);
        let peak = run.map(|run| run.peak).filter(|peak| peak.0 >= crowd);
        let peak = peak.unwrap_or((crowd, stretch));
        let (thinned, eased) = ((peak.0 / crowd.max(1.0)).ln(), peak.1 - stretch);
        // A long queue can shrink without clipped stretches showing it.
        let unmoved = thinned > THINNED && eased < EASED * thinned && stretch < CLIPPED;
        let stuck = windows >= STUCK && (crowd > limit + 1.0 || limit < 2.0);
        let futile = unmoved || (stuck && (thinned <= THINNED || windows >= 2 * STUCK));
        Self {
            windows,
            peak,
            futile,
        }
    }
}

#[cfg(test)]
mod tests;
