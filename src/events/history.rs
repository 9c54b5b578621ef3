//! The latest events, in the order in which this replica learned of them.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Event, EventKind};

/// How many events are kept. The oldest makes way for a new one.
pub const KEPT: usize = 10_000;

/// Which events to read. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Start after this id. Without it, `limit` counts back from the latest event.
    pub after: Option<u64>,
    /// Leave out what happened before this.
    pub since: Option<Timestamp>,
    /// Only this kind.
    pub kind: Option<EventKind>,
    /// Only this subject.
    pub subject: Option<String>,
    /// Only those whose subject or message holds this, in any case.
    pub text: Option<String>,
    /// At most so many.
    pub limit: Option<usize>,
}

/// The answer to a [`Query`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    /// The events, by id.
    pub events: Vec<Arc<Event>>,
    /// The `after` that continues from here.
    pub cursor: u64,
    /// Whether the limit left some out.
    pub more: bool,
    /// In a folded page, the ids of the probes that stand for several.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub repeats: BTreeMap<u64, Repeats>,
}

/// The run of probes that one event stands for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Repeats {
    /// The rounds of probes that failed.
    pub failed: u32,
    /// When the first began.
    pub since: Timestamp,
}

#[derive(Default)]
pub(super) struct History {
    events: VecDeque<Arc<Event>>,
    digests: HashSet<u64>,
}

impl History {
    pub(super) fn continuing(earlier: Vec<Event>) -> Self {
        Self {
            digests: earlier.iter().map(digest).collect(),
            events: earlier.into_iter().map(Arc::new).collect(),
        }
    }

    /// Whether the event was new. Ids follow the clock, so that a reader's cursor stays good when
    /// a crash takes the last events with it.
    pub(super) fn push(&mut self, mut event: Event, now: Timestamp) -> bool {
        if !self.digests.insert(digest(&event)) {
            return false;
        }
        let micros = u64::try_from(now.as_microsecond()).unwrap_or(0);
        event.id = micros.max(self.last_id() + 1);
        if self.events.len() >= KEPT
            && let Some(oldest) = self.events.pop_front()
        {
            self.digests.remove(&digest(&oldest));
        }
        self.events.push_back(Arc::new(event));
        true
    }

    /// Whether an event of this time would already have made way for later ones.
    pub(super) fn has_outgrown(&self, time: Timestamp) -> bool {
        self.events.len() >= KEPT && self.events.front().is_some_and(|oldest| time < oldest.time)
    }

    pub(super) fn page(&self, query: &Query) -> Page {
        let (after, limit) = (query.after.unwrap_or(0), query.limit.unwrap_or(KEPT));
        let start = self.events.partition_point(|event| event.id <= after);
        let text = query.text.as_deref().map(str::to_lowercase);
        let holds = |text: &String, event: &Event| {
            [&event.subject, &event.message]
                .iter()
                .any(|it| it.to_lowercase().contains(text))
        };
        let mut matching = self.events.range(start..).filter(|event| {
            query.since.is_none_or(|since| event.time >= since)
                && query.kind.is_none_or(|kind| event.kind == kind)
                && (query.subject.as_ref()).is_none_or(|subject| event.subject == *subject)
                && text.as_ref().is_none_or(|text| holds(text, event))
        });
        let mut events: Vec<_> = match query.after {
            Some(_) => matching.by_ref().take(limit).cloned().collect(),
            None => matching.by_ref().rev().take(limit).cloned().collect(),
        };
        events.sort_by_key(|event| event.id);
        let more = matching.next().is_some();
        let cursor = if more && query.after.is_some() {
            events.last().map_or(after, |event| event.id)
        } else {
            self.last_id().max(after)
        };
        Page {
            events,
            cursor,
            more,
            repeats: BTreeMap::new(),
        }
    }

    fn last_id(&self) -> u64 {
        self.events.back().map_or(0, |event| event.id)
    }
}

/// What makes two records the same event, whichever replica they came from.
fn digest(event: &Event) -> u64 {
    let mut hasher = DefaultHasher::new();
    (event.time, &event.subject, &event.message).hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(second: i64) -> Event {
        Event {
            id: 0,
            time: Timestamp::from_second(second).unwrap(),
            kind: EventKind::Breaker,
            subject: format!("route-{}", second % 2),
            message: "opened".into(),
            figures: serde_json::Value::Null,
            replica: "one".into(),
        }
    }

    fn history(count: i64) -> History {
        let mut history = History::default();
        for second in 0..count {
            assert!(history.push(event(second), Timestamp::UNIX_EPOCH));
        }
        history
    }

    fn seconds(page: &Page) -> Vec<i64> {
        let times = page.events.iter().map(|event| event.time.as_second());
        times.collect()
    }

    #[test]
    fn a_cursor_visits_every_match_once() {
        let history = history(10);
        let mut query = Query {
            after: Some(0),
            subject: Some("route-1".into()),
            since: Some(event(3).time),
            limit: Some(3),
            ..Query::default()
        };
        for (expected, more) in [(vec![3, 5, 7], true), (vec![9], false), (vec![], false)] {
            let page = history.page(&query);
            assert_eq!((seconds(&page), page.more), (expected, more));
            query.after = Some(page.cursor);
        }
    }

    #[test]
    fn without_a_cursor_the_limit_keeps_the_latest() {
        let page = history(10).page(&Query {
            limit: Some(2),
            ..Query::default()
        });
        assert_eq!((seconds(&page), page.cursor), (vec![8, 9], 10));
    }

    #[test]
    fn the_history_is_bounded_and_holds_each_event_once() {
        let mut history = history(10_005);
        assert!(!history.push(event(10_004), Timestamp::UNIX_EPOCH));
        assert_eq!((history.events.len(), history.digests.len()), (KEPT, KEPT));
        assert_eq!(seconds(&history.page(&Query::default()))[0], 5);
        assert!(history.has_outgrown(event(4).time) && !history.has_outgrown(event(5).time));
    }
}
