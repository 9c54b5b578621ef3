//! gRPC: calls, streams, statuses and deadlines.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::routing::post;
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use tonic::Code;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic_health::ServingStatus::{NotServing, Serving};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::server::{HealthReporter, health_reporter};

use super::kit::{Http2, Plan, Script, Whole, counted, echo, outlast, request, soon, whole};
use crate::support::{ClosedPort, Gateway, serve};

const GRPC: &str = "application/grpc";

fn plan(url: &str) -> Plan {
    Plan::new(&[url]).upstream("protocol: http2")
}

pub(super) fn health_server() -> (HealthReporter, String) {
    let (reporter, service) = health_reporter();
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
    (reporter, url)
}

async fn connect(gateway: &Gateway) -> HealthClient<Channel> {
    let endpoint = Channel::from_shared(gateway.url.clone()).unwrap();
    HealthClient::new(endpoint.connect().await.unwrap())
}

fn about(service: &str) -> HealthCheckRequest {
    HealthCheckRequest {
        service: service.into(),
    }
}

async fn call(gateway: &Gateway, path: &str, kind: &str, timeout: Option<&str>) -> Whole {
    let mut asked = request("POST", path)
        .header("content-type", kind)
        .header("te", "trailers");
    if let Some(timeout) = timeout {
        asked = asked.header("grpc-timeout", timeout);
    }
    Http2::open(gateway.address)
        .await
        .ask(asked, "\0\0\0\0\0")
        .await
}

/// Answers `/pay/PLACE/CODE` with that status in the `headers`, in the `trailers`, or nowhere.
fn statuses() -> Router {
    let answer = async |Path((place, code)): Path<(String, u16)>, asked: HeaderMap, _: String| {
        let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.into())]);
        let response = Response::builder().header("content-type", &asked["content-type"]);
        let response = match &*place {
            "headers" => response.header("grpc-status", code).body(Body::empty()),
            "trailers" => {
                let trailers = std::future::ready(Some(Ok(status)));
                response.body(Body::new(Body::from("reply").with_trailers(trailers)))
            }
            _ => response.body(Body::from("reply")),
        };
        Ok::<_, Infallible>(response.unwrap())
    };
    Router::new().route("/pay/{place}/{code}", post(answer))
}

#[tokio::test]
async fn tonic_calls_streams_and_errors_pass_through() {
    let (reporter, url) = health_server();
    reporter.set_service_status("shop", Serving).await;
    let gateway = plan(&url).start().await;
    let mut client = connect(&gateway).await;
    assert_eq!(
        soon(client.check(about("shop")))
            .await
            .unwrap()
            .get_ref()
            .status,
        1
    );
    let error = soon(client.check(about("none"))).await.unwrap_err();
    assert_eq!(
        (error.code(), error.message()),
        (Code::NotFound, "service not registered")
    );

    let mut changes = soon(client.watch(about("shop")))
        .await
        .unwrap()
        .into_inner();
    assert_eq!(soon(changes.message()).await.unwrap().unwrap().status, 1);
    reporter.set_service_status("shop", NotServing).await;
    assert_eq!(soon(changes.message()).await.unwrap().unwrap().status, 2);
    reporter.clone().clear_service_status("shop").await;
    assert_eq!(soon(changes.message()).await.unwrap(), None);
    assert_eq!(counted(&gateway, "extra").await[..2], [3, 0]);
}

#[tokio::test]
async fn refusals_reach_tonic_as_statuses_with_their_reason() {
    let port = ClosedPort::new();
    let policy = plan(&port.url())
        .text()
        .replace("mode: shadow", "rate_limit: { rate: 1/h }");
    let gateway = Gateway::start(&policy).await;
    let mut client = connect(&gateway).await;
    let mut refused = async |code, reason: &str| {
        let error = soon(client.check(about(""))).await.unwrap_err();
        assert_eq!(error.code(), code);
        assert_eq!(error.metadata().get("corelane-reason").unwrap(), reason);
    };
    refused(Code::Unavailable, "unreachable").await;
    refused(Code::ResourceExhausted, "rate-limited").await;
    gateway
        .reload(&policy.replace("path: /**", "path: /other"))
        .await;
    refused(Code::Unimplemented, "no-route").await;
}

#[tokio::test]
async fn only_a_servers_own_faults_and_a_missing_status_are_failures() {
    let gateway = plan(&serve(statuses()).await).start().await;
    let mut failures = 0;
    for place in ["headers", "trailers"] {
        for code in 0..=16 {
            let answer = call(&gateway, &format!("/pay/{place}/{code}"), GRPC, None).await;
            let status = answer
                .head
                .headers
                .get("grpc-status")
                .or(answer.trailers.get("grpc-status"));
            assert_eq!(status.unwrap(), &code.to_string());
            failures += u64::from([2, 4, 13, 14, 15].contains(&code));
            assert_eq!(
                counted(&gateway, "pay").await[1],
                failures,
                "{code} in the {place}"
            );
        }
    }
    call(
        &gateway,
        "/pay/nowhere/0",
        "application/grpc-web+proto",
        None,
    )
    .await;
    assert_eq!(counted(&gateway, "pay").await[..2], [35, 10]);
    call(&gateway, "/pay/nowhere/0", "application/grpc+proto", None).await;
    assert_eq!(counted(&gateway, "pay").await[..2], [36, 11]);
}

#[tokio::test]
async fn the_shorter_deadline_is_passed_on_but_never_the_default_timeout() {
    let url = serve(echo()).await;
    let passed = async |gateway: &Gateway, callers| {
        let seen = call(gateway, "/pay", GRPC, callers).await.json();
        let lines = seen["headers"]["grpc-timeout"].as_array()?.clone();
        let [line] = &lines[..] else {
            panic!("{lines:?}")
        };
        let millis = line
            .as_str()
            .unwrap()
            .strip_suffix('m')
            .unwrap()
            .parse()
            .unwrap();
        Some(Duration::from_millis(millis).as_secs().div_ceil(60))
    };
    let gateway = plan(&url).start().await;
    assert_eq!(passed(&gateway, None).await, None);
    assert_eq!(passed(&gateway, Some("1H")).await, Some(60));
    let gateway = plan(&url).routes("timeout: none").start().await;
    assert_eq!(passed(&gateway, None).await, None);
    assert_eq!(passed(&gateway, Some("1H")).await, Some(60));
    let gateway = plan(&url).routes("timeout: 30s").start().await;
    let seen = call(&gateway, "/pay", GRPC, Some("1H")).await.json();
    let micros = seen["headers"]["grpc-timeout"][0].as_str().unwrap();
    assert!(micros.len() == 9 && micros.ends_with('u'), "{micros}");
    let gateway = plan(&url).routes("timeout: 10m").start().await;
    assert_eq!(passed(&gateway, None).await, Some(10));
    assert_eq!(passed(&gateway, Some("1H")).await, Some(10));
    assert_eq!(passed(&gateway, Some("5M")).await, Some(5));
}

#[tokio::test]
async fn a_callers_deadline_is_honoured_and_does_not_count_against_the_upstream() {
    let gateway = plan(&serve(Router::new().fallback(std::future::pending::<()>)).await)
        .start()
        .await;
    for timeout in ["1n", "100m"] {
        let answer = call(&gateway, "/pay", GRPC, Some(timeout)).await;
        assert_eq!(answer.head.headers["grpc-status"], "4");
    }
    assert_eq!(counted(&gateway, "pay").await[1], 0);
}

#[tokio::test]
async fn a_server_that_gives_up_at_the_routes_deadline_has_timed_out() {
    let upstream = Script::new();
    let gateway = plan(&upstream.url).routes("timeout: 1s").start().await;
    let serving = async {
        let mut server = h2::server::handshake(upstream.accept().await.stream)
            .await
            .unwrap();
        let (_request, mut respond) = server.accept().await.unwrap().unwrap();
        // Stopped, the gateway finds the answer and the deadline both there when it wakes.
        gateway.signal(rustix::process::Signal::STOP);
        outlast(1100).await;
        let cancelled = Response::builder()
            .header("content-type", GRPC)
            .header("grpc-status", "1");
        respond
            .send_response(cancelled.body(()).unwrap(), true)
            .unwrap();
        tokio::spawn(async move { server.accept().await.map(drop) });
        tokio::task::yield_now().await;
        gateway.signal(rustix::process::Signal::CONT);
    };
    let (answer, ()) = tokio::join!(call(&gateway, "/pay", GRPC, None), serving);
    assert_eq!(answer.head.headers["grpc-status"], "4");
    assert_eq!(counted(&gateway, "pay").await[..2], [1, 1]);
}

#[tokio::test]
#[ignore = "takes half a minute"]
async fn a_first_message_may_come_after_the_default_timeout() {
    let late = Router::new().fallback(async || {
        outlast(32_000).await;
        [("content-type", GRPC), ("grpc-status", "0")]
    });
    let plan = plan(&serve(late).await);
    let status = async |plan: Plan, callers: Option<&str>| {
        let gateway = plan.start().await;
        let mut asked = request("POST", "/pay").header("content-type", GRPC);
        if let Some(callers) = callers {
            asked = asked.header("grpc-timeout", callers);
        }
        let (response, _upload) = Http2::open(gateway.address).await.start(asked, true).await;
        response.await.unwrap().headers()["grpc-status"].clone()
    };
    let statuses = tokio::join!(
        status(plan.clone(), Some("2M")),
        status(plan.clone().routes("timeout: none"), None),
        status(plan.clone(), None),
        status(plan.clone().routes("timeout: 30s"), Some("2M")),
        status(plan.top("limits: { stalled_body: 30500ms }"), Some("2M")),
    );
    assert_eq!(<[_; 5]>::from(statuses), ["0", "0", "4", "4", "4"]);
}

#[tokio::test]
async fn a_stream_that_breaks_ends_as_unavailable_or_past_its_deadline() {
    for (timeout, wait, expected) in [("1H", 0, "14"), ("3S", 3100, "4")] {
        let upstream = Script::new();
        let gateway = plan(&upstream.url).start().await;
        let asked = request("POST", "/pay").header("content-type", GRPC);
        let client = Http2::open(gateway.address).await;
        let (response, _upload) = client
            .start(asked.header("grpc-timeout", timeout), true)
            .await;
        let server = h2::server::handshake(upstream.accept().await.stream).await;
        let mut server = server.unwrap();
        let (_request, mut respond) = server.accept().await.unwrap().unwrap();
        let head = Response::builder().header("content-type", GRPC).body(());
        let mut stream = respond.send_response(head.unwrap(), false).unwrap();
        stream
            .send_data(bytes::Bytes::from_static(&[0; 5]), false)
            .unwrap();
        let server = tokio::spawn(async move { server.accept().await.map(drop) });
        let response = soon(response).await.unwrap();
        outlast(wait).await;
        server.abort();
        let answer = whole(response).await.unwrap();
        assert_eq!(answer.trailers["grpc-status"], expected);
        assert_eq!(
            counted(&gateway, "pay").await[1],
            u64::from(expected == "14")
        );
    }
}
