//! Carries deferred requests through the same guards and connections as a client's.

use std::net::Ipv4Addr;
use std::rc::Rc;
use std::sync::Arc;

use http::Request;

use super::admit::Applicant;
use super::admit::Notes;
use super::admit::admit;
use super::call::Accounts;
use super::call::Call;
use super::early;
use super::exchange::Exchange;
use super::exchange::NoAnswer;
use super::inbound::Inbound;
use crate::admission::Outcome;
use crate::admission::shapes::Asked;
use crate::budget::Share;
use crate::clock;
use crate::gateway::Route;
use crate::guards::caller::Who;
use crate::guards::shedder;
use crate::policy::Class;
use crate::policy::Priority;
use crate::proxy::context::sign_in;
use crate::proxy::context::worker::Worker;
use crate::proxy::message::added::Added;
use crate::proxy::message::kind::RequestKind;
use crate::server::Server;
use crate::state::Courier;
use crate::state::DeliveryResult;
use crate::state::Hold;
use crate::state::Parcel;
use crate::upstream::Lease;
use crate::upstream::Upload;
use crate::upstream::Want;

pub(crate) struct Deliveries(pub(crate) Rc<Worker>);

/// An admitted call with an open connection, on which nothing has been sent.
pub(crate) struct Connected {
    route: Arc<Route>,
    call: Call,
    notes: Notes,
    server: Arc<Server>,
    lease: Lease,
    _descriptors: Share,
}

impl Deliveries {
    fn route(&self, name: &str) -> Option<Arc<Route>> {
        self.0.gateway.snapshot.load().route(name).cloned()
    }
}

impl Courier for Deliveries {
    type Call = Connected;

    fn is_idempotent(&self, route: &str) -> bool {
        self.route(route)
            .is_some_and(|route| route.spec.idempotent == Some(true))
    }

    async fn connect(&self, route: &str) -> Result<Connected, Hold> {
        let route = self.route(route).ok_or(Hold::NoRoute)?;
        let (now, upstream) = (clock::now(), &route.target.upstream);
        let (lane, breakers) = (&route.target.lane, &route.target.breakers);
        if route.is_off() || lane.is_shedding(now) || breakers.holds_deliveries(now) {
            return Err(Hold::Refused);
        }
        let descriptors = self
            .0
            .gateway
            .sockets
            .for_auxiliary(Priority::Low)
            .ok_or(Hold::Refused)?;
        let mut notes = Notes::new(Class::Auxiliary);
        let applicant = Applicant {
            asked: Asked::UNKNOWN,
            rank: shedder::rank(route.spec.effective_priority()),
            who: Who::GATEWAY,
            pace: &self.0.pace,
        };
        let mut call = admit(&route, &route.target, applicant, &mut notes, now)
            .await
            .or(Err(Hold::Refused))?;
        let want = Want {
            class: Class::Auxiliary,
            protocol: upstream.spec.protocol,
            grpc: false,
            repeatable: false,
        };
        let mut refused = Vec::new();
        while let Some(server) = call.slot.server().cloned() {
            let now = clock::now();
            let lease = match self.0.pool.reuse(&server, want, now) {
                Some(lease) => Some(lease),
                None => {
                    self.0
                        .pool
                        .connect(
                            upstream,
                            &server,
                            want,
                            now + upstream.spec.connect_timeout.0,
                        )
                        .await
                }
            };
            match lease {
                Some(lease) => {
                    return Ok(Connected {
                        route,
                        call,
                        notes,
                        server,
                        lease,
                        _descriptors: descriptors,
                    });
                }
                None => refused.push(server),
            }
            call.slot.move_on(&refused, false, clock::now());
        }
        call.fail(clock::now());
        Err(Hold::Unreachable)
    }

    async fn send(&self, connected: Connected, parcel: Parcel) -> DeliveryResult {
        let Connected {
            route,
            mut call,
            notes,
            server,
            lease,
            _descriptors,
        } = connected;
        let now = clock::now();
        // The time that the queue took to mark the request is not the upstream's.
        call.uploaded(now);
        let mut accounts = Accounts::new(route.meters.observe_delivery(
            &parcel.method,
            parcel.accepted_in.as_deref(),
            now,
        ));
        notes.report(&mut accounts);
        accounts.call = Some(call);
        let (mut head, ()) = Request::new(()).into_parts();
        (head.method, head.headers) = (parcel.method, parcel.headers);
        let mut request = Inbound {
            head,
            added: Added::default(),
            upload: Upload::whole(parcel.body, now),
            awaits_continue: false,
            address: Ipv4Addr::UNSPECIFIED.into(),
            kind: RequestKind::Plain,
            pattern: 0,
            preflight: None,
            is_relayed: false,
            propagates: false,
            descent: None,
            sign_in: None,
        };
        let Some(body) = request.upload.attempt_body() else {
            return DeliveryResult::NeverSent;
        };
        let mut exchange = Exchange {
            worker: &self.0,
            route: &route,
            target: &route.target,
            request: &mut request,
            accounts: &mut accounts,
            repeatable: false,
            timeout: route.spec.timeout.0,
            deadline: now + route.spec.timeout.0,
        };
        match exchange
            .attempt(lease, &server, &parcel.target, body, now)
            .await
        {
            Ok(mut reply) => {
                let (status, patience) = (reply.head.status, route.common.limits.stalled_body.0);
                let has_all = !early::wants_rest(status)
                    || early::send_rest(&mut reply.lease, &request.upload, patience).await;
                let now = clock::now();
                if sign_in::signs_in(&request.head.headers) {
                    reply.lease.retire();
                } else {
                    reply.lease.discard(now);
                }
                accounts.settle(Outcome::Success, now);
                accounts.observation.answered(status, now);
                if has_all {
                    DeliveryResult::Answered(status)
                } else {
                    DeliveryResult::Unknown
                }
            }
            Err(miss) => {
                let now = clock::now();
                let reason = exchange.give_up(miss, now).reason;
                accounts.observation.refused(reason);
                accounts.observation.answered(reason.status(), now);
                if miss == NoAnswer::Unprocessed {
                    DeliveryResult::NeverSent
                } else {
                    DeliveryResult::Unknown
                }
            }
        }
    }
}
