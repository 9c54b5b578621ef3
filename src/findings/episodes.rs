//! Episodes of trouble, each put together from the events that began and ended it.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::events::{Event, EventKind};

/// The same trouble again within this long is the same episode.
const GAP: SignedDuration = SignedDuration::from_secs(60);

/// A stretch of one kind of trouble with one route, endpoint, upstream or server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Episode {
    /// The kind of its events.
    pub kind: EventKind,
    /// The route, upstream or cluster.
    pub subject: String,
    /// What its first event said, or for a core route the verdict that held longest.
    pub cause: String,
    /// When it began on the first replica.
    pub start: Timestamp,
    /// When it ended on the last, unless it still goes on.
    pub end: Option<Timestamp>,
    /// The replicas that saw it.
    pub replicas: BTreeSet<String>,
}

/// What an event says of a trouble.
enum Boundary {
    Begins,
    Ends,
}

fn boundary(event: &Event) -> Option<Boundary> {
    let figures = &event.figures;
    let begins = match event.kind {
        EventKind::Core | EventKind::Shedding | EventKind::CoreOverCapacity => {
            figures["state"] != "stopped"
        }
        EventKind::Breaker => figures["to"] != "closed",
        EventKind::Server => figures["ejected"].as_bool()?,
        EventKind::Cluster => !figures["error"].is_null(),
        EventKind::Signal
        | EventKind::Switch
        | EventKind::Level
        | EventKind::Reload
        | EventKind::Deferred
        | EventKind::Gateway => {
            return None;
        }
    };
    Some(if begins {
        Boundary::Begins
    } else {
        Boundary::Ends
    })
}

/// What a trouble is with. An upstream's shedding names an endpoint too, but only as its cause.
fn topic(event: &Event) -> String {
    let Event {
        kind,
        subject,
        figures,
        ..
    } = event;
    let endpoint = (figures["upstream"] != **subject).then(|| &figures["endpoint"]);
    format!(
        "{kind} {subject} {endpoint:?} {} {}",
        figures["address"], figures["breaker"]
    )
}

/// The episodes in `events`, by their start. `gone_since` says when a replica was last known to be
/// running, unless it still is: its troubles ended with it.
pub fn episodes(
    events: &[Arc<Event>],
    gone_since: impl Fn(&str) -> Option<Timestamp>,
) -> Vec<Episode> {
    let (mut spells, mut open) = (Vec::<(String, Episode)>::new(), HashMap::default());
    for event in events {
        let Some(boundary) = boundary(event) else {
            continue;
        };
        let key = (&event.replica, topic(event));
        match (boundary, open.get(&key).copied()) {
            (Boundary::Begins, None) => {
                spells.push((key.1.clone(), Episode::begun_by(event)));
                open.insert(key, spells.len() - 1);
            }
            (Boundary::Begins, Some(spell)) if event.figures["mostly"] == true => {
                spells[spell].1.cause.clone_from(&event.message);
            }
            (Boundary::Ends, Some(spell)) => {
                spells[spell].1.end = Some(event.time);
                open.remove(&key);
            }
            (Boundary::Begins, Some(_)) | (Boundary::Ends, None) => {}
        }
    }
    for ((replica, _), spell) in open {
        let spell = &mut spells[spell].1;
        spell.end = gone_since(replica).map(|end| end.max(spell.start));
    }
    join(spells)
}

/// Makes one episode of the spells of a topic that overlap, or follow each other closely.
fn join(mut spells: Vec<(String, Episode)>) -> Vec<Episode> {
    spells.sort_by(|a, b| (&a.0, a.1.start).cmp(&(&b.0, b.1.start)));
    spells.dedup_by(|(topic, next), (same, episode)| {
        let joins = topic == same
            && episode
                .end
                .is_none_or(|end| next.start.duration_since(end) < GAP);
        if joins {
            episode.end = episode.end.zip(next.end).map(|(own, next)| own.max(next));
            episode.replicas.append(&mut next.replicas);
        }
        joins
    });
    let mut episodes: Vec<_> = spells.into_iter().map(|(_, episode)| episode).collect();
    episodes.sort_by_key(|episode| episode.start);
    episodes
}

impl Episode {
    fn begun_by(event: &Event) -> Self {
        Self {
            kind: event.kind,
            subject: event.subject.clone(),
            cause: event.message.clone(),
            start: event.time,
            end: None,
            replicas: [event.replica.clone()].into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The spans of the episodes in a shop's shedding. The replica `dead` was last seen at 500.
    fn spans(story: &[(i64, &str, &str)]) -> Vec<(i64, Option<i64>)> {
        let at = |second| Timestamp::from_second(second).unwrap();
        let event = |&(second, replica, state): &(i64, &str, &str)| {
            Arc::new(Event {
                id: 0,
                time: at(second),
                kind: EventKind::Shedding,
                subject: "shop".into(),
                message: state.into(),
                figures: json!({ "state": state, "upstream": "shop", "endpoint": second }),
                replica: replica.into(),
            })
        };
        let events: Vec<_> = story.iter().map(event).collect();
        let episodes = episodes(&events, |replica| (replica == "dead").then(|| at(500)));
        let span = |it: &Episode| (it.start.as_second(), it.end.map(Timestamp::as_second));
        episodes.iter().map(span).collect()
    }

    #[test]
    fn replicas_and_short_pauses_make_one_episode() {
        let story = [
            (10, "a", "started"),
            (11, "b", "started"),
            (20, "a", "stopped"),
            (90, "b", "stopped"),
            (120, "a", "started"),
            (130, "a", "stopped"),
            (900, "a", "started"),
        ];
        assert_eq!(spans(&story), [(10, Some(130)), (900, None)]);
    }

    #[test]
    fn an_episode_ends_with_the_replica_that_was_killed_in_it() {
        let story = [(5, "a", "stopped"), (400, "dead", "started")];
        assert_eq!(spans(&story), [(400, Some(500))]);
    }
}
