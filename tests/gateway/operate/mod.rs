//! The admin port, switches, the deferred queue and replicas, as an operator uses them.

mod admin;
mod cluster;
mod deferred;
mod failover;
mod formats;
mod plans;
mod redis;
mod report;
mod reshaping;
mod shop;
mod switches;
mod together;

use serde_json::Value;

use crate::support::{Gateway, Ran, Setup, header};

const KEY: &str = "0123456789abcdef0123456789abcdef";

/// A shop with a plan. `more` is appended at the top level.
fn policy(upstream: &str, more: &str) -> String {
    format!(
        "
upstreams:
  shop: {{ servers: ['{upstream}'] }}
routes:
  pay: {{ match: {{ path: /pay }}, upstream: shop, class: core }}
  tips:
    match: {{ path: /tips }}
    upstream: shop
    class: auxiliary
    fallback: [{{ static: {{ body: none today }} }}]
  review: {{ match: {{ path: /review/**, methods: POST }}, upstream: shop, class: auxiliary, fallback: [{{ defer: {{}} }}] }}
  export: {{ match: {{ path: /export }}, upstream: shop, class: auxiliary, switch: 报表 }}
levels:
  - {{ name: busy, disable: [tips] }}
  - {{ name: critical, disable: [报表] }}
{more}
"
    )
}

/// Runs a command that must succeed, and returns what it printed.
async fn run(gateway: &Gateway, line: &str) -> String {
    let ran = attempt(gateway, line).await;
    assert_eq!(ran.code, 0, "{line}: {ran:?}");
    ran.stdout
}

async fn attempt(gateway: &Gateway, line: &str) -> Ran {
    gateway.cli(&line.split(' ').collect::<Vec<_>>()).await
}

async fn json(gateway: &Gateway, line: &str) -> Value {
    serde_json::from_str(&run(gateway, &format!("{line} --json")).await).unwrap()
}

/// The one line with which a gateway refuses to start.
async fn refusal(setup: &Setup) -> String {
    let ran = setup.run(&["run", "policy.yaml"]).await;
    let errors: Vec<_> = (ran.stderr.lines().filter(|it| it.starts_with("error: "))).collect();
    assert_eq!((ran.code, errors.len()), (1, 1), "{ran:?}");
    errors[0].to_owned()
}

async fn is_off(gateway: &Gateway, path: &str) -> bool {
    header(&gateway.get(path).await, "corelane-reason") == "switched-off"
}

async fn review(gateway: &Gateway, body: &str) -> reqwest::Response {
    let request = gateway.request("POST", "/review").body(body.to_owned());
    request.send().await.unwrap()
}

/// The deferred requests of the route `review`.
async fn backlog(gateway: &Gateway) -> Value {
    let status = gateway.status().await;
    let mut routes = status["deferred"]["routes"].as_array().unwrap().iter();
    let found = routes.find(|it| it["route"] == "review");
    found.cloned().unwrap_or_default()
}
