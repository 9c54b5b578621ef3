//! Metrics, traces and logs.
//!
//! The proxy tells an [`Observation`] what happens to a request, and everything here follows from
//! that. No request ever waits for a collector, a disk or the reader of a log: what cannot be
//! queued is dropped and counted.

mod facts;
mod finished;
mod identity;
mod logs;
mod meters;
mod metrics;
mod observation;
mod otlp;
mod rate_cap;
mod rejection;
mod trace;
mod traces;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

pub use self::logs::{LogGuard, start_logging};
pub use self::meters::Meters;
pub use self::metrics::{
    Activity, Instrument, Latencies, Outcomes, Recent, SMALL_POLICY, Series, Totals, TrafficReport,
};
pub use self::observation::Observation;
use self::{
    identity::RouteLabels, logs::RequestLogs, meters::CommonMeters, metrics::Exported,
    metrics::Metrics, metrics::Push, metrics::Routes, traces::Tracer,
};
use crate::clock;
use crate::policy::{Policy, Priority, Problem, Route};

/// How long the last spans, metrics and log lines may delay an exit.
const FLUSH_TIME: Duration = Duration::from_millis(1500);

/// The gateway's metrics, traces and request logs.
pub struct Telemetry {
    metrics: Metrics,
    first_policy: Once,
    shared: Arc<CommonMeters>,
    routes: Arc<Mutex<Routes>>,
    /// Those that a reload has removed, until their last request has been counted.
    removed: Mutex<Vec<Arc<Exported>>>,
    logs: Mutex<RequestLogs>,
}

/// One route's activity.
pub struct RouteActivity {
    /// The route.
    pub name: Arc<str>,
    /// Its priority. A core route has none.
    pub priority: Option<Priority>,
    /// Its requests.
    pub activity: Activity,
}

impl Telemetry {
    /// Sets up exporters from the `OTEL_*` variables. Called on the control runtime.
    pub fn start() -> anyhow::Result<Arc<Self>> {
        let env = otlp::Env::of_process();
        let shared = Arc::new(CommonMeters::new(
            Push::new(&env)?.map(Arc::new),
            Tracer::new(&env)?,
        ));
        let routes = Arc::<Mutex<Routes>>::default();
        Ok(Arc::new(Self {
            metrics: Metrics::new(routes.clone(), shared.sheets.clone(), shared.push.clone()),
            first_policy: Once::new(),
            shared,
            routes,
            removed: Mutex::default(),
            logs: Mutex::default(),
        }))
    }

    /// Applies a policy, at the start and on each reload. After an error nothing has changed.
    pub fn configure(&self, policy: &Policy) -> Result<(), Problem> {
        let mut logs = self.logs.lock();
        *logs = logs.reconfigured(policy)?;
        self.first_policy.call_once(|| {
            self.metrics.begin(policy.matches().count());
            self.export_dropped();
        });
        let stays = |name: &String| {
            policy.routes.contains_key(name) || policy.responders.contains_key(name)
        };
        let mut routes = self.routes.lock();
        let gone = routes.extract_if(.., |name, _| !name.as_ref().is_none_or(stays));
        self.removed
            .lock()
            .extend(gone.map(|(_, exported)| exported));
        Ok(())
    }

    /// The instruments of a route. Asked once per load, after `configure`; counts carry over.
    pub fn route(&self, name: &str, route: &Route) -> Arc<Meters> {
        self.meters(Some(name), RouteLabels::of(name, route))
    }

    /// The instruments of a route with `respond`, likewise.
    pub fn responder(&self, name: &str) -> Arc<Meters> {
        self.meters(Some(name), RouteLabels::classless(name))
    }

    /// The instruments of requests that have no route. Asked once per load, after `configure`.
    pub fn unrouted(&self) -> Arc<Meters> {
        self.meters(None, RouteLabels::classless("(none)"))
    }

    fn meters(&self, name: Option<&str>, route: RouteLabels) -> Arc<Meters> {
        let logs = self.logs.lock().clone();
        let key = name.map(str::to_owned);
        let mut routes = self.routes.lock();
        let counts = routes
            .get(&key)
            .map(|it| it.counts.clone())
            .unwrap_or_default();
        let meters = Meters::new(route.clone(), counts.clone(), &self.shared, logs);
        routes.insert(key, Arc::new(Exported { route, counts }));
        Arc::new(meters)
    }

    fn export_dropped(&self) {
        let shared = Arc::downgrade(&self.shared);
        let help = "Spans and log lines that were dropped because they could not be written.";
        let instrument = Instrument::Counter("corelane.telemetry.dropped", "", help);
        self.export(instrument, move |series| {
            let spans = || Some(shared.upgrade()?.tracer.as_ref()?.dropped());
            series(spans().unwrap_or(0) as f64, &[("kind", "span")]);
            series(logs::dropped() as f64, &[("kind", "line")]);
        });
    }

    /// Exports a metric whose series `read` supplies. Each collection calls the readers in the
    /// order in which they were given. Called after the first `configure`.
    pub fn export(&self, instrument: Instrument, read: impl Fn(Series) + Send + Sync + 'static) {
        self.metrics.export(instrument, read);
    }

    /// Adds what the workers have counted to their routes' figures.
    pub fn collect(&self) {
        self.shared.sheets.collect();
    }

    /// What each route with an upstream has done since this was last asked, which is every second.
    pub fn take_activity(&self) -> Vec<RouteActivity> {
        let second = self.shared.uptime(clock::now()).as_secs();
        self.shared.second.store(second, Relaxed);
        let (routes, mut removed) = (self.routes.lock(), self.removed.lock());
        let is_unused = |it: &mut Arc<Exported>| Arc::strong_count(&it.counts) == 1;
        let unused: Vec<_> = removed.extract_if(.., is_unused).collect();
        self.collect();
        let all = routes.values().chain(&*removed).chain(&unused);
        all.filter(|exported| exported.route.class.is_some())
            .filter_map(|exported| {
                Some(RouteActivity {
                    activity: exported.counts.tally.lock().as_mut()?.take_activity()?,
                    name: exported.route.name.clone(),
                    priority: exported.route.priority,
                })
            })
            .collect()
    }

    /// Every metric in the Prometheus text format. It takes time in proportion to the routes.
    pub fn prometheus(&self) -> String {
        self.metrics.prometheus()
    }

    /// Flushes the exporters, within a second or two even if the collector hangs. It blocks.
    pub fn shutdown(&self) {
        let (metrics, traces) = (self.shared.clone(), self.shared.clone());
        let logs = self.logs.lock().clone();
        let flushes: [Box<dyn FnOnce() + Send>; 3] = [
            Box::new(move || metrics.push.iter().for_each(|push| push.shutdown())),
            Box::new(move || traces.tracer.iter().for_each(Tracer::shutdown)),
            Box::new(move || logs.flush()),
        ];
        // The SDK ignores a timeout, so each flush gets a thread that can be left behind.
        let (running, all_done) = mpsc::sync_channel::<()>(0);
        for flush in flushes {
            let running = running.clone();
            let _ = thread::Builder::new().spawn(move || {
                flush();
                drop(running);
            });
        }
        drop(running);
        let _ = all_done.recv_timeout(FLUSH_TIME);
    }
}
