//! `health`, and what `status` shows of each server.

use tonic_health::ServingStatus::{NotServing, Serving};

use super::pod::{State, becomes, from, plan, served_by, server, split, three};
use crate::proxy::grpc::health_server;
use crate::proxy::kit::Plan;
use crate::proxy::tls::Authority;
use crate::support::eventually;

const OFTEN: &str = "health: { path: /ready, interval: 100ms }";

#[tokio::test]
async fn a_request_in_flight_finishes_on_a_server_that_is_no_longer_ready() {
    let pods = three().await;
    let gateway = plan(&pods[..1]).upstream(OFTEN).start().await;
    becomes(&gateway, 0, None).await;
    pods[0].set(State::Unready);
    let watching = async {
        becomes(&gateway, 0, Some("not-ready")).await;
        eventually("it is counted", async || {
            server(&gateway, 0).await["in_flight"] == 1
        })
        .await;
        gateway
            .reload(&plan(&pods[..2]).upstream(OFTEN).text())
            .await;
        becomes(&gateway, 1, None).await;
        assert_eq!(split(&gateway, 20).await["b"], 20);
        pods[0].set(State::Unready);
    };
    let (pod, ()) = tokio::join!(served_by(from(&gateway, 0, "/pay?spoil=hang")), watching);
    assert_eq!(pod.unwrap(), "a");
}

#[tokio::test]
async fn when_none_is_ready_all_are_used() {
    let pods = three().await;
    let gateway = plan(&pods).upstream(OFTEN).start().await;
    for (place, pod) in pods.iter().enumerate() {
        pod.set(State::Unready);
        becomes(&gateway, place, Some("not-ready")).await;
    }
    assert_eq!(split(&gateway, 200).await.len(), 3);
}

#[tokio::test]
async fn a_new_server_gets_nothing_until_it_is_ready_and_then_warms_up() {
    let pods = three().await;
    let gateway = plan(&pods[..1]).upstream(OFTEN).start().await;
    becomes(&gateway, 0, None).await;
    split(&gateway, 10).await;
    pods[1].set(State::Stopped);
    gateway
        .reload(&plan(&pods[..2]).upstream(OFTEN).text())
        .await;
    assert_eq!(split(&gateway, 40).await["a"], 40);
    eventually("its silence is told", async || {
        server(&gateway, 1).await["why"] == "is not ready: its health check gets no answer"
    })
    .await;
    pods[1].set(State::Well);
    eventually("it warms up", async || {
        server(&gateway, 1).await["warming"] == true
    })
    .await;
    let early = split(&gateway, 200).await["a"];
    assert!(early > 120, "{early}");
}

#[tokio::test]
async fn grpcs_health_service_is_asked_about_the_server_or_one_service() {
    for (setting, service) in [("", ""), (", service: shop.Orders", "shop.Orders")] {
        let (reporter, url) = health_server();
        reporter.set_service_status(service, Serving).await;
        let health = format!("health: {{ grpc: true, interval: 100ms{setting} }}");
        let gateway = Plan::new(&[&url]).upstream(&health).start().await;
        becomes(&gateway, 0, None).await;
        reporter.set_service_status(service, NotServing).await;
        let seen = becomes(&gateway, 0, Some("not-ready")).await;
        assert_eq!(
            seen["why"],
            "is not ready: its health service does not say SERVING"
        );
        reporter.set_service_status(service, Serving).await;
        becomes(&gateway, 0, None).await;

        let unknown = Plan::new(&[&url]).upstream("health: { grpc: true, service: other }");
        gateway.reload(&unknown.text()).await;
        let seen = becomes(&gateway, 0, Some("not-ready")).await;
        assert_eq!(
            seen["why"],
            "is not ready: its health service answers with gRPC status 5"
        );
    }
}

#[tokio::test]
async fn a_tls_server_is_checked_in_the_protocol_that_it_speaks() {
    for protocol in ["http/1.1", "h2"] {
        let authority = Authority::new();
        let plan = Plan::new(&[&authority.upstream("127.0.0.1", &[protocol], None).await]);
        let plan = plan.upstream("tls: { ca: ca.pem }").upstream(OFTEN);
        becomes(&authority.equip(plan.setup()).start().await, 0, None).await;
    }
}

#[tokio::test]
async fn status_shows_each_server_and_why_it_is_avoided() {
    let pods = three().await;
    pods[0].set(State::Unready);
    let gateway = plan(&pods[..2]).upstream(OFTEN).start().await;
    let why = "is not ready: its health check answers 503 Service Unavailable";
    eventually(why, async || server(&gateway, 0).await["why"] == why).await;
    becomes(&gateway, 1, None).await;
    served_by(from(&gateway, 0, "/pay")).await.unwrap();

    let shown = gateway.cli(&["status"]).await.stdout;
    let row = |start: &str| -> Vec<_> {
        let line = shown.lines().find(|line| line.starts_with(start)).unwrap();
        let cells = line.split("  ").map(str::trim);
        cells.filter(|cell| !cell.is_empty()).collect()
    };
    let [bad, good] = [0, 1].map(|at| row(&pods[at].url.replace("http://", "")));
    assert_eq!(
        [bad[1], bad[2], bad[4], bad[5], bad[6]],
        ["shop", "NOT READY", "0", "-", why]
    );
    assert_eq!([good[2], good[4], good[6]], ["well", "0", "-"]);
    assert!(bad[3].ends_with('s'), "{shown}");
    let millis: f64 = good[5].strip_suffix("ms").unwrap().parse().unwrap();
    assert!(millis >= 60.0, "{shown}");
}
