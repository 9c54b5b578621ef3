//! The reads and writes that one worker makes together. Their system calls follow one another
//! with nothing in between, and the bookkeeping comes after.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::IoSlice;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use slab::Slab;
use tokio::net::TcpStream;

use super::buffered::{Buffered, SMALL};
use super::held::{INBOX, OUTBOX};

/// The most sockets that are read ahead at once. The tasks of any others read for themselves.
const MAX_READS: usize = 128;
/// A write waits for at most this many others, however many tasks are ready to run.
pub(super) const MAX_WRITES: usize = 32;

thread_local! {
    static BATCH: RefCell<Batch> = RefCell::default();
}

#[derive(Default)]
struct Batch {
    sockets: Slab<Rc<Buffered>>,
    /// Keys of `sockets`. One that has passed to another socket meanwhile does no harm.
    readable: Vec<usize>,
    unsent: Vec<usize>,
    /// Writes of any size since the first of `unsent`.
    writes: usize,
    /// Keys of the sockets that may still have bytes in the inbox.
    in_inbox: Vec<usize>,
    /// Wakes [`run_batches`].
    task: Option<Waker>,
}

/// Makes the batched reads and writes of the thread that it is spawned on, for ever. A thread
/// must run it only once.
pub async fn run_batches() {
    INBOX.set(vec![0; MAX_READS * SMALL]);
    poll_fn(|cx| {
        BATCH.with_borrow_mut(|batch| {
            batch.task.get_or_insert_with(|| cx.waker().clone());
            batch.send();
            if !batch.readable.is_empty() {
                INBOX.with_borrow_mut(|inbox| batch.read(inbox));
            }
        });
        Poll::<()>::Pending
    })
    .await;
}

/// Adds a socket, which stays until its key is given to [`leave`].
pub(super) fn join(tcp: TcpStream) -> (Rc<Buffered>, usize) {
    BATCH.with_borrow_mut(|batch| {
        let key = batch.sockets.vacant_key();
        let socket = Rc::new(Buffered::new(tcp, Arc::new(OnReady(key)).into()));
        (socket.clone(), batch.sockets.insert(socket))
    })
}

pub(super) fn leave(key: usize) {
    BATCH.with_borrow_mut(|batch| batch.sockets.remove(key));
}

/// Leaves a write to the next batch, if it may be, and says how long it is.
pub(super) fn write(key: usize, parts: &[IoSlice], cx: &Context) -> Option<usize> {
    BATCH.with_borrow_mut(|batch| {
        batch.writes += usize::from(!batch.unsent.is_empty());
        if batch.writes >= MAX_WRITES {
            batch.send();
        }
        batch.task.as_ref()?;
        let socket = &batch.sockets[key];
        let length = socket.keep(parts, cx)?;
        if !socket.is_gathering.replace(true) {
            batch.send_later(key);
        }
        Some(length)
    })
}

impl Batch {
    fn send_later(&mut self, key: usize) {
        self.schedule();
        self.unsent.push(key);
    }

    fn schedule(&self) {
        if self.readable.is_empty()
            && self.unsent.is_empty()
            && let Some(task) = &self.task
        {
            task.wake_by_ref();
        }
    }

    fn send(&mut self) {
        let sockets = self.unsent.iter().filter_map(|key| self.sockets.get(*key));
        sockets.clone().for_each(|socket| socket.transmit());
        sockets.for_each(|socket| socket.send_in_background());
        // `send_in_background` has moved every remainder out of it.
        OUTBOX.with_borrow_mut(Vec::clear);
        self.unsent.clear();
        self.writes = 0;
    }

    fn read(&mut self, inbox: &mut [u8]) {
        let find = |key: &usize| self.sockets.get(*key);
        (self.in_inbox.iter().filter_map(find)).for_each(|socket| socket.leave_inbox(inbox));
        let (mut reads, mut end) = (Vec::with_capacity(self.readable.len()), 0);
        let sockets = self.readable.iter().filter_map(find);
        for socket in sockets.filter(|socket| socket.takes_read_ahead()) {
            let (start, read) = (end, socket.receive(&mut inbox[end..]));
            end += read.as_ref().unwrap_or(&0);
            reads.push((socket, read.map(|_| start..end)));
        }
        for (socket, read) in reads {
            socket.was_read(read);
        }
        std::mem::swap(&mut self.in_inbox, &mut self.readable);
        self.readable.clear();
    }
}

/// The waker of the socket with this key. Tokio calls it on the socket's own thread.
struct OnReady(usize);

impl Wake for OnReady {
    fn wake(self: Arc<Self>) {
        BATCH.with_borrow_mut(|batch| {
            let Some(socket) = batch.sockets.get(self.0).cloned() else {
                return;
            };
            if socket.has_unsent() && !socket.is_gathering.get() {
                batch.send_later(self.0);
            }
            if socket.became_ready() {
                // The batch is woken first, and so runs before the reader does.
                if batch.task.is_some() && batch.readable.len() < MAX_READS {
                    batch.schedule();
                    batch.readable.push(self.0);
                }
                socket.wake_reader();
            }
        });
    }
}
