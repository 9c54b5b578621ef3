//! A server that can be made sick in the ways that real ones are, and clients for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use axum::routing::{any, get};
use http::StatusCode;
use serde_json::Value;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::proxy::kit::{Plan, outlast};
use crate::support::{Gateway, eventually, serve};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Well,
    /// It answers no SYN, and nothing on the connections that it has.
    Deaf,
    /// It accepts connections and answers nothing, as after SIGSTOP.
    Stopped,
    /// It takes twenty times as long.
    Slow,
    /// The connections that it has go silent. New ones work.
    Severed,
    /// `/ready` answers 503.
    Unready,
}

/// Answers with its name: at once under `/pay/now`, and otherwise after 60 ms. It fails
/// `?spoil=fail`, and answers `?spoil=hang` only when its state next changes.
pub(super) struct Pod {
    pub(super) url: String,
    state: watch::Sender<State>,
    accepted: Arc<AtomicU32>,
}

impl Pod {
    pub(super) async fn start(name: &'static str) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(32).unwrap();
        let pod = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: watch::Sender::new(State::Well),
            accepted: Arc::default(),
        };
        let behind = serve(app(name, &pod.state)).await.replace("http://", "");
        tokio::spawn(relay(
            listener,
            behind,
            pod.state.subscribe(),
            pod.accepted.clone(),
        ));
        pod
    }

    pub(super) fn set(&self, state: State) {
        self.state.send_replace(state);
    }

    pub(super) fn connections(&self) -> u32 {
        self.accepted.load(Relaxed)
    }
}

fn app(name: &'static str, state: &watch::Sender<State>) -> Router {
    let (for_ready, for_work) = (state.clone(), state.clone());
    let ready = async move || {
        let mut state = for_ready.subscribe();
        let state = *state.wait_for(|it| *it != State::Stopped).await.unwrap();
        match state {
            State::Unready => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::OK,
        }
    };
    let work = async move |uri: http::Uri| {
        let mut state = for_work.subscribe();
        match uri.query() {
            Some("spoil=fail") => return (StatusCode::INTERNAL_SERVER_ERROR, name),
            Some("spoil=hang") => state.changed().await.unwrap(),
            _ => {}
        }
        let state = *state.wait_for(|it| *it != State::Stopped).await.unwrap();
        outlast(if state == State::Slow { 1200 } else { 60 }).await;
        (StatusCode::OK, name)
    };
    Router::new()
        .route("/ready", get(ready))
        .route("/pay/now", any(async move || name))
        .fallback(work)
}

/// Passes connections on to the server `behind` it, and plays the faults of the network.
async fn relay(
    listener: TcpListener,
    behind: String,
    mut state: watch::Receiver<State>,
    accepted: Arc<AtomicU32>,
) {
    loop {
        if *state.borrow_and_update() == State::Deaf {
            // The kernel drops SYNs while the queue of connections to accept is full.
            let mut queued = Vec::new();
            let connect = || TcpStream::connect(listener.local_addr().unwrap());
            while let Ok(stream) = timeout(Duration::from_millis(100), connect()).await {
                queued.push(stream);
            }
            let _ = state.changed().await;
        }
        let mut client = tokio::select! {
            client = listener.accept() => client.unwrap().0,
            Ok(()) = state.changed() => continue,
        };
        accepted.fetch_add(1, Relaxed);
        let (mut server, mut state) = (TcpStream::connect(&behind).await.unwrap(), state.clone());
        client.set_nodelay(true).unwrap();
        server.set_nodelay(true).unwrap();
        tokio::spawn(async move {
            let cut = async {
                while state.changed().await.is_ok()
                    && !matches!(*state.borrow(), State::Deaf | State::Severed)
                {}
            };
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                () = cut => std::future::pending().await,
            }
        });
    }
}

/// The pods `a`, `b` and `c`.
pub(super) async fn three() -> [Pod; 3] {
    [
        Pod::start("a").await,
        Pod::start("b").await,
        Pod::start("c").await,
    ]
}

/// Clients may name their own address in `X-Forwarded-For`.
pub(super) fn plan(pods: &[Pod]) -> Plan {
    let urls: Vec<_> = pods.iter().map(|pod| pod.url.as_str()).collect();
    Plan::new(&urls).top("trusted_proxies: [127.0.0.1]")
}

/// A request from the caller with this number.
pub(super) fn from(gateway: &Gateway, caller: u32, path: &str) -> reqwest::RequestBuilder {
    let address = std::net::Ipv4Addr::from((10 << 24) + caller);
    (gateway.request("POST", path)).header("x-forwarded-for", address.to_string())
}

/// The name of the pod that answers, if one does so with success.
pub(super) async fn served_by(request: reqwest::RequestBuilder) -> Option<String> {
    let response = request.send().await.ok()?.error_for_status().ok()?;
    response.text().await.ok().filter(|name| !name.is_empty())
}

/// The pod that serves each of `count` callers.
pub(super) async fn homes(gateway: &Gateway, count: u32) -> Vec<String> {
    let mut homes = Vec::new();
    for caller in 0..count {
        homes.push(served_by(from(gateway, caller, "/pay/now")).await.unwrap());
    }
    homes
}

/// How many of `count` callers each pod serves.
pub(super) async fn split(gateway: &Gateway, count: u32) -> BTreeMap<String, u32> {
    let mut split = BTreeMap::new();
    for home in homes(gateway, count).await {
        *split.entry(home).or_default() += 1;
    }
    split
}

/// What the API says of the upstream's server at this place in the list.
pub(super) async fn server(gateway: &Gateway, place: usize) -> Value {
    gateway.status().await["upstreams"][0]["servers"][place].take()
}

/// Waits until the server at `place` is avoided for `trouble`, or with none is in full use.
pub(crate) async fn becomes(gateway: &Gateway, place: usize, trouble: Option<&str>) -> Value {
    eventually(&format!("server {place} has {trouble:?}"), async || {
        let server = server(gateway, place).await;
        server["trouble"].as_str() == trouble && server["warming"] == false
    })
    .await;
    server(gateway, place).await
}
