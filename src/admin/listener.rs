//! The admin port's connections.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

/// Beyond this the oldest connection is closed, so that idle ones never lock out a probe.
const MAX_CONNECTIONS: usize = 256;
/// The time for a TLS handshake, for a request's head, and between requests. It is no usual
/// scrape interval, since a connection that closes just as it is reused fails its request.
const HEADER_TIME: Duration = Duration::from_secs(25);
const MAX_HEAD: usize = 32 << 10;
/// The wait after a failed `accept`, which usually means that file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// The address of whoever sent a request.
#[derive(Clone, Copy)]
pub(super) struct AdminPeer(pub(super) SocketAddr);

/// Closes the connection that a request came on, when cancelled.
#[derive(Clone)]
pub(super) struct HangUp(pub(super) CancellationToken);

pub(super) async fn serve(
    listener: TcpListener,
    tls: Option<Arc<rustls::ServerConfig>>,
    router: Router,
) {
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, address)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        let _ = stream.set_nodelay(true);

        let (tls, router, caller) = (tls.clone(), router.clone(), AdminPeer(address));
        open.push_back(tokio::spawn(async move {
            let Some(tls) = tls else {
                return answer(stream, router, caller).await;
            };
            let handshake = TlsAcceptor::from(tls).accept(stream);
            if let Ok(Ok(stream)) = tokio::time::timeout(HEADER_TIME, handshake).await {
                answer(stream, router, caller).await;
            }
        }));
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router, caller: AdminPeer) {
    let router = TowerToHyperService::new(router);
    let closed = CancellationToken::new();
    let hang_up = HangUp(closed.clone());
    let service = service_fn(move |mut request: http::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(caller);
        request.extensions_mut().insert(hang_up.clone());
        router.call(request)
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIME);
    builder.max_buf_size(MAX_HEAD);
    let connection = builder.serve_connection(TokioIo::new(stream), service);
    // A caller that breaks off is no concern of the operator's.
    let _ = closed.run_until_cancelled(connection).await;
}
