//! Levels that are previewed and scheduled.

use std::time::Duration;

use axum::routing::any;
use rustix::process::Signal;

use super::report::ask;
use super::shop::Shop;
use super::{attempt, is_off, json, policy, run};
use crate::support::{Gateway, Setup, eventually, serve};

#[tokio::test]
async fn a_dry_run_gives_the_share_of_work_and_not_of_requests() {
    let slow = any(async || tokio::time::sleep(Duration::from_secs(2)).await);
    let service = serve(axum::Router::new().route("/export", slow).fallback("quick")).await;
    let gateway = Gateway::start(&policy(&service, "")).await;
    let exports = (0..4).map(|_| ask(&gateway, "/export", 1));
    futures_util::future::join_all(exports).await;
    ask(&gateway, "/tips", 20).await;

    let routes = json(&gateway, "level critical --dry-run").await["routes"].take();
    assert_eq!(
        (&routes[0]["name"], &routes[1]["name"]),
        (&"export".into(), &"tips".into())
    );
    assert!(routes[0]["share"].as_f64() > Some(0.5), "{routes}");
    assert!(
        routes[0]["rate"].as_f64() < routes[1]["rate"].as_f64(),
        "{routes}"
    );
    assert!(
        run(&gateway, "level critical --dry-run")
            .await
            .contains("frees 100% of the work.")
    );
}

#[tokio::test]
async fn a_scheduled_level_outlives_a_restart_begins_by_itself_and_can_be_cancelled() {
    let gateway = Setup::new(&policy(&Shop::start().await.url, ""))
        .env("TZ", "CST-8")
        .start()
        .await;
    let said = run(&gateway, "level critical --at 2999-11-11T00:00 --for 2h").await;
    let span = "from 2999-11-11 00:00:00+08:00 until 2999-11-11 02:00:00+08:00";
    assert!(
        said.contains(&format!("the level will be `critical` {span}")),
        "{said}"
    );
    assert!(!is_off(&gateway, "/tips").await);
    run(&gateway, "level busy --at 3s --by ana").await;
    let gateway = gateway.stop(Signal::KILL).await.1.start().await;

    eventually("it begins", async || is_off(&gateway, "/tips").await).await;
    assert!(!is_off(&gateway, "/export").await);
    assert!(
        run(&gateway, "events")
            .await
            .contains("as scheduled, the level is `busy`, by ana")
    );
    assert!(run(&gateway, "status").await.contains("Later:   critical"));
    run(&gateway, "level critical --cancel").await;
    assert!(!run(&gateway, "status").await.contains("Later:"));

    for (line, why) in [
        ("critical --cancel", "the level `critical` is not scheduled"),
        ("busy --at 2001-01-01", "has passed"),
        ("busy --at midnight", "or a time such as 23:55"),
        ("bussy --at 1h", "busy"),
    ] {
        let ran = attempt(&gateway, &format!("level {line}")).await;
        assert!(ran.code != 0 && ran.stderr.contains(why), "{ran:?}");
    }
}
