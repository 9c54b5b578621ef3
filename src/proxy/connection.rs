//! A client's connection from start to end: TLS, the choice of protocol, requests, and a tunnel.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::accept::Arrival;
use super::active::Active;
use super::client::{Client, Order, Use};
use super::handle::handle;
use super::wire::Wire;
use super::worker::Worker;
use super::{http2, proxy_protocol};
use crate::budget::Share;
use crate::clock;
use crate::sockets::Stream;
use crate::tls::HTTP2;

/// What an HTTP/1.1 connection may buffer in each direction.
const BUFFER: usize = 256 << 10;
/// How long a client that is still sending gets to read its answer. Closing on unread data would
/// reset the connection and could destroy that answer.
const LINGER: Duration = Duration::from_secs(2);
/// How the HTTP/2 preface starts. No HTTP/1.1 method does.
const PREFACE: &[u8; 3] = b"PRI";

/// The upstream's side of an upgraded connection.
pub(super) struct Tunnel {
    pub(super) stream: Stream,
    /// What the upstream sent right after its 101.
    pub(super) ahead: Bytes,
    pub(super) _shares: [Option<Share>; 3],
}

pub(super) fn start(
    worker: &Rc<Worker>,
    Arrival {
        stream,
        peer,
        port,
        shares,
    }: Arrival,
) {
    let client = Client::register(worker, peer.ip(), port, clock::now());
    tokio::task::spawn_local(async move {
        let mut serving = pin!(serve(stream, &client));
        let until_closed = poll_fn(|cx| {
            client.task.get_or_init(|| cx.waker().clone());
            match client.order.get() {
                Order::Close => Poll::Ready(()),
                Order::Serve | Order::Finish(_) => serving.as_mut().poll(cx).map(drop),
            }
        });
        until_closed.await;
        drop(shares);
    });
}

async fn serve(stream: std::net::TcpStream, client: &Rc<Client>) -> io::Result<()> {
    let mut opening = Box::pin(open(stream, client));
    let wire = poll_fn(move |cx| match opening.as_mut().poll(cx) {
        Poll::Pending if client.order.get() != Order::Serve => {
            Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
        }
        opened => opened,
    });
    let wire = wire.await?;
    if client.usage.get() == Use::Http2 {
        client.head_finished();
        Box::pin(http2::serve(wire, client)).await
    } else {
        serve_http1(wire, client).await
    }
}

/// Shakes hands, and finds out which protocol the client speaks.
async fn open(stream: std::net::TcpStream, client: &Rc<Client>) -> io::Result<Wire> {
    stream.set_nodelay(true)?;
    let mut tcp = TcpStream::from_std(stream)?;
    if client.worker.gateway.snapshot.load().policy.proxy_protocol {
        proxy_protocol::introduce(&mut tcp, client).await?;
    }
    let (is_http2, stream, ahead) = if let Some(acceptor) = client.tls() {
        let tls = acceptor.accept(tcp).await?;
        (
            tls.get_ref().1.alpn_protocol() == Some(HTTP2),
            Stream::Right(Box::new(tls.into())),
            Bytes::new(),
        )
    } else {
        let mut start = [0; PREFACE.len()];
        tcp.read_exact(&mut start).await?;
        (
            start == *PREFACE,
            Stream::Left(tcp),
            Bytes::copy_from_slice(&start),
        )
    };
    client
        .usage
        .set(if is_http2 { Use::Http2 } else { Use::Http1 });
    Ok(Wire {
        stream,
        ahead,
        client: client.clone(),
    })
}

async fn serve_http1(wire: Wire, client: &Rc<Client>) -> io::Result<()> {
    let header_size = client.worker.gateway.policy().limits.header_size.bytes();
    let service = service_fn(|request| Box::pin(handle(Active::begin(client), request)));
    let mut connection = http1::Builder::new()
        // The worker's sweep bounds the time for headers, without a timer for each request.
        .header_read_timeout(None)
        .max_header_size(header_size)
        .max_buf_size(header_size.max(BUFFER))
        .serve_connection(TokioIo::new(wire), service);
    let mut finishing = false;
    let served = poll_fn(|cx| {
        let served = connection.poll_without_shutdown(cx);
        // Only after a poll, so that a request which has just arrived is not dropped unread.
        if served.is_pending()
            && client.order.get() != Order::Serve
            && !std::mem::replace(&mut finishing, true)
        {
            Pin::new(&mut connection).graceful_shutdown();
            return connection.poll_without_shutdown(cx);
        }
        served
    });
    let served = served.await;
    let http1::Parts { io, read_buf, .. } = connection.into_parts();
    let mut wire = Wire {
        ahead: read_buf,
        ..io.into_inner()
    };
    if let (Ok(()), Some(tunnel)) = (&served, client.tunnel.take()) {
        return Box::pin(tunnel.join(wire)).await;
    }
    wire.shutdown().await?;
    if client.unread_body.get() || served.is_err_and(|error| error.is_parse()) {
        Box::pin(tokio::time::timeout(
            LINGER,
            tokio::io::copy(&mut wire, &mut tokio::io::sink()),
        ))
        .await??;
    }
    Ok(())
}

impl Tunnel {
    async fn join(mut self: Box<Self>, mut wire: Wire) -> io::Result<()> {
        wire.client.usage.set(Use::Tunnel);
        let mut active = Active::begin(&wire.client);
        active.answered = true;
        wire.write_all(&std::mem::take(&mut self.ahead)).await?;
        wire.flush().await?;
        tokio::io::copy_bidirectional(&mut wire, &mut self.stream)
            .await
            .map(drop)
    }
}
