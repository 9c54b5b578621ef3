//! Gathers what an HTTP/2 connection writes in one turn into one system call. h2 flushes after
//! every DATA frame, and a write costs more than all the rest of a small response.
//!
//! All of the connection's bytes pass here, so this is also where they are screened and counted.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::resets::Resets;
use super::screen::Screen;
use crate::proxy::connection::wire::Wire;
use crate::transport::poll_drain;

/// A write waits while this much is gathered.
const FULL: usize = 64 << 10;

/// A client's stream, whose flushes do nothing until the owner of a clone calls [`Self::poll_send`].
#[derive(Clone)]
pub(super) struct Cork(Rc<RefCell<Corked>>);

struct Corked {
    wire: Wire,
    gathered: Vec<u8>,
    resets: Resets,
    screen: Screen,
    /// What the screen has let through, and h2 has yet to read.
    screened: Bytes,
}

impl Cork {
    pub(super) fn new(wire: Wire, header_size: usize) -> Self {
        Self(Rc::new(RefCell::new(Corked {
            wire,
            gathered: Vec::new(),
            resets: Resets::default(),
            screen: Screen::new(header_size),
            screened: Bytes::new(),
        })))
    }

    /// How many streams have been reset over the client's mistakes.
    pub(super) fn resets(&self) -> usize {
        self.0.borrow().resets.count()
    }

    pub(super) fn poll_send(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        let Corked { wire, gathered, .. } = &mut *self.0.borrow_mut();
        ready!(poll_drain(gathered, wire, cx))?;
        Pin::new(wire).poll_flush(cx)
    }
}

impl AsyncRead for Cork {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let (corked, before) = (&mut *self.0.borrow_mut(), buffer.filled().len());
        while corked.screened.is_empty() {
            if let Some(more) = corked.screen.more() {
                corked.wire.client.worker.memory.count(more.len());
                corked.screened = more.into();
                continue;
            }
            ready!(Pin::new(&mut corked.wire).poll_read(cx, buffer))?;
            let fresh = Some(&buffer.filled()[before..]).filter(|fresh| !fresh.is_empty());
            let Some(instead) = fresh.and_then(|fresh| corked.screen.filter(fresh)) else {
                return Poll::Ready(Ok(()));
            };
            buffer.set_filled(before);
            corked.screened = instead.into();
        }
        let length = corked.screened.len().min(buffer.remaining());
        buffer.put_slice(&corked.screened.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Cork {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if self.0.borrow().gathered.len() >= FULL {
            ready!(self.poll_send(cx))?;
        }
        let Corked {
            gathered, resets, ..
        } = &mut *self.0.borrow_mut();
        let length = parts.iter().map(|part| part.len()).sum();
        gathered.reserve(if gathered.is_empty() {
            FULL / 4
        } else {
            length
        });
        for part in parts {
            resets.scan(part);
            gathered.extend_from_slice(part);
        }
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.0.borrow_mut().wire).poll_shutdown(cx)
    }
}
