//! Clients that have stopped sending or reading give way, on any route.

use axum::routing::any;
use tokio::io::AsyncWriteExt;

use super::{endless, recovers, shop, takes_a_payment};
use crate::proxy::kit::{GET, Http2, PAYMENT, Plan, Raw, ask, outlast, request, soon};
use crate::support::{Gateway, eventually, serve};

const STALLED_UPLOAD: &str = "POST /pay HTTP/1.1\r\nHost: shop\r\nContent-Length: 1000000\r\n\r\n1";

async fn plan() -> Plan {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    Plan::new(&[&serve(shop().route("/pay/endless", any(endless))).await])
}

async fn crowd(gateway: &Gateway, opening: &str, count: usize) -> Vec<Raw> {
    let mut crowd = Vec::new();
    for _ in 0..count {
        crowd.push(Raw::open(gateway.address, opening).await);
    }
    crowd
}

async fn says_so(gateway: &Gateway) {
    let said = async || gateway.log().contains("stopped sending or reading");
    eventually("the gateway says so", said).await;
}

#[tokio::test]
#[ignore = "needs prlimit"]
async fn stalled_uploads_on_a_core_route_keep_no_payment_out_of_512_descriptors() {
    let setup = plan().await.setup().env("CORELANE__WORKERS", "2");
    let gateway = setup.under(&["prlimit", "--nofile=512"]).start().await;
    let crowd = crowd(&gateway, STALLED_UPLOAD, 250).await;
    for _ in 0..20 {
        takes_a_payment(&gateway).await;
    }
    says_so(&gateway).await;
    drop(crowd);
    recovers(&gateway).await;
}

#[tokio::test]
async fn stalled_uploads_and_downloads_go_before_a_payment_that_is_arriving() {
    for opening in [STALLED_UPLOAD, &GET.replace("pay", "pay/endless")] {
        let gateway = plan()
            .await
            .top("limits: { connections: 10 }")
            .start()
            .await;
        let mut steady = Raw::open(gateway.address, STALLED_UPLOAD).await;
        let mut sent = 1;
        let crowding = async {
            let crowd = crowd(&gateway, opening, 15).await;
            takes_a_payment(&gateway).await;
            crowd
        };
        let sending = async {
            loop {
                steady.send([b'0'; 500]).await;
                sent += 500;
                outlast(20).await;
            }
        };
        let _crowd = tokio::select! { crowd = crowding => crowd, () = sending => unreachable!() };
        assert_eq!(steady.ask("0".repeat(1_000_000 - sent)).await.status(), 200);
        says_so(&gateway).await;
    }
}

#[tokio::test]
async fn a_trickle_does_not_hide_a_stall() {
    let gateway = plan()
        .await
        .top("limits: { connections: 10 }")
        .start()
        .await;
    let mut crowd = crowd(&gateway, STALLED_UPLOAD, 10).await;
    let trickling = async {
        loop {
            for client in &mut crowd {
                let _ = client.stream.write_all(b"0").await;
            }
            outlast(50).await;
        }
    };
    tokio::select! { () = takes_a_payment(&gateway) => {}, () = trickling => {} }
}

#[tokio::test]
async fn a_stalled_stream_is_cut_alone_to_make_room_for_auxiliary_traffic() {
    let gateway = plan()
        .await
        .top("limits: { connections: 16 }")
        .start()
        .await;
    let (shared, mut stalled) = (Http2::open(gateway.address).await, Vec::new());
    let (payment, mut upload) = shared.start(request("POST", "/pay"), false).await;
    for _ in 0..12 {
        let (response, _upload) = shared.start(request("GET", "/endless"), true).await;
        stalled.push(soon(response).await.unwrap());
    }
    let extra = PAYMENT.replace("pay", "extra");
    eventually("it is served", async || {
        ask(&gateway, &extra).await.status() == 200
    })
    .await;
    upload.send_data("1.00".into(), true).unwrap();
    assert_eq!(soon(payment).await.unwrap().status(), 200);
}
