//! A client's HTTP/2 connection. It may be a load balancer's, with strangers side by side, so one
//! stream's fault must never cost another its answer.

mod cork;
mod fields;
mod hpack;
mod resets;
mod screen;
mod stream;

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use h2::server::{Builder, Connection};

use self::cork::Cork;
use super::wire::Wire;
use crate::clock;
use crate::proxy::context::client::Client;
use crate::proxy::context::client::Directive;

/// What one stream may buffer of its request, which bounds its speed, and of its answer.
const BUFFER: u32 = 256 << 10;
const SEND_BUFFER: usize = 64 << 10;
/// After this many malformed streams the client is asked to open another connection. It is cut off
/// only after as many again, plus twice its streams, which may all have been on their way.
const MAX_MALFORMED: usize = 1000;

pub(super) async fn serve(wire: Wire, client: &Rc<Client>) -> io::Result<()> {
    let limits = client.worker.gateway.policy().limits.clone();
    let cork = Cork::new(wire, limits.header_size.bytes());
    let streams = limits.http2_streams.get();
    client.max_streams.set(streams);
    let mut handshake = Builder::new()
        .max_concurrent_streams(streams)
        // A load balancer may well cancel all of its streams at once.
        .max_pending_accept_reset_streams(streams as usize)
        .max_local_error_reset_streams(Some(2 * (MAX_MALFORMED + streams as usize)))
        .max_header_list_size(u32::try_from(limits.header_size.0).unwrap_or(u32::MAX))
        .max_send_buffer_size(SEND_BUFFER)
        .initial_window_size(BUFFER)
        // Room for every stream, so that waiting auxiliary uploads cannot hold up a core one.
        .initial_connection_window_size(BUFFER.saturating_mul(streams).min(i32::MAX.unsigned_abs()))
        .handshake(cork.clone());
    let mut connection = poll_fn(|cx| {
        let shaken = handshake.poll_unpin(cx);
        let _ = cork.poll_send(cx)?;
        shaken.map_err(io::Error::other)
    })
    .await?;
    let mut finishing = false;
    poll_fn(|cx| {
        if client.order.get() != Directive::Serve && !std::mem::replace(&mut finishing, true) {
            connection.graceful_shutdown();
        }
        let served = poll_streams(&mut connection, client, cx);
        if client.holds_too_much() {
            return Poll::Ready(Ok(()));
        } else if cork.resets() >= MAX_MALFORMED {
            client.finish(clock::now());
        }
        let _ = cork.poll_send(cx)?;
        served.map_err(io::Error::other)
    })
    .await
}

/// Starts each stream that arrives, until the connection ends.
fn poll_streams(
    connection: &mut Connection<Cork, Bytes>,
    client: &Rc<Client>,
    cx: &mut Context,
) -> Poll<Result<(), h2::Error>> {
    while let Some((request, respond)) = ready!(connection.poll_accept(cx)).transpose()? {
        stream::start(client, request, respond);
    }
    Poll::Ready(Ok(()))
}
