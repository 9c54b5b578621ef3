//! What an experiment measures on one upstream, and what it learns from that.

use super::baseline::{Moments, level_of};
use super::calls::{Call, Stage};
use super::lane::Lane;
use super::{Seconds, Upstream};

/// A route needs this many samples to keep its baseline when a sibling's turns out wrong.
const ENOUGH_TO_VOUCH: f64 = 20.0;

/// One lane's samples in an experiment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Readings {
    current: Moments,
    tagged: f64,
    ended: f64,
    /// Those of the current samples that are estimates for calls still in flight.
    guessed: f64,
    /// The count and mean level of the step before, or of the last answers before the first.
    previous: (f64, f64),
}

/// What one step found on one upstream.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Finding {
    /// Whether any route's response time differs from its baseline, and the most by which one does.
    pub(super) differs: bool,
    largest: f64,
    /// The mean stretch of all samples, which is the best guess for a route that has few.
    stretch: f64,
    /// The most by which one is above it.
    pub(super) rise: f64,
    /// How far response times have moved since the step before.
    pub(super) moved: f64,
}

impl Lane {
    /// Its samples, unless too many are guesses or its trouble is its own.
    fn measured(&self) -> Moments {
        let Readings {
            current, guessed, ..
        } = self.readings;
        let usable = guessed <= 0.15 * current.count && !self.containment.is_blamed();
        if usable { current } else { Moments::default() }
    }

    /// Its stretch in this step, if that is more than chance.
    fn difference(&self) -> Option<f64> {
        let measured = self.measured();
        let stretch = measured.mean - self.baseline.level();
        (self.baseline.is_known() && stretch.abs() > self.chance(measured)).then_some(stretch)
    }

    /// How far chance can put the mean of `measured` from the truth: without end, if there are none.
    fn chance(&self, measured: Moments) -> f64 {
        0.08 + 2.5 * self.baseline.deviation() / measured.count.sqrt()
    }
}

impl Upstream {
    /// The tag for a call that starts now.
    pub(super) fn tag(&mut self, lane: usize) -> u32 {
        let tag = self.limit.as_mut().map_or(0, |limit| limit.probe.tag());
        self.lanes[lane].readings.tagged += f64::from(tag != 0);
        tag
    }

    /// Whether a lane should go before its betters, with a small part of the limit. Otherwise the
    /// lowered limit would shut low priorities out, and their baselines would never be checked.
    pub(super) fn needs_samples_of(&self, lane: &Lane) -> bool {
        self.limit.as_ref().is_some_and(|limit| {
            limit.probe.is_tagging()
                && lane.readings.tagged < 1.5 * ENOUGH_TO_VOUCH
                && f64::from(lane.busy + 1) <= limit.value / 6.0
        })
    }

    /// A call has ended, with a level if it says anything.
    pub(super) fn read_tagged(&mut self, call: &Call, level: Option<f64>, abandoned: bool) {
        let Some(limit) = &mut self.limit else { return };
        let lane = &mut self.lanes[call.lane];
        let lost = abandoned && level.is_some() && !lane.containment.is_blamed();
        if limit.probe.untag(call.tag, lost) {
            lane.readings.ended += 1.0;
            if let Some(level) = level {
                lane.readings.current.add(level);
            }
        }
    }

    /// Whether nine in ten of each route's tagged calls have ended. The quick ones end first.
    pub(super) fn has_collected(&self) -> bool {
        let mut lanes = self.lanes.iter().map(|(_, lane)| lane);
        lanes.all(|lane| {
            lane.readings.ended >= 0.9 * lane.readings.tagged || lane.containment.is_blamed()
        })
    }

    pub(super) fn clear_readings(&mut self, first_step: bool) {
        for (_, lane) in &mut self.lanes {
            let measured = lane.measured();
            let previous = if first_step {
                (2.0 * f64::from(lane.recent.count), lane.recent.mean)
            } else {
                (measured.count, measured.mean)
            };
            lane.readings = Readings {
                previous,
                ..Readings::default()
            };
        }
    }

    /// Ends a step. Calls that are still in flight will take a little longer than they have.
    pub(super) fn finding(&mut self, tag: u32, now: Seconds) -> Finding {
        for (_, call) in &self.calls {
            if call.tag == tag && call.stage == Stage::Working {
                let lane = &mut self.lanes[call.lane];
                let level = level_of((now - call.started).max(0.0));
                let samples = &mut lane.readings.current;
                let least = if samples.count > 0.0 {
                    samples.mean
                } else {
                    level
                };
                samples.add(level.max(least) + 0.2);
                lane.readings.guessed += 1.0;
            }
        }
        let (mut finding, mut weights, mut samples) = (Finding::default(), 0.0, 0.0);
        for (_, lane) in &self.lanes {
            if let Some(stretch) = lane.difference() {
                finding.differs = true;
                finding.largest = finding.largest.max(stretch.abs());
                finding.rise = finding.rise.max(stretch);
            }
            let (measured, (count, mean)) = (lane.measured(), lane.readings.previous);
            if lane.baseline.is_known() {
                finding.stretch += measured.count * (measured.mean - lane.baseline.level());
                samples += measured.count;
            }
            if measured.count > 0.0 && count > 0.0 {
                let weight = measured.count * count / (measured.count + count);
                finding.moved += weight * (measured.mean - mean);
                weights += weight;
            }
        }
        finding.stretch /= f64::max(samples, 1.0);
        finding.moved /= f64::max(weights, 1e-9);
        finding
    }

    /// Takes the last step's samples as free of queueing.
    pub(super) fn learn_readings(&mut self, finding: Finding, now: Seconds) {
        for (_, lane) in &mut self.lanes {
            let mut measured = lane.measured();
            // A route with few samples is taken to have moved with the rest, unless even those
            // few show that it has not fallen with them.
            let expected = lane.baseline.level() + finding.stretch;
            let refuted = finding.stretch < 0.0
                && lane.baseline.is_known()
                && measured.mean - expected > lane.chance(measured);
            let doubtful = finding.largest > 0.4 && measured.count < ENOUGH_TO_VOUCH && !refuted;
            // A contained route is excused only if the whole service has become slower.
            if lane.containment.is_blamed() && (finding.rise < 0.4 || !lane.containment.excuse()) {
                continue;
            }
            if doubtful && lane.baseline.is_known() {
                (0..8).for_each(|_| measured.add(expected));
            }
            if doubtful || lane.difference().is_some() {
                lane.baseline.replace(measured, now);
            } else if measured.count > 0.0 {
                lane.baseline.confirm(measured, now);
            }
        }
        if finding.differs {
            (self.alarm, self.core_alarm) = Default::default();
        }
    }
}
