//! One call to an upstream: choosing servers, sending, and sending again only when that is safe.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use http::uri::PathAndQuery;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use tokio::time::{timeout, timeout_at};

use super::call::Visit;
use super::inbound::{self, Inbound, Kind};
use super::refusal::Refusal;
use super::worker::Worker;
use super::{grpc, headers};
use crate::admission::Outcome;
use crate::clock;
use crate::gateway::{Route, Target};
use crate::guards::shedder::Ending;
use crate::policy::{Class, Protocol};
use crate::reason::Reason;
use crate::upstream::{Busy, Lease, Progress, Replay, SendError, Server, Want};

/// How often a request is sent again after a server provably did not process it.
const MAX_UNPROCESSED: u32 = 8;
/// And after one may have.
const MAX_RETRIES: u32 = 2;
/// How often an unfinished upload is looked at. One that outlasts the first look is slow.
const UPLOAD_TICK: Duration = Duration::from_millis(100);
const LOAD_REPORT: &str = "endpoint-load-metrics";

/// Response headers, with the body still to come.
pub(super) struct Reply {
    pub(super) response: Response<Incoming>,
    pub(super) lease: Lease,
    /// Whether the headers already show one of the route's failures. The call is then settled.
    pub(super) failed: bool,
}

/// Why an attempt got no usable response.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Miss {
    /// No connection, or the server provably did not process the request.
    Unprocessed,
    /// The connection broke, or the response is not acceptable.
    Broken,
    TimedOut,
    /// The client broke off or stalled its upload, or the request cannot be addressed.
    ClientFailed,
}

/// The call that `visit` was admitted for.
pub(super) struct Exchange<'a> {
    pub(super) worker: &'a Worker,
    pub(super) route: &'a Route,
    pub(super) target: &'a Target,
    pub(super) request: &'a Inbound,
    pub(super) visit: &'a mut Visit,
    /// When the route's timeout runs out. A slow upload moves it.
    pub(super) deadline: Instant,
}

impl Exchange<'_> {
    /// Makes attempts until one has a response or no further one is safe.
    pub(super) async fn run(
        mut self,
        path: PathAndQuery,
        mut now: Instant,
    ) -> Result<Reply, Refusal> {
        let (want, upstream) = (self.want(), &self.target.upstream);
        self.worker.retries.earn(want.class);
        let (mut refused, mut failed) = (Vec::new(), None::<Arc<Server>>);
        let (mut unprocessed, mut retries) = (0, 0);
        let mut miss = Miss::Unprocessed;
        while now < self.due()
            && let Some(server) = upstream.pick(&refused, failed.as_deref())
            && let Some(body) = self.request.upload.replay()
        {
            // After a failure, the server's other idle connections are suspect too.
            let pooled = self
                .worker
                .pool
                .reuse(&server, want, now)
                .filter(|lease| failed.is_none() || lease.is_http2());
            let lease = match pooled {
                Some(lease) => Some(lease),
                None => Box::pin(self.dial(&server, want, refused.len(), now)).await,
            };
            let Some(lease) = lease else {
                refused.push(server);
                now = clock::now();
                continue;
            };
            let this_miss = match self.attempt(lease, server, path.clone(), body, now).await {
                Ok(reply) => return Ok(reply),
                Err(miss) => miss,
            };
            let again = match this_miss {
                Miss::Unprocessed => unprocessed < MAX_UNPROCESSED,
                Miss::Broken => {
                    want.repeatable
                        && retries < MAX_RETRIES
                        && self.worker.retries.spend(want.class)
                }
                Miss::TimedOut | Miss::ClientFailed => false,
            };
            if this_miss == Miss::Unprocessed {
                unprocessed += 1;
            } else {
                (retries, miss) = (retries + 1, this_miss);
            }
            now = clock::now();
            if !again {
                break;
            }
            failed = self
                .visit
                .call
                .as_mut()
                .and_then(|call| call.server.take())
                .map(|busy| busy.0.clone());
            // A server closes idle connections as a matter of course, so only a repeat is a failure.
            if let Some(server) = failed.as_ref().filter(|_| retries > 1) {
                upstream.record(server, true);
            }
        }
        Err(self.give_up(miss, now))
    }

    fn want(&self) -> Want {
        let protocol = match self.request.kind {
            Kind::Plain => self.target.upstream.spec.protocol,
            Kind::Grpc(_) => self.target.upstream.spec.protocol.or(Some(Protocol::Http2)),
            Kind::WebSocket => Some(Protocol::Http1),
        };
        Want {
            class: self.route.spec.class,
            protocol,
            repeatable: self.route.spec.may_repeat(&self.request.head.method),
        }
    }

    /// The route's deadline, or the caller's if that comes first.
    fn due(&self) -> Instant {
        match self.request.kind {
            Kind::Grpc(Some(callers)) => callers.min(self.deadline),
            _ => self.deadline,
        }
    }

    async fn dial(
        &mut self,
        server: &Arc<Server>,
        want: Want,
        refused: usize,
        now: Instant,
    ) -> Option<Lease> {
        let upstream = &self.target.upstream;
        // With no other server left, a core request has nothing to gain by giving up early.
        let last_hope = want.class == Class::Core && refused + 1 >= upstream.size();
        let until = if last_hope {
            self.due()
        } else {
            self.due().min(now + upstream.spec.connect_timeout.0)
        };
        let lease = self
            .worker
            .pool
            .connect(upstream, server, want, until)
            .await;
        if lease.is_none() {
            let observation = &mut self.visit.observation;
            observation.attempt(
                &upstream.name,
                server.address,
                &mut self.request.head.headers.clone(),
                now,
            );
            observation.attempt_ended(Err(Reason::Unreachable), clock::now());
        }
        lease
    }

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

    /// Waits for the response headers. While the client is uploading the timeout does not run; it
    /// bounds how long the upstream may leave the upload unread instead.
    async fn response(
        &mut self,
        lease: &mut Lease,
        sent: impl Future<Output = Result<Response<Incoming>, SendError>>,
    ) -> Result<Response<Incoming>, Miss> {
        let upload = &self.request.upload;
        let mut sent = pin!(sent);
        let mut response = poll_fn(|cx| {
            lease.drive(cx, |cx| sent.as_mut().poll(cx)).map_err(|error| {
                tracing::debug!(upstream = &*self.target.upstream.name, cause = ?error.cause, "an attempt failed");
                match upload.progress() {
                    Some(Progress::Broken) => Miss::ClientFailed,
                    _ if error.unprocessed => Miss::Unprocessed,
                    _ => Miss::Broken,
                }
            })
        });
        while upload.is_unfinished() {
            let step = poll_fn(|cx| match std::pin::Pin::new(&mut response).poll(cx) {
                Poll::Pending if upload.poll_finished(cx).is_pending() => Poll::Pending,
                Poll::Pending => Poll::Ready(None),
                Poll::Ready(response) => Poll::Ready(Some(response)),
            });
            match timeout(UPLOAD_TICK, step).await {
                Ok(Some(response)) => return response,
                Ok(None) => {
                    if let Some(call) = &mut self.visit.call {
                        call.uploaded(clock::now());
                    }
                }
                Err(_) => self.slow_upload(clock::now())?,
            }
        }
        timeout_at(self.due().into(), response)
            .await
            .unwrap_or(Err(Miss::TimedOut))
    }

    fn slow_upload(&mut self, now: Instant) -> Result<(), Miss> {
        if let Some(call) = &mut self.visit.call {
            call.uploading(now);
        }
        let timeout = self.route.spec.timeout.0;
        self.deadline = match self.request.upload.progress() {
            Some(Progress::Flowing(since)) => self.deadline.max(since + timeout),
            Some(Progress::Starved(since))
                if now >= since + self.route.common.limits.stalled_body.0 =>
            {
                return Err(Miss::ClientFailed);
            }
            Some(Progress::Broken) => return Err(Miss::ClientFailed),
            Some(Progress::Starved(_) | Progress::Finished(_)) | None => {
                now + timeout + UPLOAD_TICK
            }
        };
        if now >= self.due() {
            Err(Miss::TimedOut)
        } else {
            Ok(())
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

    /// Settles a call that got no response.
    pub(super) fn give_up(&mut self, miss: Miss, now: Instant) -> Refusal {
        // A caller's own deadline says nothing about the upstream.
        if now >= self.due() && self.due() < self.deadline {
            self.visit.settle(Outcome::Abandoned, now);
            return Refusal::new(Reason::Timeout);
        }
        let (ending, outcome) = match miss {
            Miss::Unprocessed => (Ending::NeverSent, Outcome::Failure),
            Miss::Broken => (Ending::Failed, Outcome::Failure),
            Miss::TimedOut => (Ending::TimedOut, Outcome::Failure),
            Miss::ClientFailed => (Ending::NeverSent, Outcome::Abandoned),
        };
        if let Some(call) = &mut self.visit.call {
            call.end(ending, miss.reason().status(), now);
        }
        self.visit.settle(outcome, now);
        match miss {
            Miss::ClientFailed => {
                Refusal::bad_request("The request was broken off, or its body stalled.")
            }
            _ => Refusal::new(miss.reason()),
        }
    }
}

impl Miss {
    fn reason(self) -> Reason {
        match self {
            Self::Unprocessed => Reason::Unreachable,
            Self::Broken => Reason::UpstreamError,
            Self::TimedOut => Reason::Timeout,
            Self::ClientFailed => Reason::BadRequest,
        }
    }
}
