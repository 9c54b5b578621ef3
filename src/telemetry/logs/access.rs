//! One line of the access log. It holds no query, body or header, but for the host, the user agent
//! and the request id.

use std::fmt::Write;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::reason::{FallbackKind, Reason};
use crate::telemetry::finished::FinishedRequest;
use crate::telemetry::trace::Trace;

#[derive(Serialize)]
pub(super) struct AccessLine<'a> {
    timestamp: Timestamp,
    client: IpAddr,
    method: &'a str,
    host: Option<String>,
    path: String,
    status: Option<u16>,
    duration_ms: f64,
    route: &'a str,
    class: &'static str,
    outcome: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fallback: Option<FallbackKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    would_refuse: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queued_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    server: Option<SocketAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user_agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_id: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    traced: bool,
}

impl<'a> AccessLine<'a> {
    /// A deferred delivery has no line.
    pub(super) fn of(request: &FinishedRequest<'a>, traced: bool) -> Option<Self> {
        let FinishedRequest {
            route,
            facts,
            detail,
            ..
        } = *request;
        let client = detail.client.as_ref()?;
        let millis = |time: Duration| time.as_micros() as f64 / 1000.0;
        Some(Self {
            timestamp: request
                .calendar(request.started)
                .try_into()
                .unwrap_or_default(),
            client: client.address,
            method: detail
                .method
                .as_str()
                .get(..32)
                .unwrap_or(detail.method.as_str()),
            host: client.host().map(|(host, _)| host),
            path: client.path(),
            status: facts.status.map(|status| status.as_u16()),
            duration_ms: millis(request.ended.saturating_duration_since(request.started)),
            route: &route.name,
            class: route.class(),
            outcome: facts.ending().as_str(),
            reason: facts.cause(),
            fallback: facts.fallback,
            would_refuse: facts.would_refuse,
            queued_ms: (!detail.queued.is_zero()).then(|| millis(detail.queued)),
            server: detail.attempts.last().map(|attempt| attempt.server),
            user_agent: client.agent(),
            request_id: client.request_id(),
            trace_id: detail.trace.as_ref().map(Trace::id),
            traced,
        })
    }

    pub(super) fn json(&self) -> Vec<u8> {
        let mut line = Vec::with_capacity(512);
        let _ = serde_json::to_writer(&mut line, self);
        line.push(b'\n');
        line
    }

    pub(super) fn text(&self) -> Vec<u8> {
        let mut line = format!(
            "{:.3} {} {} {} {} {:.1}ms route={}",
            self.timestamp,
            self.client,
            self.method,
            self.path.escape_debug(),
            self.status.unwrap_or(499),
            self.duration_ms,
            self.route,
        );
        for (name, value) in [
            ("reason", self.reason.map(Reason::as_str)),
            ("fallback", self.fallback.map(FallbackKind::as_str)),
            ("would_refuse", self.would_refuse.map(Reason::as_str)),
            ("trace_id", self.trace_id.as_deref()),
        ] {
            if let Some(value) = value {
                let _ = write!(line, " {name}={value}");
            }
        }
        if let Some(id) = &self.request_id {
            // A client chooses it, so it is quoted.
            let _ = write!(line, " request_id={id:?}");
        }
        line.push('\n');
        line.into_bytes()
    }
}
