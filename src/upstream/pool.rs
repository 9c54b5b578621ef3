//! One worker's connections to servers.
//!
//! A core request never waits for a connection that auxiliary traffic holds: HTTP/1.1 connections
//! are opened as needed, and each class has HTTP/2 connections of its own.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::http1::Link;
use super::http2::{Channel, Exchange};
use super::lease::{Held, Lease};
use super::{Server, Upstream, dial};

use crate::policy::{Class, Protocol};
use crate::sockets::{self, Sockets, Stream};
use crate::tls::{HTTP1, HTTP2};

/// Below the 5 s after which Node, Apache and uvicorn close an idle connection.
const MAX_IDLE: Duration = Duration::from_secs(4);
/// For a request that cannot be sent twice, and so must not meet a server that is closing: below
/// gunicorn's 2 s.
const MAX_IDLE_UNREPEATABLE: Duration = Duration::from_secs(1);
/// HTTP/2 closes with a GOAWAY that says what was processed, so it may idle longer.
const MAX_IDLE_SWEEPS: u32 = 60;
/// For a connection on which a user has signed in, and would have to again on another.
const MAX_IDLE_PRIVATE: Duration = Duration::from_mins(1);
/// How long to give the workers to close idle connections, when no descriptor is left.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(5);

/// One worker's connections, or one client's.
pub struct Pool {
    servers: RefCell<HashMap<u64, Rc<Connections>>>,
    sockets: Arc<Sockets>,
    /// How long an HTTP/1.1 connection may idle, and still take a request that cannot be repeated.
    max_idle: Duration,
    max_idle_unrepeatable: Duration,
}

#[derive(Default)]
pub(super) struct Connections {
    /// The most recently used is last.
    idle: RefCell<Vec<(Box<Link>, Instant)>>,
    channels: [RefCell<Vec<Rc<Channel>>>; 2],
    /// Held while an HTTP/2 connection is opened, so that a burst of requests shares it.
    dialing: [tokio::sync::Mutex<()>; 2],
    /// Whether the server has chosen HTTP/2 when it was offered both.
    chose_http2: Cell<bool>,
}

/// The connection that a request needs.
#[derive(Clone, Copy)]
pub struct Want {
    /// Its class.
    pub class: Class,
    /// None leaves the choice to a TLS server.
    pub protocol: Option<Protocol>,
    /// Whether the request could be sent again if the connection turned out to be closing.
    pub repeatable: bool,
}

impl Pool {
    /// An empty pool.
    pub fn new(sockets: Arc<Sockets>) -> Self {
        Self {
            servers: RefCell::default(),
            sockets,
            max_idle: MAX_IDLE,
            max_idle_unrepeatable: MAX_IDLE_UNREPEATABLE,
        }
    }

    /// An empty pool for the connections of one client.
    pub fn private(sockets: Arc<Sockets>) -> Self {
        Self {
            max_idle: MAX_IDLE_PRIVATE,
            max_idle_unrepeatable: MAX_IDLE_PRIVATE,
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
        if want.protocol != Some(Protocol::Http1) {
            let channel = connections.channel(want.class);
            if channel.is_some() || want.protocol.is_some() {
                return channel;
            }
        }
        let max_idle = if want.repeatable {
            self.max_idle
        } else {
            self.max_idle_unrepeatable
        };
        let mut idle = connections.idle.borrow_mut();
        while let Some((mut link, _)) = idle.pop_if(|(_, since)| now < *since + max_idle) {
            if link.is_quiet() {
                return Some(Lease(Held::Http1(link, connections.clone())));
            }
        }
        None
    }

    /// A new connection to `server`, if one can be made by `deadline`. If not, the server is ejected.
    pub async fn connect(
        &self,
        upstream: &Arc<Upstream>,
        server: &Arc<Server>,
        want: Want,
        deadline: Instant,
    ) -> Option<Lease> {
        let (started, short) = (crate::clock::now(), Cell::new(false));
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
                if cause.kind() == io::ErrorKind::InvalidData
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
        let (protocols, shared): (&[_], _) = match want.protocol {
            Some(Protocol::Http1) => (&[HTTP1], false),
            Some(Protocol::Http2) => (&[HTTP2], true),
            None => (&[HTTP2, HTTP1], connections.chose_http2.get()),
        };
        let mut _turn = None;
        if shared {
            _turn = Some(connections.dialing[want.class as usize].lock().await);
            if let Some(channel) = connections.channel(want.class) {
                return Ok(channel);
            }
        }
        let socket = self.sockets.open();
        let stream = dial::connect(upstream, server, protocols).await?;
        let chose_http2 =
            matches!(&stream, Stream::Right(tls) if tls.get_ref().1.alpn_protocol() == Some(HTTP2));
        if want.protocol.is_none() {
            connections.chose_http2.set(chose_http2);
        }
        if chose_http2 || want.protocol == Some(Protocol::Http2) {
            let channel = Channel::new(stream, socket).await?;
            connections.channels[want.class as usize]
                .borrow_mut()
                .push(channel.clone());
            return Ok(Lease(Held::Http2(Exchange::on(channel).into())));
        }
        let link = Link::new(stream, socket);
        Ok(Lease(Held::Http1(link, connections.clone())))
    }

    /// Once a second: closes connections that have idled too long or that the server has closed.
    pub fn sweep(&self, now: Instant) {
        self.close_idle(self.max_idle, now);
        self.servers.borrow_mut().retain(|_, connections| {
            let mut in_use =
                Rc::strong_count(connections) > 1 || !connections.idle.borrow().is_empty();
            for channels in &connections.channels {
                channels.borrow_mut().retain(|channel| {
                    let sweeps = if channel.streams() > 0 {
                        0
                    } else {
                        channel.idle_sweeps.get() + 1
                    };
                    channel.idle_sweeps.set(sweeps);
                    channel.is_open() && sweeps < MAX_IDLE_SWEEPS
                });
                in_use |= !channels.borrow().is_empty();
            }
            in_use
        });
    }

    /// Closes the connections that have been idle for `grace`, or for HTTP/2 since a sweep.
    pub fn make_room(&self, grace: Duration, now: Instant) {
        self.close_idle(grace, now);
        for channels in self
            .servers
            .borrow()
            .values()
            .flat_map(|connections| &connections.channels)
        {
            channels
                .borrow_mut()
                .retain(|channel| channel.idle_sweeps.get() == 0);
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

impl Connections {
    pub(super) fn put_back(&self, link: Box<Link>, now: Instant) {
        self.idle.borrow_mut().push((link, now));
    }

    fn channel(&self, class: Class) -> Option<Lease> {
        let channels = self.channels[class as usize].borrow();
        let channel = channels.iter().find(|channel| channel.has_room())?;
        channel.idle_sweeps.set(0);
        Some(Lease(Held::Http2(Exchange::on(channel.clone()).into())))
    }
}
