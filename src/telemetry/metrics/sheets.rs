//! Where each worker counts its requests, so that counting takes no lock that workers share.
//!
//! The sheets are added to their routes' [`LiveCounts`] before those are read, and at least once a second.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::counts::{LiveCounts, RouteTally};

/// The most routes on one sheet. Requests of any others are added to their route's counts directly.
const MAX_ROUTES: usize = 256;

/// By the address of the route's counts.
type Sheet = HashMap<usize, (Arc<LiveCounts>, Box<RouteTally>)>;

#[derive(Default)]
pub(in crate::telemetry) struct Sheets(ThreadLocal<Mutex<Sheet>>);

impl Sheets {
    /// Lets `count` add a request to the route that has `counts`.
    pub(in crate::telemetry) fn write(
        &self,
        counts: &Arc<LiveCounts>,
        count: impl FnOnce(&mut RouteTally),
    ) {
        let mut sheet = self.0.get_or_default().lock();
        let has_room = sheet.len() < MAX_ROUTES;
        match sheet.entry(Arc::as_ptr(counts).addr()) {
            Entry::Occupied(row) => count(&mut row.into_mut().1),
            Entry::Vacant(row) if has_room => {
                count(&mut row.insert((counts.clone(), Box::default())).1);
            }
            Entry::Vacant(_) => count(counts.tally.lock().get_or_insert_default()),
        }
    }

    /// Adds all that has been written to the routes' counts.
    pub(in crate::telemetry) fn collect(&self) {
        for sheet in &self.0 {
            // Held throughout, so that another reader finds a request in one place or the other.
            for (counts, tally) in sheet.lock().drain().map(|(_, row)| row) {
                counts.tally.lock().get_or_insert_default().merge(&tally);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use http::StatusCode;

    use super::*;
    use crate::reason::Reason;
    use crate::telemetry::facts::Facts;

    #[test]
    fn every_request_is_counted_once_whoever_writes_and_whenever_it_is_collected() {
        let sheets = Sheets::default();
        let routes: Vec<Arc<LiveCounts>> = (0..2 * MAX_ROUTES).map(|_| Arc::default()).collect();
        let served = Facts {
            status: Some(StatusCode::OK),
            ..Facts::default()
        };
        let refused = Facts {
            status: Some(StatusCode::SERVICE_UNAVAILABLE),
            reason: Some(Reason::Overload),
            ..Facts::default()
        };
        std::thread::scope(|scope| {
            for (facts, latency) in [(served, Some(Duration::from_millis(20))), (refused, None)] {
                let (sheets, routes) = (&sheets, &routes);
                scope.spawn(move || {
                    for uptime in (0..20).map(|step| step * Duration::from_millis(200)) {
                        for counts in routes {
                            sheets.write(counts, |tally| tally.add(facts, latency, uptime));
                        }
                        sheets.collect();
                    }
                });
            }
        });
        for counts in routes {
            let mut tally = counts.tally.lock().take().unwrap();
            let traffic = tally.traffic(Duration::from_secs(4));
            assert_eq!((traffic.totals.ok, traffic.totals.refused), (20, 20));
            assert_eq!(traffic.refusals[&Reason::Overload], 20);
            assert_eq!(traffic.last_refusal, Some(Reason::Overload));
            assert_eq!((traffic.rate, traffic.recent.shed), (10.0, 5.0));
            assert!((traffic.p50_ms.unwrap() - 20.0).abs() < 2.5);
            assert_eq!(tally.counters.durations.iter().sum::<u64>(), 20);
            assert_eq!(tally.take_activity().unwrap().outcomes.total(), 40);
        }
    }

    #[test]
    fn the_latest_refusal_wins_whichever_sheet_is_collected_last() {
        let (sheets, counts) = (Sheets::default(), Arc::default());
        for (reason, millis) in [(Reason::Overload, 900), (Reason::RateLimited, 100)] {
            let facts = Facts {
                reason: Some(reason),
                ..Facts::default()
            };
            let uptime = Duration::from_millis(millis);
            sheets.write(&counts, |tally| tally.add(facts, None, uptime));
            sheets.collect();
        }
        let traffic = counts.tally.lock().take().unwrap().traffic(Duration::ZERO);
        assert_eq!(traffic.last_refusal, Some(Reason::Overload));
    }
}
