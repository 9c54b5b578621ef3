use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::sync::atomic::AtomicBool;

use rustix::process::Signal;

use super::*;
use crate::support::Setup;

/// `/version` shows which policy is in force.
fn policy(shop: &Service, version: usize) -> String {
    shop.policy(&format!(
        "routes:
  pay: {{ match: {{ path: /pay/** }}, upstream: shop, class: core, timeout: 10m }}
  version: {{ match: {{ path: /version }}, upstream: shop, class: auxiliary, rewrite: /v{version} }}
"
    ))
}

async fn is_at(gateway: &Gateway, version: usize) -> bool {
    send(gateway.request("GET", "/version")).await.1 == format!("shop GET /v{version} -")
}

async fn reaches(gateway: &Gateway, version: usize) {
    eventually("the new policy is in force", async || {
        is_at(gateway, version).await
    })
    .await;
}

#[tokio::test]
async fn a_change_is_noticed_whether_written_in_place_or_renamed_over() {
    let shop = Service::start("shop").await;
    let gateway = Gateway::start(&policy(&shop, 1)).await;
    let path = gateway.setup.path("policy.yaml");
    fs::write(&path, policy(&shop, 2)).unwrap();
    reaches(&gateway, 2).await;
    fs::rename(&path, path.with_extension("yaml~")).unwrap();
    fs::write(path.with_extension("new"), policy(&shop, 3)).unwrap();
    fs::rename(path.with_extension("new"), &path).unwrap();
    reaches(&gateway, 3).await;
}

#[tokio::test]
async fn a_config_maps_swap_of_links_is_noticed_each_time() {
    let (shop, setup) = (Service::start("shop").await, Setup::new(""));
    let folder = setup.folder.path().to_owned();
    let publish = |version| {
        let data = folder.join(format!("..{version}"));
        fs::create_dir(&data).unwrap();
        fs::write(data.join("policy.yaml"), policy(&shop, version)).unwrap();
        symlink(data, folder.join("..data_tmp")).unwrap();
        fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
        let _ = fs::remove_dir_all(folder.join(format!("..{}", version - 1)));
    };
    publish(1);
    fs::remove_file(setup.path("policy.yaml")).unwrap();
    symlink("..data/policy.yaml", setup.path("policy.yaml")).unwrap();
    let gateway = setup.start().await;
    for version in [2, 3] {
        publish(version);
        reaches(&gateway, version).await;
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn half_a_file_is_not_read_even_if_it_is_valid_and_a_hangup_comes() {
    let shop = Service::start("shop").await;
    let gateway = Gateway::start(&policy(&shop, 0)).await;
    gateway.reload(&policy(&shop, 1)).await;
    let next = policy(&shop, 2);
    let (start, end) = next.split_at(next.find("  version").unwrap());
    let mut file = fs::File::create(gateway.setup.path("policy.yaml")).unwrap();
    file.write_all(start.as_bytes()).unwrap();
    gateway.signal(Signal::HUP);
    // The writer's pause is the thing under test, so here time has to pass.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert!(is_at(&gateway, 1).await);
    file.write_all(end.as_bytes()).unwrap();
    drop(file);
    reaches(&gateway, 2).await;
    assert_eq!(gateway.status().await["policy"]["failed_reloads"], 0);
}

#[tokio::test]
async fn a_bad_file_leaves_the_old_policy_and_is_reported_until_it_is_mended() {
    let shop = Service::start("shop").await;
    let gateway = Gateway::start(&policy(&shop, 1)).await;
    fs::write(
        gateway.setup.path("policy.yaml"),
        policy(&shop, 2).replace("rewrite", "rewirte"),
    )
    .unwrap();
    let expected =
        "policy.yaml:6: routes.version.rewirte: unknown key `rewirte`; did you mean `rewrite`?";
    eventually("status has the error", async || {
        gateway.status().await["policy"]["error"] == expected
    })
    .await;
    eventually("the log has it", async || gateway.log().contains(expected)).await;
    let warns = |line: &str| line.contains(expected) && line.contains("WARN");
    assert!(gateway.log().lines().any(warns), "{}", gateway.log());
    assert!(gateway.cli(&["status"]).await.stdout.contains("rewirte"));
    assert!(is_at(&gateway, 1).await);
    gateway.reload(&policy(&shop, 3)).await;
    assert!(gateway.status().await["policy"]["error"].is_null());
}

#[tokio::test]
async fn a_change_that_needs_a_restart_says_so_and_the_rest_applies() {
    let shop = Service::start("shop").await;
    let setup = Setup::new(&policy(&shop, 1)).without_env("CORELANE__WORKERS");
    let gateway = setup.start().await;
    gateway
        .reload(&format!("workers: 3\n{}", policy(&shop, 2)))
        .await;
    assert!(is_at(&gateway, 2).await);
    assert_eq!(
        gateway.status().await["policy"]["needs_restart"],
        serde_json::json!(["workers"])
    );
}

#[tokio::test]
async fn a_hundred_reloads_under_load_fail_no_request() {
    let shop = Service::start("shop").await;
    let gateway = Gateway::start(&policy(&shop, 0)).await;
    let (held, done) = (launch(&gateway, "/pay/hold", 1), AtomicBool::new(false));
    let reloads = async {
        for version in 1..=100 {
            // Every other reload replaces the upstream too.
            let timeout = format!("shop:\n    connect_timeout: {}s", 5 + version / 2);
            gateway
                .reload(&policy(&shop, version).replacen("shop:", &timeout, 1))
                .await;
        }
        done.store(true, SeqCst);
    };
    let load = async |(method, path)| {
        while !done.load(SeqCst) {
            assert_eq!(send(gateway.request(method, path).body("x")).await.0, "200");
        }
    };
    let clients = [("POST", "/pay"), ("POST", "/pay"), ("POST", "/version")].map(load);
    tokio::join!(reloads, futures_util::future::join_all(clients));
    assert!(is_at(&gateway, 100).await && shop.calls() > 100);
    shop.release();
    assert_eq!(tally(held, "200").await, 1);
}

#[tokio::test]
async fn a_policy_from_a_pipe_is_read_once() {
    let shop = Service::start("shop").await;
    let piped = ["bash", "-c", r#"exec "$0" "$1" <(cat "$2")"#];
    let gateway = Setup::new(&policy(&shop, 1)).under(&piped).start().await;
    gateway.reload(&policy(&shop, 2)).await;
    assert!(is_at(&gateway, 1).await);
    assert_eq!(gateway.status().await["policy"]["failed_reloads"], 0);
}
