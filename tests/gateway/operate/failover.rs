//! The deferred queue on a Redis with replicas, failovers and restricted users.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::net::TcpStream;

use super::cluster::defers;
use super::redis::{DURABLE, Redis};
use super::shop::Shop;
use super::{KEY, backlog, policy, review, run};
use crate::proxy::kit::{Raw, Script, outlast};
use crate::support::{Gateway, Setup, eventually};

async fn deferring(shop: &Shop, address: &str) -> Gateway {
    let cluster = format!("cluster: {{ redis: 'redis://{address}' }}");
    let setup = Setup::new(&policy(&shop.url, &cluster)).env("CORELANE_DEFERRED_KEY", KEY);
    let gateway = setup.start().await;
    run(&gateway, "switch review off").await;
    gateway
}

async fn pair() -> (Redis, Redis) {
    let options = format!("{DURABLE} --repl-diskless-sync-delay 0");
    let [mut primary, mut replica] = [(); 2].map(|()| Redis::new("redis-server", &options));
    primary.start().await;
    replica.start().await;
    follow(&replica, &primary).await;
    (primary, replica)
}

async fn follow(replica: &Redis, primary: &Redis) {
    let order = format!("REPLICAOF 127.0.0.1 {}", primary.address().port());
    replica.ask::<()>(&order).await;
    let is_online = async || primary.ask::<String>("INFO").await.contains("state=online");
    eventually("the replica has caught up", is_online).await;
}

/// A service's address, which leads new connections to `target` and leaves old ones where they are.
fn endpoint(target: Arc<Mutex<SocketAddr>>) -> String {
    let url = Script::new().play(move |mut client: Raw| {
        let target = *target.lock();
        async move {
            let mut server = TcpStream::connect(target).await.unwrap();
            let _ = tokio::io::copy_bidirectional(&mut client.stream, &mut server).await;
        }
    });
    url.replace("http://", "")
}

async fn delivers(gateway: &Gateway) {
    run(gateway, "switch review on").await;
    eventually("it drains", async || backlog(gateway).await["waiting"] == 0).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn deferring_goes_on_after_the_primary_has_become_a_replica() {
    let ((old, new), shop) = (pair().await, Shop::start().await);
    let target = Arc::new(Mutex::new(old.address()));
    let gateway = deferring(&shop, &endpoint(target.clone())).await;
    defers(&gateway, "before").await;
    new.ask::<()>("REPLICAOF NO ONE").await;
    *target.lock() = new.address();
    follow(&old, &new).await;
    defers(&gateway, "after").await;
    let connected = async || gateway.status().await["cluster"]["connected"] == true;
    eventually("it has found the new primary", connected).await;
    delivers(&gateway).await;
    assert_eq!((shop.count("before"), shop.count("after")), (1, 1));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn no_202_is_given_before_a_replica_has_the_request() {
    let ((primary, replica), shop) = (pair().await, Shop::start().await);
    let gateway = deferring(&shop, &primary.address().to_string()).await;
    replica.signal(Signal::STOP);
    assert_eq!(review(&gateway, "refused").await.status(), 503);
    assert!(run(&gateway, "status").await.contains("replicas confirmed"));
    replica.signal(Signal::CONT);
    defers(&gateway, "accepted").await;
    delivers(&gateway).await;
    assert_eq!((shop.count("refused"), shop.count("accepted")), (0, 1));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn clients_queued_behind_a_hung_write_are_refused_along_with_it() {
    let (redis, shop) = (Redis::durable().await, Shop::start().await);
    let gateway = deferring(&shop, &redis.address().to_string()).await;
    defers(&gateway, "first").await;
    redis.signal(Signal::STOP);
    let gateway = &gateway;
    let ends = join_all([0, 100, 200].map(async |delay| {
        outlast(delay).await;
        assert_eq!(review(gateway, "refused").await.status(), 503);
        corelane::clock::now()
    }));
    let ends = ends.await;
    // A further attempt to connect would hold the later ones for two seconds more.
    assert!(ends[2].saturating_duration_since(ends[0]).as_millis() < 1500);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flushed_script_costs_no_request() {
    let (redis, shop) = (Redis::durable().await, Shop::start().await);
    let gateway = deferring(&shop, &redis.address().to_string()).await;
    for _ in 0..5 {
        redis.ask::<()>("SCRIPT FLUSH").await;
        assert_eq!(review(&gateway, "kept").await.status(), 202);
    }
    delivers(&gateway).await;
    assert_eq!(shop.count("kept"), 5);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_restricted_user_is_told_which_command_it_lacks() {
    const DOCUMENTED: &str =
        "~corelane:* +@read +@write +@scripting +@connection +time +info +config|get +wait";
    let shop = Shop::start().await;
    let mut redis = Redis::new("redis-server", DURABLE);
    redis.start().await;
    redis
        .ask::<()>(&format!("ACL SETUSER gate on >sesame {DOCUMENTED}"))
        .await;
    let cluster = format!(
        "cluster: {{ redis: 'redis://gate:sesame@{}' }}",
        redis.address()
    );
    let setup = Setup::new(&policy(&shop.url, &cluster)).env("CORELANE_DEFERRED_KEY", KEY);
    let gateway = setup
        .env("CORELANE_REDIS_PASSWORD", "another")
        .start()
        .await;
    run(&gateway, "switch review off").await;
    defers(&gateway, "kept").await;
    redis.ask::<()>("ACL SETUSER gate -info").await;
    assert_eq!(review(&gateway, "refused").await.status(), 503);
    assert!(
        run(&gateway, "status")
            .await
            .contains("allow this user `INFO`")
    );

    redis.ask::<()>("ACL SETUSER gate +info -config").await;
    let has_waitaof = !redis
        .ask::<Vec<redis::Value>>("COMMAND INFO WAITAOF")
        .await
        .contains(&redis::Value::Nil);
    if !has_waitaof {
        assert_eq!(review(&gateway, "refused").await.status(), 503);
        assert!(
            run(&gateway, "status")
                .await
                .contains("allow this user `CONFIG GET`")
        );
    }
    redis.ask::<()>("ACL SETUSER gate +config|get").await;
    delivers(&gateway).await;
    assert_eq!((shop.count("kept"), shop.count("refused")), (1, 0));
}
