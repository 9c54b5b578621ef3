//! The answer that the gateway gives when nothing else does.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};

use super::answer::Answer;
use crate::proxy::message::grpc;
use crate::proxy::message::kind::RequestKind;
use crate::reason::Reason;

/// Why a request goes to no upstream.
#[derive(Clone, Copy)]
pub(super) enum Unforwarded {
    Refused(Refusal),
    /// It belongs to the route with `respond` at this position.
    Responder(usize),
    /// It came to the port of `redirect_http`.
    Redirect {
        tls_port: u16,
    },
}

impl From<Refusal> for Unforwarded {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Why a request has no answer from its upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Refusal {
    pub(super) reason: Reason,
    /// In place of the reason's usual status and sentence.
    special: Option<(StatusCode, &'static str)>,
    retry_after: Duration,
}

impl Refusal {
    pub(super) const CONNECT: Self = Self::unacceptable(
        StatusCode::METHOD_NOT_ALLOWED,
        "This gateway does not open tunnels for CONNECT.",
    );

    pub(super) const TOO_LARGE: Self = Self::unacceptable(
        StatusCode::PAYLOAD_TOO_LARGE,
        "The request body is too large.",
    );

    pub(super) const fn new(reason: Reason) -> Self {
        Self::after(reason, Duration::ZERO)
    }

    pub(super) const fn after(reason: Reason, retry_after: Duration) -> Self {
        Self {
            reason,
            special: None,
            retry_after,
        }
    }

    pub(super) const fn bad_request(detail: &'static str) -> Self {
        Self::unacceptable(StatusCode::BAD_REQUEST, detail)
    }

    const fn unacceptable(status: StatusCode, detail: &'static str) -> Self {
        Self {
            special: Some((status, detail)),
            ..Self::new(Reason::BadRequest)
        }
    }

    /// A problem document (RFC 9457), or for gRPC a response of trailers only.
    pub(super) fn answer(self, kind: RequestKind) -> Response<Answer> {
        static USUAL: LazyLock<[Bytes; Reason::ALL.len()]> = LazyLock::new(|| {
            Reason::ALL.map(|reason| problem(reason, reason.status(), sentence(reason)))
        });
        let (status, detail) = self
            .special
            .unwrap_or((self.reason.status(), sentence(self.reason)));
        let mut response = Response::new(Answer::empty());
        let headers = response.headers_mut();
        if matches!(
            status,
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS
        ) {
            let seconds =
                self.retry_after.as_secs() + u64::from(self.retry_after.subsec_nanos() > 0);
            headers.insert(
                RETRY_AFTER,
                if seconds > 1 {
                    seconds.into()
                } else {
                    HeaderValue::from_static("1")
                },
            );
        } else if status == StatusCode::METHOD_NOT_ALLOWED {
            headers.insert(
                ALLOW,
                HeaderValue::from_static("GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS"),
            );
        }
        if let RequestKind::Grpc(_) = kind {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
            headers.insert(
                grpc::STATUS,
                HeaderValue::from_static(self.reason.grpc_status()),
            );
            if headers.contains_key(RETRY_AFTER) {
                let wait = Some(self.retry_after)
                    .filter(|wait| !wait.is_zero())
                    .unwrap_or(Duration::from_secs(1));
                headers.insert(
                    grpc::PUSHBACK,
                    u64::try_from(wait.as_millis()).unwrap_or(u64::MAX).into(),
                );
            }
            headers.insert(grpc::MESSAGE, HeaderValue::from_static(detail));
            return response;
        }
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("application/problem+json"),
        );
        *response.status_mut() = status;
        *response.body_mut() = Answer::whole(match self.special {
            Some(_) => problem(self.reason, status, detail),
            None => Bytes::from_static(&USUAL[self.reason as usize]),
        });
        response
    }
}

fn problem(reason: Reason, status: StatusCode, detail: &str) -> Bytes {
    let title = status.canonical_reason();
    let document = serde_json::json!({ "title": title, "status": status.as_u16(), "detail": detail, "reason": reason });
    format!("{document}\n").into()
}

fn sentence(reason: Reason) -> &'static str {
    match reason {
        Reason::Overload | Reason::BulkheadFull => {
            "This service is very busy. Please try again shortly."
        }
        Reason::BreakerOpen => "This feature is having trouble. Please try again shortly.",
        Reason::SwitchedOff => "This feature is switched off for now. Please try again later.",
        Reason::RateLimited => "There have been too many requests. Please slow down.",
        Reason::Unreachable => "The service could not be reached, and the request was not sent.",
        Reason::UpstreamError => "The service failed. The request may have been processed.",
        Reason::Timeout => {
            "The service did not answer in time. The request may have been processed."
        }
        Reason::BadRequest => "The request is malformed.",
        Reason::NoRoute => "Nothing is served at this address.",
    }
}
