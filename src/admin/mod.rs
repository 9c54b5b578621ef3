//! The admin port: probes, metrics, the API and the console.

pub mod api;
mod changes;
mod console;
mod deferred;
mod listener;
mod problem;
mod reading;
mod scrape;
mod tokens;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};
use axum::{Router, middleware};
use http::StatusCode;
use tokio::sync::Semaphore;

use self::problem::ApiError;
use self::tokens::Tokens;
use crate::gateway::Gateway;
use crate::memory;
use crate::sockets::reachable;
use crate::state::ADMIN_URL;

const MAX_BODY: usize = 64 << 10;

/// The admin port, once it is being served.
pub struct Admin {
    /// Where it is, such as `http://127.0.0.1:9901`.
    pub url: String,
    /// The token with full access.
    pub token: String,
}

/// What the handlers share.
#[derive(Clone)]
struct AdminState {
    gateway: Arc<Gateway>,
    /// Turns at work that grows with the number of routes, so that no crowd of callers takes more
    /// than one core each from the workers. Metrics need no token, and so have their own.
    metrics_turn: Arc<Semaphore>,
    status_turn: Arc<Semaphore>,
    /// A long span of history is read by one caller at a time, and holds up no status.
    history_turn: Arc<Semaphore>,
    /// Room for the answers to scrapes that their callers have not read yet.
    scrapes: Arc<Semaphore>,
}

impl AdminState {
    /// Runs `work` away from the control runtime, when its turn comes.
    async fn in_turn<T: Send + 'static>(
        &self,
        turn: &Arc<Semaphore>,
        work: impl FnOnce(&Arc<Gateway>) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        self.holding(turn.clone().acquire_owned().await, work).await
    }

    /// The same with a turn that has come. It is kept until the work ends, even if its caller leaves.
    async fn holding<T: Send + 'static>(
        &self,
        turn: impl Send + 'static,
        work: impl FnOnce(&Arc<Gateway>) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let gateway = self.gateway.clone();
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            memory::handing_back(|| work(&gateway))
        });
        done.await.map_err(ApiError::unavailable)
    }
}

/// Starts serving on the current runtime. `tls` is set when the policy has `admin.tls`.
pub fn serve(
    listener: tokio::net::TcpListener,
    tls: Option<Arc<rustls::ServerConfig>>,
    gateway: Arc<Gateway>,
) -> anyhow::Result<Admin> {
    let address = reachable(listener.local_addr()?);
    let url = format!("http{}://{address}", if tls.is_some() { "s" } else { "" });
    let (tokens, token) = Tokens::load(gateway.state.folder())?;
    // A full disk must not keep a gateway from serving.
    if let Err(error) = gateway.state.folder().write(ADMIN_URL, &url) {
        tracing::warn!("commands will need the admin URL and token: {error:#}");
    }
    let serving = listener::serve(listener, tls, router(gateway, tokens));
    tokio::spawn(crate::vitals::keep("the admin port", serving));
    Ok(Admin { url, token })
}

fn router(gateway: Arc<Gateway>, tokens: Tokens) -> Router {
    let refuse = |status, why: &'static str| async move || ApiError::new(status, why);
    let api = Router::new()
        .route("/access", get(tokens::access))
        .route("/status", get(reading::status))
        .route("/history", get(reading::history))
        .route("/report", get(reading::report))
        .route("/events", get(reading::events))
        .route("/switch", post(changes::switch))
        .route("/level", post(changes::level))
        .route("/deferred", get(deferred::list))
        .route("/deferred/retry", post(deferred::retry))
        .route("/deferred/drop", post(deferred::drop))
        .fallback(refuse(StatusCode::NOT_FOUND, "the API has no such path"))
        .method_not_allowed_fallback(refuse(
            StatusCode::METHOD_NOT_ALLOWED,
            "this path takes another method",
        ))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(middleware::from_fn_with_state(
            Arc::new(tokens),
            tokens::guard,
        ));
    let admin = AdminState {
        gateway,
        metrics_turn: Arc::new(Semaphore::new(1)),
        status_turn: Arc::new(Semaphore::new(1)),
        history_turn: Arc::new(Semaphore::new(1)),
        scrapes: Arc::new(Semaphore::new(scrape::MAX_SCRAPES)),
    };
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(reading::ready))
        .route("/metrics", get(scrape::metrics))
        .nest_service("/api/v1", api.with_state(admin.clone()))
        .with_state(admin)
        .merge(console::router())
}
