//! One socket, with what has been read ahead from it and what has yet to be sent.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::io::poll_read_buf;

use super::spare::{self, SMALL};

pub(super) struct Buffered {
    pub(super) tcp: RefCell<TcpStream>,
    pub(super) batches_writes: Cell<bool>,
    /// Whether the next batch is to send `unsent`. If not, that is empty or the kernel has no room.
    pub(super) is_in_batch: Cell<bool>,
    /// What Tokio wakes when the socket is ready. It tells the batch, and then the task.
    on_ready: Waker,
    /// Whether Tokio has found nothing to read, and has not woken `on_ready` since.
    is_dry: Cell<bool>,
    /// The result of a read that the task has yet to take. Empty at the end of the stream.
    ahead: RefCell<Option<io::Result<Vec<u8>>>>,
    unsent: RefCell<Vec<u8>>,
    reader: RefCell<Waker>,
    writer: RefCell<Waker>,
}

impl Buffered {
    pub(super) fn new(tcp: TcpStream, on_ready: Waker) -> Self {
        Self {
            tcp: RefCell::new(tcp),
            batches_writes: Cell::new(false),
            is_in_batch: Cell::new(false),
            on_ready,
            is_dry: Cell::new(false),
            ahead: RefCell::default(),
            unsent: RefCell::default(),
            reader: RefCell::new(Waker::noop().clone()),
            writer: RefCell::new(Waker::noop().clone()),
        }
    }

    pub(super) fn poll_read(&self, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if let Some(ahead) = self.ahead.take() {
            let mut ahead = ahead?;
            let length = ahead.len().min(buffer.remaining());
            buffer.put_slice(&ahead[..length]);
            if length < ahead.len() {
                ahead.drain(..length);
                self.ahead.replace(Some(Ok(ahead)));
                return Poll::Ready(Ok(()));
            }
            spare::give_back(ahead);
            // Readers size their buffers by their reads, which must not all seem small.
            if length == SMALL
                && buffer.remaining() > 0
                && let Poll::Ready(Err(error)) = self.poll_tcp(|tcp, cx| tcp.poll_read(cx, buffer))
            {
                self.ahead.replace(Some(Err(error)));
            }
            return Poll::Ready(Ok(()));
        }
        let read = self.poll_tcp(|tcp, cx| tcp.poll_read(cx, buffer));
        if read.is_pending() {
            self.reader.borrow_mut().clone_from(cx.waker());
        }
        read
    }

    fn poll_tcp<T>(
        &self,
        read: impl FnOnce(Pin<&mut TcpStream>, &mut Context) -> Poll<T>,
    ) -> Poll<T> {
        if self.is_dry.get() {
            return Poll::Pending;
        }
        let mut cx = Context::from_waker(&self.on_ready);
        let read = read(Pin::new(&mut *self.tcp.borrow_mut()), &mut cx);
        self.is_dry.set(read.is_pending());
        read
    }

    /// Takes in that Tokio has woken `on_ready`. Says whether a task is waiting to read.
    pub(super) fn became_ready(&self) -> bool {
        self.is_dry.replace(false)
    }

    pub(super) fn wake_reader(&self) {
        self.reader.borrow().wake_by_ref();
    }

    /// Makes the read that its task is about to ask for.
    pub(super) fn read_ahead(&self) {
        let mut ahead = self.ahead.borrow_mut();
        if ahead.is_some() {
            return;
        }
        let mut buffer = spare::take();
        match self.poll_tcp(|tcp, cx| poll_read_buf(tcp, cx, &mut buffer)) {
            Poll::Ready(read) => *ahead = Some(read.map(|_| buffer)),
            Poll::Pending => spare::give_back(buffer),
        }
    }

    #[cfg(test)]
    pub(super) fn has_read_ahead(&self) -> bool {
        self.ahead.borrow().is_some()
    }

    pub(super) fn peek(&self) -> io::Result<usize> {
        match &*self.ahead.borrow() {
            Some(Ok(ahead)) => Ok(ahead.len()),
            Some(Err(error)) => Err(error.kind().into()),
            None => socket2::SockRef::from(&*self.tcp.borrow()).peek(&mut [MaybeUninit::uninit()]),
        }
    }

    /// Keeps `parts` to be sent later, if they fit and the kernel is not known to be full.
    pub(super) fn keep(&self, parts: &[IoSlice], cx: &Context) -> Option<usize> {
        let mut unsent = self.unsent.borrow_mut();
        let length: usize = parts.iter().map(|part| part.len()).sum();
        if !self.batches_writes.get()
            || unsent.len() + length > SMALL
            || !(unsent.is_empty() || self.is_in_batch.get())
        {
            return None;
        }
        if unsent.capacity() == 0 {
            *unsent = spare::take();
        }
        for part in parts {
            unsent.extend_from_slice(part);
        }
        self.writer.borrow_mut().clone_from(cx.waker());
        Some(length)
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.borrow().is_empty()
    }

    /// Sends all that was kept. After an error that stays, so the next try fails too.
    pub(super) fn poll_send(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        let mut unsent = self.unsent.borrow_mut();
        while !unsent.is_empty() {
            match ready!(Pin::new(&mut *self.tcp.borrow_mut()).poll_write(cx, &unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                all if all == unsent.len() => spare::give_back(std::mem::take(&mut unsent)),
                some => drop(unsent.drain(..some)),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Sends what was kept, for a task that takes it for sent. If that fails or has to wait, the
    /// task is woken, so that its next flush finds out.
    pub(super) fn send_unasked(&self) {
        self.is_in_batch.set(false);
        let mut cx = Context::from_waker(&self.on_ready);
        if !matches!(self.poll_send(&mut cx), Poll::Ready(Ok(()))) {
            self.writer.borrow().wake_by_ref();
        }
    }
}
