//! A worker's TCP connections, whose small reads and writes are made in batches.
//!
//! A system call pushes the gateway's code out of the processor's caches. So a busy worker first
//! reads all its sockets that are ready, then runs their requests, and then sends what those wrote.
//! Nothing waits for a batch to fill: a lone request is a batch of one.

mod batch;
mod buffered;
mod held;
#[cfg(test)]
mod tests;

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

pub use self::batch::run_batches;
use self::buffered::Buffered;
pub use self::buffered::poll_drain;

/// A connection, in the clear or over TLS.
pub type Stream<T = Socket> = Either<T, Box<TlsStream<T>>>;

/// The socket under any TLS.
pub fn socket_of(stream: &Stream) -> &Socket {
    match stream {
        Stream::Left(socket) => socket,
        Stream::Right(tls) => tls.get_ref().0,
    }
}

/// A TCP connection that takes part in the batches of its thread, if that runs any.
pub struct Socket {
    buffered: Rc<Buffered>,
    key: usize,
}

impl From<TcpStream> for Socket {
    fn from(tcp: TcpStream) -> Self {
        let (buffered, key) = batch::join(tcp);
        Self { buffered, key }
    }
}

impl Socket {
    /// Says whether small writes may be left to the next batch; at first they may not. Such a write
    /// and its flush succeed before the kernel has seen it, so only a shutdown proves that it left.
    pub fn batch_writes(&self, allowed: bool) {
        self.buffered.batches_writes.set(allowed);
    }

    /// Whether some of what it was given has not reached the kernel.
    pub fn has_unsent(&self) -> bool {
        self.buffered.has_unsent()
    }

    /// Whether anything is there to read, or 0 at the end. This asks the kernel, which may know of
    /// a close that a busy worker has not heard of yet.
    pub fn peek(&self) -> io::Result<usize> {
        self.buffered.peek()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.buffered.poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if let Some(length) = batch::write(self.key, parts, cx) {
            return Poll::Ready(Ok(length));
        }
        ready!(self.buffered.poll_send(cx))?;
        let tcp = &mut *self.buffered.tcp.borrow_mut();
        let written = match parts {
            // `send` skips the file layer that `writev` goes through.
            [data] => Pin::new(tcp).poll_write(cx, data),
            _ => Pin::new(tcp).poll_write_vectored(cx, parts),
        };
        written.map_err(|error| self.buffered.write_failed(error))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        if self.buffered.is_gathering.get() {
            return Poll::Ready(Ok(()));
        }
        self.buffered.poll_send(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.buffered.poll_send(cx))?;
        Pin::new(&mut *self.buffered.tcp.borrow_mut()).poll_shutdown(cx)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.buffered.transmit();
        batch::leave(self.key);
    }
}
