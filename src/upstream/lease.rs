//! One request's use of a connection, whichever protocol that speaks.

use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use http::response::Parts;
use http_body::{Frame, SizeHint};

use super::connections::Connections;
use super::http1::Link;
use super::outgoing::{AnyError, Outgoing, SendError};
use super::{AttemptBody, Upload, http2};
use crate::budget::Share;
use crate::transport::Stream;

/// A connection, in use for one request and its response. Dropping it cancels the request.
pub struct Lease(pub(super) Leased);

pub(super) enum Leased {
    Http1(Box<Link>, Rc<Connections>),
    Http2(Box<http2::Http2Call>),
}

impl Lease {
    /// Whether the connection speaks HTTP/2.
    pub fn is_http2(&self) -> bool {
        matches!(self.0, Leased::Http2(_))
    }

    /// Starts the request. It goes on as the response is polled.
    pub fn send(&mut self, request: &Outgoing, body: AttemptBody) -> Result<(), SendError> {
        match &mut self.0 {
            Leased::Http1(link, _) => link.send(request, body),
            Leased::Http2(exchange) => exchange.send(request, body).map_err(SendError::unprocessed),
        }
    }

    /// The head of the response.
    pub fn poll_response(&mut self, cx: &mut Context) -> Poll<Result<Parts, SendError>> {
        match &mut self.0 {
            Leased::Http1(link, _) => link.poll_response(cx),
            Leased::Http2(exchange) => exchange.poll_response(cx),
        }
    }

    /// The next piece of the response's body.
    pub fn poll_frame(&mut self, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, AnyError>>> {
        match &mut self.0 {
            Leased::Http1(link, _) => link.poll_frame(cx).map_err(Into::into),
            Leased::Http2(exchange) => exchange.poll_frame(cx).map_err(Into::into),
        }
    }

    /// Whether some of the request, whose body is `upload`, has yet to be sent.
    pub fn is_sending(&self, upload: &Upload) -> bool {
        match &self.0 {
            Leased::Http1(link, _) => link.is_sending(),
            Leased::Http2(_) => upload.is_being_sent(),
        }
    }

    /// Ready once the request has been sent, or either side has broken it off.
    pub fn poll_sent(&mut self, upload: &Upload, cx: &mut Context) -> Poll<()> {
        match &mut self.0 {
            Leased::Http1(link, _) => link.poll_sent(cx),
            Leased::Http2(_) => upload.poll_sent(cx),
        }
    }

    /// Makes the next read a small one, to save memory.
    pub fn read_little(&mut self) {
        if let Leased::Http1(link, _) = &mut self.0 {
            link.shrink();
        }
    }

    /// The whole body, if it is empty or is known to have arrived already.
    pub fn take_whole(&mut self) -> Option<Bytes> {
        let arrived = match &mut self.0 {
            Leased::Http1(link, _) => link.take_whole(),
            Leased::Http2(_) => None,
        };
        arrived.or_else(|| self.is_end_stream().then(Bytes::new))
    }

    /// Whether the body is known to have ended.
    pub fn is_end_stream(&self) -> bool {
        match &self.0 {
            Leased::Http1(link, _) => link.is_end_stream(),
            Leased::Http2(exchange) => exchange.body().is_none_or(http_body::Body::is_end_stream),
        }
    }

    /// How much of the body is left.
    pub fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Leased::Http1(link, _) => link.size_hint(),
            Leased::Http2(exchange) => exchange
                .body()
                .map(http_body::Body::size_hint)
                .unwrap_or_default(),
        }
    }

    /// Hands the connection back, if the exchange on it is complete and it is not due to retire.
    pub fn release(self, now: Instant) {
        if let Leased::Http1(mut link, connections) = self.0
            && link.recycle(now)
        {
            connections.put_back(link, now);
        }
    }

    /// Drops an answer that nobody will read, keeping the connection if all of it has arrived.
    pub fn discard(mut self, now: Instant) {
        let mut cx = Context::from_waker(Waker::noop());
        for _ in 0..4 {
            if !matches!(self.poll_frame(&mut cx), Poll::Ready(Some(Ok(_)))) {
                break;
            }
        }
        self.release(now);
    }

    /// Keeps later requests off a connection that may be dead or closing.
    pub fn retire(self) {
        if let Leased::Http2(exchange) = self.0 {
            exchange.slot.retire();
        }
    }

    /// The stream behind a 101, with what has been read of it and its descriptor.
    pub fn into_stream(self) -> Option<(Stream, Bytes, Share)> {
        match self.0 {
            Leased::Http1(link, _) => Some(link.into_stream()),
            Leased::Http2(_) => None,
        }
    }
}
