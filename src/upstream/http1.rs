//! An HTTP/1.1 connection to a server, driven by whichever request is using it.
//!
//! hyper expects its connection to run in a task of its own, which costs several hand-offs a
//! request. Here the connection has one waker for life, which notes that there is work and wakes
//! the current user, if any. The note also reveals that an idle connection was closed.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use hyper::client::conn::http1::{Builder, Connection, SendRequest};
use hyper_util::rt::TokioIo;

use super::Replay;
use crate::budget::Share;
use crate::sockets::Stream;

/// Turns of a busy connection before other tasks get theirs.
const MAX_TURNS: usize = 8;
/// The most that one connection buffers in each direction, and so the largest response head.
const MAX_BUFFER: usize = 256 << 10;

pub(super) struct Link {
    pub(super) sender: SendRequest<Replay>,
    state: State,
    signal: Arc<Signal>,
    waker: Waker,
    socket: Share,
}

#[expect(
    clippy::large_enum_variant,
    reason = "a link is boxed, and nearly always open"
)]
enum State {
    Open(Connection<TokioIo<Stream>, Replay>),
    /// HTTP has ended. After an upgrade the stream goes on, starting with these bytes.
    Ended(Stream, Bytes),
    Broken,
}

#[derive(Default)]
struct Signal {
    stirred: AtomicBool,
    user: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.stirred.store(true, Release);
        self.user.wake();
    }
}

impl Link {
    pub(super) async fn new(stream: Stream, socket: Share) -> hyper::Result<Box<Self>> {
        let handshake = Builder::new()
            .max_buf_size(MAX_BUFFER)
            .handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await?;
        let signal = Arc::<Signal>::default();
        signal.wake_by_ref();
        Ok(Box::new(Self {
            sender,
            state: State::Open(connection),
            waker: signal.clone().into(),
            signal,
            socket,
        }))
    }

    /// Drives the connection until `goal`, which only it can advance, is ready.
    pub(super) fn drive<T>(
        &mut self,
        cx: &mut Context,
        mut goal: impl FnMut(&mut Context) -> Poll<T>,
    ) -> Poll<T> {
        for _ in 0..MAX_TURNS {
            let reached = goal(&mut Context::from_waker(&self.waker));
            if reached.is_ready() {
                return reached;
            }
            if !self.turn() {
                self.signal.user.register(cx.waker());
                if !self.signal.stirred.load(Acquire) {
                    return Poll::Pending;
                }
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Whether it can take a request, once it has caught up with what the server did.
    pub(super) fn is_reusable(&mut self) -> bool {
        self.turn();
        matches!(self.state, State::Open(_)) && self.sender.is_ready()
    }

    /// The stream behind a 101, with what has been read of it.
    pub(super) fn into_stream(mut self) -> Option<(Stream, Bytes, Share)> {
        self.turn();
        match self.state {
            State::Ended(stream, read) => Some((stream, read, self.socket)),
            State::Open(_) | State::Broken => None,
        }
    }

    /// Lets the connection work if it has been stirred, and says whether it had.
    fn turn(&mut self) -> bool {
        if !self.signal.stirred.load(Acquire) || !self.signal.stirred.swap(false, Acquire) {
            return false;
        }
        if let State::Open(connection) = &mut self.state
            && let Poll::Ready(end) = connection.poll_without_shutdown(&mut Context::from_waker(&self.waker))
            // Taking it apart also tells the request or body that is waiting for it.
            && let (State::Open(connection), Ok(())) = (std::mem::replace(&mut self.state, State::Broken), end)
        {
            let parts = connection.into_parts();
            self.state = State::Ended(parts.io.into_inner(), parts.read_buf);
        }
        true
    }
}
