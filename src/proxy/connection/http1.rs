//! A client's HTTP/1.1 connection. hyper never shrinks its buffers, so between requests the
//! connection is taken back from it, and waits with none.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1::{Builder, Parts};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::wire::Wire;
use crate::proxy::context::active::Active;
use crate::proxy::context::client::Client;
use crate::proxy::context::client::Directive;
use crate::proxy::request::handle::handle;

/// What a connection may buffer in each direction.
const BUFFER: usize = 256 << 10;
/// How long a client that is still sending gets to read its answer. Closing on unread data would
/// reset the connection and could destroy that answer.
const LINGER: Duration = Duration::from_secs(2);

/// Why hyper has handed the connection back.
enum Pause {
    Idle,
    Ended(hyper::Result<()>),
}

pub(super) async fn serve(mut wire: Wire, client: &Rc<Client>) -> io::Result<()> {
    let served = loop {
        let pause;
        (wire, pause) = serve_requests(wire, client).await;
        match pause {
            Pause::Idle if next_request(&mut wire).await? => {}
            Pause::Idle => break Ok(()),
            Pause::Ended(served) => break served,
        }
    };
    if let (Ok(()), Some(tunnel)) = (&served, client.tunnel.take()) {
        return Box::pin(tunnel.join(wire)).await;
    }
    wire.shutdown().await?;
    if client.unread_body.get() || served.is_err_and(|error| error.is_parse()) {
        let mut sink = tokio::io::sink();
        Box::pin(tokio::time::timeout(
            LINGER,
            tokio::io::copy(&mut wire, &mut sink),
        ))
        .await??;
    }
    Ok(())
}

async fn serve_requests(wire: Wire, client: &Rc<Client>) -> (Wire, Pause) {
    let header_size = client.worker.gateway.policy().limits.header_size.bytes();
    let service = service_fn(|request: Request<Incoming>| {
        handle(Active::begin(client), request.map(Into::into))
    });
    let mut connection = Builder::new()
        // The worker's sweep bounds the time for headers, without a timer for each request.
        .header_read_timeout(None)
        .max_header_size(header_size)
        .max_buf_size(header_size.max(BUFFER))
        .serve_connection(TokioIo::new(wire), service);
    let mut finishing = false;
    let pause = poll_fn(|cx| {
        // The rest comes only after a poll, so that a request which has just arrived is read.
        if let Poll::Ready(served) = connection.poll_without_shutdown(cx) {
            return Poll::Ready(Pause::Ended(served));
        } else if client.holds_too_much() {
            return Poll::Ready(Pause::Ended(Ok(())));
        }
        let is_last = client.order.get() != Directive::Serve;
        if finishing || !(is_last || client.gives_back_buffers()) {
            return Poll::Pending;
        }
        // Between requests, this ends hyper's work at once and leaves the socket open.
        finishing = true;
        Pin::new(&mut connection).graceful_shutdown();
        connection
            .poll_without_shutdown(cx)
            .map(|served| match served {
                Ok(()) if !is_last => Pause::Idle,
                served => Pause::Ended(served),
            })
    });
    let pause = pause.await;
    let Parts { io, read_buf, .. } = connection.into_parts();
    let mut wire = io.into_inner();
    // A copy, since even an empty slice would pin the buffer.
    wire.ahead = [&read_buf[..], &wire.ahead].concat().into();
    (wire, pause)
}

/// Waits for the first byte of another request. False if the client or the gateway ends instead.
async fn next_request(wire: &mut Wire) -> io::Result<bool> {
    poll_fn(|cx| {
        ready!(Pin::new(&mut *wire).poll_flush(cx))?;
        if wire.ahead.is_empty() {
            let mut first = [0];
            let mut first = ReadBuf::new(&mut first);
            let read = Pin::new(&mut wire.stream).poll_read(cx, &mut first)?;
            if wire.client.order.get() == Directive::Serve {
                ready!(read);
            }
            wire.ahead = Bytes::copy_from_slice(first.filled());
        }
        Poll::Ready(Ok(!wire.ahead.is_empty()))
    })
    .await
}
