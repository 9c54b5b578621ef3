//! SIGTERM loses no request.

use rustix::process::Signal;
use tokio::net::TcpStream;

use super::kit::{
    CHUNKED, GET, Http2, OK, PAYMENT, Plan, Raw, Script, ask, echo, request, soon, whole,
};
use crate::support::{Gateway, eventually, serve};

pub(super) async fn stops_accepting(gateway: &Gateway) {
    eventually("the port closes", async || {
        TcpStream::connect(gateway.address).await.is_err()
    })
    .await;
}

#[tokio::test]
async fn readiness_fails_first_while_requests_are_still_served() {
    let gateway = Plan::new(&[&serve(echo()).await])
        .top("shutdown: { delay: 10m }")
        .start()
        .await;
    let probe = async |path| gateway.admin("GET", path).send().await.unwrap().status();
    assert_eq!(probe("/readyz").await, 200);
    gateway.signal(Signal::TERM);
    eventually("it is not ready", async || probe("/readyz").await == 503).await;
    assert_eq!(probe("/healthz").await, 200);
    let answer = ask(&gateway, PAYMENT).await;
    assert_eq!(
        (answer.status(), answer.header("connection")),
        (200, "close")
    );
}

#[tokio::test]
async fn requests_in_flight_finish_and_then_it_exits_at_once() {
    let upstream = Script::new();
    let gateway = upstream
        .plan()
        .top("shutdown: { timeout: 10m }")
        .start()
        .await;
    let (mut old, mut old_server) = upstream.call(&gateway, PAYMENT).await;
    let (mut reader, mut streaming) = upstream.call(&gateway, GET).await;
    streaming.answer(CHUNKED).await;
    reader.head().await;
    let new = Http2::open(gateway.address).await;
    let (response, _upload) = new.start(request("POST", "/pay"), true).await;
    let mut new_server = upstream.accept().await;
    let (mut idle, _idle_http2) = (
        Raw::open(gateway.address, "").await,
        Http2::open(gateway.address).await,
    );

    gateway.signal(Signal::TERM);
    stops_accepting(&gateway).await;
    assert_eq!(idle.rest().await, "");
    old_server.answer(OK).await;
    new_server.answer(OK).await;
    streaming.send("0\r\n\r\n").await;
    assert_eq!(old.message().await.body, "ok");
    assert_eq!(
        whole(soon(response).await.unwrap()).await.unwrap().body,
        b"ok"
    );
    assert_eq!(reader.rest().await, "0\r\n\r\n");
    assert!(gateway.exited().await.0.success());
}

#[tokio::test]
async fn a_payment_that_was_sent_but_not_yet_accepted_is_served() {
    let gateway = Plan::new(&[&serve(echo()).await]).start().await;
    gateway.signal(Signal::STOP);
    let mut clients = Vec::new();
    for _ in 0..50 {
        clients.push(Raw::open(gateway.address, PAYMENT).await);
    }
    gateway.signal(Signal::TERM);
    gateway.signal(Signal::CONT);
    for mut client in clients {
        assert_eq!(client.message().await.status(), 200);
    }
    assert!(gateway.exited().await.0.success());
}

#[tokio::test]
async fn the_drain_ends_at_its_deadline_and_the_log_is_flushed() {
    let upstream = Script::new();
    let plan = upstream
        .plan()
        .routes("timeout: 10m")
        .top("shutdown: { timeout: 200ms }");
    let gateway = plan.top("logs: { access: access.log }").start().await;
    let _hung = upstream.call(&gateway, GET).await;
    let (mut client, mut server) = upstream.call(&gateway, GET.replace("pay", "last")).await;
    server.answer(OK).await;
    client.message().await;
    let (status, setup) = gateway.stop(Signal::TERM).await;
    assert!(status.success());
    assert!(
        std::fs::read_to_string(setup.path("access.log"))
            .unwrap()
            .contains("/last")
    );
}
