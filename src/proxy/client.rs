//! What is known about a client's connection, and when it should be closed.

use std::cell::{Cell, OnceCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, Instant};

use http::HeaderValue;

use super::connection::Tunnel;
use super::worker::Worker;
use crate::clock;
use crate::policy::{Class, Limits};

/// In a drain, a connection that was in use this recently may have a request on its way.
const DRAIN_QUIET: Duration = Duration::from_millis(250);
/// How long a connection with no request may take to close after being asked to.
const FINISH_TIME: Duration = Duration::from_secs(5);
/// Requests that a client may cancel in a burst, and in each second after that. Beyond the burst it
/// is sent a GOAWAY, and beyond twice the burst it is cut off.
const CANCEL_BURST: u32 = 1000;
const CANCELS_PER_SECOND: u32 = 100;

/// What the connection's task is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    Serve,
    /// Take no new request, as of this moment.
    Finish(Instant),
    Close,
}

/// How a connection is being used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    Http1,
    Http2,
    Tunnel,
}

pub(super) struct Client {
    pub(super) worker: Rc<Worker>,
    pub(super) peer: IpAddr,
    /// `peer`, ready for `X-Forwarded-For`.
    pub(super) peer_text: HeaderValue,
    pub(super) usage: Cell<Use>,
    pub(super) order: Cell<Order>,
    pub(super) task: OnceCell<Waker>,
    /// Left here by a request that was upgraded.
    pub(super) tunnel: Cell<Option<Box<Tunnel>>>,
    /// Whether the latest request was answered before all of its body had been read.
    pub(super) unread_body: Cell<bool>,
    /// Whether the last write had to wait for the client to read.
    pub(super) write_blocked: Cell<bool>,
    key: usize,
    requests: Cell<u32>,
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

/// A request in progress on a connection.
pub(super) struct Active {
    pub(super) client: Rc<Client>,
    pub(super) answered: bool,
}

impl Client {
    pub(super) fn register(worker: &Rc<Worker>, peer: IpAddr, now: Instant) -> Rc<Self> {
        let peer = peer.to_canonical();
        Rc::new_cyclic(|weak| Self {
            worker: worker.clone(),
            peer,
            peer_text: peer
                .to_string()
                .try_into()
                .unwrap_or(HeaderValue::from_static("unknown")),
            usage: Cell::new(Use::Http1),
            order: Cell::new(Order::Serve),
            task: OnceCell::new(),
            tunnel: Cell::new(None),
            unread_body: Cell::new(false),
            write_blocked: Cell::new(false),
            key: worker.clients.borrow_mut().insert(weak.clone()),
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

    pub(super) fn begin(self: Rc<Self>) -> Active {
        self.requests.update(|requests| requests + 1);
        self.latest_was_core.set(false);
        self.head_finished();
        Active {
            client: self,
            answered: false,
        }
    }

    pub(super) fn routed(&self, class: Class) {
        self.latest_was_core.set(class == Class::Core);
    }

    pub(super) fn head_finished(&self) {
        self.unfinished.set(false);
        self.unfinished_since.set(None);
    }

    pub(super) fn has_read(&self) {
        self.moved.set(true);
        if self.requests.get() == 0 && self.usage.get() == Use::Http1 {
            self.unfinished.set(true);
        }
    }

    pub(super) fn has_written(&self, blocked: bool) {
        self.write_blocked.set(blocked);
        self.moved.update(|moved| moved || !blocked);
    }

    /// If closing it would lose no request: whether its latest was core, and when that ended.
    pub(super) fn dispensable(&self) -> Option<(bool, Instant)> {
        let (core, since) = (self.latest_was_core.get(), self.idle_since.get());
        let in_use = self.requests.get() > 0 || (core && self.write_blocked.get());
        (!in_use && self.order.get() != Order::Close).then_some((core, since))
    }

    /// Whether it has yet to send, or to finish, the head of a request.
    pub(super) fn is_unfinished(&self) -> bool {
        self.unfinished.get()
    }

    pub(super) fn close(&self) {
        self.command(Order::Close);
    }

    fn finish(&self, now: Instant) {
        if self.order.get() == Order::Serve {
            self.command(Order::Finish(now));
        }
    }

    fn command(&self, order: Order) {
        self.order.set(order);
        if let Some(task) = self.task.get() {
            task.wake_by_ref();
        }
    }

    pub(super) fn sweep(&self, limits: &Limits, draining: bool, now: Instant) {
        self.cancelled
            .update(|count| count.saturating_sub(CANCELS_PER_SECOND));
        if self.moved.take() {
            self.moved_at.set(now);
        }
        if self.unfinished.get() {
            self.unfinished_since.update(|since| since.or(Some(now)));
        }
        let since = |then| now.saturating_duration_since(then);
        let (silent, blocked) = (since(self.moved_at.get()), self.write_blocked.get());
        let idle = if self.requests.get() == 0 && !blocked {
            since(self.idle_since.get())
        } else {
            Duration::ZERO
        };
        let overdue = match (self.usage.get(), self.order.get()) {
            (Use::Tunnel, _) => silent >= limits.idle_tunnel.0,
            _ if blocked => silent >= limits.stalled_body.0,
            (_, Order::Finish(asked)) => idle.min(since(asked)) >= FINISH_TIME,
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
        self.worker.clients.borrow_mut().remove(self.key);
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        let (client, now) = (&self.client, clock::now());
        client.requests.update(|requests| requests - 1);
        client.idle_since.set(now);
        if !self.answered {
            client.cancelled.update(|count| count + 1);
            match client.cancelled.get() / CANCEL_BURST {
                0 => {}
                1 => client.finish(now),
                _ => client.close(),
            }
        }
    }
}
