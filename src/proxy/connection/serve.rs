//! A client's connection from start to end: TLS, the choice of protocol, requests, and a tunnel.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::accept::Arrival;
use super::http1;
use super::http2;
use super::proxy_protocol;
use super::wire::Wire;
use crate::clock;
use crate::proxy::context::client::Client;
use crate::proxy::context::client::Directive;
use crate::proxy::context::client::Use;
use crate::proxy::context::worker::Worker;
use crate::tls::HTTP2;
use crate::transport::{Socket, Stream};

/// Roughly the memory that a connection takes, with TLS.
const COST: usize = 32 << 10;
/// How the HTTP/2 preface starts. No HTTP/1.1 method does.
const PREFACE: &[u8; 3] = b"PRI";

pub(super) fn start(
    worker: &Rc<Worker>,
    Arrival {
        stream,
        peer,
        port,
        shares,
    }: Arrival,
) {
    worker.memory.count(COST);
    let client = Client::register(worker, peer.ip(), port, clock::now());
    tokio::task::spawn_local(async move {
        let mut serving = pin!(run(stream, &client));
        let until_closed = poll_fn(|cx| {
            client.task.get_or_init(|| cx.waker().clone());
            match client.order.get() {
                Directive::Close => Poll::Ready(()),
                Directive::Serve | Directive::Finish(_) => serving.as_mut().poll(cx).map(drop),
            }
        });
        until_closed.await;
        drop(shares);
    });
}

async fn run(stream: std::net::TcpStream, client: &Rc<Client>) -> io::Result<()> {
    let mut opening = Box::pin(open(stream, client));
    let wire = poll_fn(move |cx| match opening.as_mut().poll(cx) {
        Poll::Pending if client.order.get() != Directive::Serve => {
            Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
        }
        opened => opened,
    });
    let wire = wire.await?;
    if client.usage.get() == Use::Http2 {
        client.head_finished();
        Box::pin(http2::serve(wire, client)).await
    } else {
        http1::serve(wire, client).await
    }
}

/// Shakes hands, and finds out which protocol the client speaks.
async fn open(stream: std::net::TcpStream, client: &Rc<Client>) -> io::Result<Wire> {
    stream.set_nodelay(true)?;
    let mut tcp = TcpStream::from_std(stream)?;
    if client.worker.gateway.snapshot.load().policy.proxy_protocol {
        proxy_protocol::introduce(&mut tcp, client).await?;
    }
    let mut tcp = Socket::from(tcp);
    tcp.batch_writes(true);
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
