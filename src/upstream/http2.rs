//! One call on an HTTP/2 connection.

use std::error::Error;
use std::pin::Pin;
use std::rc::Weak;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use http::header::HOST;
use http::response::Parts;
use http::uri::Scheme;
use http::{Request, Response, Uri};
use http_body::{Body, Frame};
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;

use super::channel::ChannelSlot;
use super::{AttemptBody, Outgoing, SendError};
use crate::clock;
use crate::fields::map_entry;

/// Dropping it before the response has ended cancels the call.
pub(super) struct Http2Call {
    pub(super) slot: ChannelSlot,
    stage: StreamStage,
    /// Alive while the request's body is being sent.
    upload: Weak<()>,
    /// Whether the server has broken off its answer.
    is_broken: bool,
}

enum StreamStage {
    /// Before the request, and after it has failed.
    NoStream,
    Sent(LocalBoxFuture<'static, Result<Response<Incoming>, SendError>>),
    Answered(Incoming),
}

impl Http2Call {
    pub(super) fn on(slot: ChannelSlot) -> Self {
        Self {
            slot,
            stage: StreamStage::NoStream,
            upload: Weak::new(),
            is_broken: false,
        }
    }

    pub(super) fn send(&mut self, head: &Outgoing, mut body: AttemptBody) -> http::Result<()> {
        self.upload = body.watch();
        let uri = Uri::builder().scheme(if head.tls {
            Scheme::HTTPS
        } else {
            Scheme::HTTP
        });
        let mut request = Request::new(body);
        *request.uri_mut() = uri
            .authority(head.host.as_bytes())
            .path_and_query(head.target.clone())
            .build()?;
        *request.method_mut() = head.method.clone();
        *request.headers_mut() = head.headers.clone();
        request.headers_mut().remove(HOST);
        (request.headers_mut()).extend(head.added.iter().copied().filter_map(map_entry));
        let translate = |mut error: TrySendError<_>| {
            if error.take_message().is_some() || was_refused(error.error()) {
                SendError::unprocessed(error.into_error())
            } else if was_malformed(error.error()) {
                SendError::Malformed(error.into_error().into())
            } else {
                SendError::Broken(error.into_error().into())
            }
        };
        let response = self.slot.sender().try_send_request(request);
        self.stage = StreamStage::Sent(Box::pin(async move { response.await.map_err(translate) }));
        Ok(())
    }

    pub(super) fn poll_response(&mut self, cx: &mut Context) -> Poll<Result<Parts, SendError>> {
        let StreamStage::Sent(response) = &mut self.stage else {
            return Poll::Ready(Err(SendError::unprocessed(
                "no request is waiting for a response",
            )));
        };
        let response = ready!(response.poll_unpin(cx));
        self.slot.stop_waiting();
        self.stage = StreamStage::NoStream;
        let (head, body) = response?.into_parts();
        self.stage = StreamStage::Answered(body);
        Poll::Ready(Ok(head))
    }

    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match &mut self.stage {
            StreamStage::Answered(body) => {
                let frame = ready!(Pin::new(body).poll_frame(cx));
                self.is_broken |= matches!(frame, Some(Err(_)));
                Poll::Ready(frame)
            }
            StreamStage::NoStream | StreamStage::Sent(_) => Poll::Ready(None),
        }
    }

    pub(super) fn body(&self) -> Option<&Incoming> {
        match &self.stage {
            StreamStage::Answered(body) => Some(body),
            StreamStage::NoStream | StreamStage::Sent(_) => None,
        }
    }
}

impl Drop for Http2Call {
    fn drop(&mut self) {
        match std::mem::replace(&mut self.stage, StreamStage::NoStream) {
            StreamStage::NoStream => {}
            StreamStage::Answered(body)
                if self.is_broken
                    || body.is_end_stream()
                    || body.size_hint().exact() == Some(0) => {}
            // An upload must stop at once, or a request that was given up could still be completed.
            _ if self.upload.strong_count() > 0 => self.slot.cancel(None, clock::now()),
            stream => self.slot.cancel(Some(Box::new(stream)), clock::now()),
        }
    }
}

/// Whether the server said that it did not process the request (RFC 9113, section 8.7). h2 gives a
/// stream the server's GOAWAY as its error only if the stream lies above the GOAWAY's id.
fn was_refused(error: &hyper::Error) -> bool {
    h2_cause(error).is_some_and(|cause| {
        cause.is_remote()
            && (cause.is_go_away() || cause.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}

/// Whether h2 itself reset the stream, over what the server sent on it.
fn was_malformed(error: &hyper::Error) -> bool {
    h2_cause(error).is_some_and(|cause| cause.is_library() && cause.is_reset())
}

fn h2_cause(error: &hyper::Error) -> Option<&h2::Error> {
    error.source()?.downcast_ref()
}
