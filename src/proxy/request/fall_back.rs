//! Tries a route's fallbacks in order. One that does not apply, or fails, passes to the next.

use std::sync::Arc;

use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};

use super::admit::Notes;
use super::answer::Answer;
use super::exchange::Reply;
use super::handling::Handling;
use super::refusal::Refusal;
use crate::admission::Outcome;
use crate::clock;
use crate::fallback::fixed::Fixed;
use crate::gateway::FallbackStep;
use crate::gateway::Route;
use crate::gateway::Target;
use crate::proxy::message::grpc;
use crate::proxy::message::headers::DEFERRED_ID;
use crate::proxy::message::kind::RequestKind;
use crate::reason::Reason;
use crate::state::Parcel;

const CROWDED_OUT: &str = "uploads have filled `limits.kept_bodies`, and those that stall give way";

impl Handling {
    /// `failed_reply` is the upstream's own error, which is passed on if no fallback answers.
    pub(super) async fn fall_back(
        mut self: Box<Self>,
        route: &Arc<Route>,
        mut refusal: Refusal,
        failed_reply: Option<Reply>,
    ) -> Response<Answer> {
        let cors = &route.common.cors;
        if self.is_preflight(cors) {
            return self.grant(refusal.reason, cors);
        }
        self.keep_body(route);
        // An error that the route does not count as a failure is a success to its breakers.
        self.accounts.settle(Outcome::Success, clock::now());
        for (step, spec) in route.fallbacks.iter().zip(&*route.spec.fallback) {
            let response = match step {
                FallbackStep::Static(fixed) => self.fixed(fixed),
                FallbackStep::Cached(cache) if self.request.is_cacheable() => {
                    let cached = cache.get(&self.request.head, self.request.address, clock::now());
                    cached.map(|response| response.map(Answer::whole))
                }
                FallbackStep::Cached(_) => None,
                FallbackStep::Defer => self.defer(route).await,
                FallbackStep::Upstream(target) => {
                    if let Some(reply) = self.alternate(route, target, &mut refusal).await {
                        if let Some(replaced) = failed_reply {
                            replaced.lease.discard(clock::now());
                        }
                        return self.pass_on(reply, route, Some(refusal.reason));
                    }
                    None
                }
            };
            // No fallback may hide that the client broke off its request, or sent too much.
            refusal = self.unless_too_large(refusal);
            if !refusal.reason.allows_fallback() {
                break;
            }
            if let Some(response) = response {
                if let Some(replaced) = failed_reply {
                    replaced.lease.discard(clock::now());
                }
                return self.answer(response, refusal.reason, Some(spec.kind()), cors);
            }
        }
        self.give_up(route, refusal, failed_reply)
    }

    /// A gRPC client can only read an answer that is gRPC too.
    fn fixed(&self, fixed: &Fixed) -> Option<Response<Answer>> {
        let mut trailers = None;
        if let RequestKind::Grpc(_) = self.request.kind {
            if !grpc::is_grpc(&fixed.headers) {
                return None;
            }
            let ok = || {
                Box::new(HeaderMap::from_iter([(
                    grpc::STATUS,
                    HeaderValue::from_static("0"),
                )]))
            };
            trailers = grpc::status(&fixed.headers).is_none().then(ok);
        }
        let mut response = Response::new(Answer::Whole {
            data: fixed.body.clone(),
            trailers,
        });
        *response.status_mut() = fixed.status;
        *response.headers_mut() = fixed.headers.clone();
        Some(response)
    }

    /// If the alternate fails after it may have processed a request that until then was certainly
    /// unsent, its failure becomes the reason, so that the client does not think it safe to repeat.
    async fn alternate(
        &mut self,
        route: &Route,
        target: &Arc<Target>,
        refusal: &mut Refusal,
    ) -> Option<Reply> {
        let repeatable = route.spec.may_repeat(&self.request.head.method);
        if (self.accounts.maybe_processed && !repeatable) || !self.request.upload.is_intact() {
            return None;
        }
        let failure = match self
            .forward(
                route,
                target,
                Notes::new(self.request.class(route)),
                clock::now(),
            )
            .await
        {
            Ok(reply) if !reply.is_error() => return Some(reply),
            Ok(reply) => {
                self.accounts.settle(Outcome::Success, clock::now());
                reply.lease.discard(clock::now());
                Refusal::new(Reason::UpstreamError)
            }
            Err(failure) => failure,
        };
        if (self.accounts.maybe_processed && !repeatable) || failure.reason == Reason::BadRequest {
            *refusal = failure;
        }
        None
    }

    async fn defer(&mut self, route: &Route) -> Option<Response<Answer>> {
        let is_read = |method: &Method| method.is_safe();
        let listed = &route.spec.matches.methods;
        // A 202 is no answer to a read, unless the route is for nothing else, like a tracking pixel.
        let only_reads = !listed.is_empty() && listed.iter().all(|method| is_read(&method.0));
        // A late write can overwrite a newer one, so the method alone does not allow a repeat.
        let safe = !self.accounts.maybe_processed || route.spec.idempotent == Some(true);
        if self.request.kind != RequestKind::Plain
            || self.request.preflight.is_some()
            // A sign-in belongs to its connection, and would not reach the delivery.
            || self.request.sign_in.is_some()
            || !safe
            || (is_read(&self.request.head.method) && !only_reads)
        {
            return None;
        }
        self.hold_descriptors(route).ok()?;
        let mut headers = self.request.head.headers.clone();
        headers.remove(TE);
        let (state, upload) = (
            &self.active.client.worker.gateway.state,
            &self.request.upload,
        );
        let body = upload.collect(route.common.limits.stalled_body.0).await;
        if body.is_none() && upload.was_crowded_out() {
            state.not_deferred(&route.name, CROWDED_OUT);
        }
        let parcel = Parcel {
            route: route.name.clone(),
            method: self.request.head.method.clone(),
            target: self.request.target(route, &route.target).ok()?,
            headers,
            body: body?,
            accepted_in: self.accounts.observation.traceparent(),
        };
        let id = state.defer(parcel).await.ok()?;
        if let Some(endpoint) = self.accounts.endpoint {
            route.target.breakers.deferred(endpoint);
        }
        let body = serde_json::json!({ "id": id, "detail": "The request was accepted and will be carried out shortly." });
        let mut response = Response::new(Answer::whole(format!("{body}\n").into()));
        *response.status_mut() = StatusCode::ACCEPTED;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
            .headers_mut()
            .extend(HeaderValue::try_from(id).ok().map(|id| (DEFERRED_ID, id)));
        Some(response)
    }
}
