//! The overload controller, shared among workers.
//!
//! A request takes one short lock, its upstream's, to start and again to finish. Only while a
//! ceiling has work to do does it also take the replica's. The tick visits the upstreams that
//! have had traffic lately, and sleeps when there are none.

mod addresses;
mod announce;
mod held_back;
mod lane;
mod lane_entry;
mod lane_lock;
mod pace;
mod replica_control;
mod report;
mod reports;
mod roster;
mod shed;
mod slot;
mod survey;
mod tasks;
#[cfg(test)]
mod tests;
mod upstream_control;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::held_back::HeldBack;
pub use self::lane::{Admission, Asking, Lane, Waiting};
use self::lane_entry::LaneEntry;
pub use self::lane_lock::LaneLock;
pub use self::pace::Pace;
use self::replica_control::ReplicaControl;
pub use self::report::*;
pub use self::roster::{ServerRoster, ServerStatus, Trouble};
pub use self::shed::Shed;
pub use self::slot::Slot;
pub use self::survey::SecondSurvey;
use self::upstream_control::UpstreamControl;
use self::upstream_control::Woken;
use crate::admission::overload::{Controller, Maxima, Rank};
use crate::events::Events;
use crate::policy::{Fallback, Load, Policy, Priority};
use crate::signals::HostReading;

/// The gateway's one controller.
pub struct Shedder {
    events: Events,
    replica: Arc<ReplicaControl>,
    woken: Arc<Woken>,
    controller: Mutex<Controller>,
    layout: Mutex<Layout>,
    host: Mutex<HostReading>,
    workers: Mutex<Vec<Arc<Pace>>>,
    /// Whether there is enough traffic to watch the workers.
    busy: watch::Sender<bool>,
    scrapes: watch::Sender<Vec<(Arc<UpstreamControl>, Load)>>,
}

/// The policy's upstreams and lanes.
#[derive(Default)]
struct Layout {
    controls: BTreeMap<String, Arc<UpstreamControl>>,
    /// Each route's lanes, by their index in its `fallback`; the first is to its own upstream.
    lanes: BTreeMap<String, Vec<(Option<usize>, Lane)>>,
    controls_made: u64,
}

impl Shedder {
    /// A controller with no routes.
    pub fn new(events: Events) -> Arc<Self> {
        Arc::new(Self {
            events,
            replica: Arc::new(ReplicaControl::new()),
            woken: Arc::default(),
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
        layout.controls_made = old.controls_made;
        let mut scrapes = Vec::new();
        for (name, upstream) in &policy.upstreams {
            let control = old.controls.remove(name).unwrap_or_else(|| {
                layout.controls_made += 1;
                Arc::new(UpstreamControl::new(
                    name,
                    layout.controls_made,
                    self.replica.clone(),
                    self.woken.clone(),
                    self.events.clone(),
                ))
            });
            let maximum = upstream.load.max_utilization.ratio();
            control.state.lock().law.utilization().set_maximum(maximum);
            if upstream.load.scrape.is_some() {
                scrapes.push((control.clone(), upstream.load.clone()));
            }
            layout.controls.insert(name.clone(), control);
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
                let control = &layout.controls[&**upstream];
                (index, lane_to(control, name, index.is_some(), &mut before))
            });
            let lanes = lanes.collect();
            layout.lanes.insert(name.clone(), lanes);
        }
        self.scrapes.send_replace(scrapes);
        let (maxima, now) = (maxima(policy), self.replica.now());
        self.replica
            .ceilings(|ceilings| ceilings.configure(maxima, now));
    }

    /// The servers of an upstream. Asked once per load, after `configure`.
    pub fn roster(&self, upstream: &str) -> ServerRoster {
        ServerRoster(self.layout.lock().controls[upstream].clone())
    }

    /// The lane of a route to its upstream, or to one of its fallback upstreams (`alternate` is
    /// then the index in `fallback`). Asked once per load, after `configure`.
    pub fn lane(&self, route: &str, alternate: Option<usize>) -> Lane {
        let layout = self.layout.lock();
        let lane = layout.lanes[route]
            .iter()
            .find(|(index, _)| *index == alternate);
        lane.expect("the policy has this lane").1.clone()
    }
}

/// The route's lane from `before` if it still fits, or else a new one.
fn lane_to(
    control: &Arc<UpstreamControl>,
    route: &str,
    fallback: bool,
    before: &mut Vec<(Option<usize>, Lane)>,
) -> Lane {
    let same_way = |(index, lane): &(Option<usize>, Lane)| {
        index.is_some() == fallback && Arc::ptr_eq(&lane.0.control, control)
    };
    if let Some(at) = before.iter().position(same_way) {
        return before.remove(at).1;
    }
    let mut state = control.state.lock();
    let id = state.law.add_route(fallback);
    state.routes.insert(id, route.to_owned());
    drop(state);
    let control = control.clone();
    Lane(Arc::new(LaneEntry { control, id }))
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
