//! An HTTP/2 connection to a server, shared by the requests of one class on one worker.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::io;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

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
use hyper::client::conn::http2::{Builder, Connection, SendRequest};
use hyper_util::rt::{TokioIo, TokioTimer};

use super::{Outgoing, Replay, SendError};
use crate::budget::Share;
use crate::local::Local;
use crate::sockets::Stream;

/// What one slow reader can make the gateway buffer.
const STREAM_WINDOW: u32 = 256 << 10;
/// The protocol's largest, so that slow readers cannot hold up the other streams.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
/// Beyond this many streams, or the server's own limit, another connection is opened.
const MAX_STREAMS: usize = 256;
/// gRPC servers hang up on a client that pings more often than every five minutes.
const PING_INTERVAL: Duration = Duration::from_secs(310);

pub(super) struct Channel {
    sender: SendRequest<Replay>,
    /// Owned by the task that drives it. Only it knows the server's limit on streams.
    connection: Weak<RefCell<Connection<TokioIo<Stream>, Replay, Local>>>,
    /// Set when it must take no new request.
    pub(super) retired: Cell<bool>,
    /// Sweeps since it was last used.
    pub(super) idle_sweeps: Cell<u32>,
}

impl Channel {
    /// Returns once the server's settings have arrived. Until then it is unknown how many streams
    /// the server takes, or whether it speaks HTTP/2 at all.
    pub(super) async fn new(stream: Stream, socket: Share) -> io::Result<Rc<Self>> {
        let (sender, connection) = Builder::new(Local)
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .initial_max_send_streams(0)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(256 << 10)
            // One route's malformed answers must not cost the other streams their connection.
            .max_local_error_reset_streams(None)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        let connection = Rc::new(RefCell::new(connection));
        let channel = Rc::new(Self {
            sender,
            connection: Rc::downgrade(&connection),
            retired: Cell::new(false),
            idle_sweeps: Cell::new(0),
        });
        tokio::task::spawn_local(async move {
            let _ = std::future::poll_fn(|cx| connection.borrow_mut().poll_unpin(cx)).await;
            drop(socket);
        });
        // hyper has no way to await the settings.
        while channel.max_streams() == 0 {
            if !channel.is_open() {
                return Err(io::Error::other("it does not speak HTTP/2"));
            }
            tokio::time::sleep(Duration::from_micros(1)).await;
        }
        Ok(channel)
    }

    fn max_streams(&self) -> usize {
        let limit = self
            .connection
            .upgrade()
            .map(|connection| connection.borrow().current_max_send_streams());
        limit.unwrap_or(0).min(MAX_STREAMS)
    }

    pub(super) fn is_open(&self) -> bool {
        !self.retired.get() && !self.sender.is_closed()
    }

    /// The pool holds one reference, and each request another.
    pub(super) fn streams(self: &Rc<Self>) -> usize {
        Rc::strong_count(self) - 1
    }

    pub(super) fn has_room(self: &Rc<Self>) -> bool {
        self.is_open() && self.streams() < self.max_streams()
    }
}

/// One request on a channel.
pub(super) struct Exchange {
    pub(super) channel: Rc<Channel>,
    stage: Stage,
}

enum Stage {
    Unsent,
    Sent(LocalBoxFuture<'static, Result<Response<Incoming>, SendError>>),
    Answered(Incoming),
}

impl Exchange {
    pub(super) fn on(channel: Rc<Channel>) -> Self {
        Self {
            channel,
            stage: Stage::Unsent,
        }
    }

    pub(super) fn send(&mut self, head: &Outgoing, body: Replay) -> http::Result<()> {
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
        let translate = |mut error: TrySendError<_>| {
            if error.take_message().is_some() || was_refused(error.error()) {
                SendError::unprocessed(error.into_error())
            } else if was_malformed(error.error()) {
                SendError::Malformed(error.into_error().into())
            } else {
                SendError::Broken(error.into_error().into())
            }
        };
        let response = self.channel.sender.clone().try_send_request(request);
        self.stage = Stage::Sent(Box::pin(async move { response.await.map_err(translate) }));
        Ok(())
    }

    pub(super) fn poll_response(&mut self, cx: &mut Context) -> Poll<Result<Parts, SendError>> {
        let Stage::Sent(response) = &mut self.stage else {
            return Poll::Ready(Err(SendError::unprocessed(
                "no request is waiting for a response",
            )));
        };
        let (head, body) = ready!(response.poll_unpin(cx))?.into_parts();
        self.stage = Stage::Answered(body);
        Poll::Ready(Ok(head))
    }

    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match &mut self.stage {
            Stage::Answered(body) => Pin::new(body).poll_frame(cx),
            Stage::Unsent | Stage::Sent(_) => Poll::Ready(None),
        }
    }

    pub(super) fn body(&self) -> Option<&Incoming> {
        match &self.stage {
            Stage::Answered(body) => Some(body),
            Stage::Unsent | Stage::Sent(_) => None,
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
