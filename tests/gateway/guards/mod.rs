//! Bulkheads, rate limits, fallbacks, shadow mode and reload.

mod bulkhead;
mod cache;
mod cors;
mod fallback;
mod preflight;
mod rate_limit;
mod reload;
mod service_to_service;
mod shadow;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU16, AtomicUsize};

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::Response;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::support::{Gateway, eventually, header, serve};

/// An upstream that answers `NAME METHOD TARGET USER BODY`, where the user is whoever the
/// request's headers name. It sends back each `Reply-*` request header without that prefix, and
/// holds any path with `hold` in it until it is released.
#[derive(Clone)]
struct Service(Arc<Inner>);

struct Inner {
    name: &'static str,
    url: std::sync::OnceLock<String>,
    status: AtomicU16,
    calls: AtomicUsize,
    released: watch::Sender<bool>,
}

impl Service {
    async fn start(name: &'static str) -> Self {
        let service = Self(Arc::new(Inner {
            name,
            url: std::sync::OnceLock::new(),
            status: AtomicU16::new(200),
            calls: AtomicUsize::new(0),
            released: watch::Sender::new(false),
        }));
        let url = serve(
            axum::Router::new()
                .fallback(answer)
                .with_state(service.clone()),
        )
        .await;
        service.0.url.set(url).unwrap();
        service
    }

    fn url(&self) -> &str {
        self.0.url.get().unwrap()
    }

    fn answer_with(&self, status: u16) {
        self.0.status.store(status, SeqCst);
    }

    fn calls(&self) -> usize {
        self.0.calls.load(SeqCst)
    }

    async fn has_calls(&self, count: usize) {
        eventually("the upstream has the calls", async || self.calls() == count).await;
    }

    fn release(&self) {
        self.0.released.send_replace(true);
    }

    /// A policy with this service as `shop`, followed by `rest`.
    fn policy(&self, rest: &str) -> String {
        format!("upstreams:\n  shop:\n    servers: [{}]\n{rest}", self.url())
    }
}

async fn answer(State(Service(service)): State<Service>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    service.calls.fetch_add(1, SeqCst);
    if head.uri.path().contains("hold") {
        service
            .released
            .subscribe()
            .wait_for(|released| *released)
            .await
            .unwrap();
    }
    let mut response = Response::builder().status(service.status.load(SeqCst));
    let mut user = "-";
    for (name, value) in &head.headers {
        match name.as_str() {
            "authorization" | "cookie" | "x-user-id" | "accept-language" => {
                user = value.to_str().unwrap();
            }
            name if name.starts_with("reply-") => response = response.header(&name[6..], value),
            _ => {}
        }
    }
    let text = format!(
        "{} {} {} {user} {}",
        service.name,
        head.method,
        head.uri,
        String::from_utf8_lossy(&body)
    );
    response
        .body(Body::from(text.trim_end().to_owned()))
        .unwrap()
}

/// `STATUS REASON FALLBACK`, as far as the answer has them.
fn verdict(response: &reqwest::Response) -> String {
    let (reason, fallback) = (
        header(response, "corelane-reason"),
        header(response, "corelane-fallback"),
    );
    format!("{} {reason} {fallback}", response.status().as_u16())
        .trim_end()
        .to_owned()
}

/// The verdict and the body.
async fn send(request: reqwest::RequestBuilder) -> (String, String) {
    let response = request.send().await.unwrap();
    (verdict(&response), response.text().await.unwrap())
}

async fn get(gateway: &Gateway, path: &str) -> String {
    send(gateway.request("GET", path)).await.0
}

/// Sends GETs in the background; each gives its verdict.
fn launch(gateway: &Gateway, path: &str, count: usize) -> Vec<JoinHandle<String>> {
    let one = |request| tokio::spawn(async { send(request).await.0 });
    (0..count)
        .map(|_| one(gateway.request("GET", path)))
        .collect()
}

async fn tally(launched: Vec<JoinHandle<String>>, wanted: &str) -> usize {
    let verdicts = futures_util::future::join_all(launched).await;
    verdicts
        .into_iter()
        .filter(|verdict| verdict.as_ref().unwrap() == wanted)
        .count()
}
