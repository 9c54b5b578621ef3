//! Accepts connections and deals them out. One acceptor that can see every worker's load spreads
//! even a handful of long-lived connections evenly, which the kernel's hashing does not.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::budget::Budget;
use crate::budget::Share;
use crate::proxy::context::port::Port;
use crate::sockets::Sockets;

/// How long to give the workers to close something, when there is no room or `accept` fails.
const PAUSE: Duration = Duration::from_millis(2);
/// While there is room but `accept` keeps failing, the pause doubles up to this.
const MAX_PAUSE: Duration = Duration::from_millis(100);

/// The way into one worker.
pub(crate) struct Inbox {
    pub(super) arrivals: mpsc::Sender<Arrival>,
    pub(super) connections: Arc<Budget>,
}

/// A connection on its way to a worker.
pub(super) struct Arrival {
    pub(super) stream: TcpStream,
    pub(super) peer: SocketAddr,
    pub(super) port: Port,
    pub(super) shares: [Share; 3],
}

/// Closes the inboxes when it returns, which is how the workers learn to drain.
pub(crate) async fn run(
    mut listeners: Vec<(TcpListener, Port)>,
    mut inboxes: Vec<Inbox>,
    sockets: Arc<Sockets>,
    stop: CancellationToken,
) {
    let mut pause = PAUSE;
    while let Some(accepted) = stop.run_until_cancelled(next(&mut listeners)).await {
        match accepted {
            Ok((stream, peer, port)) => {
                pause = PAUSE;
                stop.run_until_cancelled(wait_for_room(&sockets)).await;
                deal(&mut inboxes, &sockets, stream, peer, port).await;
            }
            Err(error) => {
                if pause == PAUSE {
                    tracing::warn!("cannot accept a connection: {error}");
                }
                sockets.make_room();
                tokio::time::sleep(pause).await;
                pause = (2 * pause).min(MAX_PAUSE);
            }
        }
    }
    // Clients in the backlog believe that they are connected, and may have sent a request.
    for (listener, port) in listeners {
        let Ok(listener) = listener.into_std() else {
            continue;
        };
        while let Ok((stream, peer)) = listener.accept() {
            if stream.set_nonblocking(true).is_ok() {
                deal(&mut inboxes, &sockets, stream, peer, port).await;
            }
        }
    }
}

/// The listeners take turns, so that a flood on one does not starve the other.
async fn next(listeners: &mut [(TcpListener, Port)]) -> io::Result<(TcpStream, SocketAddr, Port)> {
    listeners.rotate_left(1);
    let first_ready = poll_fn(|cx| {
        let mut polls = (listeners.iter())
            .map(|(listener, port)| listener.poll_accept(cx).map_ok(|it| (it, *port)));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    });
    let ((stream, peer), port) = first_ready.await?;
    Ok((stream.into_std()?, peer, port))
}

async fn wait_for_room(sockets: &Sockets) {
    while sockets.is_full() {
        sockets.make_room();
        tokio::time::sleep(PAUSE).await;
    }
}

async fn deal(
    inboxes: &mut [Inbox],
    sockets: &Sockets,
    stream: TcpStream,
    peer: SocketAddr,
    port: Port,
) {
    // Ties go to each worker in turn.
    inboxes.rotate_left(1);
    let living = inboxes.iter().filter(|inbox| !inbox.arrivals.is_closed());
    if let Some(inbox) = living.min_by_key(|inbox| inbox.connections.used()) {
        let shares = [
            sockets.open(),
            sockets.clients.force(1),
            inbox.connections.force(1),
        ];
        let _ = inbox
            .arrivals
            .send(Arrival {
                stream,
                peer,
                port,
                shares,
            })
            .await;
    }
}
