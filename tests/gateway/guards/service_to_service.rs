use std::sync::OnceLock;

use tokio::sync::Semaphore;

use super::*;
use crate::support::client;

#[tokio::test]
async fn orders_outlive_a_hung_coupon_service_and_coupons_return_unaided() {
    // Four threads, each of which waits for its coupon, through the gateway, with no timeout of its own.
    let (gateway_url, threads) = (
        Arc::new(OnceLock::<String>::new()),
        Arc::new(Semaphore::new(4)),
    );
    let (url, http) = (gateway_url.clone(), client().build().unwrap());
    let order = async move || {
        let _thread = threads.acquire().await.unwrap();
        let (_, coupon) = send(http.get(format!("{}/coupons/hold", url.get().unwrap()))).await;
        format!("ordered with {coupon}")
    };
    let orders = serve(axum::Router::new().fallback(order)).await;
    let coupons = Service::start("10% off").await;
    let gateway = Gateway::start(&format!(
        "upstreams: {{ orders: {{ servers: [{orders}] }}, coupons: {{ servers: [{}] }} }}
routes:
  order: {{ match: {{ path: /orders }}, upstream: orders, class: core }}
  coupon:
    match: {{ path: /coupons/** }}
    upstream: coupons
    class: auxiliary
    timeout: 500ms
    fallback: [static: {{ body: no coupon }}]",
        coupons.url()
    ))
    .await;
    gateway_url.set(gateway.url.clone()).unwrap();

    let place = || send(gateway.request("POST", "/orders"));
    for placed in futures_util::future::join_all((0..100).map(|_| place())).await {
        assert_eq!(placed, ("200".into(), "ordered with no coupon".into()));
    }
    assert!(
        coupons.calls() < 50,
        "the hung service got {} calls",
        coupons.calls()
    );
    coupons.release();
    eventually("coupons are back", async || {
        place().await.1.contains("10% off")
    })
    .await;
}
