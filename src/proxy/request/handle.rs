//! A request from its headers to its answer. The order of the steps here is the gateway's policy.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Request, Response};

use super::admit::Notes;
use super::answer::Answer;
use super::call::Accounts;
use super::edit;
use super::exchange::Reply;
use super::handling::Handling;
use super::inbound::Inbound;
use super::refusal::Refusal;
use super::refusal::Unforwarded;
use crate::clock;
use crate::gateway::Route;
use crate::gateway::Snapshot;
use crate::guards::shedder;
use crate::policy::Class;
use crate::proxy::context::active::Active;
use crate::proxy::context::port::Port;
use crate::reason::Reason;
use crate::upstream::Arriving;

/// A switch stays off for a while, so clients need not ask every second.
const SWITCHED_OFF: Refusal = Refusal::after(Reason::SwitchedOff, Duration::from_secs(30));

/// The request and the future are boxed, since both are moved around, and their size is a
/// measurable part of a request's cost.
pub(crate) fn handle(
    active: Active,
    request: Request<Arriving>,
) -> Pin<Box<impl Future<Output = Result<Response<Answer>, Infallible>>>> {
    let now = clock::now();
    let snapshot = active.client.worker.gateway.snapshot.load();
    let (mut handling, route) = Handling::route(active, request, &snapshot, now);
    let routed = route.map_err(|why| (why, Arc::clone(&snapshot)));
    Box::pin(async move {
        let route = match &routed {
            Ok(route) => route,
            Err((why, snapshot)) => return Ok(handling.answer_unforwarded(*why, snapshot)),
        };
        let falling_back = {
            let (refusal, failed_reply) = match handling.try_upstream(route, now).await {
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
    })
}

impl Handling {
    fn route(
        active: Active,
        request: Request<Arriving>,
        snapshot: &Snapshot,
        now: Instant,
    ) -> (Box<Self>, Result<Arc<Route>, Unforwarded>) {
        let client = &active.client;
        let (mut request, checked) =
            Inbound::read(request, client, &snapshot.policy.trusted_proxies, now);
        if snapshot.reads_added_headers {
            request.complete_head();
        }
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
        let is_tls = client.tls().is_some();
        let mut observation = meters.observe(&request.head, request.address, is_tls, now);
        if let Some(id) = request.added.id() {
            observation.given_id(id);
        }
        (
            Box::new(Self {
                request,
                accounts: Accounts::new(observation),
                active,
                tunnel: None,
                response_headers: response_headers.clone(),
            }),
            route,
        )
    }

    /// Passes the route's own gates, then forwards the request.
    async fn try_upstream(&mut self, route: &Route, now: Instant) -> Result<Reply, Refusal> {
        if (route.spec.max_body).is_some_and(|most| !self.request.upload.limit(most.0)) {
            return Err(Refusal::TOO_LARGE);
        }
        edit::announce_prefix(&mut self.request, route);
        // Edits may name the added headers, and cache keys and deferred requests hold them.
        if route.request_headers.is_some() || !route.fallbacks.is_empty() {
            self.request.complete_head();
        }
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
        self.forward(route, &route.target, notes, now).await
    }
}
