//! One attempt at a call: the request as its server gets it, and what the response means.

use std::sync::Arc;
use std::time::Instant;

use http::uri::PathAndQuery;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;

use super::exchange::{Exchange, Miss, Reply};
use super::inbound::{self, Kind};
use super::{grpc, headers};
use crate::admission::Outcome;
use crate::clock;
use crate::guards::shedder::Ending;
use crate::upstream::{Busy, Lease, Replay, Server};

const LOAD_REPORT: &str = "endpoint-load-metrics";

impl Exchange<'_> {
    /// Sends the request once, on `lease`.
    pub(super) async fn attempt(
        &mut self,
        mut lease: Lease,
        server: Arc<Server>,
        path: PathAndQuery,
        body: Replay,
        now: Instant,
    ) -> Result<Reply, Miss> {
        let request = self
            .outbound(&server, lease.is_http2(), path, body, now)
            .or(Err(Miss::ClientFailed))?;
        let address = server.address;
        if let Some(call) = &mut self.visit.call {
            call.server = Some(Busy::new(server));
        }
        let sent = lease.send(request);
        let result = self.response(&mut lease, sent).await;
        let now = clock::now();
        self.visit.maybe_processed |= !matches!(result, Err(Miss::Unprocessed));
        let result = result.and_then(|mut response| {
            if let Some(report) = response.headers_mut().remove(LOAD_REPORT) {
                self.target
                    .lane
                    .load_reported(address, report.as_bytes(), now);
            }
            self.accept(response)
        });
        let result = self.unless_expired(result, now);
        let status = result
            .as_ref()
            .map(Response::status)
            .map_err(|miss| miss.reason());
        self.visit.observation.attempt_ended(status, now);
        match result {
            Ok(response) => Ok(self.reply(response, lease, now)),
            Err(miss) => {
                if matches!(miss, Miss::Unprocessed)
                    || (miss == Miss::TimedOut && now >= self.deadline)
                {
                    lease.retire();
                }
                Err(miss)
            }
        }
    }

    fn outbound(
        &mut self,
        server: &Server,
        http2: bool,
        path: PathAndQuery,
        body: Replay,
        now: Instant,
    ) -> http::Result<Request<Replay>> {
        let mut request = Request::new(body);
        *request.method_mut() = self.request.head.method.clone();
        *request.uri_mut() = path.into();
        *request.headers_mut() = self.request.head.headers.clone();
        inbound::address(&mut request, self.target, server, http2)?;
        match self.request.kind {
            Kind::Plain => {}
            Kind::WebSocket => headers::ask_upgrade(request.headers_mut()),
            Kind::Grpc(callers) => {
                let due = self
                    .route
                    .spec
                    .grpc_deadline()
                    .map(|_| self.due())
                    .or(callers);
                let left =
                    due.and_then(|due| grpc::timeout_value(due.saturating_duration_since(now)));
                if let Some(left) = left {
                    request.headers_mut().insert(grpc::TIMEOUT, left);
                }
            }
        }
        self.visit.observation.attempt(
            &self.target.upstream.name,
            server.address,
            request.headers_mut(),
            now,
        );
        self.visit
            .observation
            .attempt_target(server.origin.tls, request.uri());
        Ok(request)
    }

    /// A gRPC server gives up at the deadline too, with a code or a reset of its own choosing. If
    /// that beats the gateway's timer, the call has timed out all the same.
    fn unless_expired(
        &self,
        result: Result<Response<Incoming>, Miss>,
        now: Instant,
    ) -> Result<Response<Incoming>, Miss> {
        let expired = matches!(self.request.kind, Kind::Grpc(_)) && now >= self.due();
        match result {
            Ok(response) if expired && matches!(grpc::status(response.headers()), Some(1..)) => {
                Err(Miss::TimedOut)
            }
            Err(Miss::Broken) if expired => Err(Miss::TimedOut),
            result => result,
        }
    }

    /// Strips a response's hop-by-hop headers, and rejects one that cannot be passed on.
    fn accept(&self, mut response: Response<Incoming>) -> Result<Response<Incoming>, Miss> {
        let hop = headers::strip(response.headers_mut(), |_| false);
        let upgrades = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if hop.unknown_coding
            || (upgrades && !(hop.websocket && self.request.kind == Kind::WebSocket))
        {
            return Err(Miss::Broken);
        }
        Ok(response)
    }

    fn reply(&mut self, response: Response<Incoming>, lease: Lease, now: Instant) -> Reply {
        let failure = &self.route.spec.failure;
        let mut outcome = failure
            .has_response(response.status(), response.headers())
            .then_some(Outcome::Failure);
        if let Kind::Grpc(callers) = self.request.kind
            && let Some(code) = grpc::status(response.headers())
        {
            outcome = outcome.or(Some(grpc::outcome(Some(code), failure, callers, now)));
        }
        let failed = outcome == Some(Outcome::Failure);
        if let Some(call) = &mut self.visit.call {
            call.end(
                if failed {
                    Ending::Failed
                } else {
                    Ending::Answered
                },
                response.status(),
                now,
            );
        }
        if let Some(outcome) = outcome {
            self.visit.settle(outcome, now);
        }
        Reply {
            response,
            lease,
            failed,
        }
    }
}
