//! The admin port: probes, metrics, the API and the console.

pub mod api;
mod console;

use std::sync::Arc;

use crate::gateway::Gateway;

/// The admin port, once it is being served.
pub struct Admin {
    /// Where it is, such as `http://127.0.0.1:9901`.
    pub url: String,
    /// The token with full access.
    pub token: String,
}

/// Starts serving on the current runtime. `tls` is set when the policy has `admin.tls`.
pub fn serve(
    listener: tokio::net::TcpListener,
    _tls: Option<Arc<rustls::ServerConfig>>,
    _gateway: Arc<Gateway>,
) -> anyhow::Result<Admin> {
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async move { axum::serve(listener, console::router()).await });
    Ok(Admin {
        url,
        token: String::new(),
    })
}
