//! The gateway's own requests to a server, each on a connection of its own.

use anyhow::{Context, bail, ensure};
use bytes::{BufMut, Bytes};
use http::header::{CONTENT_TYPE, HOST, TE, USER_AGENT};
use http::{HeaderMap, Method, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::TcpStream;

use super::{Server, Upstream, dial};
use crate::policy::{Health, Protocol};
use crate::tls::{self, HTTP1, HTTP2};

const GRPC_CHECK: &str = "/grpc.health.v1.Health/Check";
/// The bytes before a gRPC message: a flag for compression, and its length.
const GRPC_PREFIX: usize = 5;
const MAX_GRPC_ANSWER: usize = 1024;
const SERVING: i32 = 1;

#[derive(Message)]
struct CheckRequest {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct CheckResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

/// Whether a server reacts at all. `OPTIONS /` needs one of its threads, and changes nothing. Some
/// servers hang up on a request that they do not know, which will do.
pub(super) async fn answers(upstream: &Upstream, server: &Server) -> bool {
    let mut request = Request::new(Full::default());
    *request.method_mut() = Method::OPTIONS;
    let outcome = exchange(upstream, server, request, async |_| Ok(())).await;
    outcome.err().is_none_or(|cause| cause.is::<hyper::Error>())
}

/// Whether a server says that it is ready. As for Kubernetes, any status from 200 to 399 does.
pub(super) async fn is_ready(
    upstream: &Upstream,
    server: &Server,
    health: &Health,
) -> anyhow::Result<()> {
    let Some(path) = &health.path else {
        let request = grpc_check(health.service.as_deref().unwrap_or_default())?;
        return exchange(upstream, server, request, is_serving).await;
    };
    let request = Request::get(path.0.clone()).body(Full::default())?;
    exchange(upstream, server, request, async |response| {
        let status = response.status();
        ensure!(
            status.is_success() || status.is_redirection(),
            "its health check answers {status}"
        );
        Ok(())
    })
    .await
}

fn grpc_check(service: &str) -> anyhow::Result<Request<Full<Bytes>>> {
    let (message, mut body) = (
        CheckRequest {
            service: service.into(),
        },
        vec![0],
    );
    body.put_u32(message.encoded_len().try_into()?);
    message.encode(&mut body)?;
    let request = Request::builder().method(Method::POST).uri(GRPC_CHECK);
    let request = request
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers");
    Ok(request.body(body.into())?)
}

async fn is_serving(response: Response<Incoming>) -> anyhow::Result<()> {
    let (head, body) = response.into_parts();
    let body = Limited::new(body, MAX_GRPC_ANSWER)
        .collect()
        .await
        .map_err(anyhow::Error::from_boxed)?;
    let code = |headers: &HeaderMap| {
        headers
            .get("grpc-status")?
            .to_str()
            .ok()?
            .parse::<u32>()
            .ok()
    };
    match code(body.trailers().unwrap_or(&head.headers)) {
        Some(0) => {}
        Some(code) => bail!("its health service answers with gRPC status {code}"),
        None => bail!(
            "its health service answers {}, which is not gRPC",
            head.status
        ),
    }
    let body = body.to_bytes();
    let message = body
        .get(GRPC_PREFIX..)
        .context("its health service sends no message")?;
    ensure!(
        CheckResponse::decode(message)?.status == SERVING,
        "its health service does not say SERVING"
    );
    Ok(())
}

/// Sends `request`, and lets `judge` read the answer. The connection ends with the future.
async fn exchange(
    upstream: &Upstream,
    server: &Server,
    mut request: Request<Full<Bytes>>,
    judge: impl AsyncFnOnce(Response<Incoming>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    request
        .headers_mut()
        .insert(USER_AGENT, "corelane".try_into()?);
    let connect = |protocols| dial::connect::<TcpStream>(upstream, server, protocols);
    let protocol = upstream.spec.protocol;
    let (stream, is_http2) = if protocol == Some(Protocol::Http2) || request.uri() == GRPC_CHECK {
        (connect(&[HTTP2]).await?, true)
    } else {
        match connect(&[HTTP1]).await {
            Err(cause) if protocol.is_none() && tls::rejects_protocols(&cause) => {
                (connect(&[HTTP2]).await?, true)
            }
            stream => (stream?, false),
        }
    };
    let stream = TokioIo::new(stream);
    if is_http2 {
        let scheme = if server.origin.tls { "https" } else { "http" };
        *request.uri_mut() =
            format!("{scheme}://{}{}", server.host.to_str()?, request.uri()).parse()?;
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        beside(connection, async {
            judge(sender.send_request(request).await?).await
        })
        .await
    } else {
        request.headers_mut().insert(HOST, server.host.clone());
        let (mut sender, connection) = http1::handshake(stream).await?;
        beside(connection, async {
            judge(sender.send_request(request).await?).await
        })
        .await
    }
}

/// Drives `connection` until `work` is done. If it ends first, `work` gets the error.
async fn beside<T>(connection: impl Future, work: impl Future<Output = T>) -> T {
    tokio::pin!(work);
    tokio::select! {
        done = &mut work => return done,
        _ = connection => {}
    }
    work.await
}
