//! One gateway: the real law and the default breakers, with nothing around them.

use std::collections::HashMap;
use std::time::Duration;

use corelane::admission::breaker::Board;
use corelane::admission::overload::{
    Barred, Ceilings, Controller, Gate, Maxima, QueuePlace, RANKS, Rank, RouteId, Seconds,
    UpstreamLaw,
};
use corelane::admission::servers::{Member, ServerId};
use corelane::policy::Breaker;

/// The ceilings of a gateway with one thread.
#[derive(Default)]
pub(crate) struct SingleGate {
    pub(crate) ceilings: Ceilings,
    pub(crate) in_flight: [u32; RANKS],
}

impl Gate for SingleGate {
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
    pub(crate) upstreams: Vec<UpstreamLaw>,
    pub(crate) gate: SingleGate,
    pub(crate) routes: Vec<(RouteId, Board)>,
    /// The request behind each place in each upstream's queue.
    pub(crate) waiting: HashMap<(usize, QueuePlace), usize>,
}

impl Replica {
    /// `servers` counts each upstream's. `routes` gives each route's upstream, and whether that is
    /// its fallback.
    pub(crate) fn new(
        servers: &[usize],
        routes: &[(usize, bool)],
        maxima: Maxima,
        seed: u64,
    ) -> Self {
        let upstream = |(count, id): (&usize, u64)| {
            let mut upstream = UpstreamLaw::new(id, seed + id);
            let servers: Vec<_> = (0..*count as u64)
                .map(ServerId)
                .map(Member::equal)
                .collect();
            upstream.servers().set(&servers, false, 0.0);
            upstream
        };
        let mut upstreams: Vec<_> = servers.iter().zip(0..).map(upstream).collect();
        let breakers = Board::new(
            &[Breaker::default().settings()],
            true,
            Duration::from_secs(30),
            seed,
        );
        let add = |&(upstream, fallback): &(usize, bool)| {
            (upstreams[upstream].add_route(fallback), breakers.clone())
        };
        let routes = routes.iter().map(add).collect();
        let mut gate = SingleGate::default();
        gate.ceilings.configure(maxima, 0.0);
        Self {
            controller: Controller::default(),
            upstreams,
            gate,
            routes,
            waiting: HashMap::new(),
        }
    }

    pub(crate) fn tick(&mut self, wall: Seconds, now: Seconds) {
        self.controller
            .tick(&mut self.upstreams, &mut self.gate, wall, now);
    }
}
