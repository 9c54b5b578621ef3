//! The ways in which a request ends: an upstream's answer, a tunnel, or the gateway's own.

use std::sync::Arc;
use std::time::Instant;

use http::header::CONNECTION;
use http::{HeaderValue, Method, Response, StatusCode, Version};

use super::answer;
use super::answer::Answer;
use super::early;
use super::exchange::Reply;
use super::handling::Handling;
use super::redirect;
use super::refusal::Refusal;
use super::refusal::Unforwarded;
use super::relay::GrpcCall;
use super::relay::Relay;
use crate::admission::Outcome;
use crate::clock;
use crate::fallback::cors;
use crate::gateway::Route;
use crate::gateway::Snapshot;
use crate::policy::Cors;
use crate::proxy::context::port::Tunnel;
use crate::proxy::message::grpc;
use crate::proxy::message::headers;
use crate::proxy::message::kind::RequestKind;
use crate::reason::FallbackKind;
use crate::reason::Reason;
use crate::upstream::Upload;

impl Handling {
    /// Streams an upstream's answer to the client; `instead_of` marks it as a fallback's.
    pub(super) fn pass_on(
        mut self: Box<Self>,
        reply: Reply,
        route: &Arc<Route>,
        instead_of: Option<Reason>,
    ) -> Response<Answer> {
        let mut head = reply.head;
        head.version = Version::HTTP_11;
        // gRPC, which always posts, turns a caller away before any message, and so in the headers.
        if (head.status == StatusCode::UNAUTHORIZED
            || (self.request.head.method == Method::POST
                && grpc::status(&head.headers) == Some(grpc::UNAUTHENTICATED)))
            && let Some(store) = &self.active.client.worker.gateway.snapshot.load().store
        {
            store.reject(&self.request.head.headers);
        }
        let mut recording = None;
        if let Some(cache) = route
            .cache()
            .filter(|_| instead_of.is_none() && self.request.is_cacheable() && !reply.failed)
        {
            recording = cache.record(&self.request.head, self.request.address, &head);
        }
        self.edit_answer(&mut head.headers);
        if let Some(reason) = instead_of {
            self.label(
                &mut head.headers,
                reason,
                Some(FallbackKind::Upstream),
                &route.common.cors,
            );
        }
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            let Some((stream, ahead, socket)) = reply.lease.into_stream() else {
                return self.refuse(Refusal::new(Reason::UpstreamError), &route.common.cors);
            };
            self.answering(&mut head, false, reply.at);
            headers::ask_upgrade(&mut head.headers);
            self.accounts.settle(Outcome::Success, reply.at);
            let shares = [
                Some(socket),
                self.tunnel.take(),
                self.accounts.descriptors.take(),
            ];
            self.active.client.tunnel.set(Some(Box::new(Tunnel {
                stream,
                ahead,
                _shares: shares,
            })));
            return Response::from_parts(head, Answer::empty());
        }
        // A gRPC status ends the call in both directions.
        let sends_rest = self.request.kind == RequestKind::Plain && early::wants_rest(head.status);
        self.answering(&mut head, sends_rest, reply.at);
        let grpc = match self.request.kind {
            RequestKind::Grpc(callers_deadline)
                if head.status == StatusCode::OK && grpc::is_grpc(&head.headers) =>
            {
                Some(GrpcCall {
                    route: route.clone(),
                    callers_deadline,
                    deadline: reply.deadline,
                })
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
            accounts: self.accounts,
            upload,
            sends_rest,
            recording,
            grpc,
            active: self.active,
        };
        Response::from_parts(head, Answer::relayed(relay, reply.at))
    }

    /// With no fallback to answer: the upstream's own error if there is one, or else the refusal.
    pub(super) fn give_up(
        self: Box<Self>,
        route: &Arc<Route>,
        refusal: Refusal,
        failed_reply: Option<Reply>,
    ) -> Response<Answer> {
        match failed_reply {
            Some(reply) => self.pass_on(reply, route, None),
            None if self.is_preflight(&route.common.cors) => {
                self.grant(refusal.reason, &route.common.cors)
            }
            None => self.refuse(refusal, &route.common.cors),
        }
    }

    pub(super) fn answer_unforwarded(
        self: Box<Self>,
        why: Unforwarded,
        snapshot: &Snapshot,
    ) -> Response<Answer> {
        let cors = &snapshot.policy.cors;
        let mut response = match why {
            // A route that lists its methods rarely lists OPTIONS, yet its preflights must pass.
            Unforwarded::Refused(refusal)
                if self.request.preflight.is_some() && self.is_preflight(cors) =>
            {
                return self.grant(refusal.reason, cors);
            }
            Unforwarded::Refused(refusal) => return self.refuse(refusal, cors),
            Unforwarded::Redirect { tls_port } => {
                match redirect::to_https(&self.request.head, tls_port) {
                    Ok(response) => response,
                    Err(refusal) => return self.refuse(refusal, cors),
                }
            }
            Unforwarded::Responder(at) => {
                let fixed = snapshot.responders[at].answer.clone();
                let mut response = Response::new(Answer::whole(fixed.body));
                (*response.status_mut(), *response.headers_mut()) = (fixed.status, fixed.headers);
                response
            }
        };
        self.edit_answer(response.headers_mut());
        cors::allow(cors, &self.request.head.headers, response.headers_mut());
        self.send_own(response)
    }

    pub(super) fn is_preflight(&self, cors: &Cors) -> bool {
        cors::preflight(cors, &self.request.head).is_some()
    }

    /// Lets a browser go on to the real request, whose refusal or fallback it can then read.
    pub(super) fn grant(self: Box<Self>, reason: Reason, cors: &Cors) -> Response<Answer> {
        let mut response = Response::new(Answer::empty());
        *response.status_mut() = StatusCode::NO_CONTENT;
        *response.headers_mut() = cors::grant(&self.request.head.headers);
        self.answer(response, reason, None, cors)
    }

    fn refuse(self: Box<Self>, refusal: Refusal, cors: &Cors) -> Response<Answer> {
        let refusal = self.unless_too_large(refusal);
        let response = refusal.answer(self.request.kind);
        self.answer(response, refusal.reason, None, cors)
    }

    /// An upload that `max_body` has cut is the cause of whatever went wrong after that.
    pub(super) fn unless_too_large(&self, refusal: Refusal) -> Refusal {
        if self.request.upload.is_too_large() {
            Refusal::TOO_LARGE
        } else {
            refusal
        }
    }

    /// Sends a refusal or a fallback.
    pub(super) fn answer(
        mut self: Box<Self>,
        mut response: Response<Answer>,
        reason: Reason,
        fallback: Option<FallbackKind>,
        cors: &Cors,
    ) -> Response<Answer> {
        self.edit_answer(response.headers_mut());
        self.label(response.headers_mut(), reason, fallback, cors);
        self.send_own(response)
    }

    /// Comes after the cache has taken its copy, and before `label`, whose `no-store` must stand.
    fn edit_answer(&self, headers: &mut http::HeaderMap) {
        if let Some(edits) = &self.response_headers {
            edits.apply(headers);
        }
    }

    fn send_own(mut self: Box<Self>, response: Response<Answer>) -> Response<Answer> {
        let (mut head, mut body) = response.into_parts();
        if !self.request.awaits_continue {
            self.active.client.skip_body(&mut self.request.upload);
        }
        let now = clock::now();
        self.answering(&mut head, false, now);
        self.active.end(now);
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
        self.accounts.observation.refused(reason);
        if let Some(kind) = fallback {
            self.accounts.observation.fallback(kind);
        }
    }

    fn answering(&mut self, head: &mut http::response::Parts, reads_on: bool, now: Instant) {
        let client = &self.active.client;
        let unread_body = self.request.upload.is_unfinished();
        client.unread_body.set(unread_body);
        // Closing without saying so would lose the client's next request.
        if ((unread_body && !reads_on) || !client.worker.gateway.is_ready())
            && self.request.head.version != Version::HTTP_2
        {
            head.headers
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.active.answered = true;
        self.accounts.observation.answered(head.status, now);
    }
}
