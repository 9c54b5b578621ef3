//! A route's breakers, shared among workers. They are kept under their upstream's lock, which a
//! request takes anyway.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, UNIX_EPOCH};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::shedder::{Lane, LaneLock};
use crate::admission::breaker::{Board, BreakerChange, BreakerView, Pass, Settings, Which};
pub use crate::admission::breaker::{BreakerRefusal as Open, BreakerState, FinishedCall};
use crate::admission::shapes::{Asked, Shape};
use crate::clock;
use crate::events::{EventKind, Events, timestamp};
use crate::policy::{Class, Mode, Route};

/// The most breakers of one route whose opening is remembered. The oldest makes way.
const MAX_OPENINGS: usize = 128;

/// The breakers of one route, and its endpoints.
pub struct Breakers {
    lane: Lane,
    /// The key of its board among those of the lane's upstream.
    board: usize,
    /// The endpoint of the request that was deferred last.
    deferring: AtomicU64,
    /// Why each breaker last went from closed to open, by its index and endpoint.
    openings: Mutex<Vec<(BreakerName, Opening)>>,
    rules: Rules,
    /// One moment on both clocks, which turns an `Instant` into time since the epoch.
    origin: (Instant, Duration),
    events: Events,
}

/// All that a reload may change.
#[derive(PartialEq)]
struct Rules {
    route: String,
    settings: Vec<Settings>,
    /// Whether that is the default breaker, which each endpoint has too.
    default: bool,
    /// The same, as `status` shows them.
    described: Vec<String>,
    timeout: Duration,
    /// Why refusals are not acted on, if they are not.
    watching: Option<&'static str>,
}

/// One breaker, as `status` shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BreakerStatus {
    /// Its state.
    pub state: BreakerState,
    /// How often it has opened.
    pub opened: u64,
    /// How often it has become half-open.
    pub half_opened: u64,
    /// How often it has closed.
    pub closed: u64,
    /// The results in its window, or those of its probes while it is half-open.
    pub calls: u64,
    /// Those of them that failed.
    pub failures: u64,
    /// Those of them that were slow.
    pub slow: u64,
    /// While it is open, the time until its first probe.
    pub probe_in_ms: Option<u64>,
    /// The share of ordinary calls that it admits, from 0 to 1; in between while it ramps up.
    pub admitting: f64,
    /// Its effective settings, on one line.
    pub settings: String,
    /// The endpoint that these figures are for, if the default breaker refuses only some.
    pub endpoint: Option<String>,
    /// What began its present outage, until it admits everything again.
    pub opening: Option<Opening>,
}

/// A closed breaker's opening.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opening {
    /// When.
    pub at: Timestamp,
    /// The figures that opened it, in words.
    pub why: String,
}

/// What the breakers say to a request.
pub struct Ruling {
    /// Its endpoint.
    pub endpoint: Shape,
    /// Where its result goes.
    pub permit: Permit,
    /// Why it is refused, if it is.
    pub open: Option<Open>,
}

/// A breaker's index, and its endpoint if it has one.
type BreakerName = (usize, Option<Arc<str>>);

/// Leave to make one call. Dropping it unsettled means that the call never happened.
#[must_use = "dropping a permit gives it back"]
pub struct Permit {
    /// None if its result would change nothing.
    pass: Option<Pass>,
    /// The half-open breakers that are waiting for it.
    probing: Option<Arc<Breakers>>,
}

impl Breakers {
    /// The breakers of the route `name` on `lane`, carrying over the state of `previous` on a reload.
    /// Events speak of shadow mode if `route.mode` says so.
    pub fn new(
        name: &str,
        route: &Route,
        lane: &Lane,
        previous: Option<&Arc<Self>>,
        events: &Events,
        now: Instant,
    ) -> Arc<Self> {
        let breakers = route.effective_breakers();
        let rules = Rules {
            route: name.to_owned(),
            settings: route.breaker_settings(),
            default: route.breakers.is_none(),
            described: breakers.iter().map(ToString::to_string).collect(),
            timeout: route.timeout.0,
            watching: match (route.class, route.mode) {
                (Class::Core, _) => Some("a core route's breaker only watches"),
                (_, Some(Mode::Shadow)) => Some("the route is in shadow mode"),
                _ => None,
            },
        };
        let mut board = Board::new(
            &rules.settings,
            rules.default,
            rules.timeout,
            fastrand::u64(..),
        );
        let origin = match previous {
            Some(previous) if previous.rules == rules && previous.lane == *lane => {
                return Arc::clone(previous);
            }
            Some(previous) => {
                board.inherit(&previous.lane.lock().boards()[previous.board]);
                previous.origin
            }
            None => (
                now,
                clock::wall().duration_since(UNIX_EPOCH).unwrap_or_default(),
            ),
        };
        Arc::new(Self {
            lane: lane.clone(),
            board: lane.lock().boards().insert(Box::new(board)),
            deferring: AtomicU64::new(previous.map_or(0, |old| old.deferring.load(Relaxed))),
            openings: Mutex::new(previous.map_or_else(Vec::new, |old| old.openings.lock().clone())),
            rules,
            origin,
            events: events.clone(),
        })
    }

    /// Asks every breaker. Core and shadow routes ask too, and go on if refused. `lock` is its
    /// lane's, and is released for a probe, whose permit locks when it is dropped.
    pub fn admit(self: &Arc<Self>, lock: &mut LaneLock, asked: Asked, now: Instant) -> Ruling {
        let (endpoint, pass, open) = self.decide(lock, now, |board, now, changed| {
            let (endpoint, pass, open) = board.admit(asked, now, changed);
            (endpoint.clone(), pass, open)
        });
        let probing = pass.is_probe().then(|| {
            lock.release();
            Arc::clone(self)
        });
        let pass = (!pass.is_moot()).then_some(pass);
        Ruling {
            endpoint,
            permit: Permit { pass, probing },
            open,
        }
    }

    /// Records the result of the call that it gave `permit` for.
    pub fn settle(
        &self,
        lock: &mut LaneLock,
        mut permit: Permit,
        result: FinishedCall,
        now: Instant,
    ) {
        if let Some(pass) = permit.pass.take() {
            self.decide(lock, now, |board, now, changed| {
                board.settle(pass, result, now, changed);
            });
        }
    }

    /// A request for `endpoint` has been deferred.
    pub fn deferred(&self, endpoint: u64) {
        self.deferring.store(endpoint, Relaxed);
    }

    /// Whether deliveries should wait for the breaker of the endpoint that they are likely to be for.
    pub fn holds_deliveries(&self, now: Instant) -> bool {
        let endpoint = self.deferring.load(Relaxed);
        self.decide(&mut self.lane.lock(), now, |board, now, _| {
            board.is_resting(endpoint, now)
        })
    }

    /// Each breaker's state.
    pub fn status(&self, now: Instant) -> Vec<BreakerStatus> {
        let views = self.decide(&mut self.lane.lock(), now, |board, now, changed| {
            board.view(now, changed)
        });
        let views = views.into_iter().enumerate();
        (views.map(|(index, (view, endpoint))| self.describe(index, endpoint, view))).collect()
    }

    /// The endpoints whose own breaker refuses some calls.
    pub fn troubled(&self, now: Instant) -> Vec<BreakerStatus> {
        let views = self
            .decide(&mut self.lane.lock(), now, |board, now, _| {
                board.troubled(now)
            })
            .into_iter();
        let mut statuses: Vec<_> = views
            .map(|(endpoint, view)| self.describe(0, Some(endpoint), view))
            .collect();
        statuses.sort_by(|a, b| a.endpoint.cmp(&b.endpoint));
        statuses
    }

    /// Runs `decision` under the lock, and releases that to report any transitions.
    fn decide<T>(
        &self,
        lock: &mut LaneLock,
        now: Instant,
        decision: impl FnOnce(&mut Board, Duration, &mut dyn FnMut(Which, BreakerChange)) -> T,
    ) -> T {
        let now = self.origin.1 + now.saturating_duration_since(self.origin.0);
        let mut changes = Vec::new();
        let decided = decision(&mut lock.boards()[self.board], now, &mut |which, change| {
            changes.push(match which {
                Which::Route(index) => ((index, None), change),
                Which::Endpoint(shape) => ((0, Some(shape.text.clone())), change),
            });
        });
        for (name, change) in changes {
            lock.release();
            self.note_opening(&name, &change);
            self.report(name, &change);
        }
        decided
    }

    #[cold]
    fn note_opening(&self, name: &BreakerName, change: &BreakerChange) {
        let Some(why) = change
            .cause()
            .filter(|_| change.from == BreakerState::Closed)
        else {
            return;
        };
        let mut openings = self.openings.lock();
        openings.retain(|(other, _)| other != name);
        openings.truncate(MAX_OPENINGS - 1);
        openings.insert(
            0,
            (
                name.clone(),
                Opening {
                    at: timestamp(),
                    why,
                },
            ),
        );
    }

    #[cold]
    fn report(&self, (index, endpoint): BreakerName, change: &BreakerChange) {
        let rules = &self.rules;
        let which = match (&endpoint, rules.settings.len()) {
            (Some(endpoint), _) => format!("The breaker of {endpoint}"),
            (None, 1) => "The breaker".to_owned(),
            (None, count) => format!("Breaker {} of {count}", index + 1),
        };
        let message = match rules.watching {
            Some(why) => format!("{which} {change}. Nothing is refused: {why}."),
            None => format!("{which} {change}."),
        };
        let mut figures = json!({
            "breaker": index,
            "endpoint": endpoint.as_deref(),
            "from": change.from,
            "to": change.to,
            "calls": change.tally.calls,
            "failures": change.tally.failures,
            "slow": change.tally.slow,
            "enforced": rules.watching.is_none(),
            "settings": rules.described[index],
        });
        if let Some((trigger, wait)) = change.opening {
            figures["trigger"] = trigger.key().into();
            figures["open_for_ms"] = millis(wait).into();
        }
        self.events
            .emit(EventKind::Breaker, &rules.route, message, figures);
    }

    fn describe(&self, index: usize, endpoint: Option<Shape>, view: BreakerView) -> BreakerStatus {
        let name = (index, endpoint.map(|shape| shape.text));
        let openings = self.openings.lock();
        let is_well = view.state == BreakerState::Closed && view.share >= 1.0;
        let opening = openings
            .iter()
            .find(|(other, _)| !is_well && *other == name);
        BreakerStatus {
            state: view.state,
            opened: view.opened,
            half_opened: view.half_opened,
            closed: view.closed,
            calls: view.tally.calls,
            failures: view.tally.failures,
            slow: view.tally.slow,
            probe_in_ms: view.open_for.map(millis),
            admitting: view.share,
            settings: self.rules.described[index].clone(),
            opening: opening.map(|(_, opening)| opening.clone()),
            endpoint: name.1.map(|text| text.to_string()),
        }
    }
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Drop for Breakers {
    fn drop(&mut self) {
        let _board = self.lane.lock().boards().remove(self.board);
    }
}

impl Permit {
    /// Whether a half-open breaker is waiting for this call.
    pub fn is_probe(&self) -> bool {
        self.probing.is_some()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some((breakers, pass)) = self.probing.as_ref().zip(self.pass) {
            breakers.lane.lock().boards()[breakers.board].release(pass);
        }
    }
}
