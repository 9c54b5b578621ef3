//! Traces. A request carries only ids; its spans are built when it is over, and only if it is kept.

mod export;
mod sampler;
mod spans;

use std::time::Duration;

use http::{HeaderMap, HeaderValue};

use self::export::Outbox;
use self::sampler::Sampler;
use super::facts::Facts;
use super::finished::FinishedRequest;
use super::otlp::Env;
use super::trace::{TRACEPARENT, TRACESTATE, Trace, TraceParent};

/// Exists only when tracing is on.
pub(super) struct Tracer {
    sampler: Sampler,
    outbox: Outbox,
    propagates: bool,
}

impl Tracer {
    pub(super) fn new(env: &Env) -> anyhow::Result<Option<Self>> {
        let Some(exporter) = env.span_exporter()? else {
            return Ok(None);
        };
        let propagators = env.words("OTEL_PROPAGATORS");
        for name in propagators.iter().flatten() {
            if !["tracecontext", "baggage", "none"].contains(&name.as_str()) {
                tracing::warn!(
                    "OTEL_PROPAGATORS names {name:?}, whose headers are passed on unread"
                );
            }
        }
        Ok(Sampler::new(env)?.map(|sampler| Self {
            sampler,
            outbox: Outbox::new(exporter, &env.resource()),
            propagates: propagators.is_none_or(|names| names.iter().any(|n| n == "tracecontext")),
        }))
    }

    pub(super) fn begin(&self, headers: &HeaderMap, uptime: Duration) -> Trace {
        let caller = TraceParent::of_caller(headers).filter(|_| self.propagates);
        let trace = caller.map_or_else(new_trace_id, |caller| caller.trace);
        Trace {
            own: TraceParent {
                trace,
                span: new_span_id(),
                sampled: self.sampler.at_start(trace, caller, uptime),
                random: caller.is_some_and(|caller| caller.random),
            },
            parent: caller.map(|caller| (caller.span, headers.get(TRACESTATE).cloned())),
            link: None,
        }
    }

    /// A delivery may come hours later, so it starts a trace of its own.
    pub(super) fn begin_delivery(&self, accepted_in: Option<&str>, uptime: Duration) -> Trace {
        let link = accepted_in.and_then(|text| TraceParent::parse(text.as_bytes()));
        let trace = new_trace_id();
        Trace {
            own: TraceParent {
                trace,
                span: new_span_id(),
                sampled: self.sampler.at_delivery(trace, link, uptime),
                random: false,
            },
            parent: None,
            link,
        }
    }

    /// Starts a client span: tells the upstream about it, and returns its id.
    pub(super) fn pass_on(&self, trace: &Trace, headers: &mut HeaderMap) -> u64 {
        let span = new_span_id();
        if self.propagates
            && let Ok(value) = HeaderValue::from_bytes(&TraceParent { span, ..trace.own }.text())
        {
            headers.insert(TRACEPARENT, value);
            if trace.parent.is_none() {
                // It belongs to a trace that is not being continued.
                headers.remove(TRACESTATE);
            }
        }
        span
    }

    /// Whether the request's spans are exported. Once true, it stays so.
    pub(super) fn keeps(
        &self,
        trace: &mut Trace,
        core: bool,
        facts: Facts,
        uptime: Duration,
    ) -> bool {
        trace.own.sampled = trace.own.sampled || self.sampler.as_example(core, facts, uptime);
        trace.own.sampled
    }

    pub(super) fn export(&self, request: &FinishedRequest) {
        if let Some(trace) = &request.detail.trace {
            spans::of(request, trace).for_each(|span| self.outbox.send(span));
        }
    }

    /// How many spans the collector has not taken.
    pub(super) fn dropped(&self) -> u64 {
        self.outbox.dropped()
    }

    pub(super) fn shutdown(&self) {
        self.outbox.shutdown();
    }
}

fn new_trace_id() -> u128 {
    (u128::from(fastrand::u64(..)) << 64) | u128::from(new_span_id())
}

fn new_span_id() -> u64 {
    fastrand::u64(..).max(1)
}
