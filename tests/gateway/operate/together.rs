//! The traffic of all replicas together.

use rustix::process::Signal;
use serde_json::Value;

use super::redis::{DURABLE, Redis};
use super::report::{ask, counts, has_the_capacity, service, surge};
use super::shop::Shop;
use super::{attempt, json, run};
use crate::support::{Gateway, eventually};

/// Two replicas that know of each other.
async fn pair(redis: &Redis, upstream: &str) -> [Gateway; 2] {
    let pair = [
        redis.replica(upstream, "").start().await,
        redis.replica(upstream, "").start().await,
    ];
    for gateway in &pair {
        eventually("both are counted", async || {
            json(gateway, "status").await["counted"][1].is_string()
        })
        .await;
    }
    pair
}

fn served(status: &Value) -> &Value {
    let mut routes = status["routes"].as_array().unwrap().iter();
    &routes.find(|route| route["name"] == "pay").unwrap()["traffic"]["totals"]["ok"]
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn status_is_of_all_replicas_or_of_one_and_says_whose_it_lacks() {
    let (redis, shop) = (Redis::durable().await, Shop::start().await);
    let [one, other] = pair(&redis, &shop.url).await;
    let name = other.status().await["replica"].as_str().unwrap().to_owned();
    tokio::join!(ask(&one, "/pay", 3), ask(&other, "/pay", 4));
    assert_eq!(served(&json(&one, "status").await), 7);
    assert_eq!(
        served(&json(&one, &format!("status --replica {name}")).await),
        4
    );
    assert_eq!(served(&one.status().await), 3);
    assert!(
        attempt(&one, "status --replica nobody")
            .await
            .stderr
            .contains("nobody")
    );

    std::fs::write(other.setup.path("policy.yaml"), "routes: 7").unwrap();
    let rejected = format!("! on {name}, the policy file was rejected");
    eventually(&rejected, async || {
        run(&one, "status").await.contains(&rejected)
    })
    .await;

    other.signal(Signal::STOP);
    let status = run(&one, "status").await;
    assert!(
        status.contains(&format!("lack the replicas that gave none: {name}")),
        "{status}"
    );
    let silent = format!("the replica {name} has stopped reporting");
    eventually(&silent, async || {
        one.status().await["notices"][0]["text"] == *silent
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_new_replica_reports_what_its_predecessors_counted_even_while_redis_was_away() {
    let (mut redis, shop) = (Redis::new("redis-server", DURABLE), Shop::start().await);
    redis.start().await;
    let [one, other] = pair(&redis, &shop.url).await;
    tokio::join!(ask(&one, "/pay", 3), ask(&other, "/pay", 4));
    eventually("both count", async || {
        counts(&json(&one, "report").await, "pay")[0] == 7
    })
    .await;

    redis.kill().await;
    ask(&other, "/pay", 2).await;
    let report = json(&other, "report").await;
    assert!(
        counts(&report, "pay")[0] == 6 && report["gaps"][0].is_string(),
        "{report}"
    );
    redis.start().await;
    eventually("it catches up", async || {
        counts(&json(&one, "report").await, "pay")[0] == 9
    })
    .await;

    ask(&one, "/pay", 1).await;
    tokio::join!(one.stop(Signal::TERM), other.stop(Signal::TERM));
    let new = redis.replica(&shop.url, "").start().await;
    for since in ["10m", "7d"] {
        assert_eq!(
            counts(&json(&new, &format!("report --since {since}")).await, "pay")[0],
            10
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn old_history_makes_way_in_redis() {
    let (redis, shop) = (Redis::durable().await, Shop::start().await);
    let key = "corelane:{shop}:history:minutes";
    redis
        .ask::<()>(&format!("HSET {key}:rows old 12345 bytes 5"))
        .await;
    redis.ask::<()>(&format!("ZADD {key}:order 60 old")).await;
    let gateway = redis.replica(&shop.url, "").start().await;
    ask(&gateway, "/pay", 1).await;
    eventually("it is dropped", async || {
        redis
            .ask::<Option<u64>>(&format!("HGET {key}:rows whole_from"))
            .await
            == Some(120)
    })
    .await;
    let rows: std::collections::BTreeMap<String, Vec<u8>> =
        redis.ask(&format!("HGETALL {key}:rows")).await;
    let (_, row) = rows.first_key_value().unwrap();
    assert_eq!(
        (rows.len(), &rows["bytes"]),
        (3, &row.len().to_string().into_bytes())
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_capacity_is_that_of_the_service_and_not_one_replicas_share() {
    let (redis, service) = (Redis::durable().await, service().await);
    let [one, other] = pair(&redis, &service).await;
    let idle = redis.replica(&service, "").start().await;
    let [served, shed] = surge(&[&one, &other]).await;
    has_the_capacity(&json(&idle, "report").await);
    tokio::join!(one.stop(Signal::TERM), other.stop(Signal::TERM));
    let report = json(&redis.replica(&service, "").start().await, "report").await;
    assert_eq!(counts(&report, "export"), [served, shed, 0, 0]);
    has_the_capacity(&report);
}
