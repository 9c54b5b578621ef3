//! Starts a gateway with its ports and workers, and stops it in order.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket};

use crate::admin;
use crate::admin::Admin;
use crate::events::EventKind;
use crate::gateway::Gateway;
use crate::gateway::Loaded;
use crate::proxy::Proxy;
use crate::tls::HTTP1;

/// The kernel lowers it to `somaxconn`.
const BACKLOG: u32 = 65_535;

#[cfg(target_os = "linux")]
const MAX_UNSENT: u32 = 128 << 10;

/// A gateway that is serving.
pub struct Process {
    /// Its state.
    pub gateway: Arc<Gateway>,
    /// Where clients reach it.
    pub url: String,
    /// Its admin port.
    pub admin: Admin,
    proxy: Proxy,
}

impl Process {
    /// Starts serving. The current runtime becomes the control runtime: it accepts connections,
    /// serves the admin port and runs the controller, so that busy workers hold up none of that.
    pub async fn start(loaded: &Loaded) -> anyhow::Result<Self> {
        let clients = listen(loaded.policy.listen.0, "listen")?;
        let redirecting = loaded
            .policy
            .redirect_http
            .map(|plain| listen(plain.0, "redirect_http"));
        let redirecting = redirecting.transpose()?;
        let operators = listen(loaded.policy.admin.listen.0, "admin.listen")?;
        let gateway = Gateway::start(loaded).await?;
        let scheme = if gateway.certificate.is_some() {
            "https"
        } else {
            "http"
        };
        let url = format!("{scheme}://{}", clients.local_addr()?);
        let admin_tls = gateway
            .admin_certificate
            .as_ref()
            .map(|certificate| certificate.server(&[HTTP1]));
        let admin = admin::serve(operators, admin_tls.transpose()?, gateway.clone())?;
        if let Some(plain) = &redirecting {
            tracing::info!("redirecting http://{} to HTTPS", plain.local_addr()?);
        }
        let proxy =
            Proxy::start(clients, redirecting, &gateway).context("cannot start the workers")?;
        tracing::info!("listening on {url}, admin on {}", admin.url);
        let figures = json!({ "workers": gateway.workers });
        let message = format!("corelane {} started", env!("CARGO_PKG_VERSION"));
        gateway
            .state
            .events()
            .emit(EventKind::Gateway, "gateway", message, figures);
        Ok(Self {
            gateway,
            url,
            admin,
            proxy,
        })
    }

    /// Fails readiness, keeps serving for the policy's delay, drains, and flushes. `hurry` cuts
    /// the waiting short.
    pub async fn stop(self, hurry: impl Future<Output = ()>) {
        let Self { gateway, proxy, .. } = self;
        let shutdown = gateway.policy().shutdown.clone();
        gateway.begin_shutdown();
        let message = format!(
            "stopping: serving for {} more, then draining for up to {}",
            shutdown.delay, shutdown.timeout
        );
        gateway
            .state
            .events()
            .emit(EventKind::Gateway, "gateway", message, json!({}));
        let drain = async {
            tokio::time::sleep(shutdown.delay.0).await;
            tokio::time::timeout(shutdown.timeout.0, proxy.drain())
                .await
                .is_ok()
        };
        let drained = tokio::select! {
            drained = drain => drained,
            () = hurry => false,
        };
        if !drained {
            tracing::warn!(
                "stopping with {} connections still open",
                gateway.sockets.clients.used()
            );
        }
        gateway.close().await;
        let _ = tokio::task::spawn_blocking(move || gateway.telemetry.shutdown()).await;
    }
}

fn listen(address: SocketAddr, key: &str) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        // Connections inherit it. The kernel would otherwise hold megabytes for a client that does
        // not read, and a slow reader would look stalled until it had taken them.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT);
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let variable = key.replace('.', "__").to_uppercase();
    bind().with_context(|| {
        format!("cannot listen on {address} (set `{key}` or CORELANE__{variable} to use another)")
    })
}
