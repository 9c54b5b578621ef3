//! The record of one request.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::Meters;
use super::facts::RequestDetails;
use super::facts::{Attempt, Detail, Facts};
use super::finished::FinishedRequest;
use super::trace::Trace;
use crate::admission::Outcome;
use crate::clock;
use crate::guards::{breakers, shedder::Shed};
use crate::reason::{FallbackKind, Reason};

/// The record of one request. It is counted as soon as its outcome is known, and becomes a span
/// or a log line when dropped: at the end of the response body, or when the client leaves.
pub struct Observation {
    meters: Arc<Meters>,
    detail: Option<Box<Detail>>,
    facts: Facts,
    counting: Counting,
    started: Instant,
    /// The latest time that the proxy has told of, which saves reading the clock.
    latest: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Counting {
    Uncounted,
    Counted,
    /// The client's request was counted when it was accepted.
    Delivery,
}

impl Meters {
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
            Detail::new(
                &head.method,
                Some(RequestDetails::new(head, client, tls)),
                trace,
            )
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
}

impl Observation {
    fn of_request(meters: Arc<Meters>, detail: Option<Box<Detail>>, now: Instant) -> Self {
        meters.counts.in_flight.fetch_add(1, Relaxed);
        let mut observation = Self::of_delivery(meters, detail, now);
        observation.counting = Counting::Uncounted;
        observation
    }

    fn of_delivery(meters: Arc<Meters>, detail: Option<Box<Detail>>, now: Instant) -> Self {
        Self {
            meters,
            detail,
            facts: Facts::default(),
            counting: Counting::Delivery,
            started: now,
            latest: now,
        }
    }

    /// The request had no id, and was given this one.
    pub fn given_id(&mut self, id: &[u8]) {
        if let Some(client) = self.detail.as_mut().and_then(|it| it.client.as_mut()) {
            client.id = HeaderValue::from_bytes(id).ok();
        }
    }

    /// The request waited this long for a bulkhead or the controller.
    pub fn queued(&mut self, time: Duration) {
        if let Some(detail) = &mut self.detail {
            detail.queued += time;
        }
    }

    /// The shape of the request's endpoint.
    pub fn endpoint(&mut self, shape: Arc<str>) {
        if let Some(detail) = &mut self.detail {
            detail.endpoint = Some(shape);
        }
    }

    /// A breaker was not closed when it was asked.
    pub fn breaker(&mut self, state: breakers::BreakerState) {
        if let Some(detail) = &mut self.detail {
            detail.breaker = Some(state);
        }
    }

    /// The controller shed the request, or would have.
    pub fn shed(&mut self, shed: Shed) {
        if let Some(detail) = &mut self.detail {
            detail.shed.get_or_insert(shed);
        }
    }

    /// Shadow mode let through a request that would have been refused.
    pub fn would_refuse(&mut self, reason: Reason) {
        self.facts.would_refuse.get_or_insert(reason);
    }

    /// An attempt on `upstream` starts. With tracing on, this writes the trace context to `headers`.
    pub fn attempt(
        &mut self,
        upstream: &Arc<str>,
        server: SocketAddr,
        headers: &mut HeaderMap,
        now: Instant,
    ) {
        let Some(detail) = &mut self.detail else {
            return;
        };
        let span = match (&self.meters.shared.tracer, &detail.trace) {
            (Some(tracer), Some(trace)) => tracer.pass_on(trace, headers),
            _ => 0,
        };
        detail.attempts.push(Attempt {
            span,
            upstream: upstream.clone(),
            server,
            target: None,
            started: now,
            ended: None,
        });
    }

    /// What the attempt that has just started asks for, and whether over TLS.
    pub fn attempt_target(&mut self, tls: bool, target: &PathAndQuery) {
        if let Some(attempt) = self.last_attempt() {
            attempt.target = Some((tls, target.clone().into()));
        }
    }

    /// The attempt ended, with response headers or without.
    pub fn attempt_ended(&mut self, result: Result<StatusCode, Reason>, now: Instant) {
        if let Some(attempt) = self.last_attempt() {
            attempt.ended.get_or_insert((result, now));
        }
    }

    fn last_attempt(&mut self) -> Option<&mut Attempt> {
        self.detail.as_mut()?.attempts.last_mut()
    }

    /// The call to the route's own upstream is settled, as its breakers were told. `status` is the
    /// upstream's, or the gateway's 502 or 504; none if the client left first.
    pub fn called(
        &mut self,
        started: Instant,
        latency: Duration,
        status: Option<StatusCode>,
        outcome: Outcome,
    ) {
        self.facts.call = Some(outcome);
        if self.facts.status.is_none() {
            self.latest = started + latency;
        }
        let Meters { logs, route, .. } = &*self.meters;
        logs.call(&route.name, started, latency, status, outcome);
    }

    /// The request was refused or its call failed, whether or not a fallback then answers.
    pub fn refused(&mut self, reason: Reason) {
        self.facts.reason.get_or_insert(reason);
    }

    /// A fallback answers.
    pub fn fallback(&mut self, kind: FallbackKind) {
        self.facts.fallback = Some(kind);
    }

    /// The response headers go to the client. Without this, the client left first.
    pub fn answered(&mut self, status: StatusCode, now: Instant) {
        self.facts.status = Some(status);
        self.latest = now;
        // Otherwise its body or its trailers may yet fail.
        if self.facts.call.is_some() || self.facts.reason.is_some() {
            self.count();
        }
    }

    /// The `traceparent` of this request's span, for a deferred delivery to link to.
    pub fn traceparent(&mut self) -> Option<String> {
        self.meters.shared.tracer.as_ref()?;
        self.is_traced(Some(FallbackKind::Deferred));
        Some(self.detail.as_ref()?.trace.as_ref()?.traceparent())
    }

    /// Whether it becomes a span. If it was not sampled at its start, it may now be an example.
    fn is_traced(&mut self, fallback: Option<FallbackKind>) -> bool {
        let Meters { shared, route, .. } = &*self.meters;
        let trace = self.detail.as_mut().and_then(|d| d.trace.as_mut());
        let (Some(tracer), Some(trace)) = (&shared.tracer, trace) else {
            return false;
        };
        let facts = Facts {
            fallback,
            ..self.facts
        };
        tracer.keeps(trace, route.is_core(), facts, shared.uptime(self.latest))
    }

    fn count(&mut self) {
        if self.counting == Counting::Uncounted {
            self.counting = Counting::Counted;
            let took = self.latest.saturating_duration_since(self.started);
            self.meters.count(self.facts, took, self.latest);
        }
    }

    fn log_core_failure(&self) {
        let Meters { shared, route, .. } = &*self.meters;
        if shared.core_failures.allows(shared.uptime(self.latest)) {
            let trace = self.detail.as_ref().and_then(|d| d.trace.as_ref());
            tracing::warn!(
                route = &*route.name,
                reason = self.facts.cause().map(Reason::as_str),
                status = self.facts.status.map(|status| status.as_u16()),
                trace_id = trace.map(Trace::id),
                "a core request failed"
            );
        }
    }
}

impl Drop for Observation {
    fn drop(&mut self) {
        self.count();
        if self.counting != Counting::Delivery {
            self.meters.counts.in_flight.fetch_sub(1, Relaxed);
        }
        if self.meters.route.is_core() && self.facts.failed() {
            self.log_core_failure();
        }
        let traced = self.is_traced(self.facts.fallback);
        let meters = &*self.meters;
        let wanted = traced || meters.logs.has_access();
        let Some(detail) = self.detail.as_deref().filter(|_| wanted) else {
            return;
        };
        let finished = FinishedRequest {
            route: &meters.route,
            facts: self.facts,
            detail,
            started: self.started,
            ended: clock::now(),
            ended_on: clock::wall(),
        };
        if let Some(tracer) = meters.shared.tracer.as_ref().filter(|_| traced) {
            tracer.export(&finished);
        }
        meters.logs.access(&finished, traced);
    }
}
