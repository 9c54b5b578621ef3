//! What happened in some span, for a post-mortem.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::chart::moment;
use super::period::{Period, RouteCounts};
use crate::events::{Event, EventKind, Query, timestamp};
use crate::findings::{CapacityStatus, Episode, episodes};
use crate::gateway::Gateway;
use crate::state::{Grain, KEPT_SECONDS, Stored};

/// How long other replicas have to save the second that has just been counted.
const SAVING: Duration = Duration::from_millis(400);

/// The body of `GET /api/v1/report`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The start of what is counted: a whole minute.
    pub since: Timestamp,
    /// Its end.
    pub until: Timestamp,
    /// The episodes that reach into it, by their start.
    pub episodes: Vec<Episode>,
    /// Every route of the policy, and any other that had a request.
    pub routes: BTreeMap<Arc<str>, RouteCounts>,
    /// Every upstream, with its capacity as last seen.
    pub upstreams: BTreeMap<String, CapacityStatus>,
    /// The events of switches and levels.
    pub orders: Vec<Arc<Event>>,
    /// Why something may be missing.
    pub gaps: Vec<String>,
}

impl Gateway {
    /// Reads the rows from `since` to `until` or now, in Unix time. The returned function sums them
    /// up, which for a long span is too much work for the control runtime.
    pub async fn report(
        self: &Arc<Self>,
        since: i64,
        until: Option<i64>,
    ) -> impl FnOnce(&Self) -> Report + use<> {
        self.recorded.notified().await;
        if self.state.replicas() > 1 {
            tokio::time::sleep(SAVING).await;
        }
        let now = timestamp().as_second();
        let round_up = |grain: Grain, second: i64| grain.floor(second + grain.seconds() - 1);
        let oldest = round_up(Grain::Hour, now - KEPT_SECONDS);
        let end = round_up(
            Grain::Minute,
            until.map_or(now + 1, |until| until.min(now + 1)),
        );
        let start = Grain::Minute.floor(since).max(oldest).min(end);
        // Whole hours are read as such, and so is a part of one whose minutes have made way.
        let first = round_up(Grain::Hour, start).min(end);
        let last = Grain::Hour.floor(end).max(first);
        let (mut span, mut hours, mut parts) = (start..end, first..last, Vec::new());
        for edge in [start..first, last..end]
            .into_iter()
            .filter(|edge| !edge.is_empty())
        {
            let minutes = self.stored(Grain::Minute, edge.clone()).await;
            if minutes.whole_from <= edge.start {
                parts.push(minutes);
                continue;
            }
            let hour = Grain::Hour.floor(edge.start)..round_up(Grain::Hour, edge.end);
            span = span.start.min(hour.start)..span.end.max(hour.end);
            hours = hours.start.min(hour.start)..hours.end.max(hour.end);
        }
        let hours = self.stored(Grain::Hour, hours).await;
        let kept_from = hours.whole_from.max(oldest);
        parts.push(hours);
        move |gateway| {
            let mut report = gateway.sum_up(&parts, span.start..span.end.min(now + 1));
            if since < kept_from {
                report.gaps.push(format!(
                    "traffic before {} is no longer kept",
                    moment(kept_from)
                ));
            }
            report
        }
    }

    fn sum_up(&self, parts: &[Stored], span: Range<i64>) -> Report {
        let (since, until) = (moment(span.start), moment(span.end));
        let (mut sum, mut last_seen) = (Period::default(), BTreeMap::<&str, Timestamp>::new());
        let mut gaps: Vec<_> = parts.iter().flat_map(|part| part.errors.clone()).collect();
        let events = self.state.events().page(&Query::default()).events;
        for ((_, replica), row) in parts.iter().flat_map(|part| &part.rows) {
            let Some(period) = row.unpack::<Period>() else {
                gaps.push(format!("some figures of {replica} cannot be read"));
                continue;
            };
            sum.add(&period);
            let seen = last_seen.entry(replica).or_default();
            *seen = period.until.max(*seen);
        }
        for event in &events {
            let seen = last_seen.entry(&event.replica).or_default();
            *seen = event.time.max(*seen);
        }
        if self.state.events().has_outgrown(since) {
            gaps.push("the first episodes and orders may have made way for later events".into());
        }
        gaps.sort();
        gaps.dedup();
        for running in self.state.running_replicas() {
            last_seen.remove(&*running);
        }
        let mut episodes = episodes(&events, |replica| last_seen.get(replica).copied());
        episodes.retain(|it| it.start < until && it.end.is_none_or(|end| end >= since));
        let is_order = |it: &&Arc<Event>| {
            matches!(it.kind, EventKind::Switch | EventKind::Level)
                && (since..until).contains(&it.time)
        };
        let mut orders: Vec<_> = events.iter().filter(is_order).cloned().collect();
        orders.sort_by_key(|order| order.time);
        let policy = self.policy();
        for name in policy.routes.keys() {
            sum.routes.entry(name.as_str().into()).or_default();
        }
        let capacity = |name: &String| (name.clone(), self.assessor.capacity(name));
        Report {
            since,
            until,
            episodes,
            routes: sum.routes,
            upstreams: policy.upstreams.keys().map(capacity).collect(),
            orders,
            gaps,
        }
    }
}
