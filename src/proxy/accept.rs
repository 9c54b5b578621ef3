//! Accepts connections and deals them out. One acceptor that can see every worker's load spreads
//! even a handful of long-lived connections evenly, which the kernel's hashing does not.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::budget::{Budget, Share};
use crate::sockets::Sockets;

/// How long to give the workers to close something, when there is no room or `accept` fails.
const PAUSE: Duration = Duration::from_millis(2);
/// While there is room but `accept` keeps failing, the pause doubles up to this.
const MAX_PAUSE: Duration = Duration::from_millis(100);

/// The way into one worker.
pub(super) struct Door {
    pub(super) arrivals: mpsc::Sender<Arrival>,
    pub(super) connections: Arc<Budget>,
}

/// A connection on its way to a worker.
pub(super) struct Arrival {
    pub(super) stream: TcpStream,
    pub(super) peer: SocketAddr,
    pub(super) shares: [Share; 3],
}

/// Closes the doors when it returns, which is how the workers learn to drain.
pub(super) async fn run(
    listener: TcpListener,
    mut doors: Vec<Door>,
    sockets: Arc<Sockets>,
    stop: CancellationToken,
) {
    let mut pause = PAUSE;
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
            Ok((stream, peer)) => {
                pause = PAUSE;
                stop.run_until_cancelled(wait_for_room(&sockets)).await;
                deal(&mut doors, &sockets, stream, peer).await;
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
    let Ok(listener) = listener.into_std() else {
        return;
    };
    while let Ok((stream, peer)) = listener.accept() {
        if stream.set_nonblocking(true).is_ok() {
            deal(&mut doors, &sockets, stream, peer).await;
        }
    }
}

async fn wait_for_room(sockets: &Sockets) {
    while sockets.is_full() {
        sockets.make_room();
        tokio::time::sleep(PAUSE).await;
    }
}

async fn deal(doors: &mut [Door], sockets: &Sockets, stream: TcpStream, peer: SocketAddr) {
    // Ties go to each worker in turn.
    doors.rotate_left(1);
    if let Some(door) = doors.iter().min_by_key(|door| door.connections.used()) {
        let shares = [
            sockets.open(),
            sockets.clients.force(1),
            door.connections.force(1),
        ];
        let _ = door
            .arrivals
            .send(Arrival {
                stream,
                peer,
                shares,
            })
            .await;
    }
}
