//! One worker's connections to servers.
//!
//! A core request never waits for a connection that auxiliary traffic holds: HTTP/1.1 connections
//! are opened as needed, and each class has HTTP/2 connections of its own.
//!
//! Connections retire after about a minute. A balancer of connections, such as a Kubernetes
//! `ClusterIP`, would otherwise never move a busy gateway's traffic to a new pod.

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::channel::Channel;
use super::connections::{Connections, Want};
use super::http1::Link;
use super::http2::Http2Call;
use super::lease::{Lease, Leased};
use super::{Server, Upstream};
use crate::clock;
use crate::policy::{Class, Protocol};
use crate::sockets::{self, Sockets};
use crate::tls::{self};

/// Below the 5 s after which Node, Apache and uvicorn close an idle connection.
const MAX_IDLE: Duration = Duration::from_secs(4);
/// For a request that cannot be sent twice, and so must not meet a server that is closing: below
/// gunicorn's 2 s.
const MAX_IDLE_UNREPEATABLE: Duration = Duration::from_secs(1);
/// An HTTP/2 connection can die without a sign, and gRPC servers forbid asking with pings. So a core
/// call takes only one on which something has arrived this recently.
const MAX_SILENCE_CORE: Duration = Duration::from_secs(2);
/// Other calls take the risk, and the first that is given up retires the connection.
const MAX_SILENCE: Duration = Duration::from_mins(1);
/// A connection retires at a random age in this range, so that they do not all go at once.
const LIFETIME_MILLIS: Range<u64> = 45_000..65_000;
/// For a connection on which a user has signed in, and would have to again on another.
const MAX_IDLE_PRIVATE: Duration = Duration::from_mins(1);
/// How long to give the workers to close idle connections, when no descriptor is left.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(5);

/// One worker's connections, or one client's.
pub struct Pool {
    servers: RefCell<HashMap<u64, Rc<Connections>>>,
    sockets: Arc<Sockets>,
    /// Whether a user has signed in on its connections, which are then kept for as long as possible.
    is_private: bool,
}

impl Pool {
    /// An empty pool.
    pub fn new(sockets: Arc<Sockets>) -> Self {
        Self {
            servers: RefCell::default(),
            sockets,
            is_private: false,
        }
    }

    /// An empty pool for the connections of one client.
    pub fn private(sockets: Arc<Sockets>) -> Self {
        Self {
            is_private: true,
            ..Self::new(sockets)
        }
    }

    /// Whether it had no connection at the latest sweep, and has opened none since.
    pub fn is_empty(&self) -> bool {
        self.servers.borrow().is_empty()
    }

    /// An open connection to `server`, if there is one.
    pub fn reuse(&self, server: &Server, want: Want, now: Instant) -> Option<Lease> {
        let servers = self.servers.borrow();
        let connections = servers.get(&server.id)?;
        if connections.protocol(server, want) == Protocol::Http2 {
            return self.channel(connections, want.class, now);
        }
        let max_idle = self.max_idle(want.repeatable);
        let mut idle = connections.idle.borrow_mut();
        while let Some((mut link, _)) = idle.pop_if(|(_, since)| now < *since + max_idle) {
            if link.is_quiet() {
                return Some(Lease(Leased::Http1(link, connections.clone())));
            }
        }
        None
    }

    /// How long an HTTP/1.1 connection may idle, and still take a request.
    fn max_idle(&self, repeatable: bool) -> Duration {
        match (self.is_private, repeatable) {
            (true, _) => MAX_IDLE_PRIVATE,
            (false, true) => MAX_IDLE,
            (false, false) => MAX_IDLE_UNREPEATABLE,
        }
    }

    /// How long an HTTP/2 connection may be silent, and still take a call.
    fn max_silence(&self, class: Class) -> Duration {
        match (self.is_private, class) {
            (true, _) => MAX_IDLE_PRIVATE,
            (false, Class::Core) => MAX_SILENCE_CORE,
            (false, Class::Auxiliary) => MAX_SILENCE,
        }
    }

    fn channel(&self, connections: &Connections, class: Class, now: Instant) -> Option<Lease> {
        let channels = connections.channels[class as usize].borrow();
        let max_silence = self.max_silence(class);
        let channel = channels.iter().find(|it| it.has_room(max_silence, now))?;
        Some(Lease(Leased::Http2(Http2Call::on(channel.slot()).into())))
    }

    /// A new connection to `server`, if one can be made by `deadline`. If not, the server is ejected.
    pub async fn connect(
        &self,
        upstream: &Arc<Upstream>,
        server: &Arc<Server>,
        want: Want,
        deadline: Instant,
    ) -> Option<Lease> {
        let (started, short) = (clock::now(), Cell::new(false));
        let dialing = async {
            loop {
                match self.dial(upstream, server, want).await {
                    Err(cause) if sockets::ran_out(&cause) => short.set(true),
                    dialed => return dialed,
                }
                self.sockets.make_room();
                tokio::time::sleep(SHORTAGE_PAUSE).await;
            }
        };
        let cause = match tokio::time::timeout_at(deadline.into(), dialing).await {
            Ok(Ok(lease)) => return Some(lease),
            // It is there, but speaks only HTTP/2, and this request is for a WebSocket.
            Ok(Err(cause))
                if tls::rejects_protocols(&cause)
                    && want.protocol == Some(Protocol::Http1)
                    && upstream.may_speak_http2() =>
            {
                return None;
            }
            Ok(Err(cause)) => cause,
            // A request short of time or of descriptors proves nothing about the server.
            Err(_) if short.get() || deadline - started < upstream.spec.connect_timeout.0 / 2 => {
                return None;
            }
            Err(elapsed) => elapsed.into(),
        };
        upstream.unreachable(server, &cause);
        None
    }

    /// Opens a connection, unless another request opens one to share meanwhile.
    async fn dial(&self, upstream: &Upstream, server: &Server, want: Want) -> io::Result<Lease> {
        let connections = self
            .servers
            .borrow_mut()
            .entry(server.id)
            .or_default()
            .clone();
        let is_shared = || connections.protocol(server, want) == Protocol::Http2;
        let queue = is_shared().then(|| connections.queue(want.class));
        let mut _turn = None;
        if let Some(queue) = &queue {
            // The request in front may have found that the server has no HTTP/2.
            _turn = Some(queue.lock().await).filter(|_| is_shared());
            if is_shared()
                && let Some(lease) = self.channel(&connections, want.class, clock::now())
            {
                return Ok(lease);
            }
        }
        let socket = self.sockets.open();
        let (stream, protocol) = connections.negotiate(upstream, server, want).await?;
        let lifetime = Duration::from_millis(fastrand::u64(LIFETIME_MILLIS));
        let retire_at = (!self.is_private).then(|| clock::now() + lifetime);
        if protocol == Protocol::Http1 {
            let link = Link::new(stream, socket, retire_at);
            return Ok(Lease(Leased::Http1(link, connections.clone())));
        }
        let channel = Channel::new(stream, socket, retire_at).await?;
        let exchange = Http2Call::on(channel.slot()).into();
        let channels = &connections.channels[want.class as usize];
        channels.borrow_mut().push(channel);
        Ok(Lease(Leased::Http2(exchange)))
    }

    /// Once a second: closes connections that have idled too long, have retired, or that the server
    /// has closed.
    pub fn sweep(&self, now: Instant) {
        self.close_idle(self.max_idle(true), now);
        self.servers.borrow_mut().retain(|_, connections| {
            let mut in_use =
                Rc::strong_count(connections) > 1 || !connections.idle.borrow().is_empty();
            for class in [Class::Core, Class::Auxiliary] {
                let mut channels = connections.channels[class as usize].borrow_mut();
                channels.retain(|channel| {
                    channel.sweep(now);
                    channel.is_needed(self.max_silence(class), now)
                });
                in_use |= !channels.is_empty();
            }
            in_use
        });
    }

    /// Closes the connections that have been idle for `grace`.
    pub fn make_room(&self, grace: Duration, now: Instant) {
        self.close_idle(grace, now);
        for connections in self.servers.borrow().values() {
            for channels in &connections.channels {
                (channels.borrow_mut()).retain(|channel| channel.is_needed(grace, now));
            }
        }
    }

    /// Closes the HTTP/1.1 connections that have been idle for `time`.
    fn close_idle(&self, time: Duration, now: Instant) {
        for connections in self.servers.borrow().values() {
            let mut idle = connections.idle.borrow_mut();
            idle.retain_mut(|(link, since)| now < *since + time && link.is_quiet());
        }
    }
}
