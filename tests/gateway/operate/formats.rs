//! What released versions have stored, which every later one must open.
//!
//! The files in `format-1/` are what a gateway left behind when it was killed at the level `busy`
//! with three deferred reviews: `404` dead, `hang` being sent, and `waiting` held by its switch.
//! Never regenerate them; a new format gets a new folder.

use std::fs;
use std::path::PathBuf;

use super::redis::Redis;
use super::shop::Shop;
use super::{KEY, is_off, policy, refusal, run};
use crate::support::{Gateway, Setup, eventually};

fn stored(name: &str) -> PathBuf {
    [
        env!("CARGO_MANIFEST_DIR"),
        "tests/gateway/operate/format-1",
        name,
    ]
    .iter()
    .collect()
}

async fn has_everything(gateway: &Gateway, shop: &Shop) {
    assert!(is_off(gateway, "/tips").await);
    assert!(
        run(gateway, "events")
            .await
            .contains("the level is `busy`, by ana: 大促")
    );
    assert!(
        run(gateway, "deferred list --dead")
            .await
            .contains("answered 404")
    );
    shop.mend();
    run(gateway, "switch review on").await;
    eventually("all three arrive", async || {
        run(gateway, "deferred retry --all --even-if-processed").await;
        ["404", "hang", "waiting"].map(|body| shop.count(body)) == [1; 3]
    })
    .await;
    assert_eq!(shop.received()[0].headers["cookie"], "session=1");
}

#[tokio::test]
async fn a_state_folder_of_format_1_opens() {
    let shop = Shop::start().await;
    let setup = Setup::new(&policy(&shop.url, "")).env("CORELANE_DEFERRED_KEY", KEY);
    fs::create_dir(setup.path("state")).unwrap();
    for name in ["state.redb", "deferred.redb"] {
        fs::copy(stored(name), setup.path("state").join(name)).unwrap();
    }
    has_everything(&setup.start().await, &shop).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_of_format_1_opens_and_a_newer_one_is_left_alone() {
    let (mut redis, shop) = (Redis::new("redis-server", ""), Shop::start().await);
    fs::copy(stored("dump.rdb"), redis.path("dump.rdb")).unwrap();
    redis.start().await;
    for meta in ["corelane:{shop}:meta", "corelane:{shop}:deferred:meta"] {
        redis.ask::<()>(&format!("HSET {meta} format 2")).await;
        let refused = refusal(&redis.replica(&shop.url, "")).await;
        assert!(
            refused.contains("format 2, and this corelane reads format 1"),
            "{refused}"
        );
        assert_eq!(
            redis.ask::<u32>(&format!("HINCRBY {meta} format -1")).await,
            1
        );
    }
    has_everything(&redis.replica(&shop.url, "").start().await, &shop).await;
}
