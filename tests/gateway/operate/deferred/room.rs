//! A queue, a disk or memory that is full.

use super::*;

#[tokio::test]
async fn a_full_queue_or_disk_gives_no_false_202_and_still_drains() {
    let small_disk = [
        "sh",
        "-c",
        r#"trap '' XFSZ; ulimit -f 8192; exec "$0" "$@""#,
    ];
    for (more, wrapper, why) in [
        ("deferred: { max_size: 1MiB }", &[][..], "full"),
        ("", &small_disk, "too large"),
    ] {
        let shop = Shop::start().await;
        let gateway = deferring(Setup::new(&policy(&shop.url, more)).under(wrapper)).await;
        let (body, mut accepted) = ("x".repeat(100_000), 0);
        while review(&gateway, &body).await.status() == 202 {
            accepted += 1;
            assert!(accepted < 100);
        }
        let events = run(&gateway, "events --kind deferred").await;
        assert!(accepted > 0 && events.contains(why), "{accepted}: {events}");

        run(&gateway, "switch review on").await;
        drains(&gateway).await;
        assert_eq!(shop.received().len(), accepted);
        run(&gateway, "switch review off").await;
        eventually("it accepts again", async || {
            review(&gateway, &body).await.status() == 202
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs unshare, and leave to mount in a user namespace"]
async fn a_queue_that_has_filled_its_disk_drains_and_accepts_again() {
    let mount = r#"mkdir state && mount -t tmpfs -o size=5m tmpfs state && exec "$0" "$@""#;
    let shop = Shop::start().await;
    let setup = Setup::new(&policy(&shop.url, "")).under(&["unshare", "-rm", "sh", "-c", mount]);
    let gateway = setup.start().await;
    let switch = async |state| {
        let order = serde_json::json!({ "name": "review", "state": state });
        let answer = gateway
            .admin("POST", "/api/v1/switch")
            .json(&order)
            .send()
            .await;
        assert!(answer.unwrap().status().is_success());
    };
    let (body, mut accepted) = ("x".repeat(50_000), 0);
    for _ in 0..2 {
        switch("off").await;
        eventually("it accepts", async || {
            review(&gateway, &body).await.status() == 202
        })
        .await;
        accepted += 1;
        while review(&gateway, &body).await.status() == 202 {
            accepted += 1;
            assert!(accepted < 200);
        }
        switch("on").await;
        drains(&gateway).await;
        assert_eq!(shop.received().len(), accepted);
    }
    assert!(gateway.log().contains("No space left"));
}

#[tokio::test]
async fn an_oversized_body_gets_no_202() {
    let text = policy(&Shop::start().await.url, "limits: { kept_body: 1KiB }");
    let gateway = deferring(Setup::new(&text)).await;
    assert_eq!(review(&gateway, &"x".repeat(1025)).await.status(), 503);
    defer(&gateway, &"x".repeat(1024)).await;
    assert_eq!(backlog(&gateway).await["waiting"], 1);
}

#[tokio::test]
async fn stalled_uploads_give_way_to_one_that_is_arriving_and_it_is_said() {
    let text = policy(&Shop::start().await.url, "limits: { kept_bodies: 1MiB }");
    let gateway = deferring(Setup::new(&text)).await;
    let head = "POST /review HTTP/1.1\r\nHost: shop\r\nContent-Length: 200000\r\n\r\n";
    let mut stalled = Vec::new();
    for _ in 0..8 {
        stalled.push(Raw::open(gateway.address, format!("{head}{}", "x".repeat(110_000))).await);
    }
    outlast(600).await;
    defer(&gateway, &"x".repeat(500_000)).await;
    assert_eq!(stalled[0].message().await.verdict(), (503, "switched-off"));
    assert!(backlog(&gateway).await["refused"].as_u64() > Some(0));
    assert!(run(&gateway, "events").await.contains("limits.kept_bodies"));
}
