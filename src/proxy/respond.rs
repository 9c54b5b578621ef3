//! The ways in which a request ends: an upstream's answer, a tunnel, or the gateway's own.

use std::sync::Arc;
use std::time::Instant;

use http::header::CONNECTION;
use http::{HeaderValue, Method, Response, StatusCode, Version};
use http_body_util::BodyExt;

use super::answer::{self, Answer};
use super::connection::Tunnel;
use super::exchange::Reply;
use super::handle::Handling;
use super::inbound::Kind;
use super::refusal::Refusal;
use super::relay::Relay;
use super::{grpc, headers};
use crate::admission::Outcome;
use crate::clock;
use crate::fallback::cors;
use crate::gateway::{Route, Snapshot};
use crate::policy::{Class, Cors};
use crate::reason::{FallbackKind, Reason};
use crate::upstream::Upload;

/// The longest rest of a body that is read only to keep its connection.
const MAX_SKIPPED: u64 = 256 << 10;

impl Handling {
    /// Streams an upstream's answer to the client; `instead_of` marks it as a fallback's.
    pub(super) fn pass_on(
        mut self,
        reply: Reply,
        route: &Arc<Route>,
        instead_of: Option<Reason>,
    ) -> Response<Answer> {
        let mut head = reply.head;
        head.version = Version::HTTP_11;
        let mut recording = None;
        if let Some(reason) = instead_of {
            self.label(
                &mut head.headers,
                reason,
                Some(FallbackKind::Upstream),
                &route.common.cors,
            );
        } else if let Some(cache) = route
            .cache()
            .filter(|_| self.request.is_cacheable() && !reply.failed)
        {
            recording = cache.record(&self.request.head, self.request.address, &head);
        }
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            let Some((stream, ahead, socket)) = reply.lease.into_stream() else {
                return self.refuse(Refusal::new(Reason::UpstreamError), &route.common.cors);
            };
            self.answering(&mut head, reply.at);
            headers::ask_upgrade(&mut head.headers);
            self.visit.settle(Outcome::Success, reply.at);
            let shares = [
                Some(socket),
                self.tunnel.take(),
                self.visit.descriptors.take(),
            ];
            self.active.client.tunnel.set(Some(Box::new(Tunnel {
                stream,
                ahead,
                _shares: shares,
            })));
            return Response::from_parts(head, Answer::empty());
        }
        self.answering(&mut head, reply.at);
        let grpc = match self.request.kind {
            Kind::Grpc(deadline)
                if head.status == StatusCode::OK && grpc::is_grpc(&head.headers) =>
            {
                Some((route.clone(), deadline))
            }
            _ => None,
        };
        self.request.upload.stop_keeping();
        let upload = if self.request.upload.is_unfinished() || self.request.upload.is_being_sent() {
            self.request.upload
        } else {
            Upload::default()
        };
        let relay = Relay {
            lease: reply.lease,
            visit: self.visit,
            upload,
            recording,
            grpc,
            active: self.active,
        };
        Response::from_parts(head, relay.into_answer(reply.at))
    }

    /// With no fallback to answer: the upstream's own error if there is one, or else the refusal.
    pub(super) fn give_up(
        self,
        route: &Arc<Route>,
        refusal: Refusal,
        failed_reply: Option<Reply>,
    ) -> Response<Answer> {
        match failed_reply {
            Some(reply) => self.pass_on(reply, route, None),
            None if route.spec.class == Class::Auxiliary
                && self.is_preflight(&route.common.cors) =>
            {
                self.grant(refusal.reason, &route.common.cors)
            }
            None => self.refuse(refusal, &route.common.cors),
        }
    }

    /// A route that lists its methods rarely lists OPTIONS, yet its preflights must pass.
    pub(super) fn turn_away(self, refusal: Refusal, snapshot: &Snapshot) -> Response<Answer> {
        let cors = &snapshot.policy.cors;
        let asked =
            cors::preflight(cors, &self.request.head).filter(|_| refusal.reason == Reason::NoRoute);
        match asked.map(|method| self.request.find_route(snapshot, Some(&method))) {
            Some(Ok(_)) => self.grant(refusal.reason, cors),
            _ => self.refuse(refusal, cors),
        }
    }

    pub(super) fn is_preflight(&self, cors: &Cors) -> bool {
        cors::preflight(cors, &self.request.head).is_some()
    }

    /// Lets a browser go on to the real request, whose refusal or fallback it can then read.
    pub(super) fn grant(self, reason: Reason, cors: &Cors) -> Response<Answer> {
        let mut response = Response::new(Answer::empty());
        *response.status_mut() = StatusCode::NO_CONTENT;
        *response.headers_mut() = cors::grant(&self.request.head.headers);
        self.answer(response, reason, None, cors)
    }

    fn refuse(self, refusal: Refusal, cors: &Cors) -> Response<Answer> {
        let response = refusal.answer(self.request.kind);
        self.answer(response, refusal.reason, None, cors)
    }

    /// Sends an answer of the gateway's own.
    pub(super) fn answer(
        mut self,
        response: Response<Answer>,
        reason: Reason,
        fallback: Option<FallbackKind>,
        cors: &Cors,
    ) -> Response<Answer> {
        let (mut head, mut body) = response.into_parts();
        self.label(&mut head.headers, reason, fallback, cors);
        self.skip_body();
        self.answering(&mut head, clock::now());
        if self.request.head.method == Method::HEAD && self.request.head.version == Version::HTTP_2
        {
            body = Answer::empty();
        }
        Response::from_parts(head, body)
    }

    fn label(
        &mut self,
        headers: &mut http::HeaderMap,
        reason: Reason,
        fallback: Option<FallbackKind>,
        cors: &Cors,
    ) {
        answer::label(headers, reason, fallback);
        cors::allow(cors, &self.request.head.headers, headers);
        self.visit.observation.refused(reason);
        if let Some(kind) = fallback {
            self.visit.observation.fallback(kind);
        }
    }

    /// Reads past a modest body that is no longer needed. Its connection may be a load balancer's,
    /// with a payment next in line, and reconnecting after every refusal would add to an overload.
    fn skip_body(&mut self) {
        if self.request.head.version != Version::HTTP_2
            && !self.request.awaits_continue
            && let Some(mut body) = self.request.upload.take_rest(MAX_SKIPPED)
        {
            let client = self.active.client.clone();
            tokio::task::spawn_local(async move {
                while let Some(Ok(_)) = body.frame().await {}
                client.head_finished();
            });
        }
    }

    fn answering(&mut self, head: &mut http::response::Parts, now: Instant) {
        let client = &self.active.client;
        let unread_body = self.request.upload.is_unfinished();
        client.unread_body.set(unread_body);
        // Closing without saying so would lose the client's next request.
        if (unread_body || !client.worker.gateway.is_ready())
            && self.request.head.version != Version::HTTP_2
        {
            head.headers
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.active.answered = true;
        self.visit.observation.answered(head.status, now);
    }
}
