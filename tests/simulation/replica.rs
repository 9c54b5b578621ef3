//! One gateway: the real law, with nothing around it.

use std::collections::HashMap;

use corelane::admission::overload::{
    Barred, Ceilings, Controller, Door, LaneId, Maxima, Place, Rank, Seconds, Upstream,
};

/// The door of a gateway with one thread.
#[derive(Default)]
pub(crate) struct Entrance {
    pub(crate) ceilings: Ceilings,
    pub(crate) in_flight: [u32; 4],
}

impl Door for Entrance {
    fn enter(&mut self, rank: Rank, now: Seconds) -> Result<(), Barred> {
        if !self.ceilings.is_open() {
            self.ceilings.admit(rank, self.in_flight, now)?;
        }
        self.in_flight[rank as usize] += 1;
        Ok(())
    }

    fn leave(&mut self, rank: Rank) {
        self.in_flight[rank as usize] -= 1;
    }
}

pub(crate) struct Replica {
    pub(crate) controller: Controller,
    pub(crate) upstreams: Vec<Upstream>,
    pub(crate) door: Entrance,
    /// Each route's lane.
    pub(crate) lanes: Vec<LaneId>,
    /// The request behind each place in each upstream's queue.
    pub(crate) waiting: HashMap<(usize, Place), usize>,
}

impl Replica {
    /// `routes` gives each route's upstream, its rank and whether it is a fallback.
    pub(crate) fn new(routes: &[(usize, Rank, bool)], maxima: Maxima) -> Self {
        let count = routes.iter().map(|route| route.0 + 1).max().unwrap();
        let mut upstreams: Vec<_> = (0..count as u64).map(Upstream::new).collect();
        let add = |&(upstream, rank, fallback): &(usize, Rank, bool)| {
            upstreams[upstream].add_lane(rank, fallback, None)
        };
        let lanes = routes.iter().map(add).collect();
        let mut door = Entrance::default();
        door.ceilings.configure(maxima, 0.0);
        Self {
            controller: Controller::default(),
            upstreams,
            door,
            lanes,
            waiting: HashMap::new(),
        }
    }

    pub(crate) fn tick(&mut self, wall: Seconds, now: Seconds) {
        self.controller
            .tick(&mut self.upstreams, &mut self.door, wall, now);
    }
}
