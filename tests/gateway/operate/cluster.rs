//! Replicas, with a real Redis or Valkey.

use std::fs;

use rustix::process::Signal;

use super::redis::{DURABLE, Redis};
use super::shop::{Crowd, Shop};
use super::{KEY, attempt, backlog, is_off, json, policy, refusal, review, run};
use crate::support::{Gateway, Setup, eventually};

async fn sees(gateway: &Gateway, replicas: usize) {
    eventually("the replicas see each other", async || {
        let cluster = &gateway.status().await["cluster"];
        let listed = cluster["replicas"].as_array().unwrap().iter();
        cluster["connected"] == true
            && listed.filter(|it| it["presence"] == "live").count() == replicas
    })
    .await;
}

pub(super) async fn defers(gateway: &Gateway, body: &str) {
    eventually("it defers", async || {
        review(gateway, body).await.status() == 202
    })
    .await;
}

async fn survives_everything(program: &'static str) {
    let (mut redis, shop) = (Redis::new(program, DURABLE), Shop::start().await);
    redis.start().await;
    let start = async |redis: &Redis| {
        let setup = redis.replica(&shop.url, "deferred: { rate: 1000/s }");
        // A bulkhead of one makes the route defer and deliver at the same time.
        let text = fs::read_to_string(setup.path("policy.yaml")).unwrap();
        let text = text.replace("review: {", "review: { bulkhead: { max_in_flight: 1 },");
        setup.file("policy.yaml", text).start().await
    };
    let (crowd, mut gateways) = (Crowd::start(12), Vec::new());
    for _ in 0..3 {
        gateways.push(start(&redis).await);
        crowd.add(gateways.last().unwrap());
    }
    crowd.has_deferred(10).await;
    let before = corelane::clock::now();
    let order = serde_json::json!({ "name": "tips", "state": "off" });
    let answer = gateways[0]
        .admin("POST", "/api/v1/switch")
        .json(&order)
        .send()
        .await
        .unwrap();
    println!(
        "three replicas confirmed a switch in {:?}",
        corelane::clock::now() - before
    );
    assert_eq!(answer.status(), 200);
    let changed: serde_json::Value = answer.json().await.unwrap();
    assert_eq!(changed["replicas"].as_array().unwrap().len(), 3);
    for gateway in &gateways {
        assert!(is_off(gateway, "/tips").await);
    }
    crowd.has_deferred(50).await;

    shop.is_taking_a_delivery().await;
    redis.kill().await;
    crowd.has_paid(100).await;
    redis.start().await;
    crowd.has_deferred(50).await;

    let victim = gateways.pop().unwrap();
    let url = victim.url.clone();
    crowd.doom(&victim);
    shop.is_taking_a_delivery().await;
    victim.stop(Signal::KILL).await;
    crowd.remove(&url).await;

    // Each old replica's folder goes with it, as a pod's would.
    for old in std::mem::take(&mut gateways) {
        let new = start(&redis).await;
        assert!(is_off(&new, "/tips").await);
        crowd.add(&new);
        gateways.push(new);
        crowd.has_deferred(30).await;
        crowd.remove(&old.url).await;
        assert!(old.stop(Signal::TERM).await.0.success());
    }
    crowd.audit(&gateways[0], &shop, 16).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn three_gateways_lose_nothing_to_kills_and_a_rolling_restart_with_redis() {
    survives_everything("redis-server").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs valkey-server"]
async fn three_gateways_lose_nothing_to_kills_and_a_rolling_restart_with_valkey() {
    survives_everything("valkey-server").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_empty_redis_is_refilled_and_turns_nothing_back_on() {
    let (mut redis, shop) = (Redis::durable().await, Shop::start().await);
    let one = redis.replica(&shop.url, "").start().await;
    let stale = redis.replica(&shop.url, "").start().await;
    run(&one, "switch 报表 off").await;
    let (_, stale) = stale.stop(Signal::TERM).await;
    run(&one, "switch 报表 on").await;
    run(&one, "level busy --reason sale").await;

    redis.restart_empty().await;
    let refilled = async || redis.ask::<u32>("HLEN corelane:{shop}:orders").await == 2;
    eventually("Redis is refilled", refilled).await;
    for gateway in [
        stale.start().await,
        redis.replica(&shop.url, "").start().await,
        one,
    ] {
        assert!(is_off(&gateway, "/tips").await && !is_off(&gateway, "/export").await);
        let told_once = async || run(&gateway, "events").await.matches(": sale").count() == 1;
        eventually("the history is shared", told_once).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_command_fails_when_a_replica_has_not_obeyed() {
    let (redis, shop) = (Redis::durable().await, Shop::start().await);
    let one = redis.replica(&shop.url, "").start().await;
    let other = redis.replica(&shop.url, "").start().await;
    let name = other.status().await["replica"].as_str().unwrap().to_owned();
    other.signal(Signal::STOP);
    let ran = attempt(&one, "switch tips off").await;
    other.signal(Signal::CONT);
    assert!(
        ran.code == 1 && ran.stderr.contains(&format!("{name} has not applied")),
        "{ran:?}"
    );
    eventually("it catches up", async || is_off(&other, "/tips").await).await;

    let text = fs::read_to_string(other.setup.path("policy.yaml")).unwrap();
    other.reload(&text.replace("报表", "reports")).await;
    let ran = attempt(&one, "level critical").await;
    assert!(
        ran.code == 1 && ran.stderr.contains("does not turn off `报表`"),
        "{ran:?}"
    );

    // A killed replica's successor on the same folder takes its place in the list.
    let _other = other.stop(Signal::KILL).await.1.start().await;
    assert_eq!(
        json(&one, "level none").await["replicas"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn without_redis_a_replica_starts_serves_and_catches_up() {
    let (mut redis, shop) = (Redis::new("redis-server", DURABLE), Shop::start().await);
    let one = redis.replica(&shop.url, "").start().await;
    let other = redis.replica(&shop.url, "").start().await;
    assert!(run(&one, "events").await.contains("starting without Redis"));
    let ran = attempt(&one, "switch review off").await;
    assert!(
        ran.code == 1 && ran.stderr.contains("when Redis is back"),
        "{ran:?}"
    );
    assert_eq!(review(&one, "early").await.status(), 503);
    assert_eq!(one.get("/pay").await.status(), 200);

    redis.start().await;
    sees(&other, 2).await;
    defers(&other, "later").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_request_refused_while_redis_hangs_is_never_delivered() {
    let (redis, shop) = (Redis::durable().await, Shop::start().await);
    let gateway = redis.replica(&shop.url, "").start().await;
    run(&gateway, "switch review off").await;
    redis.signal(Signal::STOP);
    assert_eq!(review(&gateway, "refused").await.status(), 503);
    assert_eq!(gateway.get("/pay").await.status(), 200);
    redis.signal(Signal::CONT);

    defers(&gateway, "accepted").await;
    sees(&gateway, 1).await;
    run(&gateway, "switch review on").await;
    eventually("it drains", async || {
        backlog(&gateway).await["waiting"] == 0
    })
    .await;
    assert_eq!((shop.count("refused"), shop.count("accepted")), (0, 1));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_that_could_lose_the_write_gets_none() {
    let (redis, shop) = (Redis::durable().await, Shop::start().await);
    let gateway = redis.replica(&shop.url, "").start().await;
    run(&gateway, "switch review off").await;
    for (setting, bad, good) in [
        ("appendfsync", "no", "always"),
        ("maxmemory-policy", "allkeys-lru", "noeviction"),
        ("appendonly", "no", "yes"),
        ("maxmemory", "1", "0"),
    ] {
        redis
            .ask::<()>(&format!("CONFIG SET {setting} {bad}"))
            .await;
        assert_eq!(review(&gateway, "unsafe").await.status(), 503, "{setting}");
        assert!(run(&gateway, "status").await.contains(setting), "{setting}");
        run(&gateway, "switch tips off").await;
        redis
            .ask::<()>(&format!("CONFIG SET {setting} {good}"))
            .await;
        defers(&gateway, "safe").await;
    }
    redis.ask::<()>("CONFIG SET maxmemory 1").await;
    run(&gateway, "switch review on").await;
    eventually("a full Redis drains", async || {
        backlog(&gateway).await["waiting"] == 0
    })
    .await;
    assert_eq!((shop.count("unsafe"), shop.count("safe")), (0, 4));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn replicas_must_share_the_key_and_bring_their_own_queue_along() {
    let (redis, shop) = (Redis::durable().await, Shop::start().await);
    let alone = Gateway::start(&policy(&shop.url, "")).await;
    run(&alone, "switch review off").await;
    defers(&alone, "from before").await;
    let text = fs::read(redis.replica(&shop.url, "").path("policy.yaml")).unwrap();
    let setup = alone.stop(Signal::TERM).await.1.file("policy.yaml", text);
    assert!(refusal(&setup).await.contains("CORELANE_DEFERRED_KEY"));

    let joined = setup.env("CORELANE_DEFERRED_KEY", KEY).start().await;
    eventually("it is delivered", async || shop.count("from before") == 1).await;
    run(&joined, "switch review off").await;
    defers(&joined, "shared").await;
    let odd = redis
        .replica(&shop.url, "")
        .env("CORELANE_DEFERRED_KEY", &KEY.to_uppercase());
    assert!(refusal(&odd).await.contains("another key"));
    assert_eq!(json(&joined, "deferred list --waiting").await["total"], 1);
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn valkey_works_over_tls_with_a_password_and_waitaof() {
    let options = "--port 0 --tls-port PORT --tls-cert-file cert.pem --tls-key-file key.pem \
                   --tls-auth-clients no --requirepass hunter/2 --appendonly yes --appendfsync everysec";
    let (mut valkey, shop) = (Redis::new("valkey-server", options), Shop::start().await);
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(valkey.path("cert.pem"), made.cert.pem()).unwrap();
    fs::write(valkey.path("key.pem"), made.signing_key.serialize_pem()).unwrap();
    valkey.start().await;
    let replica = |login: &str, ca: &str| {
        let cluster = format!(
            "cluster: {{ redis: 'rediss://{login}{}', {ca} }}",
            valkey.address()
        );
        let setup = Setup::new(&policy(&shop.url, &cluster)).file("ca.pem", made.cert.pem());
        setup.env("CORELANE_DEFERRED_KEY", KEY)
    };
    let one = replica(":hunter%2F2@", "ca: ca.pem").start().await;
    let other = replica("", "ca: ca.pem")
        .env("CORELANE_REDIS_PASSWORD", "hunter/2\n")
        .start()
        .await;
    run(&one, "switch review off").await;
    defers(&other, "safe").await;
    run(&other, "switch review on").await;
    eventually("it is delivered", async || shop.count("safe") == 1).await;

    for (login, ca, why) in [
        (":hunter3@", "ca: ca.pem", "does not accept"),
        ("", "ca: ca.pem", "wants a password"),
        (":hunter%2F2@", "", "certificate"),
    ] {
        let gateway = replica(login, ca).start().await;
        let shown = run(&gateway, "status").await + &gateway.log() + &one.log() + &other.log();
        assert!(shown.contains(why) && !shown.contains("hunter"), "{shown}");
    }
}
