//! A route's breakers, shared among workers: one short lock to ask, and one to report.

use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::admission::Outcome;
use crate::admission::breaker::{Change, Panel, Settings, Ticket};
pub use crate::admission::breaker::{Refusal as Open, State};
use crate::clock;
use crate::events::{Events, Kind};
use crate::policy::{Class, Mode, Route};

/// The breakers of one route.
pub struct Breakers {
    panel: Mutex<Panel>,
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
    pub state: State,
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
}

/// Leave to make one call. Dropping it unsettled means that the call never happened.
#[must_use = "dropping a permit gives it back"]
pub struct Permit(Option<(Arc<Breakers>, Ticket)>);

impl Breakers {
    /// The breakers of the route `name`, carrying over the state of `previous` on a reload.
    /// Events speak of shadow mode if `route.mode` says so.
    pub fn new(
        name: &str,
        route: &Route,
        previous: Option<&Arc<Self>>,
        events: &Events,
        now: Instant,
    ) -> Arc<Self> {
        let breakers = route.effective_breakers();
        let rules = Rules {
            route: name.to_owned(),
            settings: route.breaker_settings(),
            described: breakers.iter().map(ToString::to_string).collect(),
            timeout: route.timeout.0,
            watching: match (route.class, route.mode) {
                (Class::Core, _) => Some("a core route's breaker only watches"),
                (_, Some(Mode::Shadow)) => Some("the route is in shadow mode"),
                _ => None,
            },
        };
        let mut panel = Panel::new(&rules.settings, rules.timeout, fastrand::u64(..));
        let origin = match previous {
            Some(previous) if previous.rules == rules => return Arc::clone(previous),
            Some(previous) => {
                panel.inherit(&previous.panel.lock());
                previous.origin
            }
            None => (
                now,
                clock::wall().duration_since(UNIX_EPOCH).unwrap_or_default(),
            ),
        };
        Arc::new(Self {
            panel: Mutex::new(panel),
            rules,
            origin,
            events: events.clone(),
        })
    }

    /// Asks every breaker. Core and shadow routes ask too, and go on without a permit if refused.
    pub fn admit(self: &Arc<Self>, now: Instant) -> Result<Permit, Open> {
        if self.rules.settings.is_empty() {
            return Ok(Permit(None));
        }
        let ticket = self.decide(now, |panel, now, changes| {
            panel.admit(now, |index, change| changes.push((index, change)))
        })?;
        Ok(Permit(Some((Arc::clone(self), ticket))))
    }

    /// Each breaker's state.
    pub fn status(&self, now: Instant) -> Vec<BreakerStatus> {
        let views = self.decide(now, |panel, now, changes| {
            panel.view(now, |index, change| changes.push((index, change)))
        });
        let views = views.into_iter().zip(&self.rules.described);
        let statuses = views.map(|(view, settings)| BreakerStatus {
            state: view.state,
            opened: view.opened,
            half_opened: view.half_opened,
            closed: view.closed,
            calls: view.tally.calls,
            failures: view.tally.failures,
            slow: view.tally.slow,
            probe_in_ms: view.open_for.map(millis),
            admitting: view.share,
            settings: settings.clone(),
        });
        statuses.collect()
    }

    /// Runs `decision` under the lock, and reports its transitions once the lock is released.
    fn decide<T>(
        &self,
        now: Instant,
        decision: impl FnOnce(&mut Panel, Duration, &mut Vec<(usize, Change)>) -> T,
    ) -> T {
        let now = self.origin.1 + now.saturating_duration_since(self.origin.0);
        let mut changes = Vec::new();
        let decided = decision(&mut self.panel.lock(), now, &mut changes);
        for (index, change) in changes {
            self.report(index, &change);
        }
        decided
    }

    #[cold]
    fn report(&self, index: usize, change: &Change) {
        let rules = &self.rules;
        let which = match rules.settings.len() {
            1 => "The breaker".to_owned(),
            count => format!("Breaker {} of {count}", index + 1),
        };
        let message = match rules.watching {
            Some(why) => format!("{which} {change}. Nothing is refused: {why}."),
            None => format!("{which} {change}."),
        };
        let mut figures = json!({
            "breaker": index,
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
            .emit(Kind::Breaker, &rules.route, message, figures);
    }
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Permit {
    /// Whether a half-open breaker is waiting for this call.
    pub fn is_probe(&self) -> bool {
        self.0.as_ref().is_some_and(|(_, ticket)| ticket.probe)
    }

    /// Records the result. `latency` runs from the end of the upload to the response headers, or
    /// to the failure or the client's leaving.
    pub fn settle(mut self, outcome: Outcome, latency: Duration, now: Instant) {
        if let Some((breakers, ticket)) = self.0.take() {
            breakers.decide(now, |panel, now, changes| {
                let changed = |index, change| changes.push((index, change));
                panel.settle(ticket, outcome, latency, now, changed);
            });
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some((breakers, ticket)) = &self.0
            && ticket.probe
        {
            breakers.panel.lock().release(*ticket);
        }
    }
}
