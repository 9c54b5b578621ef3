//! One call to an upstream: choosing servers, sending, and sending again only when that is safe.

mod attempt;
mod wait;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::response::Parts;
use http::uri::PathAndQuery;

use super::call::Accounts;
use super::inbound::Inbound;
use super::refusal::Refusal;
use crate::admission::Outcome;
use crate::admission::overload::CallEnd;
use crate::clock;
use crate::gateway::Route;
use crate::gateway::Target;
use crate::policy::Class;
use crate::policy::Protocol;
use crate::proxy::context::worker::Worker;
use crate::proxy::message::kind::RequestKind;
use crate::reason::Reason;
use crate::server::Server;
use crate::upstream::Lease;
use crate::upstream::Pool;
use crate::upstream::Want;

/// How often a request is sent again after a server provably did not process it.
const MAX_UNPROCESSED: u32 = 8;
/// And after one may have.
const MAX_RETRIES: u32 = 2;

/// Response headers, with the body still to come.
pub(super) struct Reply {
    pub(super) head: Parts,
    pub(super) lease: Lease,
    /// When the headers arrived.
    pub(super) at: Instant,
    /// Whether the headers already show one of the route's failures. The call is then settled.
    pub(super) failed: bool,
    /// The deadline that a gRPC server was given for the whole call.
    pub(super) deadline: Option<Instant>,
}

/// Why an attempt got no usable response.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NoAnswer {
    /// No connection, or the server provably did not process the request.
    Unprocessed,
    /// The connection broke.
    Broken,
    /// The server answered, with something that cannot be passed on.
    Malformed,
    TimedOut,
    /// The client broke off or stalled its upload.
    ClientFailed,
}

/// The call that `accounts` holds.
pub(super) struct Exchange<'a> {
    pub(super) worker: &'a Worker,
    pub(super) route: &'a Route,
    pub(super) target: &'a Target,
    pub(super) request: &'a mut Inbound,
    pub(super) accounts: &'a mut Accounts,
    /// Whether the request may be sent again after it may have been processed.
    pub(super) repeatable: bool,
    /// How long it may wait for response headers.
    pub(super) timeout: Duration,
    /// When that runs out. A slow upload moves it.
    pub(super) deadline: Instant,
}

impl Reply {
    pub(super) fn is_error(&self) -> bool {
        self.failed || self.head.status.is_server_error()
    }
}

impl Exchange<'_> {
    /// Makes attempts until one has a response or no further one is safe.
    pub(super) async fn run(
        mut self,
        path: PathAndQuery,
        mut now: Instant,
    ) -> Result<Reply, Refusal> {
        let want = self.want();
        self.worker.retries.earn(want.class);
        let mut refused = Vec::new();
        let (mut unprocessed, mut retries) = (0, 0);
        let mut miss = NoAnswer::Unprocessed;
        while now < self.due()
            && let Some((server, pooled)) =
                self.pick(want, refused.is_empty(), unprocessed + retries > 0, now)
            && let Some(body) = self.request.upload.attempt_body()
        {
            let lease = match pooled {
                Some(lease) => Some(lease),
                None => Box::pin(self.dial(&server, want, refused.len(), now)).await,
            };
            let Some(lease) = lease else {
                refused.push(server);
                now = clock::now();
                self.move_on(&refused, false, now);
                continue;
            };
            let this_miss = match self.attempt(lease, &server, &path, body, now).await {
                Ok(reply) => return Ok(reply),
                Err(miss) => miss,
            };
            let again = if this_miss == NoAnswer::Unprocessed {
                unprocessed += 1;
                unprocessed <= MAX_UNPROCESSED
            } else {
                (retries, miss) = (retries + 1, this_miss);
                let safe = miss == NoAnswer::Broken && want.repeatable && retries <= MAX_RETRIES;
                safe && self.worker.retries.spend(want.class)
            };
            now = clock::now();
            if !again {
                break;
            }
            // A server closes idle connections as a matter of course, so only a repeat is a failure,
            // or a reason to move a sticky caller.
            if unprocessed + retries > 1 || !self.target.upstream.spec.sticky {
                self.move_on(&refused, retries > 1 && !self.is_foreign(), now);
            }
        }
        Err(self.give_up(miss, now))
    }

    /// The call's server, and an open connection to it if there is one. `missed` says that an
    /// attempt has failed, after which idle connections are suspect.
    fn pick(
        &mut self,
        want: Want,
        none_refused: bool,
        missed: bool,
        now: Instant,
    ) -> Option<(Arc<Server>, Option<Lease>)> {
        let (upstream, user) = (&self.target.upstream, self.request.sign_in.as_ref());
        let slot = &mut self.accounts.call.as_mut()?.slot;
        if let Some(user) = user.filter(|_| none_refused && !missed)
            && let Some((server, lease)) = user.resume(upstream, want, now)
        {
            slot.move_to(server.clone(), now);
            return Some((server, Some(lease)));
        }
        let server = slot.server()?.clone();
        if let Some(user) = user {
            user.reached(upstream, &server);
        }
        let pooled = self.pool().reuse(&server, want, now);
        Some((server, pooled.filter(|lease| !missed || lease.is_http2())))
    }

    fn move_on(&mut self, refused: &[Arc<Server>], failed: bool, now: Instant) {
        if let Some(call) = &mut self.accounts.call {
            call.slot.move_on(refused, failed, now);
        }
    }

    fn pool(&self) -> &Pool {
        let user = self.request.sign_in.as_ref();
        user.map_or(&self.worker.pool, |user| &user.pool)
    }

    fn want(&self) -> Want {
        let protocol = match self.request.kind {
            RequestKind::Plain | RequestKind::Grpc(_) => self.target.upstream.spec.protocol,
            RequestKind::WebSocket => Some(Protocol::Http1),
        };
        Want {
            class: self.route.spec.class,
            protocol,
            grpc: matches!(self.request.kind, RequestKind::Grpc(_)),
            repeatable: self.repeatable,
        }
    }

    /// Any client can ask for a WebSocket, which a server of HTTP/2 alone cannot understand. Such
    /// a miss says nothing about the upstream.
    fn is_foreign(&self) -> bool {
        self.request.kind == RequestKind::WebSocket && self.target.upstream.may_speak_http2()
    }

    /// The route's deadline, or the caller's if that comes first.
    pub(super) fn due(&self) -> Instant {
        match self.request.kind {
            RequestKind::Grpc(Some(callers)) => callers.min(self.deadline),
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
        let soon = self.due().min(now + upstream.spec.connect_timeout.0);
        let until = match want.class {
            // Half its time is kept for another server.
            _ if refused + 1 < upstream.size() => soon.min(now + (self.due() - now) / 2),
            // With none left, a core request has nothing to gain by giving up early.
            Class::Core => self.due(),
            Class::Auxiliary => soon,
        };
        let lease = self.pool().connect(upstream, server, want, until).await;
        if lease.is_none() {
            let observation = &mut self.accounts.observation;
            observation.attempt(
                &upstream.name,
                server.address,
                &mut self.request.head.headers,
                now,
            );
            observation.attempt_ended(Err(Reason::Unreachable), clock::now());
        }
        lease
    }

    /// Settles a call that got no response.
    pub(super) fn give_up(&mut self, miss: NoAnswer, now: Instant) -> Refusal {
        // A caller's own deadline says nothing about the upstream.
        if now >= self.due() && self.due() < self.deadline {
            self.accounts.settle(Outcome::Abandoned, now);
            return Refusal::new(Reason::Timeout);
        }
        let (ending, outcome) = match miss {
            NoAnswer::Unprocessed | NoAnswer::Broken | NoAnswer::Malformed if self.is_foreign() => {
                (CallEnd::NeverSent, Outcome::Abandoned)
            }
            NoAnswer::Unprocessed => (CallEnd::NeverSent, Outcome::Failure),
            NoAnswer::Broken | NoAnswer::Malformed => (CallEnd::Failed, Outcome::Failure),
            NoAnswer::TimedOut => (CallEnd::TimedOut, Outcome::Failure),
            NoAnswer::ClientFailed => (CallEnd::NeverSent, Outcome::Abandoned),
        };
        if let Some(call) = &mut self.accounts.call {
            call.missed(ending, miss.reason().status(), now);
        }
        self.accounts.settle(outcome, now);
        match miss {
            NoAnswer::ClientFailed => {
                Refusal::bad_request("The request was broken off, or its body stalled.")
            }
            _ => Refusal::new(miss.reason()),
        }
    }
}

impl NoAnswer {
    pub(super) fn reason(self) -> Reason {
        match self {
            Self::Unprocessed => Reason::Unreachable,
            Self::Broken | Self::Malformed => Reason::UpstreamError,
            Self::TimedOut => Reason::Timeout,
            Self::ClientFailed => Reason::BadRequest,
        }
    }
}
