//! A request's body as it comes from its client, over either protocol.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

#[derive(Debug, thiserror::Error)]
#[error("the request body was broken off")]
pub struct BrokenOff;

/// What a client has yet to send of a body.
pub struct Arriving(ArrivingOver);

enum ArrivingOver {
    Http1(Incoming),
    /// With what is left of its stated length, to which h2 holds the client.
    Http2(RecvStream, Option<u64>),
}

impl From<Incoming> for Arriving {
    fn from(body: Incoming) -> Self {
        Self(ArrivingOver::Http1(body))
    }
}

impl Arriving {
    /// The body of an HTTP/2 request with `headers`.
    pub fn of_stream(stream: RecvStream, headers: &HeaderMap) -> Self {
        let length = (headers.get(CONTENT_LENGTH)).and_then(|it| it.to_str().ok()?.parse().ok());
        Self(ArrivingOver::Http2(stream, length))
    }
}

impl Body for Arriving {
    type Data = Bytes;
    type Error = BrokenOff;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BrokenOff>>> {
        let (stream, left) = match &mut self.get_mut().0 {
            ArrivingOver::Http1(body) => {
                return Pin::new(body).poll_frame(cx).map_err(|_| BrokenOff);
            }
            ArrivingOver::Http2(stream, left) => (stream, left),
        };
        let frame = match ready!(stream.poll_data(cx)) {
            Some(data) => Some(data.map(|data| {
                // This fails only once the stream has closed, when no more is to come.
                let _ = stream.flow_control().release_capacity(data.len());
                *left = left.map(|left| left.saturating_sub(data.len() as u64));
                Frame::data(data)
            })),
            None => {
                (ready!(stream.poll_trailers(cx)).transpose()).map(|it| it.map(Frame::trailers))
            }
        };
        Poll::Ready(frame).map_err(|_| BrokenOff)
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            ArrivingOver::Http1(body) => body.is_end_stream(),
            ArrivingOver::Http2(stream, _) => stream.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            ArrivingOver::Http1(body) => body.size_hint(),
            ArrivingOver::Http2(_, left) => left.map_or_else(SizeHint::new, SizeHint::with_exact),
        }
    }
}
