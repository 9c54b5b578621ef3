//! Traffic by priority over time, for the console's chart.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::period::ByPriority;
use crate::gateway::{Gateway, ReplicaScope};
use crate::state::{Grain, Packed, Stored};

/// How many single seconds are kept.
pub(super) const SECONDS: i64 = 300;
/// A second that has ended is charted after this long, by when every replica has shown it.
const COLLECTING: Duration = Duration::from_millis(400);
/// The longest span that is charted by the minute, in seconds.
const BY_THE_MINUTE: i64 = 12 * 3600;

/// The requests that ended in one step of a chart.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(in crate::gateway) struct Point {
    /// When the step began.
    pub(super) at: Timestamp,
    #[serde(flatten)]
    priorities: ByPriority,
}

impl Point {
    pub(super) fn at(second: i64, priorities: ByPriority) -> Self {
        Self {
            at: moment(second),
            priorities,
        }
    }
}

/// The body of `GET /api/v1/history`.
#[derive(Clone, Debug, Serialize)]
pub struct Chart {
    since: Timestamp,
    until: Timestamp,
    step_seconds: i64,
    /// The steps that had a request, the oldest first.
    points: Vec<Point>,
    /// Why some may be missing.
    errors: Vec<String>,
}

impl Chart {
    /// The last whole seconds before `now`, from any number of replicas.
    pub(in crate::gateway) fn of_seconds(
        points: impl Iterator<Item = Point>,
        now: Timestamp,
    ) -> Self {
        let points = points.map(|point| (point.at.as_second(), point.priorities));
        let end = (now - COLLECTING).as_second();
        Self::of(points, end - SECONDS..end, 1)
    }

    fn of(
        points: impl Iterator<Item = (i64, ByPriority)>,
        span: Range<i64>,
        step_seconds: i64,
    ) -> Self {
        let mut sums = BTreeMap::<_, ByPriority>::new();
        for (start, priorities) in points.filter(|(start, _)| span.contains(start)) {
            *sums.entry(start).or_default() += priorities;
        }
        Self {
            since: moment(span.start),
            until: moment(span.end),
            step_seconds,
            points: sums
                .into_iter()
                .map(|(start, sum)| Point::at(start, sum))
                .collect(),
            errors: Vec::new(),
        }
    }
}

impl Gateway {
    /// Reads the rows of a `span` in Unix time. The returned function charts them, which for a long
    /// span is too much work for the control runtime.
    pub async fn chart(
        self: &Arc<Self>,
        span: Range<i64>,
        scope: ReplicaScope,
    ) -> impl FnOnce() -> Chart + use<> {
        /// The part of a stored period that a chart needs.
        #[derive(Deserialize)]
        struct Summary {
            priorities: ByPriority,
        }
        let mut grain = if span.end - span.start > BY_THE_MINUTE {
            Grain::Hour
        } else {
            Grain::Minute
        };
        let mut stored = self.stored(grain, grain.floor(span.start)..span.end).await;
        if grain == Grain::Minute && stored.whole_from > span.start {
            grain = Grain::Hour;
            stored = self.stored(grain, grain.floor(span.start)..span.end).await;
        }
        move || {
            let rows = stored
                .rows
                .iter()
                .filter(|((_, replica), _)| scope.covers(replica));
            let points = rows.filter_map(|((start, _), row)| {
                Some((*start, row.unpack::<Summary>()?.priorities))
            });
            let chart = Chart::of(points, grain.floor(span.start)..span.end, grain.seconds());
            Chart {
                errors: stored.errors,
                ..chart
            }
        }
    }

    /// Every replica's rows that start within `span`, with the latest of this one's.
    pub(super) async fn stored(self: &Arc<Self>, grain: Grain, span: Range<i64>) -> Stored {
        let (gateway, wanted) = (self.clone(), span.clone());
        let latest = tokio::task::spawn_blocking(move || {
            let latest = gateway.timeline.lock().latest().into_iter();
            let latest = latest.filter(|((start, of), _)| *of == grain && wanted.contains(start));
            let replica = gateway.state.replica();
            latest
                .map(|((start, _), it)| ((start, replica.to_owned()), Packed::of(&it)))
                .collect::<Vec<_>>()
        });
        let latest = latest.await.unwrap_or_default();
        let mut stored = self.state.archive().read(grain, span).await;
        stored.rows.extend(latest);
        stored
    }
}

/// A second of Unix time.
pub(super) fn moment(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or_default()
}
