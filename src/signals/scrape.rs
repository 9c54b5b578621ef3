//! Fetches a service's metrics page.

use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::{Client, redirect};

use super::prometheus;
use crate::policy::MetricsUrl;

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_PAGE_BYTES: usize = 8 << 20;

/// Reads one endpoint's utilisation, again and again.
pub struct Scraper {
    url: MetricsUrl,
    metric: Option<String>,
    client: Option<Client>,
}

impl Scraper {
    /// A scraper for the gauge called `metric`, or else for Spring Boot's.
    pub fn new(url: MetricsUrl, metric: Option<String>) -> Self {
        Self {
            url,
            metric,
            client: None,
        }
    }

    /// Scrapes once. An error leaves out the URL, which may hold a password.
    pub async fn utilization(&mut self) -> anyhow::Result<f64> {
        let request = self.client()?.get(self.url.0.clone());
        let sent = request.header("accept", "text/plain").send().await;
        let mut response = sent.map_err(reqwest::Error::without_url)?;
        ensure!(
            response.status().is_success(),
            "it answers {}",
            response.status()
        );
        let mut page = Vec::new();
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(reqwest::Error::without_url)?
        {
            ensure!(
                page.len() + chunk.len() <= MAX_PAGE_BYTES,
                "its page is over {} MiB",
                MAX_PAGE_BYTES >> 20
            );
            page.extend_from_slice(&chunk);
        }
        let page = String::from_utf8_lossy(&page);
        Ok(prometheus::utilization(&page, self.metric.as_deref())?)
    }

    fn client(&mut self) -> anyhow::Result<Client> {
        if let Some(client) = &self.client {
            return Ok(client.clone());
        }
        crate::tls::install_provider();
        let mut builder = Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT);
        if self.url.0.scheme() == "http" {
            // Spares loading the system's certificates, of which an image may have none.
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build().context("there is no HTTPS client")?;
        Ok(self.client.insert(client).clone())
    }
}
