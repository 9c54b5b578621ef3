//! A gateway whose own worker is what is short.

use std::fs;
use std::process::Stdio;

use axum::Router;
use tokio::process::Command;

use super::{Clients, overload, policy};
use crate::support::{Gateway, Setup, eventually, free_address, serve};

async fn one_worker(url: &str) -> Gateway {
    Setup::new(&policy(url, "", ""))
        .env("CORELANE__WORKERS", "1")
        .start()
        .await
}

#[tokio::test]
async fn sixty_four_connections_lose_nothing() {
    let gateway = one_worker(&serve(Router::new().fallback(async || ())).await).await;
    Clients::start(&gateway, "/feed", 1)
        .are_all_served(100)
        .await;
    Clients::start(&gateway, "/feed", 64)
        .are_all_served(1000)
        .await;
}

#[tokio::test]
#[ignore = "needs nginx and wrk"]
async fn a_swamped_worker_holds_the_flood_back_and_serves_core() {
    let folder = tempfile::tempdir().unwrap();
    let address = free_address();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary
        .map(|kind| format!("{kind}_temp_path t;"))
        .concat();
    let settings = format!(
        "daemon off; master_process off; pid pid; events {{ worker_connections 2000; }}
         http {{ access_log off; {temporary} server {{ listen {address} backlog=2000; return 200; }} }}"
    );
    fs::write(folder.path().join("nginx.conf"), settings).unwrap();
    let mut nginx = Command::new("nginx");
    nginx
        .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
        .arg(folder.path());
    let _nginx = nginx.kill_on_drop(true).spawn().unwrap();
    eventually("nginx listens", async || {
        tokio::net::TcpStream::connect(address).await.is_ok()
    })
    .await;

    let gateway = one_worker(&format!("http://{address}")).await;
    let pay = Clients::start(&gateway, "/pay", 1);
    let mut wrk = Command::new("wrk");
    wrk.args(["-t1", "-c900", "-d90s", &format!("{}/feed", gateway.url)]);
    let _wrk = wrk
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    // Core waits only for the requests that are let in, so those must be few and the rest held.
    eventually(
        "the flood waits outside the worker's own queue",
        async || {
            let report = overload(&gateway).await;
            let shop = &report["upstreams"]["shop"];
            let held =
                shop["queued"].as_u64() > Some(600) || report["signals"]["swamped"].is_object();
            held && shop["in_flight"].as_u64() < Some(100)
        },
    )
    .await;
    pay.are_all_served(50).await;
}
