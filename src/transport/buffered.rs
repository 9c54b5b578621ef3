//! One socket, with what has been read ahead from it and what has yet to be sent.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use rustix::net::{RecvFlags, SendFlags, recv, send};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::held::{Held, INBOX, OUTBOX};

/// The most that is read ahead, and the most that waits to be sent.
pub(super) const SMALL: usize = 8 << 10;

/// What is known of the kernel's buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Readiness {
    /// Tokio has found it empty, and will wake `on_ready` when that changes.
    Empty,
    /// It has done so, and nobody has read since.
    Announced,
    Unknown,
}

pub(super) struct Buffered {
    pub(super) tcp: RefCell<TcpStream>,
    pub(super) batches_writes: Cell<bool>,
    /// Whether `unsent` waits only for the next batch. If not, it is empty, the kernel has no room,
    /// or a send has failed.
    pub(super) is_gathering: Cell<bool>,
    /// What Tokio wakes when the socket is ready. It tells the batch, and then the task.
    on_ready: Waker,
    readiness: Cell<Readiness>,
    /// Whether its last read was large. Reading ahead would then make two system calls of one.
    is_bulk: Cell<bool>,
    /// The result of a read that the task has yet to take. Empty at the end of the stream.
    ahead: RefCell<Option<io::Result<Held>>>,
    unsent: RefCell<Held>,
    /// Why the connection broke, if a write was the one to be told. The kernel says so only once,
    /// and the reader must not take what follows for a proper end.
    broken: Cell<Option<ErrorKind>>,
    reader: RefCell<Waker>,
    writer: RefCell<Waker>,
}

impl Buffered {
    pub(super) fn new(tcp: TcpStream, on_ready: Waker) -> Self {
        Self {
            tcp: RefCell::new(tcp),
            batches_writes: Cell::new(false),
            is_gathering: Cell::new(false),
            on_ready,
            readiness: Cell::new(Readiness::Unknown),
            is_bulk: Cell::new(false),
            ahead: RefCell::default(),
            unsent: RefCell::default(),
            broken: Cell::new(None),
            reader: RefCell::new(Waker::noop().clone()),
            writer: RefCell::new(Waker::noop().clone()),
        }
    }

    pub(super) fn poll_read(&self, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        if let Some(ahead) = self.ahead.take() {
            let mut ahead = ahead?;
            let length = ahead.len().min(buffer.remaining());
            INBOX.with_borrow(|inbox| buffer.put_slice(&ahead.bytes(inbox)[..length]));
            if length < ahead.len() {
                ahead.advance(length);
                self.ahead.replace(Some(Ok(ahead)));
            }
        } else if self.poll_tcp(buffer)?.is_pending() {
            self.reader.borrow_mut().clone_from(cx.waker());
            return Poll::Pending;
        }
        let length = buffer.filled().len() - before;
        self.is_bulk.set(length >= SMALL);
        Poll::Ready(match self.broken.get() {
            Some(cause) if length == 0 && buffer.remaining() > 0 => Err(cause.into()),
            _ => Ok(()),
        })
    }

    fn poll_tcp(&self, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.readiness.get() == Readiness::Empty {
            return Poll::Pending;
        }
        let mut cx = Context::from_waker(&self.on_ready);
        let read = Pin::new(&mut *self.tcp.borrow_mut()).poll_read(&mut cx, buffer);
        self.readiness.set(match read {
            Poll::Pending => Readiness::Empty,
            Poll::Ready(_) => Readiness::Unknown,
        });
        read
    }

    /// Records that Tokio has woken `on_ready`. Says whether a task is waiting to read.
    pub(super) fn became_ready(&self) -> bool {
        let was_empty = self.readiness.get() == Readiness::Empty;
        if was_empty {
            self.readiness.set(Readiness::Announced);
        }
        was_empty
    }

    pub(super) fn wake_reader(&self) {
        self.reader.borrow().wake_by_ref();
    }

    /// Whether the batch is to read for it. It says so once for each announcement.
    pub(super) fn takes_read_ahead(&self) -> bool {
        let takes = self.readiness.get() == Readiness::Announced
            && !self.is_bulk.get()
            && !self.has_read_ahead();
        if takes {
            self.readiness.set(Readiness::Unknown);
        }
        takes
    }

    pub(super) fn has_read_ahead(&self) -> bool {
        self.ahead.borrow().is_some()
    }

    /// The bare system call. Its result must go to [`Self::was_read`] before Tokio runs again.
    pub(super) fn receive(&self, room: &mut [u8]) -> io::Result<usize> {
        Ok(recv(&*self.tcp.borrow(), &mut room[..SMALL], RecvFlags::empty())?.0)
    }

    /// `read` is a place in the inbox.
    pub(super) fn was_read(&self, read: io::Result<Range<usize>>) {
        let would_block = (read.as_ref()).is_err_and(|it| it.kind() == ErrorKind::WouldBlock);
        // A short read has emptied the socket. Unless told so, Tokio would make one more to see.
        if would_block || matches!(&read, Ok(place) if (1..SMALL).contains(&place.len())) {
            let emptied = || Err::<(), _>(ErrorKind::WouldBlock.into());
            let _ = self.tcp.borrow().try_io(Interest::READABLE, emptied);
        }
        if !would_block {
            self.ahead.replace(Some(read.map(Held::at)));
        }
    }

    /// Moves any unread bytes out of the inbox.
    pub(super) fn leave_inbox(&self, inbox: &[u8]) {
        if let Some(Ok(ahead)) = &mut *self.ahead.borrow_mut() {
            ahead.move_out(inbox);
        }
    }

    pub(super) fn peek(&self) -> io::Result<usize> {
        match &*self.ahead.borrow() {
            Some(Ok(ahead)) => Ok(ahead.len()),
            Some(Err(error)) => Err(error.kind().into()),
            None => Ok(recv(&*self.tcp.borrow(), &mut [0], RecvFlags::PEEK)?.0),
        }
    }

    /// Keeps `parts` to be sent later, if they fit and the kernel is not known to be full.
    pub(super) fn keep(&self, parts: &[IoSlice], cx: &Context) -> Option<usize> {
        let mut unsent = self.unsent.borrow_mut();
        let length: usize = parts.iter().map(|part| part.len()).sum();
        if !self.batches_writes.get()
            || unsent.len() + length > SMALL
            || !(unsent.is_empty() || self.is_gathering.get())
        {
            return None;
        }
        OUTBOX.with_borrow_mut(|outbox| {
            let buffer = if unsent.is_empty() {
                *unsent = Held::at(outbox.len()..outbox.len() + length);
                outbox
            } else {
                unsent.move_out(outbox)
            };
            for part in parts {
                buffer.extend_from_slice(part);
            }
        });
        self.writer.borrow_mut().clone_from(cx.waker());
        Some(length)
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.borrow().is_empty()
    }

    /// The bare system call, for what was kept. [`Self::send_in_background`] sees to whatever is left.
    pub(super) fn transmit(&self) {
        let mut unsent = self.unsent.borrow_mut();
        if unsent.is_empty() {
            return;
        }
        let tcp = self.tcp.borrow();
        match OUTBOX.with_borrow(|outbox| send(&*tcp, unsent.bytes(outbox), SendFlags::empty())) {
            Ok(sent) => unsent.advance(sent),
            Err(error) => _ = self.write_failed(error.into()),
        }
    }

    /// Keeps a write's error for the reader. A broken pipe follows a proper end, or an error that
    /// has been told already.
    pub(super) fn write_failed(&self, error: io::Error) -> io::Error {
        if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::BrokenPipe) {
            self.broken.set(Some(error.kind()));
        }
        error
    }

    /// Sends all that was kept. After an error the bytes remain, so the next try fails too.
    pub(super) fn poll_send(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        let mut held = self.unsent.borrow_mut();
        let unsent = OUTBOX.with_borrow(|outbox| held.move_out(outbox));
        poll_drain(unsent, &mut *self.tcp.borrow_mut(), cx).map_err(|it| self.write_failed(it))
    }

    /// Sends what was kept, for a task that believes it was sent. If that fails or has to wait, the
    /// task is woken, so that its next flush finds out.
    pub(super) fn send_in_background(&self) {
        self.is_gathering.set(false);
        let mut cx = Context::from_waker(&self.on_ready);
        if !matches!(self.poll_send(&mut cx), Poll::Ready(Ok(()))) {
            self.writer.borrow().wake_by_ref();
        }
    }
}

/// Writes out all of `buffer`, and then frees it, since an idle connection should hold none.
pub fn poll_drain(
    buffer: &mut Vec<u8>,
    writer: &mut (impl AsyncWrite + Unpin),
    cx: &mut Context,
) -> Poll<io::Result<()>> {
    while !buffer.is_empty() {
        match ready!(Pin::new(&mut *writer).poll_write(cx, buffer))? {
            0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
            written => drop(buffer.drain(..written)),
        }
    }
    *buffer = Vec::new();
    Poll::Ready(Ok(()))
}
