//! Tells queueing from a service that is just slower, by lowering the limits for a moment.
//!
//! Response times that fall with the limit were queueing. Those that stay put are the service's
//! own, and become its baselines. Experiments start on the wall clock, so that replicas, which
//! share nothing else, lower their limits together.

use super::alarm::roomy;
use super::readings::Finding;
use super::steering::LINGER;
use super::{NEVER, Seconds, Upstream, Upstreams};

const MAX_STEPS: u32 = 6;
/// The first step only has to remove the short queue that steering keeps.
const FIRST_CUT: f64 = 0.65;
const LATER_CUT: f64 = 0.5;
/// A step wants this many samples from each upstream.
const SAMPLES: u32 = 80;
/// The time between experiments, for services that answer within a sixtieth of it.
const PERIOD: Seconds = 10.0;

/// What is known of an upstream's baselines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Trust {
    /// They come from a calm time, or an experiment has agreed with them.
    #[default]
    Sound,
    /// They were learned under overload.
    Unchecked,
    /// They were too high, and may be so still.
    Lowered,
    /// An experiment found a rise too small to be believed at once.
    RoseOnce,
    /// So did the next, which other replicas may not have joined.
    RoseAgain,
}

/// One upstream's part in experiments.
#[derive(Debug, Default)]
pub(super) struct Probe {
    trust: Trust,

    /// Whether the running experiment may raise baselines, and whether all replicas run it.
    may_raise: bool,
    together: bool,
    /// How far response times have moved since the first step.
    drift: f64,
    /// The limit before the running experiment, if the upstream takes part in it.
    before: Option<f64>,
    lowered: bool,
    /// The running step, and the same for as long as new calls are tagged with it.
    step: u32,
    tagging: Option<u32>,
    tagged: u32,
    ended: u32,
    lost: u32,
    finding: Finding,
}

impl Probe {
    pub(super) fn new(calm_history: bool) -> Self {
        Self {
            trust: if calm_history {
                Trust::Sound
            } else {
                Trust::Unchecked
            },
            ..Self::default()
        }
    }

    pub(super) fn tag(&mut self) -> u32 {
        self.tagged += u32::from(self.is_tagging());
        self.tagging.unwrap_or(0)
    }

    /// Whether a call that has ended belongs to the running step.
    pub(super) fn untag(&mut self, tag: u32, lost: bool) -> bool {
        let ours = tag != 0 && tag == self.step;
        self.ended += u32::from(ours);
        self.lost += u32::from(ours && lost);
        ours
    }

    pub(super) fn is_tagging(&self) -> bool {
        self.tagging.is_some()
    }

    /// The limit that steering chose, while an experiment has lowered it.
    pub(super) fn resting_limit(&self) -> Option<f64> {
        self.before
    }
}

/// What the upstreams want of the next experiment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demand {
    wanted: bool,
    urgent: bool,
    /// The longest baseline among them, which sets the pace.
    slowest: Seconds,
}

impl Demand {
    pub(super) fn include(&mut self, upstream: &Upstream, now: Seconds) {
        let Some(limit) = &upstream.limit else { return };
        let pressed = now - limit.pressed_at < 0.5 + upstream.recent.typical();
        let stuck = upstream.is_alarmed() && now - limit.set_at > 2.0 && upstream.busy > 0;
        if (pressed || stuck) && !limit.capacity.is_exceeded() {
            self.wanted = true;
            let doubtful = limit.is_futile() && !upstream.is_in_a_rush(now);
            let settled = matches!(limit.probe.trust, Trust::Sound | Trust::RoseAgain);
            self.urgent |= pressed && (!settled || (doubtful && limit.probe.trust == Trust::Sound));
            self.slowest = self.slowest.max(upstream.recent.typical());
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Waiting for the calls in flight to fit the lowered limits.
    Draining,
    Tagging,
    /// Waiting for the tagged calls to end.
    Collecting,
}

#[derive(Debug)]
struct Run {
    steps: u32,
    phase: Phase,
    phase_began: Seconds,
    slowest: Seconds,
}

#[derive(Debug)]
pub(super) struct Experiments {
    run: Option<Run>,
    tags: u32,
    last_wall: Option<Seconds>,
    ended_at: Seconds,
}

impl Default for Experiments {
    fn default() -> Self {
        Self {
            run: None,
            tags: 0,
            last_wall: None,
            ended_at: NEVER,
        }
    }
}

impl Experiments {
    pub(super) fn is_running(&self) -> bool {
        self.run.is_some()
    }

    pub(super) fn tick(
        &mut self,
        all: &mut impl Upstreams,
        demand: Demand,
        wall: Seconds,
        now: Seconds,
    ) {
        let last_wall = self.last_wall.replace(wall).unwrap_or(wall);
        if let Some(run) = self.run.take() {
            self.run = self.advance(run, all, now);
            self.ended_at = now;
        } else if demand.wanted {
            // Doubling keeps the starts of slower replicas among those of quicker ones.
            let scale = (60.0 * demand.slowest / PERIOD)
                .max(1.0)
                .log2()
                .ceil()
                .exp2();
            let period = scale * if demand.urgent { 1.0 } else { PERIOD };
            let on_the_mark = (wall / period).floor() > (last_wall / period).floor();
            if on_the_mark && now - self.ended_at > 0.2 * period {
                let together = (wall / period).floor() % PERIOD == 0.0 || !demand.urgent;
                all.each(|upstream| upstream.join_experiment(together, now));
                self.run = Some(Self::step(all, 0, demand.slowest, now));
            }
        }
    }

    fn step(all: &mut impl Upstreams, steps: u32, slowest: Seconds, now: Seconds) -> Run {
        each_probe(all, |upstream| upstream.lower_limit(steps == 0));
        Run {
            steps: steps + 1,
            phase: Phase::Draining,
            phase_began: now,
            slowest,
        }
    }

    fn advance(&mut self, mut run: Run, all: &mut impl Upstreams, now: Seconds) -> Option<Run> {
        let (mut ready, age) = (true, now - run.phase_began);
        each_probe(all, |upstream| ready &= upstream.is_through(run.phase, age));
        let (least, most) = match run.phase {
            Phase::Draining => (0.0, (6.0 * run.slowest).max(2.0)),
            Phase::Tagging => (0.4, (6.0 * run.slowest).max(2.0)),
            Phase::Collecting => (0.0, (15.0 * run.slowest).max(5.0)),
        };
        if age < least || (!ready && age < most) {
            return Some(run);
        }
        run.phase_began = now;
        match run.phase {
            Phase::Draining => {
                self.tags = self.tags.checked_add(1).unwrap_or(1);
                each_probe(all, |upstream| upstream.set_tagging(self.tags, true));
                run.phase = Phase::Tagging;
            }
            Phase::Tagging => {
                each_probe(all, |upstream| upstream.set_tagging(self.tags, false));
                run.phase = Phase::Collecting;
            }
            Phase::Collecting => {
                let mut again = false;
                each_probe(all, |upstream| {
                    again |= upstream.needs_step_after(run.steps, now);
                });
                if again && run.steps < MAX_STEPS {
                    return Some(Self::step(all, run.steps, run.slowest, now));
                }
                each_probe(all, |upstream| upstream.conclude(!again, now));
                return None;
            }
        }
        Some(run)
    }
}

fn each_probe(all: &mut impl Upstreams, mut visit: impl FnMut(&mut Upstream)) {
    all.each(|upstream| {
        if upstream
            .limit
            .as_ref()
            .is_some_and(|limit| limit.probe.before.is_some())
        {
            visit(upstream);
        }
    });
}

impl Upstream {
    /// Whether much more is asked of it than before its limit was set. Its queue then has an
    /// explanation, and may be one that other replicas keep.
    fn is_in_a_rush(&self, now: Seconds) -> bool {
        let usual = self.limit.as_ref().map_or(0.0, |limit| limit.usual);
        self.demand.current(now) > 1.5 * usual + 2.0
    }

    /// `together` says that every replica that sheds is starting an experiment now.
    fn join_experiment(&mut self, together: bool, now: Seconds) {
        let explained = self.is_in_a_rush(now);
        let Some(limit) = &mut self.limit else { return };
        if now - self.history.last_call > 1.0 + self.recent.typical() {
            return;
        }
        let unreached = (self.recent.stretch.mean > 0.2
            || limit.cause.value > 1.2 * limit.cause.baseline)
            && self.busy_auxiliary > 1;
        limit.probe.before = Some(limit.value);
        limit.probe.lowered = now - limit.held_at < 1.0 || unreached;
        limit.probe.may_raise = together || !explained || limit.probe.trust == Trust::RoseOnce;
        limit.probe.together = together;
        if unreached {
            limit.value = limit.value.min(self.busy.into());
        }
    }

    fn lower_limit(&mut self, first: bool) {
        self.clear_readings(first);
        if let Some(limit) = &mut self.limit {
            limit.probe.step = 0;
            if limit.probe.lowered {
                limit.value = (limit.value * if first { FIRST_CUT } else { LATER_CUT }).max(1.0);
            }
        }
    }

    fn is_through(&self, phase: Phase, age: Seconds) -> bool {
        self.limit.as_ref().is_none_or(|limit| match phase {
            Phase::Draining => {
                f64::from(self.counted()) <= limit.value.ceil() || self.busy_auxiliary <= 1
            }
            Phase::Tagging => limit.probe.tagged >= SAMPLES,
            // A rare slow route is not worth keeping the limit down for long.
            Phase::Collecting => {
                10 * limit.probe.ended >= 9 * limit.probe.tagged
                    && (age > 1.0 + 3.0 * self.recent.typical() || self.has_collected())
            }
        })
    }

    fn set_tagging(&mut self, step: u32, tagging: bool) {
        if let Some(limit) = &mut self.limit {
            let probe = &mut limit.probe;
            (probe.step, probe.tagging) = (step, tagging.then_some(step));
            if tagging {
                (probe.tagged, probe.ended, probe.lost) = (0, 0, 0);
            }
        }
    }

    /// Whether response times are still following the limit down. A higher baseline is the
    /// dangerous conclusion, so it takes two steps, or three if the rise is small enough to be a
    /// queue that other replicas keep.
    fn needs_step_after(&mut self, steps: u32, now: Seconds) -> bool {
        let step = self.limit.as_ref().map_or(0, |limit| limit.probe.step);
        let finding = self.finding(step, now);
        let Some(limit) = &mut self.limit else {
            return false;
        };
        let probe = &mut limit.probe;
        probe.finding = finding;
        probe.drift += if steps > 1 { finding.moved } else { 0.0 };
        let settled = finding.moved.abs() < if steps == 1 { 0.22 } else { 0.3 };
        let least_steps = if finding.rise > 0.6 { 2 } else { 3 };
        // A baseline learned in a queue may just happen to match the first step's.
        let coincidence = probe.trust == Trust::Unchecked && steps == 1 && probe.lowered;
        let rising = finding.rise > 0.0 && steps < least_steps && probe.may_raise;
        !limit.capacity.is_exceeded() && (coincidence || (finding.differs && (!settled || rising)))
    }

    fn conclude(&mut self, settled: bool, now: Seconds) {
        let Some(limit) = &mut self.limit else { return };
        let probe = std::mem::take(&mut limit.probe);
        let (finding, rises) = (probe.finding, probe.finding.rise > 0.0);
        // Traffic that ignores the limit keeps its queue through every step. So does another
        // replica that has resumed, and response times then rise as this one's limit falls.
        let unchecked = limit.capacity.is_exceeded()
            || now - limit.ignored_at < LINGER
            || (rises && (!probe.may_raise || probe.drift > 0.25));
        let clean = settled && !unchecked && 20 * probe.lost <= probe.tagged;
        // A small rise is just what the queue that other replicas steer for would look like.
        let rose = matches!(probe.trust, Trust::RoseOnce | Trust::RoseAgain);
        let certain = finding.rise > if rose { 0.35 } else { 0.55 };
        let again = probe.together && rose;
        let sound = clean && (!rises || certain || again);
        let before = probe.before.unwrap_or(limit.value);
        let value = match (sound && finding.differs, rises) {
            (true, true) if certain => (2.0 * limit.value).max(roomy(limit.usual)),
            (true, true) => before * finding.rise.exp(),
            (false, _) if !probe.lowered => before,
            _ => (2.0 * limit.value).min(before),
        };
        limit.resume(value, now);
        limit.probe.trust = match (clean, sound) {
            (false, _) if rose => Trust::Sound,
            (false, _) => probe.trust,
            (true, false) if rose => Trust::RoseAgain,
            (true, false) => Trust::RoseOnce,
            (true, true) if finding.differs && !rises => Trust::Lowered,
            (true, true) => Trust::Sound,
        };
        if sound {
            self.learn_readings(finding, now);
        }
    }
}
