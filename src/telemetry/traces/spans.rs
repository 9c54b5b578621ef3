//! A finished request as spans, in the words of OpenTelemetry's HTTP semantic conventions.

use std::borrow::Cow;
use std::time::Instant;

use http::{Method, StatusCode};
use opentelemetry::trace::{Link, SpanContext, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue, Value};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};

use crate::guards::breakers::BreakerState;
use crate::policy::Priority;
use crate::reason::{FallbackKind, Reason};
use crate::telemetry::facts::{Attempt, ClientOutcome, RequestDetails, recorded_path};
use crate::telemetry::finished::FinishedRequest;
use crate::telemetry::trace::Trace;
use crate::telemetry::trace::TraceParent;

/// The W3C limit below which a `tracestate` must be kept.
const MAX_TRACESTATE: usize = 512;

/// The request's own span, and then one for each attempt.
pub(super) fn of<'a>(
    request: &'a FinishedRequest,
    trace: &'a Trace,
) -> impl Iterator<Item = SpanData> {
    let attempts = request.detail.attempts.iter().enumerate();
    let attempts = attempts.map(|(index, attempt)| of_attempt(request, trace, index, attempt));
    std::iter::once(of_request(request, trace)).chain(attempts)
}

fn of_request(request: &FinishedRequest, trace: &Trace) -> SpanData {
    let FinishedRequest {
        route,
        facts,
        detail,
        ..
    } = *request;
    let mut span = Span::new(
        request,
        trace,
        trace.own.span,
        request.started,
        request.ended,
    );
    if let Some((parent, _)) = trace.parent {
        span.0.parent_span_id = parent.into();
        span.0.parent_span_is_remote = true;
    }
    if let Some(client) = &detail.client {
        span.0.span_kind = SpanKind::Server;
        if route.class.is_some() {
            let target = route.pattern.as_ref().unwrap_or(&route.name);
            span.0.name = format!("{} {target}", span.0.name).into();
        }
        span.maybe("http.route", route.pattern.clone());
        span.describe_client(client);
    } else {
        span.0.span_kind = SpanKind::Consumer;
        span.0.name = format!("deliver {}", route.name).into();
    }
    let link = |accepted| Link::with_context(span_context(accepted, TraceState::NONE));
    span.0.links.links.extend(trace.link.map(link));
    span.status(facts.status);
    span.describe_decision(request);
    // A fallback's 200 is not an error here; the attempt that failed is.
    if facts.ending() == ClientOutcome::Failed || facts.status.is_some_and(|s| s.is_server_error())
    {
        span.fail(facts.cause(), facts.status);
    }
    span.0
}

fn of_attempt(
    request: &FinishedRequest,
    trace: &Trace,
    index: usize,
    attempt: &Attempt,
) -> SpanData {
    let ended = attempt.ended.map_or(request.ended, |(_, at)| at);
    let mut span = Span::new(request, trace, attempt.span, attempt.started, ended);
    span.0.parent_span_id = trace.own.span.into();
    span.set("corelane.upstream", attempt.upstream.clone());
    let (address, port) = (
        attempt.server.ip().to_string(),
        i64::from(attempt.server.port()),
    );
    span.set("server.address", address.clone());
    span.set("server.port", port);
    span.set("network.peer.address", address);
    span.set("network.peer.port", port);
    if let Some((tls, target)) = &attempt.target {
        let (scheme, path) = (scheme(*tls), recorded_path(target));
        span.set("url.full", format!("{scheme}://{}{path}", attempt.server));
    }
    span.maybe(
        "http.request.resend_count",
        i64::try_from(index).ok().filter(|&n| n > 0),
    );
    match attempt.ended.map(|(result, _)| result) {
        Some(Ok(status)) => {
            span.status(Some(status));
            if status.as_u16() >= 400 {
                span.fail(None, Some(status));
            }
        }
        Some(Err(reason)) => span.fail(Some(reason), None),
        None => span.set("corelane.outcome", ClientOutcome::Abandoned.as_str()),
    }
    span.0
}

struct Span(SpanData);

impl Span {
    /// A client span with what all spans have.
    fn new(
        request: &FinishedRequest,
        trace: &Trace,
        id: u64,
        started: Instant,
        ended: Instant,
    ) -> Self {
        let state = trace.parent.as_ref().and_then(|(_, state)| state.as_ref());
        let state = state.filter(|state| state.len() <= MAX_TRACESTATE);
        let state = state.and_then(|state| state.to_str().ok()?.parse().ok());
        let method = known(&request.detail.method);
        let mut span = Self(SpanData {
            span_context: span_context(
                TraceParent {
                    span: id,
                    ..trace.own
                },
                state.unwrap_or_default(),
            ),
            parent_span_id: 0.into(),
            parent_span_is_remote: false,
            span_kind: SpanKind::Client,
            name: Cow::Borrowed(method.unwrap_or("HTTP")),
            start_time: request.calendar(started),
            end_time: request.calendar(ended),
            attributes: Vec::with_capacity(24),
            dropped_attributes_count: 0,
            events: SpanEvents::default(),
            links: SpanLinks::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder("corelane").build(),
        });
        span.set("http.request.method", method.unwrap_or("_OTHER"));
        if method.is_none() {
            let original = request.detail.method.as_str().chars().take(32);
            span.set("http.request.method_original", original.collect::<String>());
        }
        span.set("corelane.route", request.route.name.clone());
        span
    }

    fn describe_client(&mut self, client: &RequestDetails) {
        self.set("url.scheme", scheme(client.tls));
        self.set("url.path", client.path());
        self.set("network.protocol.version", client.version());
        self.set("client.address", client.address.to_string());
        self.maybe("user_agent.original", client.agent());
        if let Some((host, port)) = client.host() {
            self.set("server.address", host);
            self.maybe("server.port", port.map(i64::from));
        }
    }

    fn describe_decision(&mut self, request: &FinishedRequest) {
        let FinishedRequest {
            route,
            facts,
            detail,
            ..
        } = *request;
        self.set("corelane.class", route.class());
        self.maybe("corelane.priority", route.priority.map(Priority::as_str));
        self.set("corelane.decision", facts.decision());
        self.set("corelane.outcome", facts.ending().as_str());
        self.maybe("corelane.reason", facts.cause().map(Reason::as_str));
        self.maybe(
            "corelane.would_refuse",
            facts.would_refuse.map(Reason::as_str),
        );
        self.maybe(
            "corelane.fallback",
            facts.fallback.map(FallbackKind::as_str),
        );
        self.maybe("corelane.endpoint", detail.endpoint.clone());
        if let Some(shed) = &detail.shed {
            self.set("corelane.signal", shed.signal.as_str());
            self.set("corelane.limit", shed.limit);
            self.maybe("corelane.at_fault", shed.endpoint.clone());
        }
        self.set("corelane.queued_ms", detail.queued.as_secs_f64() * 1000.0);
        let passed = (route.has_breakers && facts.admitted()).then_some(BreakerState::Closed);
        let state = detail.breaker.or(passed).map(BreakerState::as_str);
        self.maybe("corelane.breaker", state);
    }

    fn status(&mut self, status: Option<StatusCode>) {
        self.maybe(
            "http.response.status_code",
            status.map(|s| i64::from(s.as_u16())),
        );
    }

    fn fail(&mut self, reason: Option<Reason>, status: Option<StatusCode>) {
        self.0.status = Status::error("");
        let by_status = || status.map(|status| status.as_str().to_owned());
        self.maybe(
            "error.type",
            reason.map(|r| r.as_str().to_owned()).or_else(by_status),
        );
    }

    fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.0.attributes.push(KeyValue::new(key, value));
    }

    fn maybe(&mut self, key: &'static str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }
}

fn span_context(context: TraceParent, state: TraceState) -> SpanContext {
    let flags = TraceFlags::new(context.flags());
    SpanContext::new(
        context.trace.into(),
        context.span.into(),
        flags,
        false,
        state,
    )
}

fn scheme(tls: bool) -> &'static str {
    if tls { "https" } else { "http" }
}

/// The conventions name only registered methods, so that a client cannot invent span names.
fn known(method: &Method) -> Option<&'static str> {
    const KNOWN: [&str; 10] = [
        "GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE", "QUERY",
    ];
    KNOWN.into_iter().find(|name| *name == method.as_str())
}
