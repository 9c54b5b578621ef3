//! Metrics for Prometheus and OTLP.
//!
//! Requests are counted in the gateway's own [`LiveCounts`], which `status` reads too. Each metric is a
//! function that lists its series, and a scrape or a push calls them all. So nothing is kept for a
//! route that a reload removes, and a gateway that pushes nothing pays for no SDK.

mod activity;
mod counts;
mod latencies;
mod push;
mod recent;
mod requests;
mod scrape;
mod sheets;
mod traffic;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};

pub use self::activity::{Activity, Outcomes};
pub(super) use self::counts::LiveCounts;
pub use self::latencies::Latencies;
pub(super) use self::push::Push;
pub use self::requests::SMALL_POLICY;
pub(super) use self::sheets::Sheets;
pub use self::traffic::{Recent, Totals, TrafficReport};
use super::identity::RouteLabels;

/// The bounds of the latency histogram, in seconds.
const BUCKETS: [f64; 14] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
];
const DURATION: &str = "corelane.request.duration";
const DURATION_HELP: &str = "Time from an admitted request to its response headers.";

/// A metric's name, unit and description, as OTLP has them. For Prometheus, dots become
/// underscores, and the unit and a counter's `_total` are appended.
#[derive(Clone, Copy)]
pub enum Instrument {
    /// It only grows.
    Counter(&'static str, &'static str, &'static str),
    /// It goes up and down.
    Gauge(&'static str, &'static str, &'static str),
}

/// Takes the value and the labels of each series of one metric.
pub type Series<'a> = &'a mut dyn FnMut(f64, &[(&'static str, &str)]);

type Reader = Arc<dyn Fn(Series) + Send + Sync>;

/// A route whose series are exported.
pub(super) struct Exported {
    pub(super) route: RouteLabels,
    pub(super) counts: Arc<LiveCounts>,
}

/// Those by name. Requests that have no route are under `None`.
pub(super) type Routes = BTreeMap<Option<String>, Arc<Exported>>;

pub(super) struct Metrics {
    readers: RwLock<Vec<(Instrument, Reader)>>,
    routes: Arc<Mutex<Routes>>,
    sheets: Arc<Sheets>,
    push: Option<Arc<Push>>,
    /// The length of the latest scrape. Growing to a large one would take its room twice.
    scraped: AtomicUsize,
}

impl Metrics {
    pub(super) fn new(
        routes: Arc<Mutex<Routes>>,
        sheets: Arc<Sheets>,
        push: Option<Arc<Push>>,
    ) -> Self {
        Self {
            readers: RwLock::default(),
            routes,
            sheets,
            push,
            scraped: AtomicUsize::new(0),
        }
    }

    /// Exports the metrics of this module, once it is known how many routes there are.
    pub(super) fn begin(&self, routes: usize) {
        if let Some(push) = &self.push {
            push.make_room_for(routes);
        }
        self.export_requests();
    }

    pub(super) fn export(
        &self,
        instrument: Instrument,
        read: impl Fn(Series) + Send + Sync + 'static,
    ) {
        let read: Reader = Arc::new(read);
        if let Some(push) = &self.push {
            push.export(instrument, read.clone());
        }
        self.readers.write().push((instrument, read));
    }

    pub(super) fn prometheus(&self) -> String {
        let mut text = String::with_capacity(self.scraped.load(Relaxed) / 8 * 9);
        for (instrument, read) in &*self.readers.read() {
            scrape::write_metric(&mut text, *instrument, read);
        }
        scrape::write_durations(&mut text, &self.routes, &self.sheets);
        self.scraped.store(text.len(), Relaxed);
        text
    }
}
