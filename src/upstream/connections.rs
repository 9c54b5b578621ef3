//! One worker's connections to one server, and the protocol that they speak.

use super::channel::{Channel, MAX_STREAMS};
use super::http1::Link;
use super::{Server, Upstream, dial};
use crate::policy::{Class, Protocol};
use crate::tls::{self, HTTP1, HTTP2};
use crate::transport::{Socket, Stream};
use std::cell::{Cell, RefCell};
use std::io;
use std::rc::{Rc, Weak};
use std::time::Instant;

#[derive(Default)]
pub(super) struct Connections {
    /// The most recently used is last.
    pub(super) idle: RefCell<Vec<(Box<Link>, Instant)>>,
    pub(super) channels: [RefCell<Vec<Rc<Channel>>>; 2],
    /// The latest queue of requests that wait for a new HTTP/2 connection.
    dialing: [RefCell<Weak<tokio::sync::Mutex<()>>>; 2],
    /// The protocol that a TLS server has insisted on, when the gateway preferred the other.
    insists_on: Cell<Option<Protocol>>,
}

/// The connection that a request needs.
#[derive(Clone, Copy)]
pub struct Want {
    /// Its class.
    pub class: Class,
    /// The protocol that it must have, if any.
    pub protocol: Option<Protocol>,
    /// Whether it is a gRPC call, which otherwise gets HTTP/2 from a TLS server that has it.
    pub grpc: bool,
    /// Whether the request could be sent again if the connection turned out to be closing.
    pub repeatable: bool,
}

impl Connections {
    pub(super) fn put_back(&self, link: Box<Link>, now: Instant) {
        self.idle.borrow_mut().push((link, now));
    }

    /// The protocol to ask `server` for. Any client can call its request gRPC, so that counts only
    /// over TLS, where the server can decline.
    pub(super) fn protocol(&self, server: &Server, want: Want) -> Protocol {
        let preferred = if want.grpc && server.origin.tls {
            Protocol::Http2
        } else {
            Protocol::Http1
        };
        (want.protocol.or(self.insists_on.get())).unwrap_or(preferred)
    }

    /// Connects, and says which protocol the connection speaks.
    pub(super) async fn negotiate(
        &self,
        upstream: &Upstream,
        server: &Server,
        want: Want,
    ) -> io::Result<(Stream, Protocol)> {
        let offer = |protocols| dial::connect::<Socket>(upstream, server, protocols);
        match want.protocol {
            Some(Protocol::Http1) => return Ok((offer(&[HTTP1]).await?, Protocol::Http1)),
            Some(Protocol::Http2) => return Ok((offer(&[HTTP2]).await?, Protocol::Http2)),
            None if !server.origin.tls => return Ok((offer(&[]).await?, Protocol::Http1)),
            None => {}
        }
        // A server that is offered both takes HTTP/2, whatever their order.
        let (stream, preferred) = if want.grpc {
            (offer(&[HTTP2, HTTP1]).await?, Protocol::Http2)
        } else {
            match offer(&[HTTP1]).await {
                Err(cause) if tls::rejects_protocols(&cause) => {
                    (offer(&[HTTP2]).await?, Protocol::Http1)
                }
                stream => (stream?, Protocol::Http1),
            }
        };
        let chosen = match &stream {
            Stream::Right(tls) if tls.get_ref().1.alpn_protocol() == Some(HTTP2) => Protocol::Http2,
            _ => Protocol::Http1,
        };
        if chosen != preferred {
            self.insists_on.set(Some(chosen));
        } else if self.insists_on.get() != Some(chosen) {
            self.insists_on.set(None);
        }
        Ok((stream, chosen))
    }

    /// The queue to wait in for a new HTTP/2 connection. Its first request dials, and the others
    /// share what that opens. A burst forms as many queues as it needs connections.
    pub(super) fn queue(&self, class: Class) -> Rc<tokio::sync::Mutex<()>> {
        let mut latest = self.dialing[class as usize].borrow_mut();
        let has_room = latest.strong_count() < MAX_STREAMS;
        let queue = latest.upgrade().filter(|_| has_room).unwrap_or_default();
        *latest = Rc::downgrade(&queue);
        queue
    }
}
