//! The controller's background work: the tick, the host's readings and the scrapes.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::announce::announce;
use super::station::Station;
use super::{Shedder, reports};
use crate::admission::overload::{Notice, Seconds, TICK, Upstream, Upstreams};
use crate::clock;
use crate::signals::{Host, Scraper, WorkerProbe, WorkerReading};

/// The time between ticks while requests only trickle in, and none is in flight.
const SLOW_TICK: Seconds = 0.05;
/// Below this many requests a second, traffic is a trickle.
const TRICKLE: u32 = 10;
/// The time between looks at the workers, the last second's traffic and the notices.
const REVIEW: Seconds = 0.1;

/// The stations that are not at rest.
struct Awake(Vec<Arc<Station>>);

impl Upstreams for Awake {
    fn each(&mut self, mut visit: impl FnMut(&mut Upstream)) {
        for station in &self.0 {
            let mut state = station.state.lock();
            visit(&mut state.law);
            state.deliver();
        }
    }
}

impl Shedder {
    /// Ticks, samples the host and scrapes, for ever. Runs on the control runtime.
    pub async fn run(self: Arc<Self>) {
        tokio::join!(self.keep_ticking(), self.watch_host(), self.keep_scraping());
    }

    /// Measures the scheduling delay of the worker that it is spawned on, for ever.
    pub async fn watch_worker(self: Arc<Self>) {
        let reading = Arc::new(Mutex::default());
        self.workers.lock().push(reading.clone());
        let mut busy = self.busy.subscribe();
        while busy.wait_for(|busy| *busy).await.is_ok() {
            let mut probe = WorkerProbe::default();
            while *busy.borrow() {
                let next = probe.next().await;
                *reading.lock() = next;
            }
            *reading.lock() = WorkerReading::default();
        }
    }

    pub(super) fn slowest_worker(&self) -> WorkerReading {
        let workers = self.workers.lock();
        let readings = workers.iter().map(|worker| *worker.lock());
        readings
            .max_by_key(|reading| reading.delay)
            .unwrap_or_default()
    }

    async fn keep_ticking(&self) {
        let (mut awake, mut reviewed_at) = (Awake(Vec::new()), 0.0);
        loop {
            if awake.0.is_empty() {
                self.busy.send_replace(false);
                self.entrance.bell.notified().await;
            }
            awake.0.append(&mut self.entrance.woken.lock());
            // Whoever is visited first gets first call on a rate that a ceiling has limited.
            let turn = usize::from(!awake.0.is_empty());
            awake.0.rotate_left(turn);
            let wall = clock::wall().duration_since(UNIX_EPOCH).unwrap_or_default();
            let now = self.entrance.now();
            let mut door = &*self.entrance;
            self.controller
                .lock()
                .tick(&mut awake, &mut door, wall.as_secs_f64(), now);
            if now - reviewed_at >= REVIEW {
                reviewed_at = now;
                self.review_replica(now);
                awake.0.retain(|station| self.review_station(station, now));
            }
            let slow = !*self.busy.borrow() && self.entrance.in_flight() == [0; 4];
            tokio::time::sleep(Duration::from_secs_f64(if slow { SLOW_TICK } else { TICK })).await;
        }
    }

    fn review_replica(&self, now: Seconds) {
        let last_second = self.controller.lock().last_second(now);
        let busy = last_second.started >= TRICKLE;
        self.busy
            .send_if_modified(|was| std::mem::replace(was, busy) != busy);
        let worker = self.slowest_worker();
        // A worker that is mostly idle and still late is kept waiting by other processes, and
        // shedding would not change that.
        let own_delay = if worker.busy > 0.5 {
            worker.delay.as_secs_f64()
        } else {
            0.0
        };
        let short_of_cpu = worker.busy > 0.8 || self.host.lock().is_short_of_cpu();
        self.entrance.ceilings(|ceilings| {
            ceilings.observe_traffic(last_second, now);
            ceilings.observe_workers(own_delay, short_of_cpu, now);
        });
    }

    /// Emits a station's events, and says whether it still needs ticks.
    fn review_station(&self, station: &Station, now: Seconds) -> bool {
        let mut state = station.state.lock();
        let notices = state.law.notices(now);
        let name_route = |notice: Notice| {
            let route = notice
                .lane()
                .and_then(|lane| state.routes.get(&lane).cloned());
            (notice, route)
        };
        let notices: Vec<_> = notices.into_iter().map(name_route).collect();
        let news = state.reports.news();
        let awake = !state.law.is_at_rest(now);
        state.awake = awake;
        drop(state);
        for (notice, route) in notices {
            announce(notice, &station.name, route.as_deref(), &self.events);
        }
        if let Some(news) = news {
            news.emit(&station.name, &self.events);
        }
        awake
    }

    async fn watch_host(&self) {
        let mut host = Host::new(clock::now());
        let mut pause = Duration::from_millis(250);
        loop {
            tokio::time::sleep(pause).await;
            let reading = host.read(clock::now());
            *self.host.lock() = reading;
            let now = self.entrance.now();
            let last_second = self.controller.lock().last_second(now);
            let steers = self.entrance.ceilings(|ceilings| {
                ceilings.observe_traffic(last_second, now);
                ceilings.observe_host(reading.cpu, reading.load, now);
                ceilings.maxima().cpu.is_some() || ceilings.maxima().load.is_some()
            });
            pause = Duration::from_millis(if steers { 250 } else { 1000 });
        }
    }

    /// Runs the scrapes that the policy asks for, and starts again when it changes.
    async fn keep_scraping(&self) {
        let mut scrapes = self.scrapes.subscribe();
        loop {
            let current = scrapes.borrow_and_update().clone();
            let running = current.iter().filter_map(|(station, load)| {
                let metric = load.metric.as_ref().map(ToString::to_string);
                let source = Scraper::new(load.scrape.clone()?, metric);
                Some(reports::scrape(
                    source,
                    station.clone(),
                    self.events.clone(),
                ))
            });
            let running = join_all(running);
            tokio::select! {
                _ = running, if !current.is_empty() => {}
                _ = scrapes.changed() => {}
            }
            for (station, _) in current {
                let still = scrapes
                    .borrow()
                    .iter()
                    .any(|(other, _)| Arc::ptr_eq(other, &station));
                if !still {
                    station.state.lock().reports.stop_scraping();
                }
            }
        }
    }
}
