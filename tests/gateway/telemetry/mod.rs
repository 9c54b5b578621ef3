//! Traces, metrics, logs, dashboards and the console.

mod browser;
pub(crate) mod collector;
mod console;
mod crowded;
mod dashboards;
mod logs;
mod metrics;
mod traces;
mod verdict;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::routing::any;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use crate::support::{Gateway, eventually, serve};

/// An upstream that fails paths ending in `/fail`, takes 1.5 s over those ending in `/slow`, and
/// never answers those ending in `/hang` or `?hang`.
struct Shop {
    url: String,
    heard: Arc<Mutex<Vec<HeaderMap>>>,
}

impl Shop {
    async fn start() -> Self {
        let heard = Arc::<Mutex<Vec<_>>>::default();
        let log = heard.clone();
        let answer = async move |request: Request| {
            log.lock().push(request.headers().clone());
            let query = request.uri().query().filter(|query| *query == "hang");
            let status = match query.or(request.uri().path().rsplit('/').next()) {
                Some("fail") => StatusCode::INTERNAL_SERVER_ERROR,
                Some("hang") => std::future::pending().await,
                Some("slow") => {
                    tokio::time::sleep(Duration::from_millis(1500)).await;
                    StatusCode::OK
                }
                _ => StatusCode::OK,
            };
            let load = ("endpoint-load-metrics", "TEXT cpu_utilization=0.2");
            (status, [load], "from the shop")
        };
        let url = serve(axum::Router::new().fallback(any(answer))).await;
        Self { url, heard }
    }

    /// A core route, one with a fallback and one without; then `more`, which may add routes.
    fn policy(&self, more: &str) -> String {
        format!(
            "upstreams:
  shop: {{ servers: ['{}'] }}
routes:
  pay: {{ match: {{ path: /pay/** }}, upstream: shop, class: core, timeout: 5m }}
  ads: {{ match: {{ path: /ads/** }}, upstream: shop, class: auxiliary, priority: low }}
  tips:
    match: {{ path: /tips/** }}
    upstream: shop
    class: auxiliary
    fallback: [static: {{ body: no tips }}]
{more}",
            self.url
        )
    }

    /// A header of the latest request.
    fn last(&self, name: &str) -> Option<String> {
        let heard = self.heard.lock();
        Some(heard.last()?.get(name)?.to_str().unwrap().to_owned())
    }

    /// Keeps a core request in flight until the task is aborted.
    async fn hold(&self, gateway: &Gateway) -> JoinHandle<()> {
        let before = self.heard.lock().len();
        let request = gateway.request("GET", "/pay/hang").send();
        let task = tokio::spawn(async move { drop(request.await) });
        eventually("the shop has it", async || self.heard.lock().len() > before).await;
        task
    }
}

/// The status of a GET whose whole body has been read.
async fn fetch(gateway: &Gateway, path: &str) -> u16 {
    let response = gateway.get(path).await;
    let status = response.status().as_u16();
    response.bytes().await.unwrap();
    status
}

async fn turn(gateway: &Gateway, switch: &str, state: &str) {
    let change = serde_json::json!({ "name": switch, "state": state });
    let request = gateway.admin("POST", "/api/v1/switch").json(&change);
    assert_eq!(request.send().await.unwrap().status(), 200);
}

/// The sum of the series of `name` that have all of `labels`, written as `a=b c=d`.
fn sample(metrics: &str, name: &str, labels: &str) -> Option<f64> {
    let has = |line: &str, (key, value)| line.contains(&format!("{key}=\"{value}\""));
    let wanted = || labels.split(' ').filter_map(|label| label.split_once('='));
    let lines = metrics
        .lines()
        .filter(|line| line.split(['{', ' ']).next() == Some(name));
    let lines = lines.filter(|line| wanted().all(|label| has(line, label)));
    let values = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
    values.reduce(|sum, value| sum + value)
}

async fn metric(gateway: &Gateway, name: &str, labels: &str) -> Option<f64> {
    sample(&gateway.admin_text("/metrics").await, name, labels)
}

/// Waits for a program to write `before` and then a port to the file at `log`.
async fn announced_port(log: &std::path::Path, before: &str) -> u16 {
    let port = || {
        let text = std::fs::read_to_string(log).ok()?;
        let rest = text.split_once(before)?.1;
        rest[..rest.find(|c: char| !c.is_ascii_digit())?]
            .parse()
            .ok()
    };
    eventually(before, async || port().is_some()).await;
    port().unwrap()
}
