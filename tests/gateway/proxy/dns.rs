//! Names, with a DNS server of the test's own in a private network.

use std::collections::BTreeSet;

use axum::Router;
use tokio::net::{TcpListener, UdpSocket};
use tokio::process::Command;
use tokio::sync::watch;

use super::kit::{PAYMENT, Plan, ask, echo};
use crate::support::{Gateway, Ran, eventually, serve};

const INSIDE: &str = "CORELANE_TEST_PRIVATE_NETWORK";

/// Answers every question with 127.0.0.N for each N of `hosts`, valid for a second, or else fails.
async fn answer_questions(socket: UdpSocket, hosts: watch::Receiver<Vec<u8>>) {
    let mut question = [0; 512];
    while let Ok((_, peer)) = socket.recv_from(&mut question).await {
        let hosts = hosts.borrow().clone();
        let end = 12 + question[12..].iter().position(|&byte| byte == 0).unwrap() + 5;
        let (code, count) = (
            if hosts.is_empty() { 0x82 } else { 0x80 },
            hosts.len().try_into().unwrap(),
        );
        let mut answer = [
            &question[..2],
            &[0x81, code, 0, 1, 0, count, 0, 0, 0, 0],
            &question[12..end],
        ]
        .concat();
        for host in hosts {
            answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4, 127, 0, 0, host]);
        }
        socket.send_to(&answer, peer).await.unwrap();
    }
}

async fn reached(gateway: &Gateway) -> Vec<String> {
    let mut servers = BTreeSet::new();
    for _ in 0..40 {
        let answer = ask(gateway, PAYMENT).await;
        assert_eq!(answer.status(), 200);
        servers.insert(answer.body);
    }
    servers.into_iter().collect()
}

/// Runs the calling test again, with a network and a `resolv.conf` of its own.
async fn run_in_private() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("resolv.conf"), "nameserver 127.0.0.1\n").unwrap();
    let prepare = r#"ip link set lo up && mount --bind resolv.conf /etc/resolv.conf && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--mount",
        "--net",
        "sh",
        "-c",
        prepare,
        "sh",
    ]);
    command.arg(std::env::current_exe().unwrap());
    command.args([
        "--ignored",
        "--exact",
        std::thread::current().name().unwrap(),
    ]);
    command
        .env(INSIDE, "1")
        .current_dir(&folder)
        .kill_on_drop(true);
    let ran = Ran::from(command).await;
    assert!(
        ran.stdout.contains("1 passed"),
        "{}{}",
        ran.stdout,
        ran.stderr
    );
}

#[tokio::test]
#[ignore = "needs unshare and ip"]
async fn every_address_is_used_as_it_changes_and_the_last_good_answer_is_kept() {
    if std::env::var_os(INSIDE).is_none() {
        return run_in_private().await;
    }
    for host in ["2", "3", "4"] {
        let listener = TcpListener::bind(format!("127.0.0.{host}:8000"))
            .await
            .unwrap();
        tokio::spawn(
            axum::serve(listener, Router::new().fallback(async move || host)).into_future(),
        );
    }
    let (hosts, watched) = watch::channel(vec![2, 3]);
    tokio::spawn(answer_questions(
        UdpSocket::bind("127.0.0.1:53").await.unwrap(),
        watched,
    ));
    let gateway = Plan::new(&["http://shop.corelane.test:8000"]).start().await;
    assert_eq!(reached(&gateway).await, ["2", "3"]);

    hosts.send_replace(vec![3, 4]);
    eventually("the new answer is used", async || {
        reached(&gateway).await == ["3", "4"]
    })
    .await;

    hosts.send_replace(Vec::new());
    let events = async || gateway.admin_text("/api/v1/events").await;
    eventually("a lookup fails", async || {
        events().await.contains("does not resolve")
    })
    .await;
    assert_eq!(reached(&gateway).await, ["3", "4"]);
}

#[tokio::test]
async fn a_name_is_resolved_before_the_first_request() {
    let url = serve(echo()).await.replace("127.0.0.1", "localhost");
    assert_eq!(
        ask(&Plan::new(&[&url]).start().await, PAYMENT)
            .await
            .status(),
        200
    );
}
