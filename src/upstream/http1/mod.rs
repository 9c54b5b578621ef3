//! An HTTP/1.1 connection to a server, driven by the request that is using it.
//!
//! hyper's client passes every request and body through channels to a connection of its own, which
//! adds a tenth to a proxied request even when polled in place. So the exchange is written out
//! here, on httparse. It is strict: a response whose framing is in any doubt is an error, and a
//! connection is used again only if both messages ended exactly where they said.

mod request;
pub mod response;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use http::Method;
use http::response::Parts;
use http_body::{Body, Frame, SizeHint};
use tokio_util::io::poll_read_buf;

use self::request::Sender;
use self::response::{BodyPiece, Framing, Malformed};
use super::{AttemptBody, Outgoing, SendError};
use crate::budget::Share;
use crate::tls;
use crate::transport::{Stream, socket_of};

/// The read buffer starts at the first size, and grows to the second while a large body keeps it
/// full. That is also the most that a response's head, a chunk's size line or trailers may take.
const MIN_BUFFER: usize = 8 << 10;
const MAX_BUFFER: usize = 256 << 10;

thread_local! {
    /// What the start of every answer on a worker is read into. It stays in the processor's cache
    /// however many connections there are, and an idle one needs no buffer. The rest of a body is
    /// not, since each small piece that waits for its client would pin a whole buffer.
    static SHARED: RefCell<BytesMut> = RefCell::default();
}

pub(super) struct Link {
    stream: Stream,
    sender: Sender,
    /// Read, and not yet parsed.
    input: Bytes,
    /// Where the reads after the first of an answer go, behind whatever was too short to parse.
    buffer: BytesMut,
    buffer_size: usize,
    framing: Framing,
    is_head: bool,
    /// Whether the latest response allows another request.
    keep_alive: bool,
    has_answered: bool,
    retire_at: Option<Instant>,
    socket: Share,
}

impl Link {
    pub(super) fn new(stream: Stream, socket: Share, retire_at: Option<Instant>) -> Box<Self> {
        Box::new(Self {
            stream,
            sender: Sender::default(),
            input: Bytes::new(),
            buffer: BytesMut::new(),
            buffer_size: MIN_BUFFER,
            framing: Framing::Done,
            is_head: false,
            keep_alive: false,
            has_answered: false,
            retire_at,
            socket,
        })
    }

    /// Whether the server has left an idle connection alone, as far as the runtime has heard.
    pub(super) fn is_quiet(&mut self) -> bool {
        self.poll_fill(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    }

    /// Asks the kernel whether the server has closed, which a busy worker may not have heard yet.
    fn is_closing(&self) -> bool {
        match socket_of(&self.stream).peek() {
            // On a new connection these may be TLS session tickets.
            Ok(1..) => self.has_answered,
            Ok(0) => true,
            Err(error) => error.kind() != io::ErrorKind::WouldBlock,
        }
    }

    /// Queues a request, which [`Self::poll_response`] then sends.
    pub(super) fn send(&mut self, request: &Outgoing, body: AttemptBody) -> Result<(), SendError> {
        if !request.repeatable && self.is_closing() {
            return Err(SendError::unprocessed(io::Error::from(
                io::ErrorKind::ConnectionAborted,
            )));
        }
        // Of any other request it must be known at once whether its first byte and its last have left.
        socket_of(&self.stream).batch_writes(request.repeatable && body.is_end_stream());
        self.is_head = request.method == Method::HEAD;
        self.keep_alive = false;
        self.sender.start(request, body);
        Ok(())
    }

    /// Sends and reads together, since a server may answer before the request has ended.
    pub(super) fn poll_response(&mut self, cx: &mut Context) -> Poll<Result<Parts, SendError>> {
        let head =
            ready!(self.poll_parsed(cx, |link| response::head(&mut link.input, link.is_head)));
        Poll::Ready(match head {
            // Such as the 408 with which a server leaves an idle connection.
            Ok(Some(_)) if socket_of(&self.stream).has_unsent() => Err(SendError::unprocessed(
                Malformed("it came before the request had left"),
            )),
            Ok(Some(head)) => {
                (self.framing, self.keep_alive) = (head.framing, head.keep_alive);
                self.has_answered = true;
                Ok(head.parts)
            }
            missing => {
                let cause = missing.err().unwrap_or(io::ErrorKind::UnexpectedEof.into());
                Err(match cause.downcast::<Malformed>() {
                    Ok(cause) if !self.sender.withdraw() => SendError::Malformed(cause.into()),
                    Ok(cause) => SendError::unprocessed(cause),
                    Err(cause) if self.sender.withdraw() || self.was_not_read(&cause) => {
                        SendError::unprocessed(cause)
                    }
                    Err(cause) => SendError::Broken(cause.into()),
                })
            }
        })
    }

    /// Whether a batch could not send the request, or the server has turned the gateway's
    /// certificate away. A slow server's verdict on that comes after the first request has left.
    fn was_not_read(&self, cause: &io::Error) -> bool {
        socket_of(&self.stream).has_unsent() || (!self.has_answered && tls::rejects_client(cause))
    }

    pub(super) fn is_sending(&self) -> bool {
        self.sender.is_sending()
    }

    /// Sends the rest of a request whose response has ended.
    pub(super) fn poll_sent(&mut self, cx: &mut Context) -> Poll<()> {
        match self.sender.advance(&mut self.stream, cx) {
            Ok(()) if self.sender.is_sending() => Poll::Pending,
            _ => Poll::Ready(()),
        }
    }

    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready(
            match ready!(self.poll_parsed(cx, |link| link.framing.next(&mut link.input)))? {
                Some(BodyPiece::Frame(frame)) => Some(Ok(frame)),
                Some(BodyPiece::End) => None,
                None if self.framing == Framing::UntilClose => None,
                None => Some(Err(io::ErrorKind::UnexpectedEof.into())),
            },
        )
    }

    /// The body, if it has a length and all of it came with the head.
    pub(super) fn take_whole(&mut self) -> Option<Bytes> {
        (self.framing == Framing::Length(self.input.len() as u64) && self.sender.is_done()).then(
            || {
                self.framing = Framing::Done;
                std::mem::take(&mut self.input)
            },
        )
    }

    pub(super) fn is_end_stream(&self) -> bool {
        self.framing == Framing::Done
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        match self.framing {
            Framing::Length(left) => SizeHint::with_exact(left),
            Framing::Done => SizeHint::with_exact(0),
            _ => SizeHint::new(),
        }
    }

    /// Lets go of its own read buffer, unless it holds something that is yet to be parsed.
    pub(super) fn shrink(&mut self) {
        if self.buffer.is_empty() {
            (self.buffer, self.buffer_size) = (BytesMut::new(), MIN_BUFFER);
        }
    }

    /// Readies it for the pool, if it can take another request.
    pub(super) fn recycle(&mut self, now: Instant) -> bool {
        self.shrink();
        let nothing_extra = std::mem::take(&mut self.input).is_empty();
        nothing_extra
            && self.retire_at.is_none_or(|at| now < at)
            && self.keep_alive
            && self.is_end_stream()
            && self.sender.is_done()
    }

    /// The stream behind a 101, with what has been read of it.
    pub(super) fn into_stream(self) -> (Stream, Bytes, Share) {
        (self.stream, self.input, self.socket)
    }

    /// Reads until `parse` has enough; none if the server closes first.
    fn poll_parsed<T>(
        &mut self,
        cx: &mut Context,
        parse: impl Fn(&mut Self) -> Result<Option<T>, Malformed>,
    ) -> Poll<io::Result<Option<T>>> {
        self.sender.advance(&mut self.stream, cx)?;
        loop {
            if let Some(parsed) = parse(self).map_err(io::Error::other)? {
                return Poll::Ready(Ok(Some(parsed)));
            }
            if ready!(self.poll_fill(cx))? == 0 {
                return Poll::Ready(Ok(None));
            }
        }
    }

    fn poll_fill(&mut self, cx: &mut Context) -> Poll<io::Result<usize>> {
        self.buffer
            .extend_from_slice(&std::mem::take(&mut self.input));
        if self.buffer.len() >= MAX_BUFFER {
            return Poll::Ready(Err(io::Error::other(Malformed(
                "its head or trailers are too large",
            ))));
        }
        let mut read_into = |buffer: &mut BytesMut, size: &mut usize| {
            // Going back to the start of the buffer, once nothing refers to it, keeps it in the cache.
            if !buffer.try_reclaim(*size) && buffer.capacity() - buffer.len() < *size / 2 {
                buffer.reserve(*size);
            }
            let read = ready!(poll_read_buf(Pin::new(&mut self.stream), cx, buffer))?;
            if buffer.len() == buffer.capacity() {
                *size = (4 * *size).min(MAX_BUFFER);
            }
            self.input = buffer.split().freeze();
            Poll::Ready(Ok(read))
        };
        if self.buffer.is_empty() && self.framing == Framing::Done {
            SHARED.with_borrow_mut(|shared| read_into(shared, &mut self.buffer_size))
        } else {
            read_into(&mut self.buffer, &mut self.buffer_size)
        }
    }
}
