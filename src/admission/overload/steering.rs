//! Moves an upstream's limit until the service is busy and its queue is short.
//!
//! Once a window, the limit is multiplied by a power of the error: the target stretch less the
//! measured one. The error is the worst of the upstream's own and those of core routes, wherever
//! they are, since upstreams may share something that the policy does not mention.

use super::baseline::Baseline;
use super::capacity::Capacity;
use super::experiment::Probe;
use super::lane::Recent;
use super::sharing::{CoreSamples, Suspect};
use super::tally::Tally;
use super::throttle::Throttle;
use super::{Cause, NEVER, Rank, Seconds, Signal, Upstream};

const GAIN: f64 = 0.4;
/// The bounds on one step, as logarithms.
const MAX_CUT: f64 = 0.3;
const MAX_RISE: f64 = 0.2;
const MIN_WINDOW: Seconds = 0.05;
/// The longest that a limit stays after it was last needed.
pub(super) const LINGER: Seconds = 30.0;
/// Shadow mode allows this much more than the work that gets done, so that chance sheds nothing.
const SHADOW_MARGIN: f64 = 1.08;
/// The extra stretch that an upstream accepts while another sheds less important traffic.
const DEFERENCE: f64 = 0.12;

/// The stretch to steer for. A small limit gets more, since few workers need some queue to stay
/// busy; that also favours whichever replica has the smaller share.
///
/// The more of the work is core, the less of a chance burst can be held back, and the more room
/// has to be left for it.
fn target(limit: f64, core_share: f64) -> f64 {
    0.1 + 0.38 * (1.0 - core_share) / limit.sqrt()
}

#[derive(Debug, Default)]
struct Window {
    opened: Seconds,
    own: Tally,
    /// The sum, over its samples, of the calls in flight when each started.
    crowd: f64,
    /// Core samples, by upstream.
    core: Vec<CoreSamples>,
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
    pressed_for: Seconds,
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
    /// Windows in a row that raised it, and that were slow without reaching it.
    rises: u32,
    slack: u32,
    cuts: Option<Cuts>,
    core_share: Recent<100>,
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

    /// A request has waited long for it, or has been refused.
    pub(super) fn press(&mut self, now: Seconds) {
        self.pressed_for += (now - self.pressed_at).min(0.1);
        self.pressed_at = now;
    }

    /// Whether it was needed lately. Overloads come back, so a long need is long remembered; the
    /// moment's wait that follows a pause of the machine is not.
    pub(super) fn is_needed(&self, now: Seconds) -> bool {
        now - self.pressed_at < (20.0 * self.pressed_for.powi(2)).clamp(0.5, LINGER)
    }

    /// Whether its last window, which it did not reach, was slow all the same.
    pub(super) fn is_too_slow(&self, now: Seconds) -> bool {
        self.slack > 1 && now - self.window.opened < 5.0
    }

    /// Whether response times have stayed up while it was cut.
    pub(super) fn is_futile(&self) -> bool {
        self.cuts.as_ref().is_some_and(|cuts| cuts.futile)
    }

    pub(super) fn sample(&mut self, baseline: &Baseline, stretch: f64, core: bool, crowd: u32) {
        let sample = Tally::of(baseline, stretch);
        self.window.own.add(&sample);
        self.window.crowd += f64::from(crowd);
        if core {
            self.fresh_core.add(&sample);
        }
    }

    /// Starts afresh after an experiment.
    pub(super) fn resume(&mut self, value: f64, now: Seconds) {
        (self.value, self.cuts) = (value, None);
        self.reopen(now);
    }

    fn reopen(&mut self, now: Seconds) {
        self.window = Window {
            opened: now,
            ..Window::default()
        };
    }

    fn window_is_over(&self, target: f64, now: Seconds) -> bool {
        let Window { own, core, .. } = &self.window;
        let age = now - self.window.opened;
        let idle = own.stretch() + 2.0 * own.standard_error() < target;
        let agrees = |core: &Tally| core.is_enough(target) || (idle && core.stretch() < target);
        let settled = own.is_enough(target) && core.iter().all(|core| agrees(&core.tally));
        own.count > 0.0
            && age >= own.typical().max(MIN_WINDOW)
            && (settled || age >= (3.0 * own.typical()).max(1.0))
    }

    /// The worst error, and the samples that show it.
    fn error(&self, target: f64, suspect: &Suspect) -> (f64, Signal, Tally) {
        let own = self.window.own;
        let mut worst = (target - own.stretch(), Signal::ResponseTime, own);
        let core = self.window.core.iter();
        for core in core.filter(|core| core.tally.count >= 3.0 && suspect.may_delay(core)) {
            // The same queue stretches a quick route more. Unscaled, that would be too much gain.
            let scale = (core.tally.typical() / own.typical()).min(1.0);
            let error = -(scale * (core.tally.stretch() - target).exp_m1()).ln_1p();
            if error < worst.0 {
                let signal = if core.upstream == suspect.upstream {
                    Signal::CoreResponseTime
                } else {
                    Signal::CoreElsewhere
                };
                worst = (error, signal, core.tally);
            }
        }
        worst
    }

    /// `stretch` is that of the samples that gave the error.
    fn adjust(&mut self, error: f64, stretch: f64) {
        let crowd = self.window.crowd / self.window.own.count;
        let (held, slow) = (self.window.held, error < 0.0);
        self.rises = if held && !slow { self.rises + 1 } else { 0 };
        self.slack = match (held, slow && stretch > 0.15) {
            (true, _) => 0,
            (false, true) => (self.slack + 1).min(4),
            (false, false) => self.slack.saturating_sub(1),
        };
        if self.slack >= 4 {
            // Clients that wait for their answers can keep a queue just short of the limit.
            self.value = self.value.min(crowd + 1.0);
        }
        // Samples from a crowd far above the limit describe a backlog that it has already cut off.
        let backlog = slow && crowd > 1.25 * self.value + 2.0;
        self.cuts =
            (slow && held).then(|| Cuts::after(self.cuts.take(), crowd, stretch, self.value));
        if held && !backlog {
            let unqueued = u32::from(stretch < 0.05);
            let haste = f64::from((self.rises + 3 * unqueued).saturating_sub(3).max(1));
            let step = (GAIN * error * haste).clamp(-MAX_CUT, MAX_RISE);
            self.value = (self.value * step.exp()).max(1.0);
        }
    }
}

/// A run of windows that were all too slow.
#[derive(Debug)]
struct Cuts {
    windows: u32,
    /// The largest crowd in it, and the stretch that came with that.
    peak: (f64, f64),
    futile: bool,
}

impl Cuts {
    /// A queue shrinks with the crowd. If response times do not, or if the crowd cannot be made
    /// to, the baselines are in doubt.
    fn after(run: Option<Self>, crowd: f64, stretch: f64, limit: f64) -> Self {
        let (windows, peak) = run.map_or((1, (crowd, stretch)), |run| (run.windows + 1, run.peak));
        let peak = if crowd > peak.0 {
            (crowd, stretch)
        } else {
            peak
        };
        let (thinned, eased) = ((peak.0 / crowd.max(1.0)).ln(), peak.1 - stretch);
        let stuck = windows >= 6 && (crowd > limit + 1.0 || limit < 2.0);
        let futile = if thinned > 0.35 {
            // Stretches are clipped at 2, so a long queue can shrink without their showing it.
            (eased < 0.4 * thinned && stretch < 1.9) || (stuck && windows >= 15)
        } else {
            stuck
        };
        Self {
            windows,
            peak,
            futile,
        }
    }
}

impl Upstream {
    pub(super) fn set_limit(&mut self, value: f64, cause: Cause, now: Seconds) {
        let mut limit = Limit {
            value,
            cause,
            usual: self.work.usual(now).min(self.work.lasting(now)),
            set_at: now,
            alarmed_at: now,
            held_at: NEVER,
            pressed_at: NEVER,
            pressed_for: 0.0,
            held_ranks: [NEVER; 3],
            ignored_at: NEVER,
            shadow: Throttle::new(SHADOW_MARGIN * self.work.higher(now), 0.5, now),
            fresh_core: Tally::default(),
            probe: Probe::new(
                now - self.history.first_call > (15.0 * self.recent.typical()).max(5.0),
            ),
            capacity: Capacity::new(self.core_offered.usual(now)),
            window: Window::default(),
            rises: 0,
            slack: 0,
            cuts: None,
            core_share: Recent::default(),
        };
        limit.reopen(now);
        self.limit = Some(limit);
    }

    /// Takes in the gateway's new core samples, and moves the limit if the window is over.
    /// `lowest_shed` is the least important priority that any upstream has more of to shed.
    pub(super) fn steer(&mut self, core: &[CoreSamples], lowest_shed: Option<usize>, now: Seconds) {
        let Some(limit) = &mut self.limit else { return };
        for fresh in core {
            match limit
                .window
                .core
                .iter_mut()
                .find(|old| old.upstream == fresh.upstream)
            {
                Some(old) => old.update(fresh),
                None => limit.window.core.push(*fresh),
            }
        }
        limit
            .core_share
            .add(f64::from(self.busy - self.busy_auxiliary) / f64::from(self.busy.max(1)));
        let outranks = lowest_shed.is_some() && limit.margin(now) > lowest_shed;
        let core_share = limit.core_share.mean;
        let target = target(limit.value, core_share) + if outranks { DEFERENCE } else { 0.0 };
        if !limit.window_is_over(target, now) {
            return;
        }
        let suspect = Suspect {
            upstream: self.id,
            window: limit.window.own,
            steady_stretch: self.steady_stretch.mean,
            lowest_priority: self.history.lowest_priority(now),
            limited_for: now - limit.set_at,
        };
        let (error, signal, samples) = limit.error(target, &suspect);
        limit.cause = samples.cause(signal);
        limit.adjust(error, samples.stretch());
        limit.reopen(now);
        let done = SHADOW_MARGIN * self.work.current(now);
        limit.shadow.set_rate(limit.shadow.rate().max(done), now);
    }
}
