//! Folds an open breaker's probes, which would otherwise push the cause of an outage out of sight.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Event, EventKind, Page, Repeats};

impl Page {
    /// The latest `limit` events, of which each breaker's run of probes leaves only its last.
    #[must_use]
    pub fn folded(self, limit: usize) -> Self {
        let (mut events, mut repeats) = (Vec::new(), BTreeMap::<_, Repeats>::new());
        let mut runs = HashMap::default();
        for event in self.events.iter().rev() {
            let Event { figures, time, .. } = &**event;
            let breaker = (
                &event.subject,
                figures["breaker"].as_u64(),
                figures["endpoint"].as_str(),
            );
            let failed = figures["from"] == "half-open" && figures["to"] == "open";
            if event.kind != EventKind::Breaker {
                events.push(event.clone());
            } else if failed || figures["to"] == "half-open" {
                let last = *runs.entry(breaker).or_insert_with(|| {
                    events.push(event.clone());
                    event.id
                });
                let before = repeats.get(&last).map_or(0, |run| run.failed);
                let failed = before + u32::from(failed);
                repeats.insert(
                    last,
                    Repeats {
                        failed,
                        since: *time,
                    },
                );
            } else {
                runs.remove(&breaker);
                events.push(event.clone());
            }
        }
        let more = events.len() > limit;
        events.truncate(limit);
        events.reverse();
        repeats.retain(|id, run| run.failed > 0 && events.first().is_some_and(|it| it.id <= *id));
        Self {
            events,
            cursor: self.cursor,
            more,
            repeats,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::events::{EventKind, Events, Query};

    #[test]
    fn an_hour_of_probes_is_one_line_below_which_the_cause_stays() {
        let events = Events::default();
        let mut second = 0;
        let mut change = |route, from, to| {
            second += 1;
            let (time, figures) = (
                jiff::Timestamp::from_second(second),
                json!({ "from": from, "to": to }),
            );
            events.emit_at(
                time.unwrap(),
                EventKind::Breaker,
                route,
                format!("{from}>{to}"),
                figures,
            );
        };
        change("ads", "closed", "open");
        for _ in 0..700 {
            for route in ["ads", "tips"] {
                change(route, "open", "half-open");
                change(route, "half-open", "open");
            }
        }
        change("tips", "open", "half-open");
        change("tips", "half-open", "closed");

        let page = events.page(&Query::default()).folded(50);
        let lines = page.events.iter().map(|event| {
            let failed = page.repeats.get(&event.id).map(|run| run.failed);
            (&*event.subject, &*event.message, failed)
        });
        let expected = [
            ("ads", "closed>open", None),
            ("ads", "half-open>open", Some(700)),
            ("tips", "open>half-open", Some(700)),
            ("tips", "half-open>closed", None),
        ];
        assert_eq!(lines.collect::<Vec<_>>(), expected);
        assert!(!page.more && events.page(&Query::default()).folded(3).more);
    }
}
