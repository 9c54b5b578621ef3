//! A preflight is treated as the request that it asks about.

use super::*;

fn preflight(gateway: &Gateway, path: &str, method: &str) -> reqwest::RequestBuilder {
    (gateway.request("OPTIONS", path))
        .header("origin", "https://shop.example")
        .header("access-control-request-method", method)
}

async fn with_rest_off(shop: &Service, routes: &str) -> Gateway {
    let gateway = Gateway::start(&shop.policy(&format!("routes:\n{routes}"))).await;
    assert_eq!(gateway.cli(&["switch", "rest", "off"]).await.code, 0);
    gateway
}

#[tokio::test]
async fn a_payments_preflight_is_core() {
    let shop = Service::start("shop").await;
    let gateway = with_rest_off(
        &shop,
        "
  pay: { match: { path: /pay, methods: [POST] }, upstream: shop, class: core, rewrite: /charge }
  app: { match: { path: /app, headers: { x-app: till } }, upstream: shop, class: core }
  rest: { match: { path: /** }, upstream: shop, class: auxiliary }",
    )
    .await;
    let (verdict, body) = send(preflight(&gateway, "/pay", "POST")).await;
    assert_eq!((&*verdict, &*body), ("200", "shop OPTIONS /charge -"));
    let announcing = preflight(&gateway, "/app", "POST")
        .header("access-control-request-headers", "content-type,x-app");
    assert_eq!(send(announcing).await.0, "200");
    for other in [
        preflight(&gateway, "/pay", "PUT"),
        preflight(&gateway, "/pay", "POST").body("not a preflight"),
        preflight(&gateway, "/app", "POST"),
        gateway.request("OPTIONS", "/pay"),
    ] {
        assert_eq!(send(other).await.0, "503 switched-off");
    }
}

#[tokio::test]
async fn a_route_for_options_keeps_its_preflights_but_cannot_refuse_a_payments() {
    let shop = Service::start("shop").await;
    let gateway = with_rest_off(&shop, "
  pay: { match: { path: /pay, methods: [POST] }, upstream: shop, class: core }
  rest: { match: { path: /**, methods: [OPTIONS, PUT] }, upstream: shop, class: auxiliary, rewrite: /cors }").await;
    assert_eq!(
        send(preflight(&gateway, "/pay", "POST")).await.1,
        "shop OPTIONS /cors -"
    );
    assert_eq!(
        send(preflight(&gateway, "/pay", "PUT")).await.0,
        "503 switched-off"
    );
}

#[tokio::test]
async fn preflights_have_a_rate_limit_of_their_own() {
    let shop = Service::start("shop").await;
    let gateway = Gateway::start(&shop.policy(
        "routes:
  rest: { match: { path: /** }, upstream: shop, class: auxiliary, rate_limit: { rate: 2/h } }",
    ))
    .await;
    for expected in ["200", "200", "429 rate-limited"] {
        assert_eq!(send(preflight(&gateway, "/", "PUT")).await.0, expected);
        assert_eq!(send(gateway.request("PUT", "/")).await.0, expected);
    }
}
