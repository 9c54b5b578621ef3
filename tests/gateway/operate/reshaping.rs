//! Changes around a queue that is in use: to the policy, and to the state folder.

use std::fs;

use super::shop::Shop;
use super::{backlog, policy, review, run};
use crate::support::{ClosedPort, Gateway, eventually};

#[tokio::test]
async fn a_deleted_queue_file_gives_no_false_202_and_still_drains() {
    let shop = Shop::start().await;
    let gateway = Gateway::start(&policy(&shop.url, "")).await;
    run(&gateway, "switch review off").await;
    assert_eq!(review(&gateway, "before").await.status(), 202);
    fs::remove_file(gateway.setup.path("state/deferred.redb")).unwrap();
    assert_eq!(review(&gateway, "after").await.status(), 503);
    assert!(run(&gateway, "status").await.contains("deleted"));
    run(&gateway, "switch review on").await;
    eventually("it is delivered", async || shop.count("before") == 1).await;
    assert_eq!(backlog(&gateway).await["accepted"], 1);
}

#[tokio::test]
async fn status_points_out_what_a_renamed_route_left_behind() {
    let shop = Shop::start().await;
    let gateway = Gateway::start(&policy(&shop.url, "")).await;
    run(&gateway, "switch review off").await;
    assert_eq!(review(&gateway, "stranded").await.status(), 202);
    let renamed = policy(&shop.url, "").replace("  review:", "  reviews:");
    gateway.reload(&renamed).await;
    let status = run(&gateway, "status").await;
    for line in [
        "! the switch `review` is off, but no route",
        "! deferred requests wait for `review`",
    ] {
        assert!(status.contains(line), "{status}");
    }
}

#[tokio::test]
async fn a_reload_after_which_a_replica_could_not_start_is_rejected() {
    let (shop, redis) = (Shop::start().await, ClosedPort::new());
    let cluster = format!(
        "cluster: {{ redis: '{}' }}",
        redis.url().replace("http", "redis")
    );
    let deferring = policy(&shop.url, &cluster);
    let gateway = Gateway::start(&deferring.replace("defer:", "static:")).await;
    fs::write(gateway.setup.path("policy.yaml"), deferring).unwrap();
    eventually("the reload is rejected", async || {
        let error = gateway.status().await["policy"]["error"].to_string();
        error.contains("routes.review.fallback") && error.contains("CORELANE_DEFERRED_KEY")
    })
    .await;
}
