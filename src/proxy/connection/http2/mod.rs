//! A client's HTTP/2 connection. It may be a load balancer's, with strangers side by side, so one
//! stream's fault must never cost another its answer.

mod cork;
mod fields;
mod hpack;
mod resets;
mod screen;

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;

use futures_util::FutureExt;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use self::cork::Cork;
use super::wire::Wire;
use crate::clock;
use crate::proxy::context::active::Active;
use crate::proxy::context::active::Place;
use crate::proxy::context::client::Client;
use crate::proxy::context::client::Order;
use crate::proxy::request::handle::handle;

/// What one stream may buffer of its request, which bounds its speed, and of its answer.
const BUFFER: u32 = 256 << 10;
const SEND_BUFFER: usize = 64 << 10;
/// After this many malformed streams the client is asked to open another connection. It is cut off
/// only after as many again, plus twice its streams, which may all have been on their way.
const MAX_MALFORMED: usize = 1000;

/// Gives each stream a task, by which it can be cut. hyper starts that right after it has called
/// the service, which leaves the request's place here.
#[derive(Clone, Default)]
struct Streams(Rc<Cell<Option<Place>>>);

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let task = tokio::task::spawn_local(stream);
        if let Some(place) = self.0.take() {
            place.runs_in(&task);
        }
    }
}

pub(super) async fn serve(wire: Wire, client: &Rc<Client>) -> io::Result<()> {
    let limits = client.worker.gateway.policy().limits.clone();
    let (cork, tasks) = (
        Cork::new(wire, limits.header_size.bytes()),
        Streams::default(),
    );
    let streams = limits.http2_streams.get();
    client.max_streams.set(streams);
    let service = service_fn(|request| {
        let active = Active::begin(client);
        tasks.0.set(Some(active.place()));
        handle(active, request)
    });
    let mut connection = Builder::new(tasks.clone())
        .max_concurrent_streams(streams)
        // A load balancer may well cancel all of its streams at once.
        .max_pending_accept_reset_streams(streams as usize)
        .max_local_error_reset_streams(2 * (MAX_MALFORMED + streams as usize))
        .max_header_list_size(u32::try_from(limits.header_size.0).unwrap_or(u32::MAX))
        .max_send_buf_size(SEND_BUFFER)
        .initial_stream_window_size(BUFFER)
        // Room for every stream, so that waiting auxiliary uploads cannot hold up a core one.
        .initial_connection_window_size(BUFFER.saturating_mul(streams).min(i32::MAX.unsigned_abs()))
        .serve_connection(TokioIo::new(cork.clone()), service);
    let mut finishing = false;
    poll_fn(|cx| {
        if client.order.get() != Order::Serve && !std::mem::replace(&mut finishing, true) {
            Pin::new(&mut connection).graceful_shutdown();
        }
        let served = connection.poll_unpin(cx);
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
