//! Behind one address that balances connections, as a Kubernetes `ClusterIP` does.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use tokio::net::TcpStream;
use tokio::sync::Notify;

use super::kit::{PAYMENT, Plan, Raw, Script, ask, outlast};
use crate::support::serve;

async fn traffic_moves_to_a_new_pod(protocol: &str) {
    let (finish, mut pods) = (Arc::new(Notify::new()), Vec::new());
    for name in ["old", "new"] {
        let finish = finish.clone();
        let slow = axum::routing::post(async move || {
            finish.notified().await;
            name
        });
        let app = Router::new().route("/pay/slow", slow);
        let url = serve(app.fallback(async move |_: String| name)).await;
        pods.push(url.replace("http://", ""));
    }
    let current = Arc::new(AtomicUsize::new(0));
    let chosen = current.clone();
    let service = Script::new().play(move |mut outer| {
        let pod = pods[chosen.load(Relaxed)].clone();
        async move {
            let mut inner = TcpStream::connect(pod).await.unwrap();
            let _ = tokio::io::copy_bidirectional(&mut outer.stream, &mut inner).await;
        }
    });
    let plan = Plan::new(&[&service]).upstream(&format!("protocol: {protocol}"));
    let gateway = plan.routes("timeout: none").start().await;
    let mut slow = Raw::open(gateway.address, PAYMENT.replace("pay", "pay/slow")).await;
    for _ in 0..10 {
        assert_eq!(ask(&gateway, PAYMENT).await.body, "old");
        outlast(50).await;
    }

    current.store(1, Relaxed);
    let moving = async {
        loop {
            let answer = ask(&gateway, PAYMENT).await;
            assert_eq!(answer.status(), 200);
            if answer.body == "new" {
                break;
            }
            outlast(20).await;
        }
    };
    let moved = tokio::time::timeout(Duration::from_secs(90), moving).await;
    assert!(moved.is_ok(), "{protocol} stays with the old pod");
    finish.notify_one();
    assert_eq!(slow.message().await.body, "old");
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn busy_connections_retire_without_failing_a_payment() {
    tokio::join!(
        traffic_moves_to_a_new_pod("http1"),
        traffic_moves_to_a_new_pod("http2")
    );
}
