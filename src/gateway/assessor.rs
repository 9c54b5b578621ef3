//! Keeps the verdict on each core route and the capacity of each upstream up to date.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::admission::Seconds;
use crate::events::{Events, Kind};
use crate::findings::{
    Capacity, CapacityStatus, Evidence, Judge, RouteVerdict, Sighting, Usual, Verdict,
};
use crate::guards::shedder::Survey;
use crate::policy::{Class, Policy};
use crate::telemetry::RouteActivity;

/// A route's trouble is announced as over once it has been well for this many seconds.
const WELL_FOR: i64 = 10;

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
    /// The worst verdict of its present trouble, and when it last had any.
    announced: Option<(Verdict, Timestamp)>,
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
        (ended, survey): (&[RouteActivity], &Survey),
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
    pub(super) fn review_upstreams(&self, policy: &Policy, survey: &Survey, time: Timestamp) {
        let mut upstreams = self.upstreams.lock();
        for name in survey.outputs.keys() {
            upstreams.entry(name.clone()).or_default();
        }
        upstreams.retain(|name, capacity| {
            let output = survey.outputs.get(name).copied().unwrap_or_default();
            capacity.observe(output, survey.saturated.contains(name), time);
            policy.upstreams.contains_key(name)
        });
    }
}

impl Watched {
    fn announce(&mut self, route: &str, events: &Events, now: Timestamp) {
        let RouteVerdict { verdict, why, .. } = self.judge.latest();
        // The controller has its own event for an upstream that is over capacity.
        let Some(why) = why.as_ref().filter(|_| *verdict != Verdict::OverCapacity) else {
            if (self.announced)
                .is_some_and(|(_, last)| now.duration_since(last).as_secs() >= WELL_FOR)
            {
                self.announce_end(route, events);
            }
            return;
        };
        let worst = self.announced.map(|(worst, _)| worst).unwrap_or_default();
        if *verdict > worst {
            let figures = json!({ "state": "started", "verdict": verdict });
            events.emit_at(
                now,
                Kind::Core,
                route,
                verdict.sentence(route, why),
                figures,
            );
        }
        self.announced = Some((worst.max(*verdict), now));
    }

    fn announce_end(&mut self, route: &str, events: &Events) {
        if let Some((_, last)) = self.announced.take() {
            let message = format!("the core route `{route}` is no longer in trouble");
            events.emit_at(
                last,
                Kind::Core,
                route,
                message,
                json!({ "state": "stopped" }),
            );
        }
    }
}
