//! Starts the real binary, and servers for it to call. Everything stops when it is dropped.

mod gateway;
mod server;

use std::time::Duration;

pub(crate) use self::{gateway::*, server::*};

/// How long a test waits for something that should happen. Generous, since machines are noisy.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// Waits until `holds` is true, and fails the test with `what` if it never is.
pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    assert!(
        tokio::time::timeout(PATIENCE, waiting).await.is_ok(),
        "timed out waiting until {what}"
    );
}

/// A client builder that ignores the environment's proxy and follows no redirects.
pub(crate) fn client() -> reqwest::ClientBuilder {
    corelane::tls::install_provider();
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none())
        // The admin port closes a connection that has idled for ten seconds.
        .pool_idle_timeout(Duration::from_secs(2))
        .timeout(PATIENCE)
}

/// A response header as text, or "" if there is none.
pub(crate) fn header<'a>(response: &'a reqwest::Response, name: &str) -> &'a str {
    response
        .headers()
        .get(name)
        .map_or("", |value| value.to_str().unwrap())
}
