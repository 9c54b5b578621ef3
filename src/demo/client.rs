//! The customers' way to the gateway.
//!
//! It speaks HTTP/2, so that hundreds of waiting customers take two connections and the demo fits
//! a small descriptor limit. Core and auxiliary requests have one each, as separate customers
//! would: a payment never waits for a stream that a recommendation holds.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use super::catalog::{ENDPOINTS, PAY, RISK};
use super::scores::ShopperOutcome;
use crate::reason::FallbackKind;
use crate::sockets::reachable;

type ShopSender = SendRequest<Full<Bytes>>;

pub(super) struct ShopClient {
    address: SocketAddr,
    connections: [Mutex<Option<ShopSender>>; 2],
}

impl ShopClient {
    /// A client of the gateway that listens at `url`, which may name every interface.
    pub(super) fn new(url: &str) -> anyhow::Result<Self> {
        Ok(Self {
            address: reachable(url.trim_start_matches("http://").parse()?),
            connections: Default::default(),
        })
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(super) async fn ask(&self, endpoint: usize, (customer, id): (&str, u64)) -> ShopperOutcome {
        let asked = self.send(endpoint, customer, id).await;
        asked.unwrap_or(ShopperOutcome::Failed)
    }

    async fn send(
        &self,
        endpoint: usize,
        customer: &str,
        id: u64,
    ) -> anyhow::Result<ShopperOutcome> {
        let mut sender = self.connection(matches!(endpoint, PAY | RISK)).await?;
        let endpoint = &ENDPOINTS[endpoint];
        let body = if endpoint.method.is_safe() {
            Full::default()
        } else {
            Full::from(format!(r#"{{"customer":"{customer}"}}"#))
        };
        let request = Request::builder()
            .method(&endpoint.method)
            .uri(self.url() + &endpoint.path.replace("{customer}", customer))
            .header("x-customer", id)
            .body(body)?;
        let response = sender.send_request(request).await?;
        let outcome = judge(&response);
        response.into_body().collect().await?;
        Ok(outcome)
    }

    async fn connection(&self, core: bool) -> anyhow::Result<ShopSender> {
        let mut kept = self.connections[usize::from(core)].lock().await;
        if let Some(sender) = kept.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(kept.insert(sender).clone())
    }
}

/// A fallback never counts as served, whatever its status.
fn judge<B>(response: &Response<B>) -> ShopperOutcome {
    let header = |name| response.headers().get(name);
    let is_named =
        |kind: &_| header("corelane-fallback").is_some_and(|it| it == FallbackKind::as_str(*kind));
    match FallbackKind::ALL.into_iter().find(is_named) {
        Some(kind) => ShopperOutcome::Fallback(kind),
        None if header("corelane-reason").is_some() && header("retry-after").is_some() => {
            ShopperOutcome::Refused
        }
        None => ShopperOutcome::of(response.status()),
    }
}
