//! HTTP/2: a client, and frames for what no well-behaved library sends on request.

use std::net::SocketAddr;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use http::request::Builder;
use http::{HeaderMap, Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::{Raw, Script, soon};

pub(crate) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub(crate) const DATA: u8 = 0;
pub(crate) const HEADERS: u8 = 1;
pub(crate) const RST_STREAM: u8 = 3;
pub(crate) const SETTINGS: u8 = 4;
pub(crate) const GOAWAY: u8 = 7;
pub(crate) const END_STREAM: u8 = 1;
pub(crate) const END_HEADERS: u8 = 4;
/// `:status: 200`, from HPACK's static table.
pub(crate) const STATUS_200: &[u8] = &[0x88];

/// A client's connection.
#[derive(Clone)]
pub(crate) struct Http2(SendRequest<Bytes>);

/// A response that has ended well.
pub(crate) struct Whole {
    pub(crate) head: http::response::Parts,
    pub(crate) body: Vec<u8>,
    pub(crate) trailers: HeaderMap,
}

pub(crate) fn request(method: &str, path: &str) -> Builder {
    Request::builder()
        .method(method)
        .uri(format!("http://shop{path}"))
}

impl Http2 {
    pub(crate) async fn open(address: SocketAddr) -> Self {
        Self::over(Raw::new(TcpStream::connect(address).await.unwrap()).stream).await
    }

    pub(crate) async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        let mut builder = h2::client::Builder::new();
        let handshake = builder
            .initial_connection_window_size(1 << 30)
            .handshake(stream);
        let (sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    /// Sends the headers, and unless `end` leaves the body to the caller.
    pub(crate) async fn start(
        &self,
        request: Builder,
        end: bool,
    ) -> (ResponseFuture, SendStream<Bytes>) {
        let mut sender = soon(self.0.clone().ready()).await.unwrap();
        sender.send_request(request.body(()).unwrap(), end).unwrap()
    }

    pub(crate) async fn ask(&self, request: Builder, body: &'static str) -> Whole {
        let (response, mut upload) = self.start(request, body.is_empty()).await;
        if !body.is_empty() {
            // The answer may come first, and close the stream.
            let _ = upload.send_data(body.into(), true);
        }
        whole(soon(response).await.unwrap()).await.unwrap()
    }
}

pub(crate) async fn whole(response: Response<RecvStream>) -> Result<Whole, h2::Error> {
    let (head, mut stream) = response.into_parts();
    let mut body = Vec::new();
    while let Some(data) = soon(stream.data()).await.transpose()? {
        stream.flow_control().release_capacity(data.len())?;
        body.extend_from_slice(&data);
    }
    let trailers = soon(stream.trailers()).await?.unwrap_or_default();
    Ok(Whole {
        head,
        body,
        trailers,
    })
}

impl Whole {
    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub(crate) struct Frame {
    pub(crate) kind: u8,
    pub(crate) flags: u8,
    pub(crate) stream: u32,
    pub(crate) payload: Vec<u8>,
}

pub(crate) fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

pub(crate) fn reset(stream: u32, reason: h2::Reason) -> Vec<u8> {
    frame(RST_STREAM, 0, stream, &u32::from(reason).to_be_bytes())
}

pub(crate) fn go_away(last: u32, reason: h2::Reason) -> Vec<u8> {
    frame(
        GOAWAY,
        0,
        0,
        &[last, reason.into()].map(u32::to_be_bytes).concat(),
    )
}

impl Raw {
    /// The next frame, unless the connection closes first.
    pub(crate) async fn frame(&mut self) -> Option<Frame> {
        let head = self.take(9).await?;
        let number = |at: usize| u32::from_be_bytes(head[at..at + 4].try_into().unwrap());
        let payload = self.take(number(0) as usize >> 8).await?;
        Some(Frame {
            kind: head[3],
            flags: head[4],
            stream: number(5),
            payload,
        })
    }

    pub(crate) async fn frame_of(&mut self, kind: u8) -> Option<Frame> {
        loop {
            let frame = self.frame().await?;
            if frame.kind == kind {
                return Some(frame);
            }
        }
    }

    /// Exchanges the HTTP/2 prefaces, as a server.
    pub(crate) async fn greet_http2(&mut self) {
        assert_eq!(self.take(PREFACE.len()).await.unwrap(), PREFACE);
        self.send([frame(SETTINGS, 0, 0, &[]), frame(SETTINGS, 1, 0, &[])].concat())
            .await;
    }

    /// Reads one request to its end, and returns its stream and its body.
    pub(crate) async fn stream(&mut self) -> (u32, Vec<u8>) {
        let mut frame = self.frame_of(HEADERS).await.unwrap();
        let mut body = Vec::new();
        while frame.flags & END_STREAM == 0 {
            frame = self.frame_of(DATA).await.unwrap();
            body.append(&mut frame.payload);
        }
        (frame.stream, body)
    }

    pub(crate) async fn accept_stream(&mut self, stream: u32) {
        self.send(frame(HEADERS, END_HEADERS | END_STREAM, stream, STATUS_200))
            .await;
    }
}

impl Script {
    /// Accepts a connection, and exchanges the HTTP/2 prefaces.
    pub(crate) async fn accept_http2(&self) -> Raw {
        let mut raw = self.accept().await;
        raw.greet_http2().await;
        raw
    }
}
