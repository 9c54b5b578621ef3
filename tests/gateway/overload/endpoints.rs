//! One route for everything, told apart by its endpoints.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::{any, get};
use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{Clients, event, is_served_again, overload};
use crate::proxy::kit::Script;
use crate::support::{Gateway, eventually, serve};
use crate::telemetry::collector::Collector;

const WORK: Duration = Duration::from_millis(50);

fn policy(url: &str) -> String {
    format!(
        "
upstreams:
  shop: {{ servers: ['{url}'] }}
routes:
  pay: {{ match: {{ path: /pay }}, upstream: shop, class: core }}
  rest: {{ match: {{ path: /** }}, upstream: shop, class: auxiliary }}
"
    )
}

async fn work() {
    tokio::time::sleep(WORK).await;
}

#[tokio::test]
async fn endpoints_are_listed_by_shape_and_ids_and_scanners_add_none() {
    let app = Router::new()
        .route("/users/{id}/orders", any(async || ()))
        .route("/reset/{token}", get(async || ()));
    let gateway = Gateway::start(&policy(&serve(app).await)).await;
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = || (0..9).map(|_| random.lowercase()).collect::<String>();
    for round in 0..300 {
        let orders = format!("/users/{round}/orders?key=secret");
        gateway.get(&orders).await;
        gateway.request("POST", &orders).send().await.unwrap();
        let probe = gateway.get(&format!("/{}/{}.php", word(), word())).await;
        assert_eq!(probe.status(), 404);
    }
    for _ in 0..5 {
        gateway.get("/reset/secretword").await;
    }
    let report = overload(&gateway).await;
    let endpoints = report["routes"]["rest"]["endpoints"].as_array().unwrap();
    let shapes: Vec<_> = endpoints.iter().map(|it| &it["shape"]).collect();
    for shape in ["GET /users/{id}/orders", "POST /users/{id}/orders"] {
        assert!(shapes.iter().any(|it| *it == shape), "{shapes:?}");
    }
    assert!(shapes.len() < 10, "{shapes:?}");
    let status = gateway.admin_text("/api/v1/status").await;
    assert!(!status.contains("secret") && !status.contains(".php"));
    assert!(!gateway.admin_text("/metrics").await.contains("/users"));
}

#[tokio::test]
async fn a_hanging_endpoint_is_named_and_leaves_its_routes_others_served() {
    const SHAPE: &str = "GET /reports/{id}";
    let (hang, hanging) = watch::channel(false);
    let report = async move || {
        drop(hanging.clone().wait_for(|hanging| !hanging).await);
        work().await;
    };
    let app = Router::new().route("/reports/{id}", get(report));
    let (url, collector) = (serve(app.fallback(work)).await, Collector::default());
    let setup = collector.behind(&policy(&url), "http/protobuf").await;
    let gateway = setup.start().await;
    let pay = Clients::start(&gateway, "/pay", 1);
    let cart = Clients::start(&gateway, "/cart", 2);
    let regulars = Clients::start(&gateway, "/reports/1", 8);
    eventually("it has a history", async || regulars.served() > 600).await;
    hang.send_replace(true);
    eventually("it is contained", async || {
        overload(&gateway).await["routes"]["rest"]["contained"] == true
    })
    .await;
    let newcomers = Clients::start(&gateway, "/reports/2", 20);
    eventually("newcomers are refused", async || newcomers.shed() >= 20).await;
    cart.are_all_served(20).await;

    let started = event(&gateway, "shedding", "endpoint", SHAPE).await;
    assert_eq!(started["subject"], "rest");
    assert!(started["message"].as_str().unwrap().contains(SHAPE));
    let fault = &overload(&gateway).await["upstreams"]["shop"]["at_fault"];
    assert_eq!(
        *fault,
        serde_json::json!({ "route": "rest", "endpoint": SHAPE })
    );
    let shown = gateway.cli(&["status"]).await.stdout;
    let row = |line: &str| line.starts_with(SHAPE) && line.contains("CONTAINED");
    assert!(shown.lines().any(row), "{shown}");
    assert!(shown.contains(&format!("{SHAPE} of rest")), "{shown}");
    assert!(!shown.contains("GET /cart"), "{shown}");
    let span = collector.span("corelane.signal=overdue").await;
    for key in ["corelane.endpoint", "corelane.at_fault"] {
        let pair = span.attributes.iter().find(|pair| pair.key == key);
        assert!(format!("{pair:?}").contains(SHAPE), "{key}: {span:?}");
    }

    drop(newcomers);
    hang.send_replace(false);
    is_served_again(&gateway, "/reports/3").await;
    pay.are_all_served(5).await;
}

/// Starts a new idle connection every 20 ms for six seconds from the gateway's start, which is
/// more than twice as long as a call takes to count as long, beside calls that are answered.
async fn none_is_refused<F>(gateway: &Gateway, connect: impl Fn() -> F)
where
    F: Future<Output: Send> + Send + 'static,
{
    let others = ["/pay", "/cart"].map(|path| Clients::start(gateway, path, 2));
    let mut connecting = JoinSet::new();
    for _ in 0..300 {
        connecting.spawn(connect());
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let _open = connecting.join_all().await;
    for clients in others {
        clients.are_all_served(20).await;
    }
}

#[tokio::test]
async fn idle_event_streams_are_never_refused() {
    let events = async || {
        let hello = stream::iter([Ok::<_, Infallible>("data: hello\n\n")]);
        let body = Body::from_stream(hello.chain(stream::pending()));
        ([("content-type", "text/event-stream")], body)
    };
    let app = Router::new().route("/events", get(events)).fallback(work);
    let gateway = Gateway::start(&policy(&serve(app).await)).await;
    none_is_refused(&gateway, || {
        let request = gateway.request("GET", "/events").send();
        async { request.await.unwrap().error_for_status().unwrap() }
    })
    .await;
}

#[tokio::test]
async fn idle_websockets_are_never_refused() {
    let url = Script::new().play(async |mut server| {
        while !server.head().await.header("upgrade").contains("websocket") {
            work().await;
            server
                .send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
                .await;
        }
        let switching = "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
        server.send(switching).await;
        std::future::pending::<()>().await;
    });
    let gateway = Gateway::start(&policy(&url)).await;
    none_is_refused(&gateway, || {
        let request = gateway.request("GET", "/chat");
        let request = request.header("connection", "upgrade");
        let request = request.header("upgrade", "websocket").send();
        async {
            let response = request.await.unwrap();
            assert_eq!(response.status(), 101);
            response.upgrade().await.unwrap()
        }
    })
    .await;
}
