//! Breakers in the running gateway, and the advice of `check`.

mod advice;
mod endpoints;
mod opening;
mod recovery;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::support::{Gateway, eventually, header, serve};

/// A gateway with the route `tips`, in front of an upstream that does what the path says.
struct Bench {
    gateway: Gateway,
    upstream: String,
    arrivals: Arc<AtomicUsize>,
}

async fn answer(State(arrivals): State<Arc<AtomicUsize>>, Path(what): Path<String>) -> Response {
    arrivals.fetch_add(1, Ordering::SeqCst);
    match what.split_once('-').unwrap_or((&what, "")) {
        ("hang", _) => std::future::pending().await,
        ("slow", _) => {
            tokio::time::sleep(Duration::from_millis(60)).await;
            StatusCode::OK.into_response()
        }
        ("flagged", _) => [("x-degraded", "yes")].into_response(),
        ("grpc", code) => {
            [("content-type", "application/grpc"), ("grpc-status", code)].into_response()
        }
        (status, _) => status.parse::<StatusCode>().unwrap().into_response(),
    }
}

fn policy(upstream: &str, keys: &str) -> String {
    let class = if keys.contains("class:") {
        ""
    } else {
        "class: auxiliary, "
    };
    format!(
        "upstreams: {{ shop: {{ servers: ['{upstream}'] }} }}\n\
         routes: {{ tips: {{ match: {{ path: /** }}, upstream: shop, {class}{keys} }} }}\n"
    )
}

impl Bench {
    async fn start(keys: &str) -> Self {
        let arrivals = Arc::new(AtomicUsize::new(0));
        let app = axum::Router::new().route("/{what}", axum::routing::any(answer));
        let upstream = serve(app.with_state(arrivals.clone())).await;
        Self {
            gateway: Gateway::start(&policy(&upstream, keys)).await,
            upstream,
            arrivals,
        }
    }

    /// Makes a call, and returns the gateway's reason if it answered itself.
    async fn call(&self, what: &str) -> String {
        let grpc = what.starts_with("grpc");
        let method = if grpc { "POST" } else { "GET" };
        let mut request = self.gateway.request(method, &format!("/{what}"));
        if grpc {
            request = request.header("content-type", "application/grpc");
        }
        let response = request.send().await.unwrap();
        let reason = header(&response, "corelane-reason").to_owned();
        response.bytes().await.unwrap();
        reason
    }

    /// Makes calls one after another, none of which a breaker may refuse.
    async fn calls(&self, script: &str) {
        for what in script.split(' ') {
            assert_ne!(self.call(what).await, "breaker-open", "{what} of {script}");
        }
    }

    /// Starts a call that the upstream holds until the handle is aborted.
    async fn hang(&self) -> JoinHandle<reqwest::Result<reqwest::Response>> {
        let before = self.arrivals();
        let call = tokio::spawn(self.gateway.request("GET", "/hang").send());
        eventually("the call arrives", async || self.arrivals() > before).await;
        call
    }

    fn arrivals(&self) -> usize {
        self.arrivals.load(Ordering::SeqCst)
    }

    async fn breaker(&self) -> Value {
        self.gateway.route_status("tips").await["breakers"][0].clone()
    }

    /// Waits until the first breaker's status has this value.
    async fn until(&self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        let what = format!("`{key}` is {value}");
        eventually(&what, async || self.breaker().await[key] == value).await;
    }

    /// The breaker events, once there are at least `count`.
    async fn events(&self, count: usize) -> Vec<Value> {
        let read = async || {
            let page = self.gateway.admin_text("/api/v1/events?kind=breaker").await;
            let page: Value = serde_json::from_str(&page).unwrap();
            page["events"].as_array().unwrap().clone()
        };
        eventually("the events appear", async || read().await.len() >= count).await;
        read().await
    }
}
