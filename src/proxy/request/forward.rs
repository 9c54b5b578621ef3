//! Takes a request through the guards of an upstream, and sends it there.

use super::admit::Applicant;
use super::admit::Notes;
use super::admit::admit;
use super::exchange::Exchange;
use super::exchange::Reply;
use super::handling::Handling;
use super::refusal::Refusal;
use crate::clock;
use crate::gateway::Route;
use crate::gateway::Target;
use crate::guards::shedder;
use crate::policy::Class;
use crate::policy::OverCapacity;
use crate::policy::Protocol;
use crate::proxy::message::kind::RequestKind;
use crate::reason::Reason;
use http::Version;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

const BROKEN_OFF: Refusal = Refusal::bad_request("The request was broken off.");
const FULL: Refusal = Refusal::new(Reason::BulkheadFull);

impl Handling {
    /// Passes the guards of `target`, which is the route's upstream or a fallback, and calls it.
    pub(super) async fn forward(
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
                        self.active.client.is_watched.set(true);
                        self.keep_body(route);
                        self.request.upload.watch_client(cx);
                    }
                    admitted
                })
                .await
            };
            if !target.is_alternate {
                notes.report(&mut self.accounts);
            }
            if reads_ahead && !self.request.upload.is_intact() {
                return Err(self.unless_too_large(BROKEN_OFF));
            }
            self.accounts.call.insert(admitted?).started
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
            accounts: &mut self.accounts,
            repeatable,
            timeout,
            deadline: now + timeout,
        };
        exchange.run(path, now).await
    }

    /// Whether its body is read while it is queued: a payment whose client has left must not be sent.
    fn reads_ahead(&self, route: &Route) -> bool {
        route.spec.over_capacity == OverCapacity::Queue
            && self.request.head.version != Version::HTTP_2
    }

    /// HTTP/2 needs no length, so its clients often state none without meaning to stream.
    fn would_be_chunked(&self, target: &Target) -> bool {
        self.request.head.version == Version::HTTP_2
            && self.request.kind == RequestKind::Plain
            && self.request.upload.is_unmeasured()
            && target.upstream.spec.protocol != Some(Protocol::Http2)
    }

    /// This protects core traffic's sockets, so it holds in shadow mode too.
    pub(super) fn hold_descriptors(&mut self, route: &Route) -> Result<(), Refusal> {
        let gateway = &self.active.client.worker.gateway;
        if self.request.kind == RequestKind::WebSocket && self.tunnel.is_none() {
            self.tunnel = Some(gateway.sockets.tunnels.take(1).ok_or(FULL)?);
        }
        if self.accounts.descriptors.is_none() {
            let priority = shedder::priority(self.request.rank(route)).unwrap_or_default();
            self.accounts.descriptors = Some(gateway.sockets.for_auxiliary(priority).ok_or(FULL)?);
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
