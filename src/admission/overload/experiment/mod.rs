//! Tells queueing from a service that is just slower, by lowering the limit for a moment.
//!
//! Response times that fall with the limit were queueing. Those that stay put are the service's
//! own. Each step lowers the limit, waits for the calls in flight to fit, tags some calls and waits
//! for those.

use foldhash::HashMap;

use super::baseline::margin;
use super::stats::{Mean, Reading, level_of};
use super::{EndpointId, Seconds};

/// Each step keeps this share of the calls in flight, which moves a queue's level by 0.4.
const CUT: f64 = 0.67;
/// Half of that is movement.
const MOVED: f64 = 0.2;
/// Seven steps reach a sixteenth of the limit.
const MAX_STEPS: u32 = 7;
/// A step tags this many calls, which gives their mean level to within a twentieth.
const SAMPLES: u32 = 80;
/// How long each phase lasts at most, in round trips and in seconds, whichever is longer.
const DRAINING: (f64, Seconds) = (6.0, 2.0);
const TAGGING: (f64, Seconds) = (3.0, 1.0);
const COLLECTING: (f64, Seconds) = (8.0, 2.0);
/// Replicas' steps overlap if each tags for at least this long.
const MIN_TAGGING: Seconds = 0.25;
/// The share of tagged calls that a step does not wait for.
const NOT_AWAITED: f64 = 0.03;
/// The share that may be missing from a result.
const MAY_BE_MISSING: f64 = 0.15;
/// What an endpoint with two modes counts for, since its quick calls pass for slow ones in a queue.
const AMBIGUOUS: f64 = 0.1;
/// A smaller rise than this takes a third step: it is the dangerous conclusion.
const OBVIOUS: f64 = 0.9;
/// An endpoint with fewer samples than this is taken to have moved with the rest.
const OWN_SAMPLES: f64 = 5.0;
/// A step that loses more than one call in this many has met a queue whose end it has not seen.
const LOST_ONE_IN: u32 = 20;
/// The steps that a small rise takes, and the most that an experiment which only watches does.
const CAREFUL_STEPS: u32 = 3;
const PASSIVE_STEPS: u32 = 2;

/// The upstream at a tick.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub(super) counted: u32,
    /// Whether there is no auxiliary call left to take away.
    pub(super) bare: bool,
    pub(super) bystander: bool,
    pub(super) round_trip: Seconds,
    pub(super) now: Seconds,
}

/// What an experiment that has ended found.
#[derive(Debug, Default)]
pub(super) struct Finding {
    /// The limit to go on with, if the baselines stand.
    pub(super) limit: Option<f64>,
    /// Whether response times stood still at the end, with few calls lost.
    pub(super) clean: bool,
    /// How far they were from the baselines, if that is more than chance.
    pub(super) stretch: Option<f64>,
    /// The mean over all calls.
    pub(super) mean: f64,
    /// The part of that which every endpoint showed.
    pub(super) common: Option<f64>,
    pub(super) levels: HashMap<EndpointId, Mean>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ExperimentPhase {
    Draining,
    Tagging,
    Collecting,
}

/// One endpoint's tagged calls.
#[derive(Clone, Copy, Debug, Default)]
struct Readings {
    levels: Mean,
    open: u32,
    /// Its baseline's level, if it has one, and its deviation.
    baseline: Option<f64>,
    deviation: f64,
    previous: Mean,
    /// Whether it has two modes, and whether any call of this step was of the quick one.
    ambiguous: bool,
    quick_seen: bool,
}

/// One step over all endpoints.
#[derive(Clone, Copy, Debug, Default)]
struct StepSummary {
    differs: bool,
    stretch: f64,
    /// Whether every endpoint may have that stretch, and the largest that one clearly has.
    alike: bool,
    largest: f64,
    /// The change since the step before, if any endpoint was measured in both.
    moved: Option<f64>,
}

#[derive(Debug)]
pub(super) struct Experiment {
    limit: f64,
    /// The limit of the step before.
    previous: f64,
    /// Whether it only watches, because nothing that the limit holds shares the delay.
    passive: bool,
    step: u32,
    unchecked: bool,
    /// How far response times have moved since the first step.
    drift: f64,
    phase: ExperimentPhase,
    since: Seconds,
    tag: u32,
    tagged: u32,
    open: u32,
    lost: u32,
    readings: HashMap<EndpointId, Readings>,
}

impl Experiment {
    /// Starts from `limit`. Its tags follow `last_tag`. A baseline that is `unchecked` may have been
    /// learned in a queue, and agree with one step by chance.
    pub(super) fn new(
        limit: f64,
        in_use: Option<f64>,
        last_tag: u32,
        unchecked: bool,
        now: Seconds,
    ) -> Self {
        Self {
            limit: in_use.map_or(limit, |in_use| (CUT * in_use).max(1.0)),
            passive: in_use.is_none(),
            previous: limit,
            step: 1,
            unchecked,
            drift: 0.0,
            phase: ExperimentPhase::Draining,
            since: now,
            tag: last_tag % (u32::MAX / 2) + 1,
            tagged: 0,
            open: 0,
            lost: 0,
            readings: HashMap::default(),
        }
    }

    pub(super) fn limit(&self) -> Option<f64> {
        (!self.passive).then_some(self.limit)
    }

    pub(super) fn last_tag(&self) -> u32 {
        self.tag
    }

    fn is_tagging(&self) -> bool {
        self.phase == ExperimentPhase::Tagging
    }

    /// The tag for a call that starts now, or 0.
    pub(super) fn tag(&mut self, endpoint: EndpointId) -> u32 {
        if !self.is_tagging() {
            return 0;
        }
        (self.tagged, self.open) = (self.tagged + 1, self.open + 1);
        self.readings.entry(endpoint).or_default().open += 1;
        self.tag
    }

    /// A call has ended: with a reading if that says anything, or `lost` with no answer.
    pub(super) fn record(
        &mut self,
        tag: u32,
        endpoint: EndpointId,
        reading: Option<&Reading>,
        lost: bool,
    ) {
        let Some(own) = self.readings.get_mut(&endpoint).filter(|_| tag == self.tag) else {
            return;
        };
        (own.open, self.open) = (own.open - 1, self.open - 1);
        self.lost += u32::from(lost);
        own.quick_seen |= reading.is_some_and(|reading| reading.quick);
        if let Some(reading) = reading.filter(|reading| !reading.quick && !lost) {
            own.ambiguous = reading.ambiguous;
            own.levels.add(reading.level);
            own.baseline = reading.known.then_some(reading.level - reading.stretch);
            own.deviation = reading.deviation;
        }
    }

    /// Moves on, and returns what it found once it has ended.
    pub(super) fn advance(&mut self, at: Moment) -> Option<Finding> {
        let age = at.now - self.since;
        let over = |(trips, seconds): (f64, Seconds)| age > (trips * at.round_trip).max(seconds);
        if at.bystander != self.passive {
            return Some(Finding::default());
        }
        let next = match self.phase {
            ExperimentPhase::Draining
                if f64::from(at.counted) <= self.limit + 1.0 || at.bare || self.passive =>
            {
                ExperimentPhase::Tagging
            }
            ExperimentPhase::Draining if over(DRAINING) => return Some(Finding::default()),
            ExperimentPhase::Tagging
                if age > MIN_TAGGING && (self.tagged >= SAMPLES || over(TAGGING)) =>
            {
                ExperimentPhase::Collecting
            }
            ExperimentPhase::Collecting
                if f64::from(self.open) <= NOT_AWAITED * f64::from(self.tagged)
                    || over(COLLECTING) =>
            {
                return self.end_step(at);
            }
            _ => return None,
        };
        (self.phase, self.since) = (next, at.now);
        None
    }

    fn end_step(&mut self, at: Moment) -> Option<Finding> {
        let missing = f64::from(self.open + self.lost);
        let complete = missing <= MAY_BE_MISSING * f64::from(self.tagged) + 1.0
            && LOST_ONE_IN * self.lost <= self.tagged;
        let least = level_of(at.now - self.since);
        for own in self.readings.values_mut() {
            own.close(least);
        }
        let summary = self.summarise();
        self.drift += summary.moved.unwrap_or(0.0);
        let still = summary.moved.is_some_and(|moved| moved.abs() < MOVED);
        let hasty = summary.differs
            && (0.0..OBVIOUS).contains(&summary.largest)
            && self.step < CAREFUL_STEPS
            && !self.passive;
        let settled = complete && ((still && !hasty) || !(summary.differs || self.unchecked));
        if !settled
            && complete
            && self.step
                < if self.passive {
                    PASSIVE_STEPS
                } else {
                    MAX_STEPS
                }
        {
            for own in self
                .readings
                .values_mut()
                .filter(|own| own.levels.count > 0.0)
            {
                own.previous = std::mem::take(&mut own.levels);
            }
            if !self.passive {
                (self.previous, self.limit) = (self.limit, (CUT * self.limit).max(1.0));
            }
            (self.step, self.tag, self.phase, self.since) = (
                self.step + 1,
                self.tag + 1,
                ExperimentPhase::Draining,
                at.now,
            );
            (self.tagged, self.open, self.lost) = (0, 0, 0);
            return None;
        }
        // Two steps that agree at a higher level were both free of queueing.
        let both = |own: &Readings| {
            if still && summary.stretch > 0.0 {
                own.levels.merged(own.previous)
            } else {
                own.levels
            }
        };
        let levels = self.readings.iter().map(|(id, own)| (*id, both(own)));
        // Times that rise as the limit falls come from a queue that someone else has resumed.
        let disturbed = summary.stretch > 0.0 && self.drift > MOVED;
        Some(Finding {
            limit: (self.step > 1 && !self.passive).then(|| self.previous / CUT.sqrt()),
            clean: settled && !disturbed,
            stretch: summary.differs.then_some(summary.largest),
            mean: summary.stretch,
            common: (summary.differs && summary.alike && summary.stretch > MOVED)
                .then_some(summary.stretch),
            levels: levels
                .filter(|(_, levels)| levels.count >= OWN_SAMPLES)
                .collect(),
        })
    }

    fn summarise(&self) -> StepSummary {
        let mut readings: Vec<_> = self
            .readings
            .iter()
            .filter(|(_, own)| own.levels.count > 0.0)
            .collect();
        readings.sort_unstable_by_key(|(id, _)| **id);
        let (mut stretch, mut moved, mut summary) =
            ((0.0, 0.0), (0.0, 0.0), StepSummary::default());
        let mut possible = (f64::NEG_INFINITY, f64::INFINITY);
        for (_, own) in readings {
            let (count, precision) = (own.levels.count, own.deviation.powi(-2));
            let trust = if own.ambiguous { AMBIGUOUS } else { 1.0 };
            let weight =
                trust * precision * count * own.previous.count / (count + own.previous.count);
            moved = (
                moved.0 + weight * (own.levels.value - own.previous.value),
                moved.1 + weight,
            );
            let Some(baseline) = own.baseline else {
                summary.differs |= count >= OWN_SAMPLES;
                continue;
            };
            let its = own.levels.value - baseline;
            stretch = (
                stretch.0 + precision * count * its,
                stretch.1 + precision * count,
            );
            if count >= 2.0 * OWN_SAMPLES {
                let differs = its.abs() > margin(own.deviation, count) + MOVED / 2.0;
                summary.differs |= differs;
                summary.largest = summary.largest.max(if differs { its } else { 0.0 });
            }
            let chance = margin(own.deviation, count) + MOVED;
            possible = (possible.0.max(its - chance), possible.1.min(its + chance));
        }
        if stretch.1 > 0.0 {
            summary.stretch = stretch.0 / stretch.1;
            summary.differs |= summary.stretch.abs() > margin(1.0, stretch.1);
        }
        if summary.largest == 0.0 {
            summary.largest = summary.stretch;
        }
        summary.alike = (possible.0..possible.1).contains(&summary.stretch);
        summary.moved = (moved.1 > 0.0).then(|| moved.0 / moved.1);
        summary
    }
}

impl Readings {
    /// Calls that are still in flight have at `least` this level, and will take a little longer.
    /// Too many of them, and the endpoint has not been measured: its quick calls end first. Nor has
    /// one whose quick mode a queue may be hiding.
    fn close(&mut self, least: f64) {
        let open = std::mem::take(&mut self.open);
        let hidden = !std::mem::take(&mut self.quick_seen) && self.ambiguous;
        if hidden || f64::from(open) > MAY_BE_MISSING * (self.levels.count + f64::from(open)) {
            self.levels = Mean::default();
        } else {
            let guess = least.max(self.levels.value + self.deviation) + MOVED;
            (0..open).for_each(|_| self.levels.add(guess));
        }
    }
}

#[cfg(test)]
mod tests;
