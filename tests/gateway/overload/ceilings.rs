//! The five `system` ceilings.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use tokio::sync::watch;

use super::{Clients, event, is_served_again, is_shed, overload, policy};
use crate::support::{Gateway, eventually, header, serve};

async fn shop(delay: Duration) -> String {
    serve(Router::new().fallback(async move || tokio::time::sleep(delay).await)).await
}

/// A thread that spins until this is dropped.
struct Burner(Arc<AtomicBool>);

impl Burner {
    fn start() -> Self {
        let burning = Arc::new(AtomicBool::new(true));
        let flag = burning.clone();
        std::thread::spawn(move || {
            while flag.load(Relaxed) {
                std::hint::spin_loop();
            }
        });
        Self(burning)
    }
}

impl Drop for Burner {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}

/// Crosses a ceiling, and checks that it sheds auxiliary traffic only, says so, and lets go.
async fn sheds_until_lifted(url: &str, system: &str, name: &str) {
    let gateway = Gateway::start(&policy(url, system, "")).await;
    let pay = Clients::start(&gateway, "/pay", 1);
    let feed = Clients::start(&gateway, "/feed", 2);
    eventually("the ceiling sheds", async || feed.shed() > 0).await;
    event(&gateway, "shedding", "signal", format!("{name}-ceiling")).await;
    eventually("the status says so", async || {
        let ceiling = &overload(&gateway).await["ceilings"][0];
        ceiling["name"] == name && ceiling["shedding"] == true
    })
    .await;
    pay.are_all_served(10).await;
    drop((pay, feed));
    gateway.reload(&policy(url, "", "")).await;
    is_served_again(&gateway, "/feed").await;
    event(&gateway, "shedding", "state", "stopped").await;
}

#[tokio::test]
async fn real_cpu_load_sheds_auxiliary_traffic_only() {
    // One busy core is more than 0.2% of any machine. Under a quota, it is in the gateway's cgroup.
    let _burner = Burner::start();
    sheds_until_lifted(&shop(Duration::from_millis(5)).await, "cpu: 0.2%", "cpu").await;
}

#[tokio::test]
async fn the_load_average_sheds_auxiliary_traffic_only() {
    let _burner = Burner::start();
    sheds_until_lifted(
        &shop(Duration::from_millis(5)).await,
        "load: 0.00001",
        "load",
    )
    .await;
}

#[tokio::test]
async fn the_mean_response_time_sheds_auxiliary_traffic_only() {
    sheds_until_lifted(&shop(Duration::from_millis(40)).await, "rt: 10ms", "rt").await;
}

#[tokio::test]
async fn the_rate_sheds_auxiliary_traffic_only() {
    sheds_until_lifted(&shop(Duration::from_millis(5)).await, "rps: 2", "rps").await;
}

#[tokio::test]
async fn core_counts_towards_the_in_flight_ceiling_and_passes_it() {
    let (release, released) = watch::channel(false);
    let held = async move || drop(released.clone().wait_for(|released| *released).await);
    let url = serve(Router::new().route("/pay", get(held)).fallback(async || ())).await;
    let gateway = Gateway::start(&policy(&url, "in_flight: 3", "")).await;
    let mut payments = Vec::new();
    for in_flight in 1..=5 {
        payments.push(tokio::spawn(gateway.request("GET", "/pay").send()));
        eventually("it is in flight", async || {
            overload(&gateway).await["signals"]["in_flight"] == in_flight
        })
        .await;
        assert_eq!(is_shed(&gateway.get("/browse").await), in_flight >= 3);
    }
    release.send_replace(true);
    for payment in payments {
        assert_eq!(payment.await.unwrap().unwrap().status(), 200);
    }
    assert_eq!(gateway.get("/browse").await.status(), 200);
}

#[tokio::test]
async fn a_busy_neighbour_sheds_nothing_without_a_ceiling() {
    let _burner = Burner::start();
    let gateway = Gateway::start(&policy(&shop(Duration::from_millis(20)).await, "", "")).await;
    let feed = Clients::start(&gateway, "/feed", 2);
    eventually("the gateway sees the load", async || {
        overload(&gateway).await["signals"]["cpu"].as_f64() > Some(0.0)
    })
    .await;
    feed.are_all_served(200).await;
}

#[tokio::test]
async fn those_who_are_refused_together_are_told_to_return_apart() {
    let url = shop(Duration::ZERO).await;
    let gateway = Gateway::start(&policy(&url, "rps: 1", "")).await;
    let mut waits = BTreeSet::new();
    eventually("each wait has been seen", async || {
        let response = gateway.get("/feed").await;
        if is_shed(&response) {
            waits.insert(header(&response, "retry-after").to_owned());
        }
        waits.len() >= 4
    })
    .await;
    assert!(waits.iter().eq(["1", "2", "3", "4"]), "{waits:?}");
}
