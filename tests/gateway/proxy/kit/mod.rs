//! Clients and upstreams that a test drives step by step, and the policy that most tests share.

mod http2;
mod raw;

use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::response::Response;
use serde_json::{Map, Value, json};

pub(crate) use self::{http2::*, raw::*};
use crate::support::{Gateway, PATIENCE, Setup, eventually};

/// It counts every call, and never opens.
const COUNTING: &str =
    "{ window: 1000 calls, min_calls: 1000, error_ratio: 100%, slow_call: 1s, slow_ratio: 100% }";

/// A policy with the upstream `shop`, the core route `pay`, and `extra` for every other path.
#[derive(Clone, Default)]
pub(crate) struct Plan {
    upstream: String,
    routes: String,
    top: String,
}

impl Plan {
    pub(crate) fn new(servers: &[&str]) -> Self {
        Self::default().upstream(&format!("servers: {servers:?}"))
    }

    pub(crate) fn upstream(mut self, setting: &str) -> Self {
        self.upstream.extend([setting, ", "]);
        self
    }

    /// A setting for both routes.
    pub(crate) fn routes(mut self, setting: &str) -> Self {
        self.routes.extend([setting, ", "]);
        self
    }

    pub(crate) fn top(mut self, line: &str) -> Self {
        self.top.extend([line, "\n"]);
        self
    }

    /// `extra` is in shadow mode, so that a busy machine does not make the controller shed it.
    pub(crate) fn text(&self) -> String {
        let Self {
            upstream,
            routes,
            top,
        } = self;
        let shared = format!("{routes}upstream: shop, breakers: [{COUNTING}]");
        format!(
            "{top}upstreams:
  shop: {{ {upstream} }}
routes:
  pay: {{ match: {{ path: /pay/** }}, class: core, {shared} }}
  extra: {{ match: {{ path: /** }}, class: auxiliary, mode: shadow, {shared} }}
"
        )
    }

    /// With one worker, so that requests share their upstream connections.
    pub(crate) fn setup(&self) -> Setup {
        Setup::new(&self.text()).env("CORELANE__WORKERS", "1")
    }

    pub(crate) async fn start(&self) -> Gateway {
        self.setup().start().await
    }
}

/// Fails the test if `future` never finishes.
pub(crate) async fn soon<T>(future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future)
        .await
        .expect("nothing happened")
}

/// Lets a limit of the gateway's run out. A longer wait does no harm.
pub(crate) async fn outlast(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

/// Describes each request as JSON, with its headers as lists. Under `/pay/mirror` it streams the
/// request's body and trailers back instead.
pub(crate) fn echo() -> Router {
    let mirror = async |request: Request| Response::new(request.into_body());
    let describe = async |request: Request| {
        let (head, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX)
            .await
            .unwrap_or_default();
        let lines = |name| {
            head.headers
                .get_all(name)
                .iter()
                .map(|line| line.to_str().unwrap())
                .collect()
        };
        let headers: Map<_, _> = head
            .headers
            .keys()
            .map(|name| (name.to_string(), lines(name)))
            .collect();
        axum::Json(json!({
            "method": head.method.as_str(),
            "target": head.uri.path_and_query().unwrap().as_str(),
            "authority": head.uri.authority().map(ToString::to_string),
            "version": format!("{:?}", head.version),
            "headers": headers,
            "body": String::from_utf8_lossy(&body),
        }))
    };
    Router::new()
        .route("/pay/mirror", axum::routing::any(mirror))
        .fallback(describe)
}

/// What [`echo`] saw of a request.
pub(crate) async fn seen(request: reqwest::RequestBuilder) -> Value {
    let response = request.send().await.unwrap();
    response.error_for_status().unwrap().json().await.unwrap()
}

/// Waits until no request is in flight on any route or server.
pub(crate) async fn settled(gateway: &Gateway) {
    eventually("nothing is in flight", async || {
        let status = gateway.status().await;
        let list = |value: &Value| value.as_array().unwrap().clone();
        let routes = list(&status["routes"])
            .into_iter()
            .map(|route| route["traffic"].clone());
        let servers = list(&status["upstreams"])
            .into_iter()
            .flat_map(|upstream| list(&upstream["servers"]));
        routes.chain(servers).all(|part| part["in_flight"] == 0)
    })
    .await;
}

/// The calls, failures and slow calls that the breaker of `route` has counted, once all is quiet.
pub(crate) async fn counted(gateway: &Gateway, route: &str) -> [u64; 3] {
    settled(gateway).await;
    let status = gateway.route_status(route).await;
    ["calls", "failures", "slow"].map(|figure| status["breakers"][0][figure].as_u64().unwrap())
}

/// For each server of the first upstream, whether it is being avoided.
pub(crate) async fn ejected(gateway: &Gateway) -> Vec<bool> {
    let status = gateway.status().await;
    let servers = status["upstreams"][0]["servers"].as_array().unwrap();
    servers
        .iter()
        .map(|server| server["ejected"] == true)
        .collect()
}

/// Something that the system knows about the gateway's process.
pub(crate) fn inspect<T>(gateway: &Gateway, read: impl FnOnce(&sysinfo::Process) -> T) -> T {
    let mut system = sysinfo::System::new().unwrap();
    let pid = sysinfo::Pid::from_u32(gateway.pid());
    system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[pid]), false);
    read(system.process(pid).unwrap())
}

/// The gateway's resident memory, in MiB.
pub(crate) fn memory(gateway: &Gateway) -> u64 {
    inspect(gateway, sysinfo::Process::memory) >> 20
}
