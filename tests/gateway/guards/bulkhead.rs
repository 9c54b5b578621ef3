use super::*;

fn policy(shop: &Service, bulkhead: &str) -> String {
    shop.policy(&format!(
        "routes: {{ side: {{ match: {{ path: /** }}, upstream: shop, class: auxiliary, bulkhead: {bulkhead} }} }}"
    ))
}

async fn occupancy_becomes(gateway: &Gateway, in_flight: u32, queued: u32) {
    eventually("the bulkhead has the occupancy", async || {
        let bulkhead = &gateway.route_status("side").await["bulkhead"];
        bulkhead["in_flight"] == in_flight && bulkhead["queued"] == queued
    })
    .await;
}

#[tokio::test]
async fn the_cap_is_exact_across_workers() {
    let shop = Service::start("shop").await;
    let gateway = Gateway::start(&policy(&shop, "{ max_in_flight: 5 }")).await;
    let launched = launch(&gateway, "/hold", 40);
    eventually("the rest are refused", async || {
        launched.iter().filter(|one| one.is_finished()).count() == 35
    })
    .await;
    shop.has_calls(5).await;
    assert_eq!(header(&gateway.get("/").await, "retry-after"), "1");
    shop.release();
    assert_eq!(tally(launched, "503 bulkhead-full").await, 35);
    occupancy_becomes(&gateway, 0, 0).await;
}

#[tokio::test]
async fn the_queue_is_bounded_and_served_as_places_come_free() {
    let shop = Service::start("shop").await;
    let gateway = Gateway::start(&policy(
        &shop,
        "{ max_in_flight: 2, queue: 3, max_wait: 1m }",
    ))
    .await;
    let launched = launch(&gateway, "/hold", 5);
    occupancy_becomes(&gateway, 2, 3).await;
    assert_eq!(get(&gateway, "/").await, "503 bulkhead-full");
    shop.release();
    assert_eq!(tally(launched, "200").await, 5);
}

#[tokio::test]
async fn a_request_waits_no_longer_than_max_wait() {
    let shop = Service::start("shop").await;
    let gateway = Gateway::start(&policy(
        &shop,
        "{ max_in_flight: 1, queue: 1, max_wait: 50ms }",
    ))
    .await;
    let _held = launch(&gateway, "/hold", 1);
    shop.has_calls(1).await;
    assert_eq!(get(&gateway, "/").await, "503 bulkhead-full");
    occupancy_becomes(&gateway, 1, 0).await;
}

#[tokio::test]
async fn clients_that_leave_free_their_places_inside_and_in_the_queue() {
    let shop = Service::start("shop").await;
    let gateway = Gateway::start(&policy(
        &shop,
        "{ max_in_flight: 2, queue: 2, max_wait: 1m }",
    ))
    .await;
    let launched = launch(&gateway, "/hold", 4);
    occupancy_becomes(&gateway, 2, 2).await;
    launched.iter().for_each(JoinHandle::abort);
    occupancy_becomes(&gateway, 0, 0).await;
}

#[tokio::test]
async fn core_fills_an_upstreams_bulkhead_and_is_never_held_by_it() {
    let shop = Service::start("shop").await;
    let gateway = Gateway::start(&shop.policy(
        "    bulkhead: { max_in_flight: 2 }
routes:
  pay: { match: { path: /pay/** }, upstream: shop, class: core }
  side: { match: { path: /side }, upstream: shop, class: auxiliary }",
    ))
    .await;
    let payments = launch(&gateway, "/pay/hold", 6);
    shop.has_calls(6).await;
    assert_eq!(get(&gateway, "/side").await, "503 bulkhead-full");
    shop.release();
    assert_eq!(tally(payments, "200").await, 6);
    assert_eq!(get(&gateway, "/side").await, "200");
}

#[tokio::test]
async fn the_count_carries_over_a_reload_that_resizes_it() {
    let shop = Service::start("shop").await;
    let gateway = Gateway::start(&policy(
        &shop,
        "{ max_in_flight: 2, queue: 2, max_wait: 1m }",
    ))
    .await;
    let launched = launch(&gateway, "/hold", 4);
    occupancy_becomes(&gateway, 2, 2).await;
    gateway
        .reload(&policy(
            &shop,
            "{ max_in_flight: 3, queue: 1, max_wait: 1m }",
        ))
        .await;
    occupancy_becomes(&gateway, 3, 1).await;
    shop.release();
    assert_eq!(tally(launched, "200").await, 4);
}
