//! What is known about one request, and the words that metrics, spans and logs all use for it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::uri::Authority;
use http::{HeaderValue, Method, StatusCode, Uri, Version, header};
use smallvec::SmallVec;

use super::trace::Trace;
use crate::admission::Outcome;
use crate::fields::REQUEST_ID;
use crate::guards::{breakers, shedder::Shed};
use crate::reason::{Doing, FallbackKind, Reason};

/// The most characters of a client's path, host, user agent or request id that are recorded.
const MAX_TEXT: usize = 256;

/// What every request records.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Facts {
    pub(super) reason: Option<Reason>,
    pub(super) would_refuse: Option<Reason>,
    pub(super) fallback: Option<FallbackKind>,
    pub(super) call: Option<Outcome>,
    pub(super) status: Option<StatusCode>,
}

/// What a request came to, as its client saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ClientOutcome {
    Ok,
    Failed,
    Refused,
    Fallback,
    Abandoned,
}

impl ClientOutcome {
    pub(super) const ALL: [Self; 5] = [
        Self::Ok,
        Self::Failed,
        Self::Refused,
        Self::Fallback,
        Self::Abandoned,
    ];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Failed => "failed",
            Self::Refused => "refused",
            Self::Fallback => "fallback",
            Self::Abandoned => "abandoned",
        }
    }
}

/// Whether the reason is an upstream's failure, as opposed to the gateway's refusal.
pub(super) fn is_failure(reason: Reason) -> bool {
    reason.doing() == Doing::Upstream
}

impl Facts {
    /// Why the request did not succeed. A failing answer that is passed on has a reason too.
    pub(super) fn cause(self) -> Option<Reason> {
        let failed = self.call == Some(Outcome::Failure);
        self.reason.or(failed.then_some(Reason::UpstreamError))
    }

    pub(super) fn failed(self) -> bool {
        self.cause().is_some_and(is_failure)
    }

    pub(super) fn refused(self) -> bool {
        self.cause().is_some_and(|reason| !is_failure(reason))
    }

    /// Whether a guard turned it away. A malformed request says nothing about load.
    pub(super) fn shed(self) -> bool {
        self.reason
            .is_some_and(|reason| reason.doing() == Doing::Gateway)
    }

    /// Whether it was let through to its own upstream.
    pub(super) fn admitted(self) -> bool {
        !self.refused() && (self.call.is_some() || self.failed() || self.status.is_some())
    }

    pub(super) fn ending(self) -> ClientOutcome {
        if self.fallback.is_some() {
            ClientOutcome::Fallback
        } else if self.failed() {
            ClientOutcome::Failed
        } else if self.refused() {
            ClientOutcome::Refused
        } else if self.status.is_none() {
            ClientOutcome::Abandoned
        } else {
            ClientOutcome::Ok
        }
    }

    pub(super) fn decision(self) -> &'static str {
        if self.refused() {
            "refused"
        } else if self.would_refuse.is_some() {
            "would-refuse"
        } else {
            "admitted"
        }
    }
}

/// What a request also records when it may become a span or a line of the access log.
pub(super) struct Detail {
    pub(super) method: Method,
    /// A deferred delivery has no client.
    pub(super) client: Option<RequestDetails>,
    pub(super) trace: Option<Trace>,
    pub(super) queued: Duration,
    pub(super) breaker: Option<breakers::BreakerState>,
    pub(super) endpoint: Option<Arc<str>>,
    pub(super) shed: Option<Shed>,
    pub(super) attempts: SmallVec<[Attempt; 1]>,
}

impl Detail {
    pub(super) fn new(
        method: &Method,
        client: Option<RequestDetails>,
        trace: Option<Trace>,
    ) -> Box<Self> {
        Box::new(Self {
            method: method.clone(),
            client,
            trace,
            queued: Duration::ZERO,
            breaker: None,
            endpoint: None,
            shed: None,
            attempts: SmallVec::new(),
        })
    }
}

/// One try at an upstream.
pub(super) struct Attempt {
    pub(super) span: u64,
    pub(super) upstream: Arc<str>,
    pub(super) server: SocketAddr,
    /// Whether it used TLS, and the target as sent.
    pub(super) target: Option<(bool, Uri)>,
    pub(super) started: Instant,
    pub(super) ended: Option<(Result<StatusCode, Reason>, Instant)>,
}

/// The parts of a client's request that may be recorded. They share the request's bytes, and are
/// turned into text only if they are needed.
pub(super) struct RequestDetails {
    pub(super) address: IpAddr,
    pub(super) tls: bool,
    version: Version,
    uri: Uri,
    host: Option<HeaderValue>,
    agent: Option<HeaderValue>,
    pub(super) id: Option<HeaderValue>,
}

impl RequestDetails {
    pub(super) fn new(head: &http::request::Parts, address: IpAddr, tls: bool) -> Self {
        Self {
            address,
            tls,
            version: head.version,
            uri: head.uri.clone(),
            host: head.headers.get(header::HOST).cloned(),
            agent: head.headers.get(header::USER_AGENT).cloned(),
            id: head.headers.get(REQUEST_ID).cloned(),
        }
    }

    pub(super) fn path(&self) -> String {
        recorded_path(&self.uri)
    }

    /// The host and port that it asked for, without any user name or password.
    pub(super) fn host(&self) -> Option<(String, Option<u16>)> {
        let from_header = || Authority::try_from(self.host.as_ref()?.as_bytes()).ok();
        let authority = self.uri.authority().cloned().or_else(from_header)?;
        Some((clipped(authority.host()), authority.port_u16()))
    }

    pub(super) fn agent(&self) -> Option<String> {
        self.agent.as_ref().map(recorded_value)
    }

    pub(super) fn request_id(&self) -> Option<String> {
        self.id.as_ref().map(recorded_value)
    }

    pub(super) fn version(&self) -> &'static str {
        match self.version {
            Version::HTTP_10 => "1.0",
            Version::HTTP_2 => "2",
            _ => "1.1",
        }
    }
}

/// The path without its query, and without `;parameters`, where servlets put session ids.
pub(super) fn recorded_path(uri: &Uri) -> String {
    let mut in_parameters = false;
    let kept = uri.path().chars().filter(|&c| {
        in_parameters = c == ';' || in_parameters && c != '/';
        !in_parameters
    });
    kept.take(MAX_TEXT).collect()
}

fn recorded_value(value: &HeaderValue) -> String {
    clipped(&String::from_utf8_lossy(value.as_bytes()))
}

fn clipped(text: &str) -> String {
    text.chars().take(MAX_TEXT).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(target: &str, host: &str) -> RequestDetails {
        let request = http::Request::get(target).header("host", host).body(());
        RequestDetails::new(
            &request.unwrap().into_parts().0,
            [127, 0, 0, 1].into(),
            false,
        )
    }

    #[test]
    fn secrets_in_a_target_are_not_recorded() {
        let client = client("/cart;jsessionid=S/items;v=2?card=4111", "me:pw@shop:81");
        assert_eq!(client.path(), "/cart/items");
        assert_eq!(client.host(), Some(("shop".into(), Some(81))));
    }

    #[test]
    fn a_long_path_is_clipped() {
        let client = client(&"/é".repeat(2000), "shop");
        assert_eq!(client.path().chars().count(), MAX_TEXT);
    }

    #[test]
    fn a_fallback_hides_neither_a_refusal_nor_a_failure() {
        let masked = |reason| Facts {
            reason: Some(reason),
            fallback: Some(FallbackKind::Static),
            status: Some(StatusCode::OK),
            ..Facts::default()
        };
        let (shed, failed) = (masked(Reason::Overload), masked(Reason::Timeout));
        assert_eq!(
            [shed.ending(), failed.ending()],
            [ClientOutcome::Fallback; 2]
        );
        assert!(shed.shed() && !shed.admitted() && !shed.failed());
        assert!(failed.failed() && failed.admitted() && !failed.shed());
    }
}
