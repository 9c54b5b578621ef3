//! A client's request, checked and cleaned once, in the form that upstreams and fallbacks get.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{COOKIE, EXPECT, HOST, TE};
use http::request::Parts;
use http::uri::{Authority, PathAndQuery};
use http::{HeaderMap, HeaderValue, Method, Request, Version};
use http_body::Body;

use super::refusal::Refusal;
use super::refusal::Unforwarded;
use crate::admission::overload::Rank;
use crate::admission::shapes::Asked;
use crate::clock;
use crate::gateway::Route;
use crate::gateway::Snapshot;
use crate::gateway::Target;
use crate::guards::caller::Who;
use crate::guards::caller::is_private;
use crate::guards::priority::Descent;
use crate::guards::priority::Signer;
use crate::guards::shedder;
use crate::policy::Class;
use crate::policy::Network;
use crate::proxy::context::client::Client;
use crate::proxy::context::sign_in::{SignIn, signs_in};
use crate::proxy::message::added::Added;
use crate::proxy::message::forwarded;
use crate::proxy::message::grpc;
use crate::proxy::message::headers;
use crate::proxy::message::kind::RequestKind;
use crate::reason::Reason;
use crate::routing;
use crate::routing::DotSegment;
use crate::upstream::{Arriving, Upload};

pub(super) struct Inbound {
    /// Without hop-by-hop headers, and with `Host`.
    pub(super) head: Parts,
    /// The `X-Forwarded-*` and `X-Request-Id` that `head` lacks, until [`Self::complete_head`].
    pub(super) added: Added,
    pub(super) upload: Upload,
    /// Whether the client may be holding its body back until it is asked for.
    pub(super) awaits_continue: bool,
    /// The nearest address that is not a trusted proxy.
    pub(super) address: IpAddr,
    pub(super) kind: RequestKind,
    /// The position in `match.path` of the pattern that it matched.
    pub(super) pattern: usize,
    /// For a preflight, the class of the request that it asks about.
    pub(super) preflight: Option<Class>,
    /// Whether `address` is an unlisted proxy's, behind which anyone may be.
    pub(super) is_relayed: bool,
    /// Whether priority follows it.
    pub(super) propagates: bool,
    /// Where its chain of calls began, if it brought an entry that holds.
    pub(super) descent: Option<Descent>,
    /// The upstream connections that are its user's alone.
    pub(super) sign_in: Option<Rc<SignIn>>,
}

/// A route, and the position in `match.path` of the pattern that matched.
pub(super) type MatchedRoute<'a> = (&'a Arc<Route>, usize);

impl Inbound {
    /// The request, and why it must be refused if it must.
    pub(super) fn read(
        request: Request<Arriving>,
        client: &Client,
        trusted: &[Network],
        now: Instant,
    ) -> (Self, Result<(), Refusal>) {
        let (mut head, body) = request.into_parts();
        let host = unify_host(&mut head);
        let believed = client.peer().is_trusted(trusted);
        let awaits_continue = !body.is_end_stream() && head.headers.contains_key(EXPECT);
        let mut is_relayed = false;
        // hyper answers `Expect` itself, when the body is first asked for.
        let hop = headers::strip(&mut head.headers, |name| {
            let is_hearsay = !believed && forwarded::is_claim(name);
            is_relayed |= is_hearsay && forwarded::names_a_client(name);
            is_hearsay || name == "expect" || headers::reads_as(name, "corelane-")
        });
        let (peer, sightings) = (client.peer().address, &client.worker.sightings);
        let unlisted = is_relayed && is_private(peer);
        sightings.set(sightings.get().with(unlisted.then_some(peer)));
        let mut added = Added::default();
        let address = forwarded::extend(
            &mut head.headers,
            client.peer(),
            client.tls().is_some(),
            trusted,
            &mut added,
        );
        added.identify(&mut head.headers);
        if hop.trailers {
            head.headers
                .insert(TE, HeaderValue::from_static("trailers"));
        }
        if head.version == Version::HTTP_2 {
            join_cookies(&mut head.headers);
        }
        let kind = if hop.websocket
            && head.method == Method::GET
            && head.version == Version::HTTP_11
            && body.is_end_stream()
        {
            headers::ask_upgrade(&mut head.headers);
            RequestKind::WebSocket
        } else if head.method == Method::POST && grpc::is_grpc(&head.headers) {
            RequestKind::Grpc(
                grpc::timeout(&head.headers).and_then(|timeout| now.checked_add(timeout)),
            )
        } else {
            RequestKind::Plain
        };
        let verdict = match host {
            _ if head.method == Method::CONNECT => Err(Refusal::CONNECT),
            _ if hop.unknown_coding => Err(Refusal::bad_request(
                "The only transfer coding accepted is chunked.",
            )),
            _ if !head.uri.path().starts_with('/') => {
                Err(Refusal::bad_request("The request target must be a path."))
            }
            host => host,
        };
        let upload = Upload::new(body, clean_trailers, now);
        let sockets = &client.worker.gateway.sockets;
        let sign_in =
            (client.sign_ins).find(signs_in(&head.headers), head.version, address, sockets);
        (
            Self {
                head,
                added,
                upload,
                awaits_continue,
                address,
                kind,
                pattern: 0,
                preflight: None,
                is_relayed: unlisted,
                propagates: false,
                descent: None,
                sign_in,
            },
            verdict,
        )
    }

    /// Puts the added headers into `head`, for a step that reads or edits them.
    pub(super) fn complete_head(&mut self) {
        self.added.put_into(&mut self.head.headers);
    }

    /// The route that it would have with `method` and `headers`.
    pub(super) fn find_route<'a>(
        &self,
        snapshot: &'a Snapshot,
        method: &Method,
        headers: &HeaderMap,
    ) -> Result<MatchedRoute<'a>, Unforwarded> {
        let target = self
            .head
            .uri
            .path_and_query()
            .map_or("/", PathAndQuery::as_str);
        let host = || headers.get(HOST).and_then(|host| host.to_str().ok());
        let host = snapshot
            .router
            .has_hosts()
            .then(host)
            .flatten()
            .unwrap_or_default();
        match snapshot.router.find(method, host, target, headers) {
            Ok(Some(found)) => match found.route.checked_sub(snapshot.routes.len()) {
                None => Ok((&snapshot.routes[found.route], found.pattern)),
                Some(responder) => Err(Unforwarded::Responder(responder)),
            },
            Ok(None) => Err(Refusal::new(Reason::NoRoute).into()),
            Err(DotSegment) => Err(Refusal::bad_request("The path holds a dot segment.").into()),
        }
    }

    /// What tells its endpoint.
    pub(super) fn asked(&self) -> Asked<'_> {
        Asked {
            method: &self.head.method,
            path: self.head.uri.path(),
            grpc: matches!(self.kind, RequestKind::Grpc(_)),
        }
    }

    /// Its class on `route`.
    pub(super) fn class(&self, route: &Route) -> Class {
        let asks_for_core = self.preflight.filter(|asked| *asked == Class::Core);
        asks_for_core.unwrap_or(route.spec.class)
    }

    /// Its place in the order on `route`: its own, or that of the request which it is made for.
    pub(super) fn rank(&self, route: &Route) -> Rank {
        let own = self.own_rank(route);
        self.descent.map_or(own, |descent| own.max(descent.rank))
    }

    fn own_rank(&self, route: &Route) -> Rank {
        let priority = route.spec.effective_priority();
        shedder::rank(priority.filter(|_| self.class(route) == Class::Auxiliary))
    }

    /// Takes the entry out of its baggage, so that it is never cached or deferred. Baggage reaches
    /// third parties, so only an insider's is believed.
    pub(super) fn inherit(&mut self, signer: &Signer, trusted: &[Network]) {
        let insider = is_private(self.address) || Network::any_holds(trusted, self.address);
        let brought = signer.take(&mut self.head.headers, clock::wall());
        (self.descent, self.propagates) = (brought.filter(|_| insider && !self.is_relayed), true);
    }

    /// What the upstream of an attempt that starts now is told, if priority follows the request.
    pub(super) fn onward(&self, route: &Route) -> Option<Descent> {
        self.propagates.then(|| {
            let life = self.timeout(route, clock::now());
            let own = Descent::new(self.own_rank(route), life, clock::wall());
            self.descent.filter(|it| it.rank > own.rank).unwrap_or(own)
        })
    }

    /// Who it is from. A service calls for many from one address, so each chain of calls is a
    /// caller, unless a key names one or the upstream is `sticky`.
    pub(super) fn who(&self, route: &Route, sticky: bool) -> Who {
        let who = Who::of(&route.caller, &self.head, self.address);
        match self.descent {
            Some(descent) if who.address.is_none() && !sticky => Who {
                caller: descent.chain(),
                ..who
            },
            _ => who,
        }
    }

    /// How long it may wait for response headers on `route`.
    pub(super) fn timeout(&self, route: &Route, now: Instant) -> Duration {
        let (timeout, most) = (route.spec.timeout, route.common.limits.stalled_body.0);
        match self.kind {
            RequestKind::Grpc(Some(due)) => {
                timeout.for_caller(due.saturating_duration_since(now), most)
            }
            _ => timeout.0,
        }
    }

    /// No cache key covers what a body says, or who has signed in to a connection.
    pub(super) fn is_cacheable(&self) -> bool {
        self.head.method == Method::GET
            && self.kind == RequestKind::Plain
            && self.upload.progress().is_none()
            && self.sign_in.is_none()
    }

    /// The path and query that `target` is to get.
    pub(super) fn target(&self, route: &Route, target: &Target) -> Result<PathAndQuery, Refusal> {
        let pattern = &route.spec.matches.path[self.pattern];
        let own = self.head.uri.path_and_query();
        own.and_then(|own| {
            routing::forwarded(&route.spec, target.template.as_ref(), pattern, own).ok()
        })
        // `http://host?a=1` has a query and no path.
        .and_then(|target| match target.as_str() {
            query if query.starts_with('?') => format!("/{query}").try_into().ok(),
            _ => Some(target),
        })
        .ok_or(Refusal::bad_request(
            "The rewritten path would be too long, or hold a dot segment.",
        ))
    }
}

/// Some servers merge trailers into the headers. No proxy makes its claims there.
fn clean_trailers(trailers: &mut HeaderMap) {
    headers::strip(trailers, |name| {
        headers::reads_as(name, "corelane-") || forwarded::is_claim(name)
    });
}

/// Leaves one valid `Host`, or for HTTP/1.0 perhaps none. hyper lets a missing or repeated one through.
fn unify_host(head: &mut Parts) -> Result<(), Refusal> {
    const UNCLEAR: Refusal = Refusal::bad_request("The request must name exactly one valid host.");
    let mut lines = head.headers.get_all(HOST).iter().map(HeaderValue::as_bytes);
    let authority = head.uri.authority().map(|it| it.as_str().as_bytes());
    match (authority, lines.next(), lines.next()) {
        (None, None, _) if head.version == Version::HTTP_10 => Ok(()),
        (None, Some(line), None) if is_host(line) => Ok(()),
        (Some(authority), Some(line), _)
            if head.version == Version::HTTP_2 && !line.eq_ignore_ascii_case(authority) =>
        {
            Err(UNCLEAR)
        }
        // RFC 9112, section 3.2.2: the host in the target outranks the header.
        (Some(authority), _, None) if is_host(authority) => {
            let host = HeaderValue::from_bytes(authority).or(Err(UNCLEAR))?;
            head.headers.insert(HOST, host);
            Ok(())
        }
        _ => Err(UNCLEAR),
    }
}

fn is_host(host: &[u8]) -> bool {
    // A plain name needs no parsing, with or without a port.
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_');
    let mut halves = host.splitn(2, |&byte| byte == b':');
    let usual = halves
        .next()
        .is_some_and(|name| !name.is_empty() && name.iter().all(plain))
        && halves.flatten().all(u8::is_ascii_digit);
    usual || (host.starts_with(b"[") && !host.contains(&b'@') && Authority::try_from(host).is_ok())
}

/// HTTP/2 may split `Cookie` into a field for each pair; HTTP/1.1 allows one line.
fn join_cookies(headers: &mut HeaderMap) {
    if headers.get_all(COOKIE).iter().nth(1).is_some() {
        let pairs: Vec<_> = headers
            .get_all(COOKIE)
            .iter()
            .map(HeaderValue::as_bytes)
            .collect();
        if let Ok(line) = HeaderValue::from_bytes(&pairs.join(&b"; "[..])) {
            headers.insert(COOKIE, line);
        }
    }
}
