//! WebSocket is the only upgrade, and a client never chooses where a connection goes.

use futures_util::{SinkExt, StreamExt};
use rustix::process::Signal;
use tokio_tungstenite::tungstenite::Message;

use super::kit::{GET, OK, PAYMENT, Plan, Raw, Script, ask, counted, outlast, soon};
use crate::support::{Gateway, eventually};

const SWITCHING: &str =
    "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";

fn handshake(path: &str) -> String {
    format!(
        "GET {path} HTTP/1.1\r\nHost: shop\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\r\n"
    )
}

async fn tunnel(gateway: &Gateway, upstream: &Script, path: &str) -> (Raw, Raw) {
    let (mut client, mut server) = upstream.call(gateway, handshake(path)).await;
    let asked = server.answer(format!("{SWITCHING}greeting")).await;
    for head in [asked, client.head().await] {
        assert_eq!(
            [head.header("connection"), head.header("upgrade")],
            ["Upgrade", "websocket"]
        );
    }
    assert_eq!(client.until("greeting").await, "greeting");
    (client, server)
}

async fn still_carries((client, server): &mut (Raw, Raw)) {
    client.send("ping").await;
    assert_eq!(server.until("ping").await, "ping");
    server.send("pong").await;
    assert_eq!(client.until("pong").await, "pong");
}

#[tokio::test]
async fn a_websocket_client_talks_to_a_websocket_server() {
    let url = Script::new().play(async |server| {
        let mut socket = tokio_tungstenite::accept_async(server.stream)
            .await
            .unwrap();
        while let Some(Ok(message)) = socket.next().await {
            let _ = socket.send(message).await;
        }
    });
    let gateway = Plan::new(&[&url]).start().await;
    let connecting = tokio_tungstenite::connect_async(format!("ws://{}/chat", gateway.address));
    let (mut socket, _) = soon(connecting).await.unwrap();
    for message in [Message::text("你好"), Message::binary(vec![7; 1 << 20])] {
        socket.send(message.clone()).await.unwrap();
        assert!(soon(socket.next()).await.unwrap().unwrap() == message);
    }
    socket.close(None).await.unwrap();
    while soon(socket.next()).await.is_some() {}
}

#[tokio::test]
async fn a_tunnel_outlives_the_timeouts_of_requests_and_is_not_a_slow_call() {
    let upstream = Script::new();
    let limits = "limits: { header_time: 1s, idle_connection: 1s, stalled_body: 1s }";
    let gateway = upstream
        .plan()
        .routes("timeout: 2s")
        .top(limits)
        .start()
        .await;
    let mut ends = tunnel(&gateway, &upstream, "/pay").await;
    outlast(3200).await;
    still_carries(&mut ends).await;
    assert_eq!(counted(&gateway, "pay").await, [1, 0, 0]);
}

#[tokio::test]
async fn a_silent_tunnel_is_closed() {
    let upstream = Script::new();
    let gateway = upstream
        .plan()
        .top("limits: { idle_tunnel: 1s }")
        .start()
        .await;
    let (mut client, mut server) = tunnel(&gateway, &upstream, "/chat").await;
    assert_eq!([client.rest().await, server.rest().await], ["", ""]);
}

#[tokio::test]
async fn only_auxiliary_tunnels_are_capped() {
    let upstream = Script::new();
    let gateway = upstream.plan().top("limits: { tunnels: 1 }").start().await;
    let first = tunnel(&gateway, &upstream, "/chat").await;
    assert_eq!(
        ask(&gateway, handshake("/chat")).await.verdict(),
        (503, "bulkhead-full")
    );
    drop((tunnel(&gateway, &upstream, "/pay").await, first));
    eventually("the tunnels are gone", async || {
        gateway.status().await["connections"] == 0
    })
    .await;
    tunnel(&gateway, &upstream, "/chat").await;
}

#[tokio::test]
async fn a_drain_waits_for_a_tunnel() {
    let upstream = Script::new();
    let gateway = upstream
        .plan()
        .top("shutdown: { timeout: 10m }")
        .start()
        .await;
    let mut ends = tunnel(&gateway, &upstream, "/chat").await;
    gateway.signal(Signal::TERM);
    super::shutdown::stops_accepting(&gateway).await;
    outlast(500).await;
    still_carries(&mut ends).await;
    drop(ends);
    assert!(gateway.exited().await.0.success());
}

#[tokio::test]
async fn a_declined_upgrade_opens_no_way_around_the_routes() {
    let upstream = Script::new();
    let gateway = upstream.plan().start().await;
    let (mut client, mut server) = upstream.call(&gateway, handshake("/chat")).await;
    server.answer(OK).await;
    assert_eq!(client.message().await.body, "ok");
    assert_eq!(
        client.ask(GET.replace("pay", "../admin")).await.verdict(),
        (400, "bad-request")
    );
}

#[tokio::test]
async fn a_101_that_was_not_asked_for_is_a_502() {
    let upstream = Script::new();
    let gateway = upstream.plan().routes("idempotent: false").start().await;
    let other = |text: &str| text.replace("websocket", "h2c").replace("WebSocket", "h2c");
    for (request, response) in [
        (PAYMENT.to_owned(), SWITCHING.to_owned()),
        (other(&handshake("/pay")), other(SWITCHING)),
        (handshake("/pay"), other(SWITCHING)),
    ] {
        let (mut client, mut server) = upstream.call(&gateway, request).await;
        assert_ne!(server.answer(response).await.header("upgrade"), "h2c");
        assert_eq!(client.message().await.verdict(), (502, "upstream-error"));
    }
}

#[tokio::test]
async fn neither_connect_nor_an_absolute_target_chooses_the_upstream() {
    let (upstream, elsewhere) = (Script::new(), Script::new());
    let gateway = upstream.plan().start().await;
    let place = elsewhere.url.strip_prefix("http://").unwrap();
    let connect = format!("CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n\r\n");
    assert_eq!(ask(&gateway, connect).await.verdict(), (405, "bad-request"));
    let (_client, mut server) = upstream
        .call(
            &gateway,
            GET.replace("/pay", &format!("http://{place}/pay")),
        )
        .await;
    assert!(
        server
            .head()
            .await
            .head
            .starts_with("GET /pay HTTP/1.1\r\n")
    );
    assert!(elsewhere.was_left_alone());
}

#[tokio::test]
async fn a_route_can_match_on_the_handshake() {
    let upstream = Script::new();
    let gateway = Gateway::start(&format!(
        "upstreams: {{ shop: {{ servers: [{}] }} }}
routes: {{ chat: {{ match: {{ path: /**, headers: {{ upgrade: websocket }} }}, upstream: shop, class: core }} }}",
        upstream.url
    ))
    .await;
    still_carries(&mut tunnel(&gateway, &upstream, "/chat").await).await;
    assert_eq!(gateway.get("/chat").await.status(), 404);
}
