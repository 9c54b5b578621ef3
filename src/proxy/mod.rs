//! The data path. Connections call on requests, and both on their context; never the reverse.

mod connection;
mod context;
mod message;
mod request;

use std::io;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::connection::accept;
use self::connection::thread;
use self::context::port::Port;
use crate::gateway::Gateway;
use crate::tls::{HTTP1, HTTP2};
use crate::vitals;

/// The acceptor and the workers.
pub struct Proxy {
    stop: CancellationToken,
    /// Each closes when its worker has finished.
    workers: Vec<oneshot::Receiver<()>>,
}

impl Proxy {
    /// Starts the workers on threads of their own, and the acceptor on the current runtime.
    /// `redirecting` is the port of `redirect_http`.
    pub fn start(
        listener: TcpListener,
        redirecting: Option<TcpListener>,
        gateway: &Arc<Gateway>,
    ) -> io::Result<Self> {
        let tls = gateway
            .certificate
            .as_ref()
            .map(|certificate| certificate.server(&[HTTP2, HTTP1]));
        let tls = tls
            .transpose()
            .map_err(io::Error::other)?
            .map(TlsAcceptor::from);
        let tls_port = listener.local_addr()?.port();
        let mut listeners = vec![(listener, Port::Serving)];
        listeners.extend(redirecting.map(|plain| (plain, Port::Redirecting { tls_port })));
        let started =
            (0..gateway.workers).map(|index| thread::spawn(index, gateway.clone(), tls.clone()));
        let (inboxes, workers) = started.collect::<io::Result<_>>()?;
        let stop = CancellationToken::new();
        let accepting = accept::run(listeners, inboxes, gateway.sockets.clone(), stop.clone());
        tokio::spawn(vitals::guard("the acceptor", accepting));
        Ok(Self { stop, workers })
    }

    /// Stops accepting, and returns when every request, tunnel and delivery has finished.
    pub async fn drain(self) {
        self.stop.cancel();
        for worker in self.workers {
            let _ = worker.await;
        }
    }
}
