//! The overload controller, shared among workers.
//!
//! A request takes one short lock, its upstream's, to start and again to finish. Only while a
//! ceiling has work to do does it also take the replica's. The tick visits the upstreams that
//! have had traffic lately, and sleeps when there are none.

mod announce;
mod entrance;
mod held_back;
mod lane;
mod pace;
mod report;
mod reports;
mod roster;
mod slot;
mod station;
mod survey;
mod tasks;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use self::entrance::Entrance;
pub use self::held_back::HeldBack;
use self::lane::Track;
pub use self::lane::{Admission, Asking, Lane, Shed, Waiting};
pub use self::pace::Pace;
pub use self::report::*;
pub use self::roster::{Roster, ServerStatus, Trouble};
pub use self::slot::Slot;
use self::station::Station;
pub use self::survey::Survey;
use crate::admission::overload::{Controller, Maxima, Rank};
use crate::events::Events;
use crate::policy::{Fallback, Load, Policy, Priority};
use crate::signals::HostReading;

/// The gateway's one controller.
pub struct Shedder {
    events: Events,
    entrance: Arc<Entrance>,
    controller: Mutex<Controller>,
    layout: Mutex<Layout>,
    host: Mutex<HostReading>,
    workers: Mutex<Vec<Arc<Pace>>>,
    /// Whether there is enough traffic to watch the workers.
    busy: watch::Sender<bool>,
    scrapes: watch::Sender<Vec<(Arc<Station>, Load)>>,
}

/// The policy's upstreams and lanes.
#[derive(Default)]
struct Layout {
    stations: BTreeMap<String, Arc<Station>>,
    /// Each route's lanes, by their index in its `fallback`; the first is to its own upstream.
    lanes: BTreeMap<String, Vec<(Option<usize>, Lane)>>,
    stations_made: u64,
}

impl Shedder {
    /// A controller with no routes.
    pub fn new(events: Events) -> Arc<Self> {
        Arc::new(Self {
            events,
            entrance: Arc::new(Entrance::new()),
            controller: Mutex::default(),
            layout: Mutex::default(),
            host: Mutex::default(),
            workers: Mutex::default(),
            busy: watch::Sender::new(false),
            scrapes: watch::Sender::default(),
        })
    }

    /// Applies a policy, at the start and on each reload. What was learned carries over by name.
    pub fn configure(&self, policy: &Policy) {
        let mut layout = self.layout.lock();
        let mut old = std::mem::take(&mut *layout);
        layout.stations_made = old.stations_made;
        let mut scrapes = Vec::new();
        for (name, upstream) in &policy.upstreams {
            let station = old.stations.remove(name).unwrap_or_else(|| {
                layout.stations_made += 1;
                Arc::new(Station::new(
                    name,
                    layout.stations_made,
                    self.entrance.clone(),
                    self.events.clone(),
                ))
            });
            let maximum = upstream.load.max_utilization.ratio();
            station.state.lock().law.utilization().set_maximum(maximum);
            if upstream.load.scrape.is_some() {
                scrapes.push((station.clone(), upstream.load.clone()));
            }
            layout.stations.insert(name.clone(), station);
        }
        for (name, route) in &policy.routes {
            let alternates = route.fallback.iter().enumerate();
            let alternates = alternates.filter_map(|(index, fallback)| match fallback {
                Fallback::Upstream(alternate) => Some((Some(index), &alternate.name)),
                _ => None,
            });
            let mut before = old.lanes.remove(name).unwrap_or_default();
            let lanes = [(None, &route.upstream)].into_iter().chain(alternates);
            let lanes = lanes.map(|(index, upstream)| {
                let station = &layout.stations[&**upstream];
                (index, lane_to(station, name, index.is_some(), &mut before))
            });
            let lanes = lanes.collect();
            layout.lanes.insert(name.clone(), lanes);
        }
        self.scrapes.send_replace(scrapes);
        let (maxima, now) = (maxima(policy), self.entrance.now());
        self.entrance
            .ceilings(|ceilings| ceilings.configure(maxima, now));
    }

    /// The servers of an upstream. Asked once per load, after `configure`.
    pub fn roster(&self, upstream: &str) -> Roster {
        Roster(self.layout.lock().stations[upstream].clone())
    }

    /// The lane of a route to its upstream, or to one of its fallback upstreams (`alternate` is
    /// then the index in `fallback`). Asked once per load, after `configure`.
    pub fn lane(self: &Arc<Self>, route: &str, alternate: Option<usize>) -> Lane {
        let layout = self.layout.lock();
        let lane = layout.lanes[route]
            .iter()
            .find(|(index, _)| *index == alternate);
        lane.expect("the policy has this lane").1.clone()
    }
}

/// The route's lane from `before` if it still fits, or else a new one.
fn lane_to(
    station: &Arc<Station>,
    route: &str,
    fallback: bool,
    before: &mut Vec<(Option<usize>, Lane)>,
) -> Lane {
    let same_way = |(index, lane): &(Option<usize>, Lane)| {
        index.is_some() == fallback && Arc::ptr_eq(&lane.0.station, station)
    };
    if let Some(at) = before.iter().position(same_way) {
        return before.remove(at).1;
    }
    let mut state = station.state.lock();
    let id = state.law.add_route(fallback);
    state.routes.insert(id, route.to_owned());
    drop(state);
    let station = station.clone();
    Lane(Arc::new(Track { station, id }))
}

const PRIORITIES: [Priority; 3] = [Priority::Low, Priority::Normal, Priority::High];

/// The rank of a request with this priority. A core request has none.
pub fn rank(priority: Option<Priority>) -> Rank {
    let place = PRIORITIES.iter().position(|it| Some(*it) == priority);
    place.map_or(Rank::Core, |place| Rank::AUXILIARY[place])
}

/// The priority with which a request of `rank` gets sockets and memory. Core has none.
pub fn priority(rank: Rank) -> Option<Priority> {
    (rank != Rank::Core).then(|| PRIORITIES[rank.min(Rank::High) as usize])
}

fn maxima(policy: &Policy) -> Maxima {
    let system = &policy.system;
    Maxima {
        cpu: system.cpu.map(crate::policy::Percent::ratio),
        load: system.load,
        response_time: system.rt.map(|time| time.0.as_secs_f64()),
        in_flight: system.in_flight.map(Into::into),
        rps: system.rps.map(Into::into),
    }
}
