//! A service with finite capacity. Like a real one, it finishes work whose caller has left.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use corelane::admission::overload::Seconds;

use crate::scenario::Pool;

pub(crate) struct Service {
    pub(crate) pool: Pool,
    /// The requests being served, by the `progress` at which each is done. The bits of a positive
    /// float sort as it does.
    running: BinaryHeap<Reverse<(u64, usize)>>,
    queue: VecDeque<(usize, Seconds)>,
    /// The seconds of work that a request running since the start would have had.
    progress: Seconds,
    updated: Seconds,
    paused: bool,
    /// The requests that have got a worker since this was last emptied.
    pub(crate) begun: Vec<usize>,
    /// The share of workers in use over about a second, and runnable requests per worker over
    /// about a minute.
    pub(crate) utilization: f64,
    pub(crate) load: f64,
}

impl Service {
    pub(crate) fn new(pool: Pool) -> Self {
        Self {
            pool,
            running: BinaryHeap::new(),
            queue: VecDeque::new(),
            progress: 0.0,
            updated: 0.0,
            paused: false,
            begun: Vec::new(),
            utilization: 0.0,
            load: 0.0,
        }
    }

    pub(crate) fn submit(&mut self, request: usize, work: Seconds, now: Seconds) {
        self.queue.push_back((request, work));
        self.advance(now);
    }

    pub(crate) fn is_full(&self) -> bool {
        self.pool.queue.is_some_and(|most| self.queue.len() >= most)
    }

    pub(crate) fn pause(&mut self, paused: bool, now: Seconds) {
        self.advance(now);
        self.paused = paused;
    }

    /// When the next request will be done, unless something changes first.
    pub(crate) fn next_done(&self) -> Seconds {
        self.running
            .peek()
            .filter(|_| !self.paused)
            .map_or(f64::INFINITY, |Reverse((done, _))| {
                self.updated + (f64::from_bits(*done) - self.progress).max(0.0) / self.speed()
            })
    }

    pub(crate) fn take_done(&mut self, now: Seconds) -> usize {
        self.advance(now);
        let Reverse((_, request)) = self.running.pop().unwrap();
        self.advance(now);
        request
    }

    pub(crate) fn advance(&mut self, now: Seconds) {
        let (elapsed, workers) = (now - self.updated, f64::from(self.pool.workers.max(1)));
        let crowding = (self.running.len() + self.queue.len()) as f64 / workers;
        self.utilization += (crowding.min(1.0) - self.utilization) * (elapsed / 0.5).min(1.0);
        self.load += (crowding - self.load) * (elapsed / 60.0).min(1.0);
        self.progress += elapsed * self.speed();
        self.updated = now;
        while (self.pool.shared_cpu || self.running.len() < self.pool.workers as usize)
            && let Some((request, work)) = self.queue.pop_front()
        {
            self.begun.push(request);
            self.running
                .push(Reverse(((self.progress + work).to_bits(), request)));
        }
    }

    /// Shared cores are divided among the requests, and switching among many wastes some.
    fn speed(&self) -> f64 {
        let crowding = self.running.len() as f64 / f64::from(self.pool.workers);
        if self.paused {
            0.0
        } else if self.pool.shared_cpu && crowding > 1.0 {
            1.0 / (crowding * (0.95 + 0.05 * crowding).min(2.0))
        } else {
            1.0
        }
    }
}
