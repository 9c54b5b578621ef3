//! The admin port, its tokens, and how commands find it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tokio::net::TcpStream;

use super::shop::Shop;
use super::{policy, refusal};
use crate::support::{Gateway, Ran, Setup, TOKEN};

const SMALLEST: &str = "
upstreams: { shop: { servers: 'http://127.0.0.1:1' } }
routes: { tips: { match: { path: /tips }, upstream: shop, class: auxiliary } }
";

async fn status_of(gateway: &Gateway, path: &str, authorization: &str) -> u16 {
    let request = gateway.client.get(format!("{}{path}", gateway.admin_url));
    let response = request.header("authorization", authorization).send().await;
    response.unwrap().status().as_u16()
}

#[tokio::test]
async fn probes_are_open_and_all_of_the_api_needs_the_token() {
    let gateway = Gateway::start(SMALLEST).await;
    for path in ["/healthz", "/readyz", "/metrics", "/"] {
        assert_eq!(status_of(&gateway, path, "").await, 200, "{path}");
    }
    let almost = format!("Bearer {}", &TOKEN[1..]);
    for path in [
        "status", "events", "history", "deferred", "switch", "nothing", "",
    ] {
        for wrong in ["", "Bearer ", &almost, TOKEN, &format!("Digest {TOKEN}")] {
            let status = status_of(&gateway, &format!("/api/v1/{path}"), wrong).await;
            assert_eq!(status, 401, "{path} with `{wrong}`");
        }
    }
    let right = format!("bearer {TOKEN}");
    assert_eq!(status_of(&gateway, "/api/v1/status", &right).await, 200);
    assert_eq!(status_of(&gateway, "/api/v1/nothing", &right).await, 404);
    assert!(!gateway.log().contains(&TOKEN[1..]));
}

#[tokio::test]
async fn the_read_only_token_can_look_and_preview() {
    let setup = Setup::new(SMALLEST).env("CORELANE_ADMIN_READ_TOKEN", "reader\n");
    let gateway = setup.start().await;
    assert_eq!(
        status_of(&gateway, "/api/v1/status", "Bearer reader").await,
        200
    );
    for (path, body, expected) in [
        (
            "switch",
            json!({ "name": "tips", "state": "off", "dry_run": true }),
            200,
        ),
        ("switch", json!({ "name": "tips", "state": "off" }), 403),
        ("level", json!({ "name": "none" }), 403),
        ("deferred/retry", json!({ "all": true }), 403),
        ("deferred/drop", json!({ "all": true }), 403),
    ] {
        let request = gateway
            .client
            .post(format!("{}/api/v1/{path}", gateway.admin_url));
        let response = request.bearer_auth("reader").json(&body).send().await;
        assert_eq!(response.unwrap().status(), expected, "{path} {body}");
    }
    assert_eq!(gateway.status().await["switches"][0]["off"], false);
}

#[tokio::test]
async fn bad_requests_are_told_why() {
    let gateway = Gateway::start(SMALLEST).await;
    let order = |more: &str| format!(r#"{{"name":"tips","state":"off",{more}}}"#);
    for (method, path, body, status, why) in [
        ("POST", "switch", order(r#""dryrun":true"#), 400, "dry_run"),
        (
            "POST",
            "switch",
            order(r#""for":"30""#),
            400,
            "needs a unit",
        ),
        (
            "POST",
            "switch",
            order(r#""reason":"\u001b[2J""#),
            400,
            "control",
        ),
        ("POST", "switch", " ".repeat(70_000), 413, "limit"),
        (
            "POST",
            "level",
            r#"{"name":"busy"}"#.into(),
            404,
            "no `levels`",
        ),
        ("POST", "deferred/drop", "{}".into(), 400, "`ids`"),
        (
            "GET",
            "deferred?route=typo",
            String::new(),
            404,
            "unknown route",
        ),
        (
            "GET",
            "events?since=noon",
            String::new(),
            400,
            "such as 10m",
        ),
        ("GET", "switch", String::new(), 405, "method"),
    ] {
        let request = gateway.admin(method, &format!("/api/v1/{path}")).body(body);
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), status, "{path}: {why}");
        let error = response.json::<serde_json::Value>().await.unwrap();
        assert!(error["error"].as_str().unwrap().contains(why), "{error}");
    }
    assert_eq!(gateway.status().await["switches"][0]["off"], false);
}

#[tokio::test]
async fn idle_connections_do_not_lock_out_a_probe() {
    let gateway = Gateway::start(SMALLEST).await;
    let mut idle = Vec::new();
    for _ in 0..300 {
        idle.push(
            TcpStream::connect(&gateway.admin_url["http://".len()..])
                .await
                .unwrap(),
        );
    }
    assert_eq!(status_of(&gateway, "/healthz", "").await, 200);
}

#[tokio::test]
async fn with_default_settings_commands_need_nothing_and_files_are_private() {
    let setup = Setup::new(SMALLEST).without_env("CORELANE_ADMIN_TOKEN");
    let gateway = setup.without_env("CORELANE__STATE_DIR").start().await;
    let ran = gateway.setup.run(&["status"]).await;
    assert!(ran.code == 0 && ran.stdout.contains("tips"), "{ran:?}");
    assert_eq!(gateway.cli(&["switch", "tips", "off"]).await.code, 0);

    let refused = refusal(&gateway.setup).await;
    let folder = refused.split("the state folder ").nth(1).unwrap();
    let (folder, _) = folder.split_once(" is locked by another gateway").unwrap();
    let mut names = Vec::new();
    for file in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        names.push(file.file_name());
    }
    names.sort();
    assert_eq!(
        names,
        [
            "admin-token",
            "admin-url",
            "history.redb",
            "lock",
            "state.redb"
        ]
    );
    let token = fs::read_to_string(format!("{folder}/admin-token")).unwrap();
    assert!(!gateway.log().contains(&token));
    assert_eq!(gateway.setup.run(&["status"]).await.code, 0);
}

#[tokio::test]
async fn the_generated_token_goes_only_to_its_own_gateway() {
    let stranger = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    stranger.set_nonblocking(true).unwrap();
    let elsewhere = format!("http://{}", stranger.local_addr().unwrap());
    let setup = Setup::new(SMALLEST).without_env("CORELANE_ADMIN_TOKEN");
    let gateway = setup.start().await;

    let ran = gateway.setup.run(&["status", "--url", &elsewhere]).await;
    assert!(
        ran.code == 1 && ran.stderr.contains("set CORELANE_ADMIN_TOKEN"),
        "{ran:?}"
    );
    let mut command = gateway.setup.command(&["status", "--state-dir", "state"]);
    command
        .env_remove("CORELANE__STATE_DIR")
        .env("http_proxy", &elsewhere);
    assert_eq!(Ran::from(command).await.code, 0);

    let (_, setup) = gateway.stop(rustix::process::Signal::KILL).await;
    fs::write(setup.path("state/admin-url"), &elsewhere).unwrap();
    let ran = setup.run(&["status"]).await;
    assert!(ran.stderr.contains("no gateway is running"), "{ran:?}");
    assert!(stranger.accept().is_err());
}

#[tokio::test]
async fn the_admin_port_can_use_tls() {
    // Marked as an authority, as `openssl req -x509` does.
    let mut params = rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let key = rcgen::KeyPair::generate().unwrap();
    let text = policy(
        &Shop::start().await.url,
        "admin: { tls: { cert: cert.pem, key: key.pem } }",
    );
    let setup = Setup::new(&text).file("cert.pem", params.self_signed(&key).unwrap().pem());
    let setup = setup.file("key.pem", key.serialize_pem());
    let gateway = setup.without_env("CORELANE_ADMIN_TOKEN").start().await;

    let url = gateway.admin_url.replace("127.0.0.1", "localhost");
    let trusted = gateway
        .setup
        .run(&["status", "--url", &url, "--ca", "cert.pem"])
        .await;
    assert_eq!(trusted.code, 0, "{trusted:?}");
    let untrusted = gateway.setup.run(&["status", "--url", &url]).await;
    assert!(
        untrusted.code == 1 && untrusted.stderr.contains("certificate"),
        "{untrusted:?}"
    );
}
