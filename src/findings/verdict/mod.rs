//! The one verdict on a core route, which the console, `status`, a metric and the alerts all show.

mod sample;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use self::sample::{LONGEST, SHORTEST, Sample, Second};
use super::duration;
use super::usual::{MEMORY, Usual};
use crate::admission::Seconds;
use crate::telemetry::{Activity, Latencies};

/// The shares of a route's requests that may fail, and whose clients may leave or still be
/// waiting, without that being news.
const MAY_FAIL: f64 = 0.01;
const MAY_BE_UNANSWERED: f64 = 0.05;
/// The share that may be far slower than the route's slowest usually are.
const MAY_STRAGGLE: f64 = 0.1;
/// Fewer slow requests than this are chance.
const SEVERAL: f64 = 3.0;
/// No call is overdue sooner than this.
const PATIENCE: Seconds = 2.0;
/// The same while the route's usual speed is unknown.
const FIRST_PATIENCE: Seconds = 5.0;
/// A call is overdue only at this many times the slowest recent answer, or the route is just slow.
const BEYOND_ANSWERS: f64 = 2.0;

/// How a core route is doing, from well to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// No request has ended for a minute, and none is overdue.
    #[default]
    Idle,
    /// None of the others.
    Healthy,
    /// Its answers take far longer than they usually do.
    Slow,
    /// Core traffic alone is more than its upstream can do.
    OverCapacity,
    /// Its clients leave before their answer.
    Abandoned,
    /// Its calls are still waiting, long after they should have been answered.
    Hanging,
    /// Its requests fail, or time out in its queue.
    Failing,
}

impl Verdict {
    /// Every verdict.
    pub const ALL: [Self; 7] = [
        Self::Idle,
        Self::Healthy,
        Self::Slow,
        Self::OverCapacity,
        Self::Abandoned,
        Self::Hanging,
        Self::Failing,
    ];

    /// The word in the API and the metric.
    pub fn as_str(self) -> &'static str {
        self.words().0
    }

    /// The verdict on all of core, as a sentence.
    pub fn headline(self) -> &'static str {
        self.words().1
    }

    /// The verdict on one route and `why`, as a sentence.
    pub fn sentence(self, route: &str, why: &str) -> String {
        format!("the core route `{route}` {}: {why}", self.words().2)
    }

    /// Whether someone should look.
    pub fn is_trouble(self) -> bool {
        self > Self::Healthy
    }

    fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Idle => ("idle", "No core traffic", "is idle"),
            Self::Healthy => ("healthy", "Core is healthy", "is healthy"),
            Self::Slow => ("slow", "Core is slow", "is slow"),
            Self::OverCapacity => ("over-capacity", "Core is over capacity", "is over capacity"),
            Self::Abandoned => (
                "abandoned",
                "Core clients are giving up",
                "is losing its clients",
            ),
            Self::Hanging => ("hanging", "Core is hanging", "is hanging"),
            Self::Failing => ("failing", "Core is failing", "is failing"),
        }
    }
}

/// The verdict on one route, with its figures.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RouteVerdict {
    /// The verdict.
    pub verdict: Verdict,
    /// If it is trouble, the figures behind it in words.
    pub why: Option<String>,
    /// Requests that arrive a second, including those that have not ended.
    pub arriving: f64,
    /// Calls that wait for the service.
    pub waiting: usize,
    /// Those of them that have waited far too long.
    pub overdue: usize,
    /// Its usual median time to the response headers, in milliseconds.
    pub usual_ms: Option<f64>,
}

/// One second's news of a route.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence<'a> {
    /// The requests that ended.
    pub ended: Option<&'a Activity>,
    /// How long each of its calls has waited for the service.
    pub waits: &'a [Seconds],
    /// Whether core traffic alone is too much for its upstream.
    pub over_capacity: bool,
}

/// Judges one route, once a second.
#[derive(Debug, Default)]
pub struct Judge {
    usual: Usual,
    /// The seconds of the last minute in which something happened, the latest first.
    seconds: VecDeque<Second>,
    /// Recent times, which become usual unless they turn out to be the start of trouble.
    untaught: VecDeque<(Seconds, Latencies)>,
    taught_at: Seconds,
    slow_since: Option<Seconds>,
    latest: RouteVerdict,
}

impl Judge {
    /// A judge that already knows the route.
    pub fn knowing(usual: &Usual) -> Self {
        Self {
            usual: *usual,
            ..Self::default()
        }
    }

    /// The route's usual speed.
    pub fn usual(&self) -> &Usual {
        &self.usual
    }

    /// The verdict of the last review.
    pub fn latest(&self) -> &RouteVerdict {
        &self.latest
    }

    /// Takes in a second, and gives a new verdict.
    pub fn review(&mut self, evidence: Evidence, now: Seconds) {
        let Evidence { ended, waits, .. } = evidence;
        if ended.is_none()
            && waits.is_empty()
            && self.latest.waiting == 0
            && self.seconds.is_empty()
        {
            return;
        }
        if ended.is_some() || waits.len() != self.latest.waiting {
            let growth = waits.len() as f64 - self.latest.waiting as f64;
            let ended = ended.copied().unwrap_or_default();
            self.seconds
                .push_front(Second::of(&ended, growth, &self.usual, now));
        }
        self.seconds.retain(|second| second.age(now) < LONGEST);
        let sample = Sample::recent(&self.seconds, now);
        let patience = self.patience(&sample);
        let overdue: Vec<_> = waits
            .iter()
            .copied()
            .filter(|age| *age > patience)
            .collect();
        let minute = Sample::within(&self.seconds, LONGEST, now);
        // An alarm needs the last minute's share too, so that chance does not start one. While calls
        // already go unanswered, the recent sample is enough.
        let unanswered = self.latest.verdict >= Verdict::Abandoned;
        let lost = |judge: fn(&Sample, &Sample) -> Option<String>| {
            judge(&sample, &minute).or_else(|| judge(&sample, &sample).filter(|_| unanswered))
        };
        let troubles = [
            (Verdict::Failing, lost(failing)),
            (
                Verdict::Hanging,
                self.hanging(&sample, &overdue, patience, now),
            ),
            (Verdict::Abandoned, lost(abandoned)),
            (
                Verdict::OverCapacity,
                evidence.over_capacity.then(over_capacity),
            ),
            (
                Verdict::Slow,
                self.slow(&sample)
                    .or_else(|| self.slow(&self.in_trouble(now)?)),
            ),
        ];
        let well = match sample.outcomes.total() {
            0 => Verdict::Idle,
            _ => Verdict::Healthy,
        };
        let trouble = troubles.into_iter().find(|(_, why)| why.is_some());
        let (verdict, why) = trouble.unwrap_or((well, None));
        self.learn(ended, verdict, now);
        self.latest = RouteVerdict {
            verdict,
            why,
            arriving: Sample::within(&self.seconds, SHORTEST, now)
                .arrivals
                .max(0.0)
                / SHORTEST,
            waiting: waits.len(),
            overdue: overdue.len(),
            usual_ms: self.usual.median(),
        };
    }

    fn patience(&self, sample: &Sample) -> Seconds {
        let usual = self.usual.slow_for_any();
        let least = usual.map_or(FIRST_PATIENCE, |ms| PATIENCE.max(ms / 1000.0));
        least.max(BEYOND_ANSWERS * sample.slowest_ms / 1000.0)
    }

    /// Overdue calls are compared with the requests that ended in a span as long as theirs, so that
    /// a rare long poll does not weigh more for lasting. While none is served, any is too many.
    fn hanging(
        &self,
        sample: &Sample,
        overdue: &[Seconds],
        patience: Seconds,
        now: Seconds,
    ) -> Option<String> {
        let longest = overdue.iter().copied().reduce(f64::max)?;
        let new = overdue
            .iter()
            .filter(|age| **age < patience + sample.span)
            .count() as f64;
        let stalled = Sample::within(&self.seconds, patience, now).outcomes.served == 0;
        let many = new > MAY_BE_UNANSWERED * (new + sample.outcomes.total() as f64);
        (stalled || many).then(|| {
            let [patience, longest] = [patience, longest].map(|time| duration(time * 1000.0));
            match overdue.len() {
                1 => format!("a call has had no answer for {longest}"),
                calls => format!(
                    "{calls} calls have had no answer for over {patience}, the oldest for {longest}"
                ),
            }
        })
    }

    /// The last second, while the route hangs or is slow. Slow answers in it mean that the trouble
    /// goes on, though the quick ones from before it may still outnumber them.
    fn in_trouble(&self, now: Seconds) -> Option<Sample> {
        let hung = matches!(self.latest.verdict, Verdict::Hanging | Verdict::Slow);
        hung.then(|| Sample::within(&self.seconds, 1.0, now))
    }

    /// A route is slow when half of the requests that are usually quick are slow, or when a tenth
    /// of all take far longer than its slowest usually do.
    fn slow(&self, sample: &Sample) -> Option<String> {
        let (usual, (_, usually_slow)) = (self.usual.median()?, self.usual.slow_for_most()?);
        if sample.slow >= SEVERAL.max(sample.timed * usually_slow.midpoint(1.0)) {
            let [time, usual] = [sample.typical_ms(), usual].map(duration);
            return Some(format!("its answers take {time}, and usually {usual}"));
        }
        let straggling = sample.stragglers >= SEVERAL.max(MAY_STRAGGLE * sample.timed);
        let bound = self
            .usual
            .slow_for_any()
            .filter(|_| straggling && self.usual.knows_its_tail());
        bound.map(|bound| {
            let (share, bound) = (100.0 * sample.stragglers / sample.timed, duration(bound));
            format!("{share:.0}% of its answers take over {bound}, which usually none does")
        })
    }

    fn learn(&mut self, ended: Option<&Activity>, verdict: Verdict, now: Seconds) {
        match verdict {
            Verdict::Slow if now - *self.slow_since.get_or_insert(now) > MEMORY => {
                // It has changed for good, as with a new release.
                (self.usual, self.slow_since) = Default::default();
                self.seconds.clear();
            }
            Verdict::Healthy => self.slow_since = None,
            _ => {}
        }
        if verdict.is_trouble() {
            return self.untaught.clear();
        }
        self.untaught
            .extend(ended.map(|ended| (now, ended.latencies)));
        while let Some((at, latencies)) = (self.untaught)
            .pop_front_if(|(at, _)| now - *at >= SHORTEST || self.usual.median().is_none())
        {
            self.usual.learn(&latencies, at - self.taught_at);
            self.taught_at = at;
        }
    }
}

/// The share must show in the last minute too, or a rate just below it would flicker by chance.
/// One failure beside requests that are served is not an outage.
fn failing(sample: &Sample, minute: &Sample) -> Option<String> {
    let failed = |it: &Sample| it.outcomes.failed + it.outcomes.shed;
    let is_over = |it: &Sample| failed(it) as f64 > MAY_FAIL * it.outcomes.total() as f64;
    (is_over(sample) && is_over(minute) && (failed(minute) > 1 || minute.outcomes.served == 0))
        .then(|| sample.words(failed(sample), "requests failed"))
}

/// One client that leaves while others are served has its own reasons.
fn abandoned(sample: &Sample, minute: &Sample) -> Option<String> {
    let is_over =
        |it: &Sample| it.outcomes.abandoned as f64 > MAY_BE_UNANSWERED * it.outcomes.total() as f64;
    let left = sample.outcomes.abandoned;
    (is_over(sample) && is_over(minute) && (left > 1 || minute.outcomes.served == 0))
        .then(|| sample.words(left, "clients left unanswered"))
}

fn over_capacity() -> String {
    "core traffic alone is more than its upstream can take".into()
}
