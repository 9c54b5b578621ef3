//! A request from its headers to its answer. The order of the steps here is the gateway's policy.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Request, Response, Version};
use hyper::body::Incoming;

use super::accept::Port;
use super::active::Active;
use super::admit::{Applicant, Notes, admit};
use super::answer::Answer;
use super::call::Visit;
use super::edit;
use super::exchange::{Exchange, Reply};
use super::inbound::{Inbound, Kind};
use super::refusal::{Refusal, Unforwarded};
use crate::budget::Share;
use crate::clock;
use crate::gateway::{Route, Snapshot, Target};
use crate::guards::shedder;
use crate::policy::{Class, HeaderEdits, OverCapacity, Protocol};
use crate::reason::Reason;

/// A switch stays off for a while, so clients need not ask every second.
const SWITCHED_OFF: Refusal = Refusal::after(Reason::SwitchedOff, Duration::from_secs(30));
const BROKEN_OFF: Refusal = Refusal::bad_request("The request was broken off.");
const FULL: Refusal = Refusal::new(Reason::BulkheadFull);

/// A request in hand.
pub(super) struct Handling {
    pub(super) request: Inbound,
    pub(super) visit: Visit,
    pub(super) active: Active,
    /// Its place among the auxiliary tunnels.
    pub(super) tunnel: Option<Share>,
    /// The changes to whatever answers it.
    pub(super) response_headers: Option<Arc<HeaderEdits>>,
}

/// The request is read and boxed before the future is made, since hyper moves that future around
/// and its size is a measurable part of a request's cost.
pub(super) fn handle(
    active: Active,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response<Answer>, Infallible>> {
    let now = clock::now();
    let snapshot = active.client.worker.gateway.snapshot.load();
    let (mut handling, route) = Handling::route(active, request, &snapshot, now);
    let routed = route.map_err(|why| (why, Arc::clone(&snapshot)));
    async move {
        let route = match &routed {
            Ok(route) => route,
            Err((why, snapshot)) => return Ok(handling.answer_unforwarded(*why, snapshot)),
        };
        let falling_back = {
            let (refusal, failed_reply) = match handling.forward(route, now).await {
                Ok(reply) if !reply.is_error() => return Ok(handling.pass_on(reply, route, None)),
                Ok(reply) => (Refusal::new(Reason::UpstreamError), Some(reply)),
                Err(refusal) => (refusal, None),
            };
            if route.fallbacks.is_empty() || !refusal.reason.allows_fallback() {
                return Ok(handling.give_up(route, refusal, failed_reply));
            }
            Box::pin(handling.fall_back(route, refusal, failed_reply))
        };
        Ok(falling_back.await)
    }
}

impl Reply {
    pub(super) fn is_error(&self) -> bool {
        self.failed || self.head.status.is_server_error()
    }
}

impl Handling {
    fn route(
        active: Active,
        request: Request<Incoming>,
        snapshot: &Snapshot,
        now: Instant,
    ) -> (Box<Self>, Result<Arc<Route>, Unforwarded>) {
        let client = &active.client;
        let (mut request, checked) =
            Inbound::read(request, client, &snapshot.policy.trusted_proxies, now);
        let route = match (checked, client.port) {
            (Err(refusal), _) => Err(refusal.into()),
            (Ok(()), Port::Redirecting { tls_port }) => Err(Unforwarded::Redirect { tls_port }),
            (Ok(()), Port::Serving) => request.route(snapshot),
        };
        let route = route.map(|(route, pattern)| {
            if snapshot.policy.propagate_priority {
                request.inherit(
                    &client.worker.gateway.signer,
                    &snapshot.policy.trusted_proxies,
                );
            }
            active.routed(shedder::priority(request.rank(route)), &request.upload);
            request.pattern = pattern;
            route.clone()
        });
        let (meters, response_headers) = match &route {
            Ok(route) => (&route.meters, &route.response_headers),
            Err(Unforwarded::Responder(at)) => {
                let responder = &snapshot.responders[*at];
                (&responder.meters, &responder.response_headers)
            }
            Err(_) => (&snapshot.unrouted, &snapshot.response_headers),
        };
        let visit =
            Visit::new(meters.observe(&request.head, request.address, client.tls().is_some(), now));
        (
            Box::new(Self {
                request,
                visit,
                active,
                tunnel: None,
                response_headers: response_headers.clone(),
            }),
            route,
        )
    }

    /// Passes the route's own gates, then calls its upstream.
    async fn forward(&mut self, route: &Route, now: Instant) -> Result<Reply, Refusal> {
        if (route.spec.max_body).is_some_and(|most| !self.request.upload.limit(most.0)) {
            return Err(Refusal::TOO_LARGE);
        }
        edit::announce_prefix(&mut self.request, route);
        let gateway = &self.active.client.worker.gateway;
        let class = self.request.class(route);
        let mut notes = Notes::new(class);
        let limit = match self.request.preflight {
            Some(_) => &route.preflight_limit,
            None => &route.rate_limit,
        };
        if let Some(limit) = limit
            && let Err(wait) = limit.check(
                &self.request.head,
                self.request.address,
                gateway.state.replicas(),
                now,
            )
        {
            notes.object(route, Refusal::after(Reason::RateLimited, wait))?;
        }
        if class == Class::Auxiliary && route.is_off() {
            return Err(SWITCHED_OFF);
        }
        self.call(route, &route.target, notes, now).await
    }

    /// Passes the guards of `target`, which is the route's upstream or a fallback, and calls it.
    pub(super) async fn call(
        &mut self,
        route: &Route,
        target: &Arc<Target>,
        mut notes: Notes,
        mut now: Instant,
    ) -> Result<Reply, Refusal> {
        let path = self.request.target(route, target)?;
        if self.request.class(route) == Class::Auxiliary {
            self.hold_descriptors(route)?;
        }
        if self.would_be_chunked(target) {
            Box::pin(self.request.upload.measure()).await;
            if self.request.upload.is_too_large() {
                return Err(Refusal::TOO_LARGE);
            }
            now = clock::now();
        }
        let now = {
            let applicant = Applicant {
                asked: self.request.asked(),
                rank: self.request.rank(route),
                who: self.request.who(route, target.upstream.spec.sticky),
                pace: &self.active.client.worker.pace,
            };
            let reads_ahead = self.reads_ahead(route);
            let admitted = {
                let mut admitting = pin!(admit(route, target, applicant, &mut notes, now));
                poll_fn(|cx| {
                    let admitted = admitting.as_mut().poll(cx);
                    if admitted.is_pending() && reads_ahead {
                        _ = self.request.upload.poll_ahead(cx);
                    }
                    admitted
                })
                .await
            };
            if !target.is_alternate {
                notes.report(&mut self.visit);
            }
            if reads_ahead && !self.request.upload.is_intact() {
                return Err(self.unless_too_large(BROKEN_OFF));
            }
            self.visit.call.insert(admitted?).started
        };
        let repeatable = route.spec.may_repeat(&self.request.head.method);
        // Over HTTP/1.1, a request that provably was not processed has not had its body read.
        if target.upstream.may_speak_http2() || repeatable {
            self.keep_body(route);
        }
        let timeout = self.request.timeout(route, now);
        let exchange = Exchange {
            worker: &self.active.client.worker,
            route,
            target,
            request: &mut self.request,
            visit: &mut self.visit,
            repeatable,
            timeout,
            deadline: now + timeout,
        };
        exchange.run(path, now).await
    }

    /// Whether its body is read while it is queued. Over HTTP/1.1, the end of a connection shows
    /// only behind the body, and a payment whose client has left must not be sent.
    fn reads_ahead(&self, route: &Route) -> bool {
        route.spec.over_capacity == OverCapacity::Queue
            && self.request.head.version != Version::HTTP_2
            && !self.request.awaits_continue
    }

    /// HTTP/2 needs no length, so its clients often state none without meaning to stream.
    fn would_be_chunked(&self, target: &Target) -> bool {
        self.request.head.version == Version::HTTP_2
            && self.request.kind == Kind::Plain
            && self.request.upload.is_unmeasured()
            && target.upstream.spec.protocol != Some(Protocol::Http2)
    }

    /// This protects core traffic's sockets, so it holds in shadow mode too.
    pub(super) fn hold_descriptors(&mut self, route: &Route) -> Result<(), Refusal> {
        let gateway = &self.active.client.worker.gateway;
        if self.request.kind == Kind::WebSocket && self.tunnel.is_none() {
            self.tunnel = Some(gateway.sockets.tunnels.take(1).ok_or(FULL)?);
        }
        if self.visit.descriptors.is_none() {
            let priority = shedder::priority(self.request.rank(route)).unwrap_or_default();
            self.visit.descriptors = Some(gateway.sockets.for_auxiliary(priority).ok_or(FULL)?);
        }
        Ok(())
    }

    pub(super) fn keep_body(&self, route: &Route) {
        let budget = &self.active.client.worker.gateway.kept_bodies[route.spec.class as usize];
        self.request
            .upload
            .keep(route.common.limits.kept_body.bytes(), |taken| {
                budget.force(taken)
            });
    }
}
