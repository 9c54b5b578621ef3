//! Weights, and sticky callers.

use futures_util::future::join_all;

use super::pod::{Pod, State, becomes, from, homes, plan, served_by, server, split, three};
use crate::proxy::kit::{GET, OK, Plan, Raw, Script};
use crate::support::eventually;

fn weighted(pods: &[Pod], weights: &[u32]) -> Plan {
    let entry = |(pod, weight): (&Pod, _)| format!("{{ url: '{}', weight: {weight} }}", pod.url);
    let entries: Vec<_> = pods.iter().zip(weights).map(entry).collect();
    Plan::default().upstream(&format!("servers: [{}]", entries.join(", ")))
}

#[tokio::test]
async fn a_weight_is_a_share_of_the_requests_whatever_the_load() {
    let pods = three().await;
    let gateway = weighted(&pods, &[9, 1, 0]).start().await;
    let held = join_all((0..40).map(|_| served_by(from(&gateway, 0, "/slow?spoil=hang"))));
    let counting = async {
        let busy = async || server(&gateway, 0).await["in_flight"].as_u64() > Some(20);
        eventually("the first is far busier", busy).await;
        let split = split(&gateway, 1000).await;
        assert!(
            (55..=150).contains(&split["b"]) && split.len() == 2,
            "{split:?}"
        );
        for pod in &pods {
            pod.set(State::Well);
        }
    };
    tokio::join!(held, counting);
}

#[tokio::test]
async fn a_repeated_server_counts_each_time() {
    let [a, b, _] = three().await;
    let gateway = Plan::new(&[&a.url, &b.url, &a.url, &a.url]).start().await;
    let split = split(&gateway, 600).await;
    assert!((100..=205).contains(&split["b"]), "{split:?}");
}

#[tokio::test]
async fn a_server_without_weight_is_used_when_no_other_is_well() {
    let pods = three().await;
    let plan = weighted(&pods, &[1, 0]).upstream("health: /ready");
    let gateway = plan.start().await;
    becomes(&gateway, 0, None).await;
    assert_eq!(split(&gateway, 30).await["a"], 30);
    pods[0].set(State::Unready);
    becomes(&gateway, 0, Some("not-ready")).await;
    assert_eq!(split(&gateway, 30).await["b"], 30);
}

#[tokio::test]
async fn a_sticky_caller_has_one_server_on_every_replica_while_that_is_well() {
    let mut pods = three().await;
    let sticky = |pods: &[Pod]| plan(pods).upstream("sticky: true, health: /ready");
    let first = sticky(&pods).start().await;
    pods.reverse();
    let second = sticky(&pods).start().await;
    for place in 0..3 {
        becomes(&first, place, None).await;
        becomes(&second, place, None).await;
    }
    let usual = homes(&first, 60).await;
    assert_eq!(split(&first, 60).await.len(), 3);
    assert_eq!(homes(&second, 60).await, usual);

    pods[2].set(State::Unready);
    becomes(&first, 0, Some("not-ready")).await;
    for (was, is) in usual.iter().zip(homes(&first, 60).await) {
        assert!(is != "a" && (*was == is || was == "a"), "{was} to {is}");
    }
    pods[2].set(State::Well);
    becomes(&first, 0, None).await;
    assert_eq!(homes(&first, 60).await, usual);
}

#[tokio::test]
async fn a_closed_connection_does_not_move_a_sticky_caller() {
    let pair = [Script::new(), Script::new()];
    let plan = Plan::new(&[&pair[0].url, &pair[1].url]).upstream("sticky: true");
    let gateway = plan.start().await;
    let mut client = Raw::open(gateway.address, GET).await;
    let (mut closing, home) = tokio::select! {
        server = pair[0].accept() => (server, &pair[0]),
        server = pair[1].accept() => (server, &pair[1]),
    };
    closing.message().await;
    drop(closing);
    home.accept().await.answer(OK).await;
    assert_eq!(client.message().await.status(), 200);
}
