//! This process's part of the history: the last seconds, and the minute and hour in progress.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

use super::chart::{Point, SECONDS};
use super::period::{ByPriority, Period, RouteCounts};
use crate::state::Grain;
use crate::telemetry::{Activity, RouteActivity};

/// Periods by their start in Unix time.
pub(super) type Periods = BTreeMap<(i64, Grain), Period>;

#[derive(Default)]
pub(in crate::gateway) struct Timeline {
    /// The seconds that had a request, the oldest first.
    seconds: VecDeque<Point>,
    /// The minute in progress.
    start: i64,
    until: Timestamp,
    priorities: ByPriority,
    routes: HashMap<Arc<str>, Activity>,
    /// The minutes of its hour before it.
    earlier: Period,
    /// Periods that have ended, and whether those in progress have grown, since the last save.
    ended: Periods,
    grown: bool,
}

impl Timeline {
    /// Counts requests that ended in the second of `when`, and were collected at `now`.
    pub(super) fn add(&mut self, ended: &[RouteActivity], when: Timestamp, now: Timestamp) {
        let second = when.as_second();
        // After the clock has stepped back, a minute that is stored must not be begun again.
        if Grain::Minute.floor(second) > self.start {
            self.begin(Grain::Minute.floor(second));
        }
        self.seconds
            .retain(|point| (second - SECONDS..=second).contains(&point.at.as_second()));
        if ended.is_empty() {
            return;
        }
        let mut priorities = ByPriority::default();
        for RouteActivity {
            name,
            priority,
            activity,
        } in ended
        {
            *priorities.of(*priority) += activity.outcomes;
            self.routes.entry(name.clone()).or_default().add(activity);
        }
        self.priorities += priorities;
        self.seconds.push_back(Point::at(second, priorities));
        (self.until, self.grown) = (now, true);
    }

    pub(in crate::gateway) fn seconds(&self) -> Vec<Point> {
        self.seconds.iter().copied().collect()
    }

    /// The periods that are new or have grown since this was last asked.
    pub(super) fn take_unsaved(&mut self) -> Periods {
        let mut unsaved = std::mem::take(&mut self.ended);
        if std::mem::take(&mut self.grown) {
            unsaved.extend(self.in_progress());
        }
        unsaved
    }

    /// The periods that the stores may not have yet.
    pub(super) fn latest(&self) -> Periods {
        self.ended
            .clone()
            .into_iter()
            .chain(self.in_progress())
            .collect()
    }

    fn in_progress(&self) -> Periods {
        if self.routes.is_empty() {
            return Periods::new();
        }
        let counts = |(name, activity): (&Arc<str>, _)| (name.clone(), RouteCounts::of(activity));
        let minute = Period {
            until: self.until,
            priorities: self.priorities,
            routes: self.routes.iter().map(counts).collect(),
        };
        let mut hour = self.earlier.clone();
        hour.add(&minute);
        [((self.start, Grain::Minute), minute), (self.hour(), hour)].into()
    }

    fn hour(&self) -> (i64, Grain) {
        (Grain::Hour.floor(self.start), Grain::Hour)
    }

    fn begin(&mut self, minute: i64) {
        let (ended, hour) = (self.in_progress(), self.hour());
        if Grain::Hour.floor(minute) != hour.0 {
            self.earlier = Period::default();
        } else if let Some(so_far) = ended.get(&hour) {
            self.earlier = so_far.clone();
        }
        self.ended.extend(ended);
        (self.start, self.priorities, self.routes) =
            (minute, ByPriority::default(), HashMap::default());
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn minutes_and_hours_both_add_up_whenever_they_are_saved_and_whatever_the_clock_does() {
        let (mut timeline, mut stored) = (Timeline::default(), Periods::new());
        let (mut random, mut second) = (fastrand::Rng::with_seed(7), 100_000);
        for request in 0..2000 {
            second += [0, 1, 1, 1, 40, 200, -30][random.usize(..7)];
            let mut activity = Activity::default();
            activity.outcomes.shed = 1;
            activity
                .latencies
                .record(Duration::from_millis(if request == 900 { 900 } else { 9 }));
            let ended = RouteActivity {
                name: "feed".into(),
                priority: None,
                activity,
            };
            let time = Timestamp::from_second(second).unwrap();
            timeline.add(&[ended], time, time);
            if random.bool() {
                stored.extend(timeline.take_unsaved());
            }
        }
        stored.extend(timeline.latest());
        for grain in [Grain::Minute, Grain::Hour] {
            let mut sum = Period::default();
            stored
                .iter()
                .filter(|(key, _)| key.1 == grain)
                .for_each(|(_, it)| sum.add(it));
            let RouteCounts {
                outcomes,
                worst_p99_ms,
            } = sum.routes["feed"];
            assert_eq!((outcomes.shed, sum.priorities.core.shed), (2000, 2000));
            assert!(worst_p99_ms > Some(800.0));
        }
    }
}
