//! The instruments of one route, resolved when the policy loads.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use opentelemetry::metrics::BoundHistogram;
use parking_lot::Mutex;

use super::Observation;
use super::facts::{Client, Detail, Facts};
use super::logs::RequestLogs;
use super::metrics::{Push, Tally, Traffic};
use super::rate_cap::RateCap;
use super::traces::{Trace, Tracer};
use crate::clock;
use crate::policy::{Class, Fallback, Priority, Route};
use crate::reason::FallbackKind;

/// What all routes have in common.
pub(super) struct Shared {
    pub(super) epoch: Instant,
    pub(super) push: Option<Push>,
    /// The seconds of uptime when activity was last taken: a coarse clock that costs one read.
    pub(super) second: AtomicU64,
    pub(super) tracer: Option<Tracer>,
    /// How often a failed core request is written to the process's log.
    pub(super) core_failures: RateCap,
}

impl Shared {
    pub(super) fn new(push: Option<Push>, tracer: Option<Tracer>) -> Self {
        Self {
            epoch: clock::now(),
            push,
            second: AtomicU64::new(0),
            tracer,
            core_failures: RateCap::per_second(1),
        }
    }

    pub(super) fn uptime(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.epoch)
    }
}

/// A route as the policy describes it. Every label comes from here, and none from a request.
pub(super) struct Identity {
    pub(super) name: Arc<str>,
    /// None for requests that have no route, or one with `respond`.
    pub(super) class: Option<Class>,
    pub(super) priority: Option<Priority>,
    /// Its path pattern, if it has only one.
    pub(super) pattern: Option<Arc<str>>,
    pub(super) has_breakers: bool,
    pub(super) fallbacks: Vec<FallbackKind>,
}

impl Identity {
    pub(super) fn of(name: &str, route: &Route) -> Self {
        let kind = |fallback: &Fallback| match fallback {
            Fallback::Static(_) => FallbackKind::Static,
            Fallback::Cached(_) => FallbackKind::Cached,
            Fallback::Upstream(_) => FallbackKind::Upstream,
            Fallback::Defer(_) => FallbackKind::Deferred,
        };
        Self {
            name: name.into(),
            class: Some(route.class),
            priority: route.effective_priority(),
            pattern: match &*route.matches.path {
                [only] => Some(only.as_str().into()),
                _ => None,
            },
            has_breakers: route.breakers.as_ref().is_none_or(|list| !list.is_empty()),
            fallbacks: route.fallback.iter().map(kind).collect(),
        }
    }

    pub(super) fn classless(name: &str) -> Self {
        Self {
            name: name.into(),
            class: None,
            priority: None,
            pattern: None,
            has_breakers: false,
            fallbacks: Vec::new(),
        }
    }

    pub(super) fn is_core(&self) -> bool {
        self.class == Some(Class::Core)
    }

    pub(super) fn class(&self) -> &'static str {
        self.class.map_or("none", Class::as_str)
    }

    /// Core counts as the highest priority, so that one label orders all traffic.
    pub(super) fn priority(&self) -> &'static str {
        self.priority.map_or(self.class(), Priority::as_str)
    }

    pub(super) fn labels(&self) -> [(&'static str, &str); 3] {
        [
            ("class", self.class()),
            ("priority", self.priority()),
            ("route", &self.name),
        ]
    }
}

/// What outlives a reload.
#[derive(Default)]
pub(super) struct Counts {
    pub(super) in_flight: AtomicU32,
    /// Made by the first request, so that an idle route costs almost nothing.
    pub(super) tally: Mutex<Option<Box<Tally>>>,
}

/// The instruments of one route.
pub struct Meters {
    pub(super) route: Identity,
    pub(super) counts: Arc<Counts>,
    pub(super) shared: Arc<Shared>,
    pub(super) logs: RequestLogs,
    durations: OnceLock<Option<BoundHistogram<f64>>>,
}

impl Meters {
    pub(super) fn new(
        route: Identity,
        previous: Option<&Self>,
        shared: &Arc<Shared>,
        logs: RequestLogs,
    ) -> Self {
        Self {
            route,
            counts: previous.map_or_else(Arc::default, |previous| previous.counts.clone()),
            shared: shared.clone(),
            logs,
            durations: OnceLock::new(),
        }
    }

    /// Starts the record of a client's request.
    pub fn observe(
        self: &Arc<Self>,
        head: &http::request::Parts,
        client: IpAddr,
        tls: bool,
        now: Instant,
    ) -> Observation {
        let tracer = self.shared.tracer.as_ref();
        let detail = (tracer.is_some() || self.logs.has_access()).then(|| {
            let trace = match tracer {
                Some(tracer) => Some(tracer.begin(&head.headers, self.shared.uptime(now))),
                None => Trace::of_caller(&head.headers),
            };
            Detail::new(&head.method, Some(Client::new(head, client, tls)), trace)
        });
        Observation::of_request(self.clone(), detail, now)
    }

    /// Starts the record of a deferred delivery, linked to the request that was accepted.
    pub fn observe_delivery(
        self: &Arc<Self>,
        method: &http::Method,
        accepted_in: Option<&str>,
        now: Instant,
    ) -> Observation {
        let detail = self.shared.tracer.as_ref().map(|tracer| {
            let trace = tracer.begin_delivery(accepted_in, self.shared.uptime(now));
            Detail::new(method, None, Some(trace))
        });
        Observation::of_delivery(self.clone(), detail, now)
    }

    /// The route's traffic.
    pub fn traffic(&self) -> Traffic {
        let tally = self.counts.tally.lock().clone();
        let traffic = tally.map(|tally| tally.traffic(self.shared.uptime(clock::now())));
        Traffic {
            in_flight: self.counts.in_flight.load(Relaxed),
            ..traffic.unwrap_or_default()
        }
    }

    /// Counts a request that was answered or left at `now`, after `took`.
    pub(super) fn count(&self, facts: Facts, took: Duration, now: Instant) {
        // Refusals take no time, and would make a drowning route look fast.
        let latency = facts.admitted().then_some(took);
        // A long response is settled at its end, well after `now`.
        let second = self.shared.uptime(now).as_secs();
        let second = second.max(self.shared.second.load(Relaxed));
        let mut tally = self.counts.tally.lock();
        tally.get_or_insert_default().add(facts, latency, second);
        drop(tally);
        if let (Some(push), Some(latency)) = (&self.shared.push, latency)
            && let Some(durations) = self
                .durations
                .get_or_init(|| push.durations(&self.route.labels()))
        {
            durations.record(latency.as_secs_f64());
        }
    }
}
