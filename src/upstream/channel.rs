//! An HTTP/2 connection to a server, shared by the calls of one class on one worker.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::io;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use hyper::client::conn::http2::{Builder, Connection, SendRequest};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio_util::io::InspectReader;

use super::AttemptBody;
use crate::budget::Share;
use crate::clock;
use crate::local::Local;
use crate::transport::Stream;

/// What one slow reader can make the gateway buffer.
const STREAM_WINDOW: u32 = 256 << 10;
/// The protocol's largest, so that slow readers cannot hold up the other streams.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
/// Beyond this many calls, or the server's own limit, another connection is opened. A server may
/// accept more than it runs at once: Tomcat advertises 100, and queues all but 20.
pub(super) const MAX_STREAMS: usize = 16;
/// A cancelled call may go on running, in one of those 20 places. So a connection is retired after
/// this many.
const MAX_CANCELLED: usize = 4;
/// Servers take many resets for an attack, and hang up on every call of the connection: Tomcat at
/// two for five calls. So after the first, one is sent for this many calls, and the rest wait.
const CALLS_PER_RESET: usize = 3;
/// The longest that a reset waits for the other calls on its connection.
const MAX_RESET_DELAY: Duration = Duration::from_secs(30);
/// gRPC servers hang up on a client that pings more often than every five minutes.
const PING_INTERVAL: Duration = Duration::from_secs(310);

type OnRead = Box<dyn FnMut(&[u8])>;
type ChannelIo = TokioIo<InspectReader<Stream, OnRead>>;

pub(super) struct Channel {
    sender: SendRequest<AttemptBody>,
    /// Owned by the task that drives it. Only it knows the server's limit on streams.
    connection: Weak<RefCell<Connection<ChannelIo, AttemptBody, Local>>>,
    /// When anything last arrived.
    heard: Rc<Cell<Instant>>,
    /// Set when it must take no new call.
    retired: Cell<bool>,
    retire_at: Option<Instant>,
    /// Calls so far, and those of them that were cancelled.
    calls: Cell<usize>,
    cancelled: Cell<usize>,
    /// Calls now, and those of them that have no response yet.
    streams: Cell<usize>,
    unanswered: Cell<usize>,
    /// The streams of cancelled calls, which dropping resets, and when each was cancelled.
    unreset: RefCell<Vec<(Box<dyn Any>, Instant)>>,
}

/// One call's place on a channel.
pub(super) struct ChannelSlot {
    channel: Rc<Channel>,
    /// Until the call has a response: when the server had last been heard at its start.
    waiting: Option<Instant>,
}

impl Channel {
    /// Returns once the server's settings have arrived. Until then it is unknown how many streams
    /// the server takes, or whether it speaks HTTP/2 at all.
    pub(super) async fn new(
        stream: Stream,
        socket: Share,
        retire_at: Option<Instant>,
    ) -> io::Result<Rc<Self>> {
        let heard = Rc::new(Cell::new(clock::now()));
        let hearing = heard.clone();
        let on_read: OnRead = Box::new(move |_| hearing.set(clock::now()));
        let (sender, connection) = Builder::new(Local)
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .initial_max_send_streams(0)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(256 << 10)
            // One route's malformed answers must not cost the other streams their connection.
            .max_local_error_reset_streams(None)
            .handshake(TokioIo::new(InspectReader::new(stream, on_read)))
            .await
            .map_err(io::Error::other)?;
        let connection = Rc::new(RefCell::new(connection));
        let channel = Rc::new(Self {
            sender,
            connection: Rc::downgrade(&connection),
            heard,
            retired: Cell::new(false),
            retire_at,
            calls: Cell::new(0),
            cancelled: Cell::new(0),
            streams: Cell::new(0),
            unanswered: Cell::new(0),
            unreset: RefCell::default(),
        });
        tokio::task::spawn_local(async move {
            let _ = std::future::poll_fn(|cx| connection.borrow_mut().poll_unpin(cx)).await;
            drop(socket);
        });
        // hyper has no way to await the settings.
        while channel.servers_limit() == 0 {
            if !channel.is_open() {
                return Err(io::Error::other("it does not speak HTTP/2"));
            }
            tokio::time::sleep(Duration::from_micros(1)).await;
        }
        Ok(channel)
    }

    fn servers_limit(&self) -> usize {
        let connection = self.connection.upgrade();
        connection.map_or(0, |it| it.borrow().current_max_send_streams())
    }

    fn is_open(&self) -> bool {
        !self.retired.get() && !self.sender.is_closed()
    }

    /// Whether it takes calls, and something has arrived on it within `max_silence`.
    fn is_live(&self, max_silence: Duration, now: Instant) -> bool {
        self.is_open() && now < self.heard.get() + max_silence
    }

    pub(super) fn has_room(&self, max_silence: Duration, now: Instant) -> bool {
        let streams = self.streams.get();
        streams < MAX_STREAMS && self.is_live(max_silence, now) && streams < self.servers_limit()
    }

    /// Whether it has a call, or could be given one.
    pub(super) fn is_needed(&self, max_silence: Duration, now: Instant) -> bool {
        self.streams.get() > 0 || self.is_live(max_silence, now)
    }

    /// Once a second: retires it when it is old, and sends the resets that need wait no longer.
    pub(super) fn sweep(&self, now: Instant) {
        if self.retire_at.is_some_and(|at| now >= at) {
            self.retired.set(true);
        }
        let endangers_calls = self.unanswered.get() > 0;
        (self.unreset.borrow_mut())
            .retain(|(_, since)| endangers_calls && now < *since + MAX_RESET_DELAY);
    }

    pub(super) fn slot(self: &Rc<Self>) -> ChannelSlot {
        self.streams.update(|count| count + 1);
        self.unanswered.update(|count| count + 1);
        ChannelSlot {
            channel: self.clone(),
            waiting: Some(self.heard.get()),
        }
    }
}

impl ChannelSlot {
    /// The way to send the call.
    pub(super) fn sender(&self) -> SendRequest<AttemptBody> {
        self.channel.calls.update(|count| count + 1);
        self.channel.sender.clone()
    }

    /// Notes that the call waits for a response no longer.
    pub(super) fn stop_waiting(&mut self) {
        if self.waiting.take().is_some() {
            self.channel.unanswered.update(|count| count - 1);
        }
    }

    /// Keeps later calls off the channel. Those that are on it finish.
    pub(super) fn retire(&self) {
        self.channel.retired.set(true);
    }

    /// Notes that the call was given up. Its `stream`, if given, is dropped when a reset is safe.
    pub(super) fn cancel(&self, stream: Option<Box<dyn Any>>, now: Instant) {
        let channel = &self.channel;
        channel.cancelled.update(|count| count + 1);
        let cancelled = channel.cancelled.get();
        let may_be_dead = self.waiting == Some(channel.heard.get());
        let too_many_resets = cancelled > 1 + channel.calls.get() / CALLS_PER_RESET;
        if may_be_dead || too_many_resets || cancelled >= MAX_CANCELLED {
            self.retire();
        }
        if let Some(stream) = stream.filter(|_| too_many_resets) {
            channel.unreset.borrow_mut().push((stream, now));
        }
    }
}

impl Drop for ChannelSlot {
    fn drop(&mut self) {
        self.stop_waiting();
        self.channel.streams.update(|count| count - 1);
        if self.channel.streams.get() == 0 {
            self.channel.unreset.take();
        }
    }
}
