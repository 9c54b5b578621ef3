//! The gateway is the last thing to fall over. All load is bounded, and stays on loopback.

mod clients;
mod descriptors;
mod keys;
mod memory;
mod soak;
mod stalls;
mod streams;
mod upstreams;

use std::convert::Infallible;
use std::future::pending;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::routing::any;
use bytes::Bytes;
use futures_util::stream;
use http::StatusCode;

use crate::proxy::kit::{PAYMENT, ask, settled};
use crate::support::{Gateway, eventually};

type Piece = Result<Bytes, Infallible>;

async fn endless() -> Body {
    Body::from_stream(stream::repeat(Piece::Ok(vec![b'x'; 16 << 10].into())))
}

/// Answers "ok", except on the paths that say what they do instead.
fn shop() -> Router {
    let tunnel = async |request: Request| {
        tokio::spawn(async move { (hyper::upgrade::on(request).await, pending::<()>().await) });
        (
            StatusCode::SWITCHING_PROTOCOLS,
            [("connection", "upgrade"), ("upgrade", "websocket")],
        )
    };
    Router::new()
        .route("/hang", any(pending::<()>))
        .route(
            "/silent",
            any(async || Body::from_stream(stream::pending::<Piece>())),
        )
        .route("/endless", any(endless))
        .route("/tunnel", any(tunnel))
        .fallback(async |_: Bytes| "ok")
}

/// A number from the environment, for runs longer than CI's.
fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// `sample` with a few bytes changed, added or removed.
fn mutate(sample: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..bytes.len());
        let byte = *random.choice(b"\0\x01\x04\r\n :;%/.19a\x80\xff").unwrap();
        match random.u8(..3) {
            0 => bytes[at] = byte,
            1 => bytes.insert(at, byte),
            _ => drop(bytes.remove(at)),
        }
    }
    bytes
}

async fn takes_a_payment(gateway: &Gateway) {
    assert_eq!(ask(gateway, PAYMENT).await.verdict(), (200, ""));
}

/// Once its clients have left, the gateway holds nothing of theirs, and has not panicked.
async fn recovers(gateway: &Gateway) {
    eventually("every connection is closed", async || {
        gateway.status().await["connections"] == 0
    })
    .await;
    settled(gateway).await;
    assert!(!gateway.log().contains("panicked"), "{}", gateway.log());
}
