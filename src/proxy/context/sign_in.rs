//! NTLM and Negotiate (RFC 4559) sign a user in to a connection, not to a request. Whoever uses
//! that connection next is taken for that user, so it must belong to one client alone.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Instant;

use http::header::{AUTHORIZATION, PROXY_AUTHORIZATION};
use http::{HeaderMap, Version};

use crate::server::Server;
use crate::sockets::Sockets;
use crate::upstream::Lease;
use crate::upstream::Pool;
use crate::upstream::Upstream;
use crate::upstream::Want;

const SCHEMES: [&str; 4] = ["NTLM", "Negotiate", "Kerberos", "Nego2"];
/// Users on one client connection, which may be a load balancer's. Beyond it the oldest must sign
/// in again.
const MAX_USERS: usize = 64;

/// The upstream connections of one user.
pub(crate) struct SignIn {
    address: IpAddr,
    pub(crate) pool: Pool,
    /// The server that it last reached, of each upstream.
    servers: RefCell<Vec<(Weak<Upstream>, Arc<Server>)>>,
}

/// Those who have signed in over one client connection.
#[derive(Default)]
pub(crate) struct SignIns(RefCell<Vec<Rc<SignIn>>>);

/// Whether a request signs in to the connection that carries it.
pub(crate) fn signs_in(headers: &HeaderMap) -> bool {
    let names = [AUTHORIZATION, PROXY_AUTHORIZATION];
    let mut lines = names.iter().flat_map(|name| headers.get_all(name));
    lines.any(|line| {
        let starts_with = |scheme: &str| {
            let start = line.as_bytes().trim_ascii_start().get(..scheme.len());
            start.is_some_and(|start| start.eq_ignore_ascii_case(scheme.as_bytes()))
        };
        SCHEMES.into_iter().any(starts_with)
    })
}

impl SignIns {
    /// The connections that a request from `address` must use, unless it may share the worker's.
    pub(crate) fn find(
        &self,
        signs_in: bool,
        version: Version,
        address: IpAddr,
        sockets: &Arc<Sockets>,
    ) -> Option<Rc<SignIn>> {
        let mut users = self.0.borrow_mut();
        // The streams of an HTTP/2 connection may be anyone's, so none inherits a sign-in.
        if !signs_in && version == Version::HTTP_2 {
            return None;
        }
        let known = users.iter().find(|user| user.address == address).cloned();
        if known.is_some() || !signs_in {
            return known;
        }
        if users.len() == MAX_USERS {
            users.remove(0);
        }
        users.push(Rc::new(SignIn {
            address,
            pool: Pool::private(sockets.clone()),
            servers: RefCell::default(),
        }));
        users.last().cloned()
    }

    /// Lets `close` close connections, and forgets the users who have none left.
    pub(crate) fn tidy(&self, close: impl Fn(&Pool)) {
        self.0.borrow_mut().retain(|user| {
            close(&user.pool);
            Rc::strong_count(user) > 1 || !user.pool.is_empty()
        });
    }
}

impl SignIn {
    /// Its open connection to a server of `upstream`.
    pub(crate) fn resume(
        &self,
        upstream: &Arc<Upstream>,
        want: Want,
        now: Instant,
    ) -> Option<(Arc<Server>, Lease)> {
        let servers = self.servers.borrow();
        let (_, server) =
            (servers.iter()).find(|(own, _)| own.as_ptr() == Arc::as_ptr(upstream))?;
        Some((server.clone(), self.pool.reuse(server, want, now)?))
    }

    pub(crate) fn reached(&self, upstream: &Arc<Upstream>, server: &Arc<Server>) {
        let mut servers = self.servers.borrow_mut();
        servers.retain(|(own, _)| own.strong_count() > 0 && own.as_ptr() != Arc::as_ptr(upstream));
        servers.push((Arc::downgrade(upstream), server.clone()));
    }
}
