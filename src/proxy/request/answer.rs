//! The body of every response, and the headers of those that the gateway makes itself.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, ETAG, EXPIRES, LAST_MODIFIED};
use http::{HeaderMap, HeaderValue};
use http_body::{Body, Frame, SizeHint};

use super::relay::Broken;
use super::relay::Flow;
use super::relay::Relay;
use crate::proxy::message::headers::FALLBACK;
use crate::proxy::message::headers::REASON;
use crate::reason::FallbackKind;
use crate::reason::Reason;

pub(crate) enum Answer {
    Whole {
        data: Bytes,
        trailers: Option<Box<HeaderMap>>,
    },
    /// An upstream's body, as it arrives.
    Flowing(Rc<Flow>),
}

impl Answer {
    pub(super) fn empty() -> Self {
        Self::whole(Bytes::new())
    }

    pub(super) fn relayed(relay: Relay, now: Instant) -> Self {
        match relay.begin(now) {
            ControlFlow::Break(body) => Self::whole(body),
            ControlFlow::Continue(flow) => Self::Flowing(flow),
        }
    }

    pub(super) fn whole(data: Bytes) -> Self {
        Self::Whole {
            data,
            trailers: None,
        }
    }
}

impl Body for Answer {
    type Data = Bytes;
    type Error = Broken;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        match self.get_mut() {
            Self::Whole { data, .. } if !data.is_empty() => {
                Poll::Ready(Some(Ok(Frame::data(std::mem::take(data)))))
            }
            Self::Whole { trailers, .. } => Poll::Ready(
                trailers
                    .take()
                    .map(|trailers| Ok(Frame::trailers(*trailers))),
            ),
            Self::Flowing(flow) => flow.poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole { data, trailers } => data.is_empty() && trailers.is_none(),
            Self::Flowing(flow) => flow.is_complete(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole { data, .. } => SizeHint::with_exact(data.len() as u64),
            Self::Flowing(flow) => flow.size_hint(),
        }
    }
}

/// Says why the gateway answered, and keeps browsers and CDNs from storing the answer, or
/// revalidating against it, as if it were the real one.
pub(super) fn label(headers: &mut HeaderMap, reason: Reason, fallback: Option<FallbackKind>) {
    if let Some(fallback) = fallback {
        let stores = |name: &str| {
            name.ends_with("-cache-control")
                || matches!(
                    name,
                    "surrogate-control" | "edge-control" | "x-accel-expires"
                )
        };
        let for_caches: Vec<_> = headers
            .keys()
            .filter(|name| stores(name.as_str()))
            .cloned()
            .collect();
        for name in for_caches.into_iter().chain([ETAG, LAST_MODIFIED, EXPIRES]) {
            headers.remove(name);
        }
        headers.insert(FALLBACK, HeaderValue::from_static(fallback.as_str()));
    }
    headers.insert(REASON, HeaderValue::from_static(reason.as_str()));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
}
