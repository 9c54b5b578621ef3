//! What is known about a client's connection, and when it should be closed.

use std::cell::{Cell, OnceCell, RefCell};
use std::net::IpAddr;
use std::rc::{Rc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use slab::Slab;
use tokio_rustls::TlsAcceptor;

use super::port::Port;
use super::port::Tunnel;
use super::sign_in::SignIns;
use super::worker::Worker;
use crate::clock;
use crate::memory::Fill;
use crate::policy::Limits;
use crate::proxy::message::forwarded::Peer;
use crate::stall::STALLED;
use crate::upstream::Upload;

/// In a drain, a connection that was in use this recently may have a request on its way.
const DRAIN_QUIET: Duration = Duration::from_millis(250);
/// How long a connection with no request may take to close after being asked to.
const FINISH_TIME: Duration = Duration::from_secs(5);
/// Requests that a client may cancel in a burst, and in each second after that. Beyond the burst it
/// is sent a GOAWAY, and if it goes on it is cut off.
const CANCEL_BURST: u32 = 1000;
const CANCELS_PER_SECOND: u32 = 100;
/// An HTTP/1.1 connection gives back its buffers when it has been idle this long, or as soon as it
/// is idle if it has read more than this.
const RESTING: Duration = Duration::from_secs(1);
const SMALL_READS: usize = 32 << 10;
/// A head up to this size fits the buffer that every connection starts with.
const SMALL_HEAD: usize = 8 << 10;
/// A payment with many cookies or a Kerberos ticket may have a head of this size, in several packets.
const USUAL_HEAD: usize = 32 << 10;
/// The longest rest of a body that is read only to keep its connection.
const MAX_SKIPPED: u64 = 256 << 10;

thread_local! {
    /// The connections of this worker.
    static CLIENTS: RefCell<Slab<Weak<Client>>> = const { RefCell::new(Slab::new()) };
}

/// What the connection's task is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Directive {
    Serve,
    /// Take no new request, as of this moment.
    Finish(Instant),
    Close,
}

/// How a connection is being used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    Http1,
    Http2,
    Tunnel,
}

pub(crate) struct Client {
    pub(crate) worker: Rc<Worker>,
    pub(crate) port: Port,
    /// The other end of the socket.
    connected: Peer,
    /// Who a PROXY header says is behind that.
    pub(crate) named: OnceCell<Peer>,
    pub(crate) usage: Cell<Use>,
    pub(crate) order: Cell<Directive>,
    pub(crate) task: OnceCell<Waker>,
    /// Left here by a request that was upgraded.
    pub(crate) tunnel: Cell<Option<Box<Tunnel>>>,
    /// Whether the latest request was answered before all of its body had been read.
    pub(crate) unread_body: Cell<bool>,
    /// Whether its request has been queued, and must not be sent if it leaves.
    pub(crate) is_watched: Cell<bool>,
    pub(crate) sign_ins: SignIns,
    /// How many HTTP/2 streams it may have open.
    pub(crate) max_streams: Cell<u32>,
    /// Since when a write has been waiting for the client to read.
    blocked_since: Cell<Option<Instant>>,
    key: usize,
    requests: Cell<u32>,
    /// How many of those are auxiliary.
    auxiliary: Cell<u32>,
    /// Whether the body of a request that has ended is still being read.
    skipping: Cell<bool>,
    /// Bytes read since it last gave back its buffers, and of the head that is arriving.
    read: Cell<usize>,
    head_size: Cell<usize>,
    /// Whether a sweep has found it idle with buffers.
    has_idled: Cell<bool>,
    /// Whether it has ever sent a request.
    has_asked: Cell<bool>,
    idle_since: Cell<Instant>,
    latest_was_core: Cell<bool>,
    cancelled: Cell<u32>,
    /// Whether the start of a request has arrived, and when a sweep first saw that.
    unfinished: Cell<bool>,
    unfinished_since: Cell<Option<Instant>>,
    /// Whether bytes have moved since the last sweep, and the last sweep at which they had.
    moved: Cell<bool>,
    moved_at: Cell<Instant>,
}

impl Client {
    pub(crate) fn register(
        worker: &Rc<Worker>,
        peer: IpAddr,
        port: Port,
        now: Instant,
    ) -> Rc<Self> {
        Rc::new_cyclic(|weak| Self {
            worker: worker.clone(),
            port,
            connected: Peer::new(peer),
            named: OnceCell::new(),
            usage: Cell::new(Use::Http1),
            order: Cell::new(Directive::Serve),
            task: OnceCell::new(),
            tunnel: Cell::new(None),
            unread_body: Cell::new(false),
            is_watched: Cell::new(false),
            sign_ins: SignIns::default(),
            max_streams: Cell::new(1),
            blocked_since: Cell::new(None),
            auxiliary: Cell::new(0),
            skipping: Cell::new(false),
            read: Cell::new(0),
            head_size: Cell::new(0),
            has_idled: Cell::new(false),
            has_asked: Cell::new(false),
            key: CLIENTS.with_borrow_mut(|all| all.insert(weak.clone())),
            requests: Cell::new(0),
            idle_since: Cell::new(now),
            latest_was_core: Cell::new(false),
            cancelled: Cell::new(0),
            unfinished: Cell::new(true),
            unfinished_since: Cell::new(Some(now)),
            moved: Cell::new(false),
            moved_at: Cell::new(now),
        })
    }

    /// Those of this worker. It is a copy, so that they can end while they are being visited.
    pub(crate) fn all() -> Vec<Rc<Self>> {
        CLIENTS.with_borrow(|all| all.iter().filter_map(|(_, it)| it.upgrade()).collect())
    }

    /// How many this worker has.
    pub(crate) fn count() -> usize {
        CLIENTS.with_borrow(Slab::len)
    }

    pub(crate) fn peer(&self) -> &Peer {
        self.named.get().unwrap_or(&self.connected)
    }

    /// What shakes hands with it, if it came to a port that speaks TLS.
    pub(crate) fn tls(&self) -> Option<&TlsAcceptor> {
        (self.worker.tls.as_ref()).filter(|_| self.port == Port::Serving)
    }

    pub(crate) fn is_http2(&self) -> bool {
        self.usage.get() == Use::Http2
    }

    pub(crate) fn request_began(&self) {
        self.requests.update(|requests| requests + 1);
        self.has_asked.set(true);
        if self.usage.get() != Use::Tunnel {
            self.latest_was_core.set(false);
        }
        self.head_finished();
    }

    /// A client that has no stream left holds its core calls back, where the gateway cannot see
    /// them. So before auxiliary streams have taken all, it is asked to open another connection.
    pub(crate) fn routed(&self, is_core: bool) {
        self.latest_was_core.set(is_core);
        self.auxiliary.update(|count| count + u32::from(!is_core));
        let streams = self.max_streams.get();
        if self.is_http2() && self.auxiliary.get() >= streams - streams / 8 {
            self.finish(clock::now());
        }
    }

    pub(crate) fn request_ended(&self, was_auxiliary: bool, cancelled: bool, now: Instant) {
        self.requests.update(|requests| requests - 1);
        self.auxiliary
            .update(|count| count - u32::from(was_auxiliary));
        self.idle_since.set(now);
        self.is_watched.set(false);
        if cancelled {
            self.cancelled.update(|count| count + 1);
            // After the GOAWAY, it may still cancel every stream that it has.
            match self.cancelled.get().checked_sub(CANCEL_BURST) {
                Some(beyond) if beyond > self.max_streams.get().max(CANCEL_BURST) => self.close(),
                Some(_) => self.finish(now),
                None => {}
            }
        }
    }

    /// Reads past a modest body that is no longer needed. Its connection may be a load balancer's,
    /// with a payment next in line, and reconnecting after every refusal would add to an overload.
    pub(crate) fn skip_body(self: &Rc<Self>, upload: &mut Upload) {
        if !self.is_http2()
            && let Some(mut body) = upload.take_rest(MAX_SKIPPED)
        {
            let client = self.clone();
            client.skipping.set(true);
            tokio::task::spawn_local(async move {
                while let Some(Ok(_)) = body.frame().await {}
                client.skipping.set(false);
                client.head_finished();
            });
        }
    }

    pub(crate) fn head_finished(&self) {
        self.unfinished.set(false);
        self.unfinished_since.set(None);
        self.head_size.set(0);
        self.has_idled.set(false);
    }

    pub(crate) fn has_read(&self, bytes: usize) {
        self.moved.set(true);
        self.worker.memory.count(bytes);
        self.read.update(|read| read.saturating_add(bytes));
        if self.requests.get() == 0 {
            self.unfinished.update(|was| was || !self.is_http2());
            self.head_size.update(|size| size.saturating_add(bytes));
        }
    }

    pub(crate) fn is_blocked(&self) -> bool {
        self.blocked_since.get().is_some()
    }

    /// Whether it is waiting for the rest of a large head, for which there is no memory.
    pub(crate) fn holds_too_much(&self) -> bool {
        // What a used HTTP/2 connection reads between requests may also be the rest of a refused body.
        let fill = if self.is_http2() && self.has_asked.get() {
            Fill::Brink
        } else if self.head_size.get() <= USUAL_HEAD {
            Fill::NoHigh
        } else {
            Fill::NoLow
        };
        self.head_size.get() > SMALL_HEAD && !self.skipping.get() && self.worker.memory.is(fill)
    }

    /// Whether it is between requests with buffers that have grown or are unused. Once it has said
    /// so, they count as given back.
    pub(crate) fn gives_back_buffers(&self) -> bool {
        let is_between = self.requests.get() == 0
            && !(self.unfinished.get()
                || self.skipping.get()
                || self.unread_body.get()
                || self.is_blocked());
        let gives = is_between && (self.read.get() > SMALL_READS || self.has_idled.get());
        if gives {
            self.read.set(0);
            self.has_idled.set(false);
        }
        gives
    }

    pub(crate) fn has_written(&self, blocked: bool) {
        if !blocked {
            self.moved.set(true);
        }
        self.has_flushed(blocked);
    }

    pub(crate) fn has_flushed(&self, blocked: bool) {
        let since = || self.blocked_since.get().unwrap_or_else(clock::now);
        self.blocked_since.set(blocked.then(since));
    }

    /// If no request would be lost by closing it, or it has stopped reading: whether its latest
    /// request was core, and for how long it has been so.
    pub(crate) fn dispensable(&self, now: Instant) -> Option<(bool, Duration)> {
        let since = |then| now.saturating_duration_since(then);
        let quiet = match (self.requests.get(), self.blocked_since.get()) {
            _ if self.order.get() == Directive::Close => None,
            (0, None) => Some(since(self.idle_since.get())),
            (1.., Some(_)) if self.usage.get() != Use::Tunnel => None,
            (_, blocked) => blocked.map(since).filter(|unread| *unread >= STALLED),
        };
        Some((self.latest_was_core.get(), quiet?))
    }

    /// Whether it has yet to send, or to finish, the head of a request.
    pub(crate) fn is_unfinished(&self) -> bool {
        self.unfinished.get()
    }

    pub(crate) fn close(&self) {
        self.command(Directive::Close);
    }

    pub(crate) fn finish(&self, now: Instant) {
        if self.order.get() == Directive::Serve {
            self.command(Directive::Finish(now));
        }
    }

    fn command(&self, order: Directive) {
        self.order.set(order);
        self.wake();
    }

    fn wake(&self) {
        if let Some(task) = self.task.get() {
            task.wake_by_ref();
        }
    }

    pub(crate) fn sweep(&self, limits: &Limits, draining: bool, now: Instant) {
        self.sign_ins.tidy(|pool| pool.sweep(now));
        self.cancelled
            .update(|count| count.saturating_sub(CANCELS_PER_SECOND));
        if self.moved.take() {
            self.moved_at.set(now);
        }
        if self.unfinished.get() {
            self.unfinished_since.update(|since| since.or(Some(now)));
        }
        let since = |then| now.saturating_duration_since(then);
        let (silent, blocked) = (since(self.moved_at.get()), self.is_blocked());
        let idle = if self.requests.get() == 0 && !blocked {
            since(self.idle_since.get())
        } else {
            Duration::ZERO
        };
        if idle >= RESTING
            && self.read.get() > 0
            && !self.is_http2()
            && !self.has_idled.replace(true)
        {
            self.wake();
        }
        let overdue = match (self.usage.get(), self.order.get()) {
            (Use::Tunnel, _) => silent >= limits.idle_tunnel.0,
            _ if blocked => silent >= limits.stalled_body.0,
            (_, Directive::Finish(asked)) => idle.min(since(asked)) >= FINISH_TIME,
            _ => self
                .unfinished_since
                .get()
                .is_some_and(|start| since(start) >= limits.header_time.0),
        };
        if overdue {
            self.close();
        } else if idle >= limits.idle_connection.0
            || (draining && (self.usage.get() == Use::Http2 || idle.min(silent) >= DRAIN_QUIET))
        {
            self.finish(now);
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        CLIENTS.with_borrow_mut(|all| all.remove(self.key));
    }
}
