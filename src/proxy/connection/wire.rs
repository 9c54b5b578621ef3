//! A client's stream, which tells its [`Client`] when bytes move.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::memory::Fill;
use crate::proxy::context::client::Client;
use crate::transport::Stream;

/// The most that is read past a request, to see whether its client has left.
const LOOK_AHEAD: usize = 4 << 10;
/// The most that is read at once while memory is short. hyper grows its buffer to fit the reads.
const FRUGAL_READ: usize = 12 << 10;

pub(super) struct Wire {
    pub(super) stream: Stream,
    /// Bytes that were read ahead, and come first.
    pub(super) ahead: Bytes,
    pub(super) client: Rc<Client>,
}

impl Wire {
    /// Fails if the client has left. hyper stops looking for that once any byte follows a request,
    /// such as a stray line break.
    fn look_for_close(&mut self, cx: &mut Context) -> io::Result<()> {
        if self.ahead.len() >= LOOK_AHEAD {
            return Ok(());
        }
        let mut room = [MaybeUninit::uninit(); LOOK_AHEAD];
        let mut read = ReadBuf::uninit(&mut room);
        if Pin::new(&mut self.stream)
            .poll_read(cx, &mut read)?
            .is_ready()
        {
            if read.filled().is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.ahead = [&self.ahead, read.filled()].concat().into();
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    fn write(
        &mut self,
        write: impl FnOnce(Pin<&mut Stream>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let written = write(Pin::new(&mut self.stream));
        self.client.has_written(written.is_pending());
        written
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        if !self.ahead.is_empty() {
            let length = self.ahead.len().min(buffer.remaining());
            buffer.put_slice(&self.ahead.split_to(length));
        } else if buffer.remaining() > FRUGAL_READ && self.client.worker.memory.is(Fill::Half) {
            let mut piece = ReadBuf::new(buffer.initialize_unfilled_to(FRUGAL_READ));
            ready!(Pin::new(&mut self.stream).poll_read(cx, &mut piece))?;
            let length = piece.filled().len();
            buffer.advance(length);
        } else {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        }
        self.client.has_read(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write(|stream| stream.poll_write(cx, data))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        data: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.write(|stream| stream.poll_write_vectored(cx, data))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    /// TLS and batches take a write into a buffer, and block only when that is flushed.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        // hyper flushes whenever it is woken, and at no other point can the stream be reached.
        if self.client.is_watched.get() {
            self.look_for_close(cx)?;
        }
        let flushed = Pin::new(&mut self.stream).poll_flush(cx);
        self.client.has_flushed(flushed.is_pending());
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let shut = Pin::new(&mut self.stream).poll_shutdown(cx);
        self.client.has_flushed(shut.is_pending());
        shut
    }
}
