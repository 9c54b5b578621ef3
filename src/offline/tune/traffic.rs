//! What each route's ordinary traffic looks like. Real incidents in the recording are set aside:
//! numbers that fit them would hide the next one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::Duration;

use super::histogram::Histogram;
use crate::admission::Outcome;
use crate::offline::calls::{RecordedCall, SortedCalls};

/// A slice of traffic lasts at least this long...
const SLICE: Duration = Duration::from_secs(5);
/// ...and holds at least this many calls.
const SLICE_CALLS: u32 = 20;
/// This many bad slices in a row are an incident. Anything shorter is a blip, to be ridden out.
const INCIDENT_SLICES: u32 = 3;
/// Later incidents of a route are taken as its ordinary traffic.
const MAX_INCIDENTS: usize = 1000;
/// The highest concurrency that is measured.
const MAX_PEAK: usize = 1_000_000;

/// One route's recorded traffic.
#[derive(Default)]
pub(super) struct RecordedTraffic {
    /// The durations of all its calls.
    pub(super) all: Histogram,
    /// From its first call to its last.
    pub(super) period: Range<Duration>,
    /// Times when most calls failed or were far slower than usual, in order.
    pub(super) incidents: Vec<Range<Duration>>,
    /// The durations of successful calls outside incidents.
    pub(super) good: Histogram,
    /// Failed calls outside incidents.
    pub(super) failures: u64,
    /// The mean time between calls in each slice.
    pub(super) gaps: Histogram,
    /// The most calls in flight at once, outside incidents.
    pub(super) peak: usize,
}

impl RecordedTraffic {
    /// Whether `at` lies in an incident, or at most `after` behind one.
    pub(super) fn in_incident(&self, at: Duration, after: Duration) -> bool {
        let begun = self.incidents.partition_point(|times| times.start <= at);
        self.incidents[..begun]
            .last()
            .is_some_and(|times| at < times.end + after)
    }

    pub(super) fn failure_share(&self) -> f64 {
        self.failures as f64 / (self.failures + self.good.count).max(1) as f64
    }
}

/// Reads the calls three times: for what is usual, for incidents, and for the rest.
pub(super) fn survey(
    routes: usize,
    calls: &mut SortedCalls,
    progress: &mut impl FnMut(),
) -> anyhow::Result<Vec<RecordedTraffic>> {
    let mut traffic: Vec<_> = (0..routes).map(|_| RecordedTraffic::default()).collect();
    let mut pass = |visit: &mut dyn FnMut(&RecordedCall)| {
        calls.each(|call| {
            visit(call);
            progress();
            Ok(())
        })
    };
    pass(&mut |call| {
        let route = &mut traffic[call.route];
        if route.all.count == 0 {
            route.period.start = call.start;
        }
        route.period.end = call.start;
        route.all.add(call.duration);
    })?;
    let mut slicers: Vec<_> = traffic.iter().map(Slicer::new).collect();
    pass(&mut |call| slicers[call.route].add(call, &mut traffic[call.route]))?;
    for (slicer, route) in slicers.iter_mut().zip(&mut traffic) {
        slicer.end_streak(route.period.end + SLICE, route);
    }
    let mut ends = vec![BinaryHeap::new(); routes];
    pass(&mut |call| {
        let (route, ends) = (&mut traffic[call.route], &mut ends[call.route]);
        if route.in_incident(call.start, Duration::ZERO) {
            return;
        }
        match call.outcome {
            Outcome::Success => route.good.add(call.duration),
            Outcome::Failure => route.failures += 1,
            Outcome::Abandoned => {}
        }
        while ends.peek().is_some_and(|Reverse(end)| *end <= call.start) {
            ends.pop();
        }
        if ends.len() < MAX_PEAK {
            ends.push(Reverse(call.start + call.duration));
        }
        route.peak = route.peak.max(ends.len());
    })?;
    Ok(traffic)
}

/// Cuts one route's calls into slices, and finds streaks of bad ones.
struct Slicer {
    far_too_slow: Duration,
    start: Duration,
    calls: u32,
    bad_calls: u32,
    /// The start of the last good slice, in which the trouble may have begun.
    streak_start: Duration,
    streak: u32,
}

impl Slicer {
    fn new(traffic: &RecordedTraffic) -> Self {
        Self {
            far_too_slow: (traffic.all.quantile(0.6) * 5).max(Duration::from_millis(100)),
            start: traffic.period.start,
            calls: 0,
            bad_calls: 0,
            streak_start: traffic.period.start,
            streak: 0,
        }
    }

    fn add(&mut self, call: &RecordedCall, traffic: &mut RecordedTraffic) {
        if self.calls >= SLICE_CALLS && call.start >= self.start + SLICE {
            (traffic.gaps).add(call.start.saturating_sub(self.start) / self.calls);
            if self.bad_calls * 2 > self.calls {
                self.streak += 1;
            } else {
                self.end_streak(call.start, traffic);
                self.streak_start = self.start;
            }
            (self.start, self.calls, self.bad_calls) = (call.start, 0, 0);
        }
        self.calls += 1;
        self.bad_calls +=
            u32::from(call.outcome == Outcome::Failure || call.duration > self.far_too_slow);
    }

    fn end_streak(&mut self, end: Duration, traffic: &mut RecordedTraffic) {
        if self.streak >= INCIDENT_SLICES && traffic.incidents.len() < MAX_INCIDENTS {
            traffic.incidents.push(self.streak_start..end);
        }
        self.streak = 0;
    }
}
