//! HTTP/1.1 byte by byte, as a client or as an upstream.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::{Plan, soon};
use crate::support::Gateway;

pub(crate) const GET: &str = "GET /pay HTTP/1.1\r\nHost: shop\r\n\r\n";
pub(crate) const PAYMENT: &str =
    "POST /pay HTTP/1.1\r\nHost: shop\r\nContent-Length: 4\r\n\r\n1.00";
pub(crate) const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
pub(crate) const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

/// One end of a connection.
pub(crate) struct Raw {
    pub(crate) stream: TcpStream,
    unread: Vec<u8>,
}

/// A request or a response.
#[derive(Debug)]
pub(crate) struct Message {
    pub(crate) head: String,
    pub(crate) body: String,
}

/// An upstream whose every move is the test's.
pub(crate) struct Script {
    listener: TcpListener,
    pub(crate) url: String,
}

impl Raw {
    pub(crate) fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        Self {
            stream,
            unread: Vec::new(),
        }
    }

    /// Connects and sends `opening`.
    pub(crate) async fn open(address: SocketAddr, opening: impl AsRef<[u8]>) -> Self {
        let mut raw = Self::new(soon(TcpStream::connect(address)).await.unwrap());
        raw.send(opening).await;
        raw
    }

    pub(crate) async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        soon(self.stream.write_all(bytes.as_ref())).await.unwrap();
    }

    /// Sends up to `most` bytes, until the peer stops taking them, and returns how many it took.
    pub(crate) async fn fill(&mut self, most: usize) -> usize {
        let (block, mut sent) = (vec![b'x'; 64 << 10], 0);
        while sent < most {
            let write = self.stream.write(&block[..block.len().min(most - sent)]);
            match tokio::time::timeout(Duration::from_millis(300), write).await {
                Ok(Ok(count)) => sent += count,
                _ => break,
            }
        }
        sent
    }

    async fn read_more(&mut self) -> bool {
        self.unread.reserve(16 << 10);
        matches!(soon(self.stream.read_buf(&mut self.unread)).await, Ok(1..))
    }

    /// The next `count` bytes, unless the connection closes first.
    pub(crate) async fn take(&mut self, count: usize) -> Option<Vec<u8>> {
        while self.unread.len() < count {
            self.read_more().await.then_some(())?;
        }
        Some(self.unread.drain(..count).collect())
    }

    /// Reads up to the end of `marker`.
    pub(crate) async fn until(&mut self, marker: &str) -> String {
        loop {
            let mut windows = self.unread.windows(marker.len());
            if let Some(at) = windows.position(|window| window == marker.as_bytes()) {
                return text(&self.take(at + marker.len()).await.unwrap());
            }
            assert!(
                self.read_more().await,
                "closed before {marker:?}, after {:?}",
                text(&self.unread)
            );
        }
    }

    /// Reads until the peer closes.
    pub(crate) async fn rest(&mut self) -> String {
        while self.read_more().await {}
        text(&std::mem::take(&mut self.unread))
    }

    pub(crate) async fn head(&mut self) -> Message {
        Message {
            head: self.until("\r\n\r\n").await,
            body: String::new(),
        }
    }

    /// A head, and the body that its `Content-Length` announces.
    pub(crate) async fn message(&mut self) -> Message {
        let mut message = self.head().await;
        let length = message.header("content-length").parse().unwrap_or(0);
        message.body = text(&self.take(length).await.unwrap());
        message
    }

    pub(crate) async fn ask(&mut self, request: impl AsRef<[u8]>) -> Message {
        self.send(request).await;
        self.message().await
    }

    /// Reads a request, and sends `response`.
    pub(crate) async fn answer(&mut self, response: impl AsRef<[u8]>) -> Message {
        let request = self.message().await;
        self.send(response).await;
        request
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// The answer to one request on a connection of its own.
pub(crate) async fn ask(gateway: &Gateway, request: impl AsRef<[u8]>) -> Message {
    Raw::open(gateway.address, request).await.message().await
}

impl Message {
    pub(crate) fn status(&self) -> u16 {
        self.head[9..12].parse().unwrap()
    }

    /// The status, and the gateway's reason if it gave one.
    pub(crate) fn verdict(&self) -> (u16, &str) {
        (self.status(), self.header("corelane-reason"))
    }

    pub(crate) fn lines(&self, name: &str) -> Vec<&str> {
        let fields = self.head.lines().filter_map(|line| line.split_once(':'));
        fields
            .filter(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.trim())
            .collect()
    }

    /// The first line of that name, or "".
    pub(crate) fn header(&self, name: &str) -> &str {
        self.lines(name).first().unwrap_or(&"")
    }
}

impl Script {
    pub(crate) fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(4096).unwrap();
        Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            listener,
        }
    }

    pub(crate) fn plan(&self) -> Plan {
        Plan::new(&[&self.url])
    }

    pub(crate) async fn accept(&self) -> Raw {
        Raw::new(soon(self.listener.accept()).await.unwrap().0)
    }

    /// Sends `request` through the gateway, and returns the client's end and the upstream's.
    pub(crate) async fn call(&self, gateway: &Gateway, request: impl AsRef<[u8]>) -> (Raw, Raw) {
        (
            Raw::open(gateway.address, request).await,
            self.accept().await,
        )
    }

    pub(crate) fn was_left_alone(&self) -> bool {
        self.listener.accept().now_or_never().is_none()
    }

    /// Runs `serve` on every connection, until the test ends.
    pub(crate) fn play<F>(self, serve: impl Fn(Raw) -> F + Send + 'static) -> String
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let Self { listener, url } = self;
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(Raw::new(stream)));
            }
        });
        url
    }
}
