//! Takes quick 503s for a full queue, as TCP takes loss, and keeps the limit below it.
//!
//! A full queue turns calls away only when there are most of them. A service that is down, flaky
//! or short of a server answers 503 whatever the crowd, and that is the breakers' business.

use super::stats::FEW;
use super::stats::Mean;
use super::{EndpointId, NEVER, Seconds};

/// A call met the peak if the crowd was this near the largest that was served lately.
const NEAR_PEAK: f64 = 0.9;
/// Below this share of it, not even the busiest of several servers is full.
const WELL_BELOW: f64 = 0.7;
/// The peak fades by a factor of e in this time.
const PEAK_MEMORY: Seconds = 2.0;
/// Fewer calls than this fill no queue.
const MIN_CROWD: f64 = 4.0;
/// The calls over which the share of 503s is taken, at the peak and below it.
const REMEMBERED: f64 = 30.0;
/// The queue is full when this share is turned away at the peak.
const FULL: f64 = 0.1;
/// That must also be this many times the share that is turned away below the peak.
const OVER_BACKGROUND: f64 = 3.0;
/// With no other sign of strain it takes this share, which a few chance failures do not reach.
const FULL_UNSTRAINED: f64 = 0.3;
/// A cut keeps this share, and the bound then climbs by this share a second.
const CUT: f64 = 0.9;
const CLIMB: f64 = 0.02;
/// Cuts that reach this share of the first without stopping the 503s are for nothing.
const FUTILE: f64 = 0.5;
/// Two endpoints share the queue if both were turned away within this time.
const TOGETHER: Seconds = 10.0;
/// Cuts that are less than this many round trips apart belong to one run of 503s.
const ONE_RUN: f64 = 5.0;

#[derive(Clone, Copy, Debug)]
struct Bound {
    value: f64,
    cut_at: Seconds,
    /// What it was when the 503s that are still going on began.
    began_with: f64,
    /// Calls that began after the last cut, and how many of them were turned away.
    calls: f64,
    rejected: f64,
}

#[derive(Debug)]
pub(super) struct FullQueue {
    peak: (f64, Seconds),
    at_peak: Mean,
    below_peak: Mean,
    /// The last two endpoints that were turned away.
    endpoints: [(Option<EndpointId>, Seconds); 2],
    bound: Option<Bound>,
}

impl Default for FullQueue {
    fn default() -> Self {
        Self {
            peak: (0.0, NEVER),
            at_peak: Mean::default(),
            below_peak: Mean::default(),
            endpoints: [(None, NEVER); 2],
            bound: None,
        }
    }
}

impl FullQueue {
    /// The most calls in flight that the queue is taken to hold.
    pub(super) fn bound(&self, now: Seconds) -> Option<f64> {
        self.bound
            .map(|bound| bound.value * (1.0 + CLIMB * (now - bound.cut_at)))
    }

    pub(super) fn is_full(&self) -> bool {
        self.bound.is_some()
    }

    /// The share of other endpoints' calls that it was turning away while it served one of
    /// `endpoint`, which began at `started`. An endpoint that it turns away too escapes nothing.
    pub(super) fn escaped(&self, endpoint: EndpointId, started: Seconds) -> Option<f64> {
        let spared = self
            .endpoints
            .iter()
            .all(|(other, _)| *other != Some(endpoint));
        (self.is_full() && spared && self.endpoints[0].1 > started).then_some(self.at_peak.value)
    }

    pub(super) fn forget(&mut self) {
        (self.bound, self.at_peak) = Default::default();
    }

    /// A call that began at `started`, among `crowd` others, was served.
    pub(super) fn served(&mut self, crowd: u32, started: Seconds, now: Seconds) {
        self.note(crowd, started, false, now);
        if f64::from(crowd) >= self.peak(now) {
            self.peak = (crowd.into(), now);
        }
    }

    /// Such a call got a 503, while the upstream was `strained` or not. Says whether a full queue is why.
    pub(super) fn rejected(
        &mut self,
        endpoint: EndpointId,
        crowd: u32,
        started: Seconds,
        (round_trip, strained): (Seconds, bool),
        now: Seconds,
    ) -> bool {
        if self.endpoints[0].0 != Some(endpoint) {
            self.endpoints.swap(0, 1);
        }
        self.endpoints[0] = (Some(endpoint), now);
        let at_peak = self.note(crowd, started, true, now);
        let (background, crowd) = (self.below_peak.value, f64::from(crowd));
        let current = self.bound(now).unwrap_or(crowd);
        let least = if strained { FULL } else { FULL_UNSTRAINED };
        let full = at_peak
            && self.at_peak.value > least.max(OVER_BACKGROUND * background)
            && self.at_peak.count >= FEW;
        let began_with = match self.bound {
            None if full && now - self.endpoints[1].1 < TOGETHER => crowd,
            None => return full,
            Some(bound)
                if now - bound.cut_at < round_trip
                    || bound.rejected < 1.0 + OVER_BACKGROUND * background * bound.calls =>
            {
                return true;
            }
            Some(bound) if now - bound.cut_at < ONE_RUN * round_trip => bound.began_with,
            Some(_) => current,
        };
        let value = CUT * current.min(crowd.max(WELL_BELOW * current));
        if value < FUTILE * began_with {
            (self.below_peak, self.bound) = (self.at_peak, None);
            return false;
        }
        self.bound = Some(Bound {
            value,
            cut_at: now,
            began_with,
            calls: 0.0,
            rejected: 0.0,
        });
        true
    }

    /// Says whether the call met the peak.
    fn note(&mut self, crowd: u32, started: Seconds, rejected: bool, now: Seconds) -> bool {
        let peak = self.peak(now).min(self.bound(now).unwrap_or(f64::INFINITY));
        let at_peak = peak >= MIN_CROWD && f64::from(crowd) >= NEAR_PEAK * peak;
        if at_peak {
            self.at_peak.follow(rejected.into(), REMEMBERED);
        } else if f64::from(crowd) < WELL_BELOW * peak.max(MIN_CROWD) {
            self.below_peak.follow(rejected.into(), REMEMBERED);
        }
        if let Some(bound) = self.bound.as_mut().filter(|bound| started > bound.cut_at) {
            bound.calls += 1.0;
            bound.rejected += f64::from(rejected);
        }
        at_peak
    }

    fn peak(&self, now: Seconds) -> f64 {
        self.peak.0 / (1.0 + (now - self.peak.1) / PEAK_MEMORY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bound after two endpoints' calls have met crowds of up to 40 for a second.
    fn bound(mut is_rejected: impl FnMut(u32) -> bool) -> Option<f64> {
        let (mut queue, mut random) = (FullQueue::default(), fastrand::Rng::with_seed(1));
        for call in 0..1000 {
            let (crowd, now) = (random.u32(10..=40), f64::from(call) / 1000.0);
            let crowd = crowd.min(queue.bound(now).map_or(u32::MAX, |_| 34));
            if call > 100 && is_rejected(crowd) {
                queue.rejected(EndpointId(random.usize(..2)), crowd, now, (0.1, true), now);
            } else {
                queue.served(crowd, now, now);
            }
        }
        queue.bound(1.0)
    }

    #[test]
    fn refusals_that_come_only_with_the_largest_crowds_set_a_bound_below_them() {
        let bound = bound(|crowd| crowd > 37).unwrap();
        assert!((33.0..38.0).contains(&bound), "{bound}");
    }

    #[test]
    fn a_service_that_is_down_gets_none() {
        assert_eq!(bound(|_| true), None);
    }
}
