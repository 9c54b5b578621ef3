//! Moves an upstream's limit until the service is busy and its queue is short.
//!
//! Once a window, the limit is multiplied by a power of the error: the target stretch less the
//! measured one. The error is the worst of the upstream's own and those of core routes, wherever
//! they are, since upstreams may share something that the policy does not mention.

use super::baseline::{Baseline, level_of, time_of};
use super::capacity::Capacity;
use super::experiment::Probe;
use super::throttle::Throttle;
use super::{Cause, NEVER, Rank, Seconds, Signal, Upstream};

const GAIN: f64 = 0.4;
/// The bounds on one step, as logarithms.
const MAX_CUT: f64 = 0.3;
const MAX_RISE: f64 = 0.2;
const MIN_WINDOW: Seconds = 0.05;
/// A window may end once its means are known this well.
const STANDARD_ERROR: f64 = 0.08;
/// The extra stretch that an upstream accepts while another sheds less important traffic.
const DEFERENCE: f64 = 0.12;

/// The stretch to steer for. A small limit gets more, since few workers need some queue to stay
/// busy; that also favours whichever replica has the smaller share.
fn target(limit: f64) -> f64 {
    0.1 + 0.5 / limit.sqrt()
}

/// Stretches, each weighted by how regular its route is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    count: f64,
    weight: f64,
    stretch: f64,
    typical: Seconds,
}

impl Tally {
    fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.weight += other.weight;
        self.stretch += other.stretch;
        self.typical += other.typical;
    }

    fn stretch(&self) -> f64 {
        self.stretch / self.weight
    }

    fn typical(&self) -> Seconds {
        self.typical / self.count
    }

    fn standard_error(&self) -> f64 {
        self.weight.sqrt().recip()
    }

    /// Whether more samples would not change the decision much.
    fn is_enough(&self, target: f64) -> bool {
        let error = self.standard_error();
        self.count >= 3.0
            && (error <= STANDARD_ERROR || (target - self.stretch()).abs() > 3.0 * error)
    }

    fn cause(&self, signal: Signal) -> Cause {
        Cause {
            signal,
            value: time_of(level_of(self.typical()) + self.stretch()),
            baseline: self.typical(),
        }
    }

    /// Whether these calls are clearly less delayed than they would be if they shared a queue or
    /// a processor with the `core` ones.
    fn is_apart_from(&self, core: &Self) -> bool {
        let delay = core.cause(Signal::CoreResponseTime).value - core.typical();
        let if_queued = level_of(self.typical() + delay.max(0.0)) - level_of(self.typical());
        self.stretch() + 2.0 * self.standard_error() + 0.03 < 0.5 * if_queued.min(core.stretch())
    }
}

#[derive(Debug, Default)]
struct Window {
    opened: Seconds,
    own: Tally,
    /// The sum, over its samples, of the calls in flight when each started.
    crowd: f64,
    /// Core samples, by upstream.
    core: Vec<(u64, Tally)>,
    held: bool,
}

/// An upstream's limit on calls in flight, and all that exists only while there is one.
#[derive(Debug)]
pub(super) struct Limit {
    pub(super) value: f64,
    pub(super) cause: Cause,
    /// The healthy concurrency before the limit was set.
    pub(super) usual: f64,
    pub(super) set_at: Seconds,
    pub(super) alarmed_at: Seconds,
    /// When it last made a request wait, and when it last made one wait for long.
    pub(super) held_at: Seconds,
    pub(super) pressed_at: Seconds,
    /// When each priority was last held back.
    held_ranks: [Seconds; 3],
    /// When a route in shadow mode last went past it.
    pub(super) ignored_at: Seconds,
    /// The work that shadow mode takes the upstream to be good for.
    pub(super) shadow: Throttle,
    /// Core samples that the controller has not passed round yet.
    pub(super) fresh_core: Tally,
    pub(super) probe: Probe,
    pub(super) capacity: Capacity,
    window: Window,
    /// Windows in a row that raised it, that were slow without reaching it, and that found the
    /// upstream apart from a suffering core route.
    rises: u32,
    slack: u32,
    apart: u32,
}

impl Limit {
    pub(super) fn hold(&mut self, rank: Rank, now: Seconds) {
        self.held_at = now;
        self.held_ranks[rank as usize] = now;
        self.window.held = true;
    }

    /// The least important priority that it is holding back.
    pub(super) fn margin(&self, now: Seconds) -> Option<usize> {
        self.held_ranks.iter().position(|held| now - held < 0.5)
    }

    pub(super) fn sample(&mut self, baseline: &Baseline, stretch: f64, core: bool, crowd: u32) {
        let weight = baseline.deviation().powi(-2);
        let sample = Tally {
            count: 1.0,
            weight,
            stretch: weight * stretch,
            typical: baseline.typical(),
        };
        self.window.own.add(&sample);
        self.window.crowd += f64::from(crowd);
        if core {
            self.fresh_core.add(&sample);
        }
    }

    pub(super) fn reopen(&mut self, now: Seconds) {
        self.window = Window {
            opened: now,
            ..Window::default()
        };
    }

    fn window_is_over(&self, target: f64, now: Seconds) -> bool {
        let Window { own, core, .. } = &self.window;
        let age = now - self.window.opened;
        let settled = own.is_enough(target) && core.iter().all(|(_, core)| core.is_enough(target));
        own.count > 0.0
            && age >= own.typical().max(MIN_WINDOW)
            && (settled || age >= (3.0 * own.typical()).max(1.0))
    }

    /// The worst error, and where it comes from.
    fn error(&mut self, id: u64, target: f64) -> (f64, Cause) {
        let own = self.window.own;
        let mut worst = (target - own.stretch(), own.cause(Signal::ResponseTime));
        let mut apart = false;
        for (upstream, core) in self
            .window
            .core
            .iter()
            .filter(|(_, core)| core.count >= 3.0)
        {
            if *upstream != id && own.is_apart_from(core) {
                apart = true;
                // A slow route's answers show a new queue late, so one window is not believed.
                if self.apart > 0 {
                    continue;
                }
            }
            // The same queue stretches a quick route more. Unscaled, that would be too much gain.
            let scale = (core.typical() / own.typical()).min(1.0);
            let error = -(scale * (core.stretch() - target).exp_m1()).ln_1p();
            if error < worst.0 {
                worst = (error, core.cause(Signal::CoreResponseTime));
            }
        }
        self.apart = if apart { self.apart + 1 } else { 0 };
        worst
    }

    fn adjust(&mut self, error: f64) {
        let crowd = self.window.crowd / self.window.own.count;
        let (held, slow) = (self.window.held, error < 0.0);
        self.rises = if held && !slow { self.rises + 1 } else { 0 };
        let far_too_slow = self.cause.value > 1.5 * self.cause.baseline;
        self.slack = if !held && far_too_slow {
            self.slack + 1
        } else {
            0
        };
        if self.slack >= 4 {
            // Clients that wait for their answers can keep a queue just short of the limit.
            self.value = self.value.min(crowd + 1.0);
        }
        // Samples from a crowd far above the limit describe a backlog that it has already cut off.
        let backlog = slow && crowd > 1.25 * self.value + 2.0;
        if held && !backlog {
            let haste = f64::from(self.rises.saturating_sub(3).max(1));
            let step = (GAIN * error * haste).clamp(-MAX_CUT, MAX_RISE);
            self.value = (self.value * step.exp()).max(1.0);
        }
    }
}

impl Upstream {
    pub(super) fn set_limit(&mut self, value: f64, signal: Signal, now: Seconds) {
        let cause = Cause {
            signal,
            value: self.recent.time(),
            baseline: self.recent.typical(),
        };
        let mut limit = Limit {
            value,
            cause,
            usual: self.work.usual(now),
            set_at: now,
            alarmed_at: now,
            held_at: NEVER,
            pressed_at: NEVER,
            held_ranks: [NEVER; 3],
            ignored_at: NEVER,
            shadow: Throttle::new(self.work.higher(now), 0.5, now),
            fresh_core: Tally::default(),
            probe: Probe::default(),
            capacity: Capacity::new(self.core_offered.usual(now)),
            window: Window::default(),
            rises: 0,
            slack: 0,
            apart: 0,
        };
        limit.reopen(now);
        self.limit = Some(limit);
    }

    /// Takes in the gateway's new core samples, and moves the limit if the window is over.
    /// `lowest_shed` is the least important priority that any upstream has more of to shed.
    pub(super) fn steer(
        &mut self,
        core: &[(u64, Tally)],
        lowest_shed: Option<usize>,
        now: Seconds,
    ) {
        let Some(limit) = &mut self.limit else { return };
        for (upstream, fresh) in core {
            match limit.window.core.iter_mut().find(|(id, _)| id == upstream) {
                Some((_, tally)) => tally.add(fresh),
                None => limit.window.core.push((*upstream, *fresh)),
            }
        }
        let outranks = lowest_shed.is_some() && limit.margin(now) > lowest_shed;
        let target = target(limit.value) + if outranks { DEFERENCE } else { 0.0 };
        if limit.window_is_over(target, now) {
            let error;
            (error, limit.cause) = limit.error(self.id, target);
            limit.adjust(error);
            limit.reopen(now);
            let done = self.work.current(now);
            limit.shadow.set_rate(limit.shadow.rate().max(done), now);
        }
    }
}
