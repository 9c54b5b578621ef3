//! An edit to an upstream keeps its live state.

use super::pod::{State, becomes, plan, server, three};
use super::{answers, named};
use crate::proxy::kit::{GET, PAYMENT, Plan, ejected};

#[tokio::test]
async fn an_ejected_server_stays_out() {
    let servers = [named("bad", 500).await, named("b", 200).await];
    let plan = Plan::new(&[&servers[0], &servers[1]]);
    let gateway = plan.start().await;
    answers(&gateway, PAYMENT, 120).await;
    assert_eq!(server(&gateway, 0).await["trouble"], "failing");
    for setting in ["bulkhead: { max_in_flight: 50 }", "protocol: http2"] {
        gateway.reload(&plan.clone().upstream(setting).text()).await;
        assert_eq!(ejected(&gateway).await, [true, false]);
        assert_eq!(answers(&gateway, PAYMENT, 20).await, ["b"]);
    }
}

#[tokio::test]
async fn connections_stay_unless_they_would_be_made_in_another_way() {
    let pods = three().await;
    let plan = plan(&pods[..1]).upstream("protocol: http2");
    let gateway = plan.start().await;
    for (setting, connections) in [
        ("sticky: false", 1),
        ("bulkhead: { max_in_flight: 50 }", 1),
        ("connect_timeout: 5s", 1),
        ("host: shop.example", 2),
    ] {
        gateway.reload(&plan.clone().upstream(setting).text()).await;
        assert_eq!(
            answers(&gateway, &GET.replace("pay", "extra"), 1).await,
            ["a"]
        );
        assert_eq!(pods[0].connections(), connections, "{setting}");
    }
}

#[tokio::test]
async fn removing_the_health_check_brings_back_those_that_it_kept_out() {
    let pods = three().await;
    pods[0].set(State::Unready);
    let gateway = plan(&pods).upstream("health: /ready").start().await;
    becomes(&gateway, 1, None).await;
    assert_eq!(server(&gateway, 0).await["trouble"], "not-ready");
    gateway.reload(&plan(&pods).text()).await;
    assert_eq!(ejected(&gateway).await, [false; 3]);
}
