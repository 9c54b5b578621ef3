//! Client connections: their limits, and their spread over the workers.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use axum::Router;
use axum::extract::ConnectInfo;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use super::kit::{
    GET, Http2, PAYMENT, PREFACE, Plan, Raw, SETTINGS, ask, echo, frame, outlast, request, soon,
};
use crate::support::serve;

#[tokio::test]
async fn headers_must_arrive_in_time_however_they_trickle() {
    let gateway = Plan::new(&[&serve(echo()).await])
        .top("limits: { header_time: 1s }")
        .start()
        .await;
    let mut silent = Raw::open(gateway.address, "").await;
    let mut patient = Raw::open(gateway.address, PAYMENT).await;
    patient.message().await;
    let mut trickling = Raw::open(gateway.address, GET).await;
    trickling.message().await;
    trickling.send("GET /").await;
    soon(async {
        while trickling.stream.write_all(b"a").await.is_ok() {
            outlast(100).await;
        }
    })
    .await;
    assert_eq!(silent.rest().await, "");
    assert_eq!(
        patient.ask(PAYMENT).await.status(),
        200,
        "an idle connection is not a slow head"
    );
}

#[tokio::test]
async fn an_idle_connection_is_closed() {
    let gateway = Plan::new(&[&serve(echo()).await])
        .top("limits: { idle_connection: 1s }")
        .start()
        .await;
    let mut new = Raw::open(
        gateway.address,
        [PREFACE, &frame(SETTINGS, 0, 0, &[])].concat(),
    )
    .await;
    let mut old = Raw::open(gateway.address, GET).await;
    assert_eq!(old.message().await.status(), 200);
    assert_eq!(old.rest().await, "");
    assert!(new.frame_of(super::kit::GOAWAY).await.is_some());
}

#[tokio::test]
async fn large_headers_pass_and_larger_ones_get_431() {
    let url = serve(echo()).await;
    let gateway = Plan::new(&[&url]).start().await;
    for (size, status) in [(60_000, 200), (70_000, 431)] {
        let cookie = "c".repeat(size);
        let old = ask(
            &gateway,
            GET.replace("shop", &format!("shop\r\nCookie: {cookie}")),
        )
        .await;
        assert_eq!(old.status(), status);
        let client = Http2::open(gateway.address).await;
        assert_eq!(
            client
                .ask(request("GET", "/pay").header("cookie", cookie), "")
                .await
                .head
                .status,
            status
        );
    }
}

#[tokio::test]
async fn http2_clients_are_told_the_limit_on_streams() {
    const MAX_CONCURRENT_STREAMS: [u8; 6] = [0, 3, 0, 0, 0, 7];
    let gateway = Plan::new(&[&serve(echo()).await])
        .top("limits: { http2_streams: 7 }")
        .start()
        .await;
    let settings = Raw::open(gateway.address, PREFACE)
        .await
        .frame_of(SETTINGS)
        .await
        .unwrap();
    assert!(
        settings
            .payload
            .chunks(6)
            .any(|setting| setting == MAX_CONCURRENT_STREAMS)
    );
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order() {
    let gateway = Plan::new(&[&serve(echo()).await]).start().await;
    let requests = ["pay/1", "pay/2", "pay/3"].map(|path| PAYMENT.replace("pay", path));
    let mut client = Raw::open(gateway.address, requests.concat()).await;
    for path in ["pay/1", "pay/2", "pay/3"] {
        assert!(client.message().await.body.contains(path));
    }
}

/// Each worker has one HTTP/2 connection to the upstream, whose port therefore names the worker.
#[tokio::test]
async fn even_a_few_connections_are_spread_evenly_over_the_workers() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let app =
        Router::new().fallback(async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string());
    tokio::spawn(
        axum::serve(
            listener,
            app.into_make_service_with_connect_info::<SocketAddr>(),
        )
        .into_future(),
    );
    let setup = Plan::new(&[&url]).upstream("protocol: http2").setup();
    let gateway = setup.env("CORELANE__WORKERS", "4").start().await;
    let mut workers = BTreeMap::<_, Vec<_>>::new();
    for _ in 0..8 {
        let mut client = Raw::open(gateway.address, GET).await;
        workers
            .entry(client.message().await.body)
            .or_default()
            .push(client);
    }
    assert_eq!(workers.values().map(Vec::len).collect::<Vec<_>>(), [2; 4]);
}
