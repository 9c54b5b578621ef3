//! Writes a request. Its framing comes from its body, never from the headers that it arrived with,
//! and the `http` types that hold the rest cannot contain a line break.

use std::io::{self, IoSlice, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use http_body::{Body, Frame};
use tokio::io::AsyncWrite;

use crate::transport::Stream;
use crate::upstream::{AttemptBody, Outgoing};

/// The room for a head that a connection keeps between requests.
const KEPT_TEXT: usize = 4 << 10;

#[derive(Default)]
pub(super) struct Sender {
    /// To be written, in this order: a head or a chunk's size, data, and the end of a chunk.
    text: Vec<u8>,
    data: Bytes,
    tail: &'static [u8],
    /// None once all of it has been written.
    body: Option<AttemptBody>,
    /// Whether some of the body has yet to be queued.
    has_more: bool,
    /// What the declared length still allows; none if the body is chunked.
    left: Option<u64>,
    stage: SendStage,
    has_written: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum SendStage {
    #[default]
    Done,
    Sending,
    /// The server stopped reading. It may have answered all the same.
    Cut,
}

impl Sender {
    pub(super) fn start(&mut self, request: &Outgoing, body: AttemptBody) {
        let Outgoing {
            method,
            target,
            host,
            headers,
            added,
            ..
        } = *request;
        self.left = body.size_hint().exact();
        for part in [method.as_str(), " ", target.as_str(), " HTTP/1.1\r\n"] {
            self.text.extend_from_slice(part.as_bytes());
        }
        self.field(&HOST, host.as_bytes());
        let had_length = self.fields(headers);
        for (name, value) in added.iter().flatten() {
            self.field(name, value);
        }
        let states_length =
            || had_length || matches!(*method, Method::POST | Method::PUT | Method::PATCH);
        match self.left {
            Some(0) if !states_length() => {}
            Some(length) => self.field(&CONTENT_LENGTH, HeaderValue::from(length).as_bytes()),
            None => self.field(&TRANSFER_ENCODING, b"chunked"),
        }
        self.text.extend_from_slice(b"\r\n");
        (self.body, self.has_more) = (Some(body), self.left != Some(0));
        (self.stage, self.has_written) = (SendStage::Sending, false);
    }

    /// Whether the server has had none of the request, whose body is then left whole for another.
    pub(super) fn withdraw(&mut self) -> bool {
        if let Some(body) = self.body.take_if(|_| !self.has_written) {
            body.put_back(&self.data);
        }
        !self.has_written
    }

    pub(super) fn is_sending(&self) -> bool {
        self.stage == SendStage::Sending
    }

    pub(super) fn is_done(&self) -> bool {
        self.stage == SendStage::Done
    }

    /// Sends what it can. The only error is a body that broke, which must end the exchange.
    pub(super) fn advance(&mut self, stream: &mut Stream, cx: &mut Context) -> io::Result<()> {
        while self.stage == SendStage::Sending {
            if let Some(body) = self
                .body
                .as_mut()
                .filter(|_| self.has_more && self.data.is_empty() && self.tail.is_empty())
                && let Poll::Ready(frame) = Pin::new(body).poll_frame(cx)
            {
                self.queue(frame.transpose().map_err(io::Error::other)?)?;
                continue;
            }
            match self.poll_write(Pin::new(stream), cx) {
                Poll::Ready(Ok(Written::Some)) => {}
                Poll::Ready(Ok(Written::All)) if !self.has_more => {
                    (self.stage, self.body) = (SendStage::Done, None);
                    self.text.shrink_to(KEPT_TEXT);
                }
                Poll::Ready(Ok(Written::All)) | Poll::Pending => break,
                Poll::Ready(Err(_)) => self.stage = SendStage::Cut,
            }
        }
        Ok(())
    }

    fn queue(&mut self, frame: Option<Frame<Bytes>>) -> io::Result<()> {
        let wrong_length = || io::Error::other("the body is not as long as it said");
        match (frame.map(Frame::into_data), self.left) {
            (Some(Ok(data)), Some(left)) => {
                self.left = Some(
                    left.checked_sub(data.len() as u64)
                        .ok_or_else(wrong_length)?,
                );
                self.data = data;
            }
            // An empty chunk would end the body.
            (Some(Ok(data)), None) if data.is_empty() => {}
            (Some(Ok(data)), None) => {
                write!(self.text, "{:x}\r\n", data.len())?;
                (self.data, self.tail) = (data, b"\r\n");
            }
            (_, Some(0)) => self.has_more = false,
            (_, Some(_)) => return Err(wrong_length()),
            (last, None) => {
                self.text.extend_from_slice(b"0\r\n");
                if let Some(trailers) = last.and_then(|last| last.err()?.into_trailers().ok()) {
                    self.fields(&trailers);
                }
                self.text.extend_from_slice(b"\r\n");
                self.has_more = false;
            }
        }
        if self.left == Some(0) && self.body.as_ref().is_some_and(Body::is_end_stream) {
            self.has_more = false;
        }
        Ok(())
    }

    fn poll_write(
        &mut self,
        stream: Pin<&mut Stream>,
        cx: &mut Context,
    ) -> Poll<io::Result<Written>> {
        let parts = [&self.text[..], &self.data, self.tail];
        let mut count = match parts {
            [[], [], []] => return stream.poll_flush(cx).map_ok(|()| Written::All),
            [text, [], []] => ready!(stream.poll_write(cx, text))?,
            _ => ready!(stream.poll_write_vectored(cx, &parts.map(IoSlice::new)))?,
        };
        if count == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        self.has_written = true;
        let mut take = |length: usize| {
            let taken = length.min(count);
            count -= taken;
            taken
        };
        self.text.drain(..take(self.text.len()));
        self.data.advance(take(self.data.len()));
        self.tail.advance(take(self.tail.len()));
        if self.data.is_empty() {
            // Even an empty slice pins the client's read buffer.
            self.data = Bytes::new();
        }
        Poll::Ready(Ok(Written::Some))
    }

    /// Writes all but the host and the framing. Says whether there was a length among them.
    fn fields(&mut self, fields: &HeaderMap) -> bool {
        let mut has_length = false;
        for (name, value) in fields {
            match *name {
                CONTENT_LENGTH => has_length = true,
                HOST | TRANSFER_ENCODING => {}
                _ => self.field(name, value.as_bytes()),
            }
        }
        has_length
    }

    fn field(&mut self, name: &HeaderName, value: &[u8]) {
        for part in [name.as_str().as_bytes(), b": ", value, b"\r\n"] {
            self.text.extend_from_slice(part);
        }
    }
}

enum Written {
    Some,
    /// Everything that is queued has been written and flushed.
    All,
}
