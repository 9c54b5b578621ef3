//! The overload controller in the real binary. `tests/simulation` judges its law; these tests
//! show that each signal reaches it and that its decisions reach clients.

mod callers;
mod ceilings;
mod endpoints;
mod latency;
mod queue;
mod reports;
mod swamped;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde_json::Value;
use tokio::task::JoinSet;

use crate::support::{Gateway, eventually, header};

/// A core route and two auxiliary ones on one upstream. Breakers are off, so that every refusal
/// is the controller's.
fn policy(url: &str, system: &str, load: &str) -> String {
    format!(
        "
system: {{ {system} }}
upstreams:
  shop: {{ servers: ['{url}'], load: {{ {load} }} }}
routes:
  pay: {{ match: {{ path: /pay }}, upstream: shop, class: core }}
  browse: {{ match: {{ path: /browse }}, upstream: shop, class: auxiliary, priority: high, breakers: [] }}
  feed: {{ match: {{ path: /feed }}, upstream: shop, class: auxiliary, priority: low, breakers: [] }}
"
    )
}

/// Clients that each ask again as soon as they have an answer, until this is dropped.
struct Clients {
    /// Answers that were served, shed, and anything else.
    counts: Arc<[AtomicU64; 3]>,
    _tasks: JoinSet<()>,
}

impl Clients {
    fn start(gateway: &Gateway, path: &str, count: usize) -> Self {
        let (counts, mut tasks) = (Arc::<[AtomicU64; 3]>::default(), JoinSet::new());
        for _ in 0..count {
            let (request, counts) = (gateway.request("GET", path), counts.clone());
            tasks.spawn(async move {
                loop {
                    let kind = match request.try_clone().unwrap().send().await {
                        Ok(response) if response.status() == 200 => 0,
                        Ok(response) if is_shed(&response) => 1,
                        _ => 2,
                    };
                    counts[kind].fetch_add(1, Relaxed);
                }
            });
        }
        Self {
            counts,
            _tasks: tasks,
        }
    }

    fn served(&self) -> u64 {
        self.counts[0].load(Relaxed)
    }

    fn shed(&self) -> u64 {
        self.counts[1].load(Relaxed)
    }

    /// Waits until `more` further requests have been served, and checks that none ever was not.
    async fn are_all_served(&self, more: u64) {
        let goal = self.served() + more;
        eventually("more are served", async || self.served() >= goal).await;
        assert_eq!((self.shed(), self.counts[2].load(Relaxed)), (0, 0));
    }
}

fn is_shed(response: &reqwest::Response) -> bool {
    response.status() == 503
        && header(response, "corelane-reason") == "overload"
        && !header(response, "retry-after").is_empty()
}

async fn overload(gateway: &Gateway) -> Value {
    gateway.status().await["overload"].take()
}

/// Waits for an event of `kind` with this figure, and returns it.
async fn event(gateway: &Gateway, kind: &str, figure: &str, value: impl Into<Value>) -> Value {
    let (mut found, value) = (None, value.into());
    eventually(
        &format!("a {kind} event has {figure} {value}"),
        async || {
            let text = gateway
                .admin_text(&format!("/api/v1/events?kind={kind}"))
                .await;
            let page: Value = serde_json::from_str(&text).unwrap();
            let mut events = page["events"].as_array().unwrap().iter();
            found = events
                .find(|event| event["figures"][figure] == value)
                .cloned();
            found.is_some()
        },
    )
    .await;
    found.unwrap()
}

/// Waits until `path` is served ten times in a row.
async fn is_served_again(gateway: &Gateway, path: &str) {
    eventually("it is served again", async || {
        for _ in 0..10 {
            if gateway.get(path).await.status() != 200 {
                return false;
            }
        }
        true
    })
    .await;
}
