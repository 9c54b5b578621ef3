use super::*;

const ROUTES: &str = "mode: shadow
routes:
  limited: { match: { path: /limited }, upstream: shop, class: auxiliary, rate_limit: { rate: 1/h } }
  narrow: { match: { path: /hold }, upstream: shop, class: auxiliary, bulkhead: { max_in_flight: 1 } }
  fragile:
    match: { path: /fragile }
    upstream: shop
    class: auxiliary
    breakers: [{ window: 1m, error_count: 2, open_for: 1h }]
  enforced: { match: { path: /enforced }, upstream: shop, class: auxiliary, mode: enforce, rate_limit: { rate: 1/h } }";

#[tokio::test]
async fn everything_is_decided_and_reported_and_let_through() {
    let shop = Service::start("shop").await;
    let gateway = Gateway::start(&shop.policy(ROUTES)).await;
    let held = launch(&gateway, "/hold", 3);
    shop.has_calls(3).await;
    shop.release();
    assert_eq!(tally(held, "200").await, 3);
    assert_eq!(tally(launch(&gateway, "/limited", 3), "200").await, 3);
    assert_eq!(
        tally(launch(&gateway, "/enforced", 3), "429 rate-limited").await,
        2
    );
    shop.answer_with(500);
    for _ in 0..4 {
        assert_eq!(get(&gateway, "/fragile").await, "500");
    }
    for (route, reason) in [
        ("narrow", "bulkhead-full"),
        ("limited", "rate-limited"),
        ("fragile", "breaker-open"),
    ] {
        let status = gateway.route_status(route).await;
        assert_eq!(
            status["traffic"]["would_refuse"],
            serde_json::json!({ reason: 2 }),
            "{status}"
        );
    }
    assert!(
        gateway
            .admin_text("/api/v1/events")
            .await
            .contains("shadow")
    );
}

#[tokio::test]
async fn a_switch_still_applies() {
    let shop = Service::start("shop").await;
    let gateway = Gateway::start(&shop.policy(ROUTES)).await;
    assert_eq!(gateway.cli(&["switch", "fragile", "off"]).await.code, 0);
    assert_eq!(get(&gateway, "/fragile").await, "503 switched-off");
}

#[tokio::test]
async fn a_ceiling_is_reported_and_sheds_nothing() {
    let shop = Service::start("shop").await;
    let gateway = Gateway::start(&shop.policy(
        "system: { in_flight: 2 }
routes: { side: { match: { path: /** }, upstream: shop, class: auxiliary, mode: shadow } }",
    ))
    .await;
    let held = launch(&gateway, "/hold", 6);
    shop.has_calls(6).await;
    shop.release();
    assert_eq!(tally(held, "200").await, 6);
    assert!(
        gateway.route_status("side").await["traffic"]["would_refuse"]["overload"].as_u64()
            > Some(0)
    );
}
