//! In-process upstreams.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use tokio::net::{TcpListener, TcpSocket};

/// Serves `app` with HTTP/1.1 and h2c until the test ends, and returns its URL.
pub(crate) async fn serve(app: axum::Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move { axum::serve(listener, app).await });
    url
}

/// Below the ports that Linux gives to connections and to whoever asks for port 0.
const UNASSIGNED: Range<u16> = 20_000..32_000;

/// An address for a program that cannot use a port of the system's choice. No other test gets
/// it, and no connection can take it before the program has started.
pub(crate) fn free_address() -> SocketAddr {
    static UNUSED: LazyLock<Mutex<Vec<u16>>> = LazyLock::new(|| {
        let mut ports: Vec<_> = UNASSIGNED.collect();
        fastrand::shuffle(&mut ports);
        Mutex::new(ports)
    });
    std::iter::from_fn(|| UNUSED.lock().unwrap().pop())
        .map(|port| SocketAddr::from(([127, 0, 0, 1], port)))
        .find(|address| std::net::TcpListener::bind(address).is_ok())
        .unwrap()
}

/// A port that refuses connections, and that nothing else can take, until it is opened.
pub(crate) struct ClosedPort(TcpSocket);

impl ClosedPort {
    pub(crate) fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
        Self(socket)
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }

    /// Starts serving `app` on it.
    pub(crate) fn open(self, app: axum::Router) {
        let listener = self.0.listen(1024).unwrap();
        tokio::spawn(async move { axum::serve(listener, app).await });
    }
}
