//! The controller's background work: the tick, the host's readings and the scrapes.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::join_all;
use tokio::time::MissedTickBehavior;

use super::announce::announce;
use super::upstream_control::UpstreamControl;
use super::{ServerRoster, Shedder};
use crate::admission::overload::{RANKS, Reporter, Seconds, TICK, UpstreamLaw, Upstreams};
use crate::clock;
use crate::signals::{HostSensor, Scraper};

const SCRAPE_INTERVAL: Duration = Duration::from_secs(1);
/// The time between ticks while requests only trickle in, and none is in flight.
const SLOW_TICK: Seconds = 0.05;
/// Below this many requests a second, traffic is a trickle.
const TRICKLE: u32 = 10;
/// The time between looks at the workers, the last second's traffic and the notices.
const REVIEW: Seconds = 0.1;

/// The upstreams that are not at rest.
struct Awake(Vec<Arc<UpstreamControl>>);

impl Upstreams for Awake {
    fn each(&mut self, mut visit: impl FnMut(&mut UpstreamLaw)) {
        for control in &self.0 {
            let mut state = control.state.lock();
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

    async fn keep_ticking(&self) {
        let (mut awake, mut reviewed_at) = (Awake(Vec::new()), 0.0);
        loop {
            if awake.0.is_empty() {
                self.busy.send_replace(false);
                self.woken.bell.notified().await;
            }
            awake.0.append(&mut self.woken.controls.lock());
            // Whoever is visited first gets first call on a rate that a ceiling has limited.
            let turn = usize::from(!awake.0.is_empty());
            awake.0.rotate_left(turn);
            let wall = clock::wall().duration_since(UNIX_EPOCH).unwrap_or_default();
            let now = self.replica.now();
            let mut gate = &*self.replica;
            self.controller
                .lock()
                .tick(&mut awake, &mut gate, wall.as_secs_f64(), now);
            if now - reviewed_at >= REVIEW {
                reviewed_at = now;
                self.review_replica(now);
                awake.0.retain(|control| review_upstream(control, now));
            }
            let slow = !*self.busy.borrow() && self.replica.in_flight() == [0; RANKS];
            tokio::time::sleep(Duration::from_secs_f64(if slow { SLOW_TICK } else { TICK })).await;
        }
    }

    fn review_replica(&self, now: Seconds) {
        let last_second = self.controller.lock().last_second(now);
        let busy = last_second.started >= TRICKLE;
        self.busy
            .send_if_modified(|was| std::mem::replace(was, busy) != busy);
        self.replica
            .ceilings(|ceilings| ceilings.observe_traffic(last_second, now));
    }

    async fn watch_host(&self) {
        let mut host = HostSensor::new(clock::now());
        let mut pause = Duration::from_millis(250);
        loop {
            tokio::time::sleep(pause).await;
            let reading = host.read(clock::now());
            *self.host.lock() = reading;
            let now = self.replica.now();
            let last_second = self.controller.lock().last_second(now);
            let steers = self.replica.ceilings(|ceilings| {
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
            let running = current.iter().filter_map(|(control, load)| {
                let metric = load.metric.as_ref().map(ToString::to_string);
                let source = Scraper::new(load.scrape.clone()?, metric);
                Some(scrape(source, control.clone()))
            });
            let running = join_all(running);
            tokio::select! {
                _ = running, if !current.is_empty() => {}
                _ = scrapes.changed() => {}
            }
            for (control, _) in current {
                let still = scrapes
                    .borrow()
                    .iter()
                    .any(|(other, _)| Arc::ptr_eq(other, &control));
                if !still {
                    control.state.lock().reports.stop_scraping();
                }
            }
        }
    }
}

/// Emits an upstream's events, and says whether it still needs ticks.
fn review_upstream(control: &Arc<UpstreamControl>, now: Seconds) -> bool {
    ServerRoster(control.clone()).announce_ejections();
    let mut state = control.state.lock();
    let notices = state.law.notices(now).into_iter();
    let announcements: Vec<_> = notices
        .map(|notice| announce(&notice, &control.name, &state.routes))
        .collect();
    let news = state.reports.news();
    let awake = !state.law.is_at_rest(now);
    state.awake = awake;
    drop(state);
    for it in announcements {
        control
            .events
            .emit(it.kind, &it.subject, it.message, it.figures);
    }
    if let Some(news) = news {
        news.emit(&control.name, &control.events);
    }
    awake
}

/// Scrapes for ever.
async fn scrape(mut scraper: Scraper, control: Arc<UpstreamControl>) {
    let mut interval = tokio::time::interval(SCRAPE_INTERVAL);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        interval.tick().await;
        let result = scraper.utilization().await;
        let now = control.replica.now();
        let mut state = control.state.lock();
        state
            .law
            .utilization()
            .report(Reporter::Scrape, result.as_ref().ok().copied(), now);
        state
            .reports
            .on_scrape(result.err().map(|error| format!("{error:#}")), now);
        let news = state.reports.news();
        drop(state);
        if let Some(news) = news {
            news.emit(&control.name, &control.events);
        }
    }
}
