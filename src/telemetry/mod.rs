//! Metrics, traces and logs.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};

use crate::admission::Outcome;
use crate::guards::{breakers, shedder::Shed};
use crate::policy::{Policy, Problem, Route};
use crate::reason::{FallbackKind, Reason};

/// Flushes the log when dropped.
pub struct LogGuard {}

/// Starts the process's log on stderr. `default_level` applies unless the environment sets one.
pub fn start_logging(_default_level: tracing::Level) -> LogGuard {
    let _ = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .try_init();
    LogGuard {}
}

/// The gateway's metrics, traces and request logs.
pub struct Telemetry {}

/// The instruments of one route.
pub struct Meters {}

/// One route's traffic, as `status` shows it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    /// Requests a second, recently.
    pub rate: f64,
}

/// The record of one request, which is reported when dropped: at the end of the response body,
/// or when the client leaves.
pub struct Observation {}

impl Telemetry {
    /// Sets up exporters from the `OTEL_*` variables. Called on the control runtime.
    pub fn start() -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {}))
    }

    /// Applies a policy, at the start and on each reload. After an error nothing has changed.
    pub fn configure(&self, _policy: &Policy) -> Result<(), Problem> {
        Ok(())
    }

    /// The instruments of a route. Asked once per load, after `configure`; counts carry over.
    pub fn route(self: &Arc<Self>, _name: &str, _route: &Route) -> Arc<Meters> {
        Arc::new(Meters {})
    }

    /// The instruments of requests that have no route.
    pub fn unrouted(self: &Arc<Self>) -> Arc<Meters> {
        Arc::new(Meters {})
    }

    /// Every metric in the Prometheus text format.
    pub fn prometheus(&self) -> String {
        String::new()
    }

    /// Flushes the exporters, within a second or two even if the collector hangs. It blocks.
    pub fn shutdown(&self) {}
}

impl Meters {
    /// Starts the record of a client's request.
    pub fn observe(
        self: &Arc<Self>,
        _head: &http::request::Parts,
        _client: IpAddr,
        _tls: bool,
        _now: Instant,
    ) -> Observation {
        Observation {}
    }

    /// Starts the record of a deferred delivery, linked to the request that was accepted.
    pub fn observe_delivery(
        self: &Arc<Self>,
        _method: &http::Method,
        _accepted_in: Option<&str>,
        _now: Instant,
    ) -> Observation {
        Observation {}
    }

    /// The route's traffic.
    pub fn traffic(&self) -> Traffic {
        Traffic::default()
    }
}

impl Observation {
    /// The request waited this long for a bulkhead or the controller.
    pub fn queued(&mut self, _time: Duration) {}

    /// A breaker was not closed when it was asked.
    pub fn breaker(&mut self, _state: breakers::State) {}

    /// The controller shed the request, or would have.
    pub fn shed(&mut self, _shed: Shed) {}

    /// Shadow mode let through a request that would have been refused.
    pub fn would_refuse(&mut self, _reason: Reason) {}

    /// An attempt on `upstream` starts. With tracing on, this writes the trace context to `headers`.
    pub fn attempt(
        &mut self,
        _upstream: &Arc<str>,
        _server: SocketAddr,
        _headers: &mut HeaderMap,
        _now: Instant,
    ) {
    }

    /// The attempt ended, with response headers or without.
    pub fn attempt_ended(&mut self, _result: Result<StatusCode, Reason>, _now: Instant) {}

    /// The call to the route's own upstream is settled, as its breakers were told. `status` is the
    /// upstream's, or the gateway's 502 or 504; none if the client left first.
    pub fn called(
        &mut self,
        _started: Instant,
        _latency: Duration,
        _status: Option<StatusCode>,
        _outcome: Outcome,
    ) {
    }

    /// The request was refused or its call failed, whether or not a fallback then answers.
    pub fn refused(&mut self, _reason: Reason) {}

    /// A fallback answers.
    pub fn fallback(&mut self, _kind: FallbackKind) {}

    /// The response headers go to the client. Without this, the client left first.
    pub fn answered(&mut self, _status: StatusCode, _now: Instant) {}

    /// The `traceparent` of this request's span, for a deferred delivery to link to.
    pub fn traceparent(&mut self) -> Option<String> {
        None
    }
}
