//! One attempt at a call: the request as its server gets it, and what the response means.

use std::time::Instant;

use http::StatusCode;
use http::header::{CONTENT_LENGTH, HOST};
use http::response::Parts;
use http::uri::PathAndQuery;

use super::Exchange;
use super::NoAnswer;
use super::Reply;
use crate::admission::Outcome;
use crate::admission::overload::CallEnd;
use crate::clock;
use crate::proxy::message::grpc;
use crate::proxy::message::headers;
use crate::proxy::message::kind::RequestKind;
use crate::proxy::request::call::Heard;
use crate::proxy::request::edit;
use crate::server::Server;
use crate::upstream::AttemptBody;
use crate::upstream::Lease;
use crate::upstream::Outgoing;
use crate::upstream::SendError;

impl Exchange<'_> {
    /// Sends the request once, on `lease`.
    pub(in crate::proxy::request) async fn attempt(
        &mut self,
        mut lease: Lease,
        server: &Server,
        path: &PathAndQuery,
        body: AttemptBody,
        now: Instant,
    ) -> Result<Reply, NoAnswer> {
        let deadline = self.grpc_deadline();
        let sent = self.send(&mut lease, server, path, body, now);
        let result = match sent {
            Ok(()) => self.response(&mut lease).await,
            Err(error) => Err(self.missed(&error)),
        };
        let now = clock::now();
        self.accounts.maybe_processed |= !matches!(result, Err(NoAnswer::Unprocessed));
        let result = result.and_then(|response| {
            if let Some(report) = response.headers.get(headers::LOAD_REPORT) {
                self.target
                    .lane
                    .load_reported(server.address, report.as_bytes(), now);
            }
            self.accept(response)
        });
        let result = self.unless_expired(result, now);
        let status = result
            .as_ref()
            .map(|head| head.status)
            .map_err(|miss| miss.reason());
        self.accounts.observation.attempt_ended(status, now);
        match result {
            Ok(response) => Ok(self.reply(response, lease, deadline, now)),
            Err(miss) => {
                if matches!(miss, NoAnswer::Unprocessed)
                    || (miss == NoAnswer::TimedOut && now >= self.deadline)
                {
                    lease.retire();
                }
                Err(miss)
            }
        }
    }

    /// What is added to the headers stays there. A later attempt overwrites it, and none of it is
    /// part of a cache key.
    fn send(
        &mut self,
        lease: &mut Lease,
        server: &Server,
        target: &PathAndQuery,
        body: AttemptBody,
        now: Instant,
    ) -> Result<(), SendError> {
        let due = self.grpc_deadline();
        let (head, upstream) = (&mut self.request.head, &self.target.upstream);
        if let Some(due) = due
            && let Some(left) = grpc::timeout_value(due.saturating_duration_since(now))
        {
            head.headers.insert(grpc::TIMEOUT, left);
        }
        let observation = &mut self.accounts.observation;
        observation.attempt(&upstream.name, server.address, &mut head.headers, now);
        observation.attempt_target(server.origin.tls, target);
        let head = &self.request.head;
        let own_host = head
            .headers
            .get(HOST)
            .filter(|_| upstream.spec.host.is_none());
        let request = Outgoing {
            method: &head.method,
            target,
            host: own_host.unwrap_or(&server.host),
            headers: &edit::for_upstream(self.request, self.route, &self.worker.gateway.signer),
            added: &self.request.added.lines(&head.headers),
            tls: server.origin.tls,
            repeatable: self.repeatable,
        };
        lease.send(&request, body)
    }

    /// The deadline that a gRPC server is given for the whole call.
    fn grpc_deadline(&self) -> Option<Instant> {
        let RequestKind::Grpc(callers) = self.request.kind else {
            return None;
        };
        let routes = self.route.spec.timeout.grpc_deadline();
        routes.map(|_| self.due()).or(callers)
    }

    /// A gRPC server gives up at the deadline too, with a code or a reset of its own choosing. If
    /// that beats the gateway's timer, the call has timed out all the same.
    fn unless_expired(
        &self,
        result: Result<Parts, NoAnswer>,
        now: Instant,
    ) -> Result<Parts, NoAnswer> {
        let expired = matches!(self.request.kind, RequestKind::Grpc(_)) && now >= self.due();
        match result {
            Ok(response) if expired && matches!(grpc::status(&response.headers), Some(1..)) => {
                Err(NoAnswer::TimedOut)
            }
            Err(NoAnswer::Broken) if expired => Err(NoAnswer::TimedOut),
            result => result,
        }
    }

    /// Strips the headers that stop here from a response, and rejects one that cannot be passed on.
    fn accept(&self, mut response: Parts) -> Result<Parts, NoAnswer> {
        let hop = headers::strip(&mut response.headers, headers::is_load_report);
        let upgrades = response.status == StatusCode::SWITCHING_PROTOCOLS;
        if hop.unknown_coding
            || (upgrades && !(hop.websocket && self.request.kind == RequestKind::WebSocket))
        {
            return Err(NoAnswer::Malformed);
        }
        // RFC 9110, section 8.6. An HTTP/2 client would wait for that body, and find it missing.
        if response.status == StatusCode::NO_CONTENT {
            response.headers.remove(CONTENT_LENGTH);
        }
        Ok(response)
    }

    fn reply(
        &mut self,
        response: Parts,
        lease: Lease,
        deadline: Option<Instant>,
        now: Instant,
    ) -> Reply {
        let failure = &self.route.spec.failure;
        let mut outcome = failure
            .has_response(response.status, &response.headers)
            .then_some(Outcome::Failure);
        let mut code = None;
        if let RequestKind::Grpc(callers) = self.request.kind {
            code = grpc::status(&response.headers);
            outcome = outcome.or(code.map(|_| grpc::outcome(code, failure, callers, now)));
        }
        let (status, failed) = (response.status, outcome == Some(Outcome::Failure));
        let full = status == StatusCode::SERVICE_UNAVAILABLE || code == Some(grpc::UNAVAILABLE);
        let heard = Heard {
            end: if full {
                CallEnd::Rejected
            } else {
                CallEnd::Answered
            },
            status,
            path_known: Some(!status.is_client_error() && code != Some(grpc::UNIMPLEMENTED)),
        };
        if let Some(call) = &mut self.accounts.call {
            call.heard(heard, now);
        }
        if let Some(outcome) = outcome {
            self.accounts.settle(outcome, now);
        }
        Reply {
            at: now,
            head: response,
            lease,
            failed,
            deadline,
        }
    }
}
