//! Keeps the verdict on each core route and the capacity of each upstream up to date.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::admission::Seconds;
use crate::admission::overload::Output;
use crate::events::{EventKind, Events};
use crate::findings::{
    Capacity, CapacityStatus, Evidence, Judge, RouteVerdict, Sighting, Usual, Verdict,
};
use crate::guards::shedder::SecondSurvey;
use crate::policy::{Class, Policy};
use crate::state::State;
use crate::telemetry::RouteActivity;

/// A route's trouble is announced as over once it has been well for this many seconds.
const WELL_FOR: i64 = 10;
/// A verdict names its episode once it has held for this many seconds longer than any other.
const CLEAR_LEAD: u32 = 3;
/// The most upstreams whose figures a replica tells the others.
const MAX_POOLED: usize = 1000;

/// What replicas tell each other of each upstream: its last second, and its capacity.
type Pooled = BTreeMap<String, (Output, Option<Sighting>)>;

/// What a later process should not have to learn again.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Learned {
    usual: BTreeMap<String, Usual>,
    capacity: BTreeMap<String, Sighting>,
}

#[derive(Default)]
pub(super) struct Assessor {
    /// The core routes that have had a request.
    routes: Mutex<HashMap<String, Watched>>,
    /// The upstreams that have answered one.
    upstreams: Mutex<HashMap<String, Capacity>>,
}

#[derive(Default)]
struct Watched {
    judge: Judge,
    /// The seconds for which each verdict has held in its present trouble, and when one last did.
    held: BTreeMap<Verdict, u32>,
    troubled_at: Timestamp,
}

impl Assessor {
    pub(super) fn verdict(&self, route: &str) -> RouteVerdict {
        let routes = self.routes.lock();
        routes
            .get(route)
            .map(|it| it.judge.latest().clone())
            .unwrap_or_default()
    }

    pub(super) fn capacity(&self, upstream: &str) -> CapacityStatus {
        self.upstreams
            .lock()
            .get(upstream)
            .map(Capacity::status)
            .unwrap_or_default()
    }

    pub(super) fn learned(&self) -> Learned {
        let usual = |(name, it): (&String, &Watched)| (name.clone(), *it.judge.usual());
        let sighting = |(name, it): (&String, &Capacity)| Some((name.clone(), it.sighting()?));
        Learned {
            usual: self.routes.lock().iter().map(usual).collect(),
            capacity: self.upstreams.lock().iter().filter_map(sighting).collect(),
        }
    }

    /// Takes over what an earlier process learned. Called before the first review.
    pub(super) fn adopt(&self, learned: Learned) {
        for (name, usual) in learned.usual {
            self.routes.lock().entry(name).or_default().judge = Judge::knowing(&usual);
        }
        for (name, sighting) in learned.capacity {
            self.upstreams
                .lock()
                .entry(name)
                .or_default()
                .adopt(sighting);
        }
    }

    /// Judges the core routes by the last second, and announces what has changed.
    pub(super) fn review_routes(
        &self,
        policy: &Policy,
        (ended, survey): (&[RouteActivity], &SecondSurvey),
        events: &Events,
        (now, time): (Seconds, Timestamp),
    ) {
        let core = ended.iter().filter(|route| route.priority.is_none());
        let ended: HashMap<_, _> = core.map(|route| (&*route.name, &route.activity)).collect();
        let mut routes = self.routes.lock();
        for name in ended
            .keys()
            .copied()
            .chain(survey.waits.keys().map(String::as_str))
        {
            if !routes.contains_key(name) {
                routes.insert(name.to_owned(), Watched::default());
            }
        }
        routes.retain(|name, watched| {
            let route = policy
                .routes
                .get(name)
                .filter(|route| route.class == Class::Core);
            let Some(route) = route else {
                watched.announce_end(name, events);
                return false;
            };
            let (ended, waits) = (ended.get(name.as_str()).copied(), survey.waits.get(name));
            let evidence = Evidence {
                ended,
                waits: waits.map_or(&[], Vec::as_slice),
                over_capacity: (ended.is_some() || waits.is_some())
                    && survey.over_capacity.contains(&route.upstream.0),
            };
            watched.judge.review(evidence, now);
            watched.announce(name, events, time);
            true
        });
    }

    /// Takes in what the upstreams got done in the last second, for all replicas.
    pub(super) fn review_upstreams(
        &self,
        policy: &Policy,
        survey: SecondSurvey,
        state: &State,
        time: Timestamp,
    ) {
        let (mut upstreams, mut outputs) = (self.upstreams.lock(), survey.outputs);
        for name in outputs.keys() {
            upstreams.entry(name.clone()).or_default();
        }
        let own = || -> Pooled {
            let told = upstreams.iter().filter_map(|(name, capacity)| {
                let (output, sighting) = (outputs.get(name).copied(), capacity.sighting());
                (output.is_some() || sighting.is_some())
                    .then(|| (name.clone(), (output.unwrap_or_default(), sighting)))
            });
            told.take(MAX_POOLED).collect()
        };
        for (name, (output, sighting)) in state.pool(own).into_iter().flatten() {
            *outputs.entry(name.clone()).or_default() += output;
            let capacity = upstreams.entry(name).or_default();
            sighting.inspect(|sighting| capacity.adopt(*sighting));
        }
        upstreams.retain(|name, capacity| {
            let output = outputs.get(name).copied().unwrap_or_default();
            capacity.observe(output, survey.saturated.get(name).copied(), time);
            policy.upstreams.contains_key(name)
        });
    }
}

impl Watched {
    fn announce(&mut self, route: &str, events: &Events, now: Timestamp) {
        let RouteVerdict { verdict, why, .. } = self.judge.latest();
        // The controller has its own event for an upstream that is over capacity.
        let Some(why) = why.as_ref().filter(|_| *verdict != Verdict::OverCapacity) else {
            if now.duration_since(self.troubled_at).as_secs() >= WELL_FOR {
                self.announce_end(route, events);
            }
            return;
        };
        // A slow route seems to hang until its first slow answer, so a verdict that has become
        // the longest is news too, once it leads clearly.
        let is_worst = self.held.keys().all(|other| other < verdict);
        let others = self.held.iter().filter(|(other, _)| *other != verdict);
        let longest_other = others.map(|(_, seconds)| *seconds).max();
        let seconds = self.held.entry(*verdict).or_default();
        *seconds += 1;
        let mostly = *seconds == longest_other.map_or(1, |other| other + CLEAR_LEAD);
        if is_worst || mostly {
            let figures = json!({ "state": "started", "verdict": verdict, "mostly": mostly });
            events.emit_at(
                now,
                EventKind::Core,
                route,
                verdict.sentence(route, why),
                figures,
            );
        }
        self.troubled_at = now;
    }

    fn announce_end(&mut self, route: &str, events: &Events) {
        if !std::mem::take(&mut self.held).is_empty() {
            let message = format!("the core route `{route}` is no longer in trouble");
            events.emit_at(
                self.troubled_at,
                EventKind::Core,
                route,
                message,
                json!({ "state": "stopped" }),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::events::Query;
    use crate::findings::episodes;
    use crate::telemetry::Activity;

    #[test]
    fn payments_that_seem_to_hang_until_their_first_slow_answer_are_one_slow_episode() {
        let (mut watched, events, mut verdicts) =
            (Watched::default(), Events::default(), Vec::new());
        for second in 0..80 {
            let (mut ended, mut waits) = (Activity::default(), Vec::new());
            let slow = (10..50).contains(&second);
            if (10..13).contains(&second) {
                waits = vec![f64::from(second - 9) - 0.1; 20];
            } else {
                ended.outcomes.served = 20;
                let time = Duration::from_millis(if slow { 3000 } else { 200 });
                (0..20).for_each(|_| ended.latencies.record(time));
            }
            let evidence = Evidence {
                ended: Some(&ended),
                waits: &waits,
                over_capacity: false,
            };
            watched.judge.review(evidence, second.into());
            watched.announce(
                "pay",
                &events,
                Timestamp::from_second(second.into()).unwrap(),
            );
            verdicts.push(watched.judge.latest().verdict);
        }
        verdicts.dedup();
        assert_eq!(
            verdicts,
            [
                Verdict::Healthy,
                Verdict::Hanging,
                Verdict::Slow,
                Verdict::Healthy
            ]
        );
        let episodes = episodes(&events.page(&Query::default()).events, |_| None);
        assert!(
            episodes[0].cause.contains("is slow") && episodes[0].end.is_some(),
            "{episodes:?}"
        );
        assert_eq!(episodes.len(), 1);
    }
}
