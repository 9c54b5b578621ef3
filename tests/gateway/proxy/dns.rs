//! Names, with a DNS server of the test's own in a private network.

use std::collections::BTreeSet;

use axum::Router;
use tokio::net::{TcpListener, UdpSocket};
use tokio::process::Command;
use tokio::sync::watch;

use super::kit::{PAYMENT, Plan, ask, echo, outlast};
use super::servers::pod::becomes;
use crate::support::{Gateway, Ran, eventually, serve};

const INSIDE: &str = "CORELANE_TEST_PRIVATE_NETWORK";
const RESOLV_CONF: &str = "nameserver 127.0.0.1\nsearch corelane.test\n";

const SERVER_FAILURE: u8 = 2;
const NO_SUCH_NAME: u8 = 3;

/// The last bytes of addresses in 127.0.0.0/24, or an error's code.
type Zone = Result<Vec<u8>, u8>;

/// Serves the addresses of `order_service.corelane.test`, valid for a second. Like many resolvers in
/// containers, it fails on names that are not its own.
async fn answer_questions(socket: UdpSocket, zone: watch::Receiver<Zone>) {
    let mut question = [0; 512];
    while let Ok((_, peer)) = socket.recv_from(&mut question).await {
        let end = 12 + question[12..].iter().position(|&byte| byte == 0).unwrap() + 5;
        let is_own = question[12..].starts_with(b"\x0dorder_service\x08corelane\x04test\0");
        let (code, hosts) = match zone.borrow().clone() {
            _ if !is_own => (SERVER_FAILURE, Vec::new()),
            _ if question[end - 3] != 1 => (0, Vec::new()),
            Ok(hosts) => (0, hosts),
            Err(code) => (code, Vec::new()),
        };
        let count = hosts.len().try_into().unwrap();
        let mut answer = [
            &question[..2],
            &[0x81, 0x80 | code, 0, 1, 0, count, 0, 0, 0, 0],
            &question[12..end],
        ]
        .concat();
        for host in hosts {
            answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4, 127, 0, 0, host]);
        }
        socket.send_to(&answer, peer).await.unwrap();
    }
}

/// Servers at 127.0.0.2 to 4, a name for the first two, and a gateway that uses it.
async fn order_service() -> (watch::Sender<Zone>, Gateway) {
    for host in ["2", "3", "4"] {
        let listener = TcpListener::bind(format!("127.0.0.{host}:8000")).await;
        let app = Router::new().fallback(async move || host);
        tokio::spawn(axum::serve(listener.unwrap(), app).into_future());
    }
    let (zone, watched) = watch::channel(Ok(vec![2, 3]));
    let socket = UdpSocket::bind("127.0.0.1:53").await.unwrap();
    tokio::spawn(answer_questions(socket, watched));
    let gateway = Plan::new(&["http://order_service:8000"]).start().await;
    assert_eq!(reached(&gateway).await, ["2", "3"]);
    (zone, gateway)
}

async fn is_told(gateway: &Gateway, words: &str) {
    let events = async || gateway.admin_text("/api/v1/events").await;
    eventually(words, async || events().await.contains(words)).await;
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
async fn run_in_private(resolv_conf: &str) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("resolv.conf"), resolv_conf).unwrap();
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
        return run_in_private(RESOLV_CONF).await;
    }
    let (zone, gateway) = order_service().await;
    zone.send_modify(|zone| *zone = Ok(vec![3, 4]));
    eventually("the new answer is used", async || {
        reached(&gateway).await == ["3", "4"]
    })
    .await;
    // While the new server warms up, any fixed number of calls may miss it.
    becomes(&gateway, 1, None).await;

    zone.send_modify(|zone| *zone = Err(SERVER_FAILURE));
    is_told(
        &gateway,
        "does not resolve, so it keeps any addresses that it had:",
    )
    .await;
    assert_eq!(reached(&gateway).await, ["3", "4"]);
}

#[tokio::test]
#[ignore = "needs unshare and ip"]
async fn a_name_that_no_longer_exists_keeps_its_addresses_for_half_a_minute() {
    if std::env::var_os(INSIDE).is_none() {
        return run_in_private(RESOLV_CONF).await;
    }
    let (zone, gateway) = order_service().await;
    zone.send_modify(|zone| *zone = Err(NO_SUCH_NAME));
    is_told(&gateway, "keeps any addresses that it had for 30s").await;
    outlast(15_000).await;
    assert_eq!(reached(&gateway).await, ["2", "3"]);
    is_told(&gateway, "has no servers").await;
    assert_eq!(ask(&gateway, PAYMENT).await.verdict(), (502, "unreachable"));

    zone.send_modify(|zone| *zone = Ok(vec![4]));
    is_told(&gateway, "resolves again").await;
    assert_eq!(reached(&gateway).await, ["4"]);
}

#[tokio::test]
#[ignore = "needs unshare and ip"]
async fn a_names_weight_is_divided_among_its_addresses() {
    if std::env::var_os(INSIDE).is_none() {
        return run_in_private(RESOLV_CONF).await;
    }
    let (_zone, _) = order_service().await;
    let servers =
        "servers: [{ url: 'http://order_service:8000', weight: 1 }, 'http://127.0.0.4:8000']";
    let gateway = Plan::default().upstream(servers).start().await;
    let mut counts = [0_u32; 3];
    for _ in 0..800 {
        counts[ask(&gateway, PAYMENT).await.body.parse::<usize>().unwrap() - 2] += 1;
    }
    let near = |(count, share): (&u32, u32)| count.abs_diff(share) < 70;
    assert!(counts.iter().zip([200, 200, 400]).all(near), "{counts:?}");
}

#[tokio::test]
#[ignore = "needs unshare and ip"]
async fn payments_keep_to_the_old_servers_while_an_edit_waits_for_its_name() {
    if std::env::var_os(INSIDE).is_none() {
        return run_in_private(RESOLV_CONF).await;
    }
    let (zone, _) = order_service().await;
    zone.send_modify(|zone| *zone = Err(SERVER_FAILURE));
    let gateway = Plan::new(&["http://127.0.0.4:8000"]).start().await;
    let edited = Plan::new(&["http://order_service:8000"]).text();
    let paying = async {
        is_told(&gateway, "does not resolve").await;
        zone.send_modify(|zone| *zone = Ok(vec![2]));
        assert_eq!(ask(&gateway, PAYMENT).await.status(), 200);
    };
    tokio::join!(gateway.reload(&edited), paying);
    assert_eq!(reached(&gateway).await, ["2"]);
}

#[tokio::test]
#[ignore = "needs unshare and ip"]
async fn names_resolve_when_resolv_conf_names_no_server() {
    if std::env::var_os(INSIDE).is_none() {
        return run_in_private("search corelane.test").await;
    }
    let url = serve(echo()).await.replace("127.0.0.1", "localhost");
    let gateway = Plan::new(&[&url]).start().await;
    assert_eq!(ask(&gateway, PAYMENT).await.status(), 200);
    order_service().await;
}

#[tokio::test]
#[ignore = "needs unshare and ip"]
async fn localhost_reaches_a_server_that_listens_only_on_ipv6() {
    if std::env::var_os(INSIDE).is_none() {
        return run_in_private(RESOLV_CONF).await;
    }
    let listener = TcpListener::bind("[::1]:8000").await.unwrap();
    tokio::spawn(axum::serve(listener, echo()).into_future());
    for (url, status) in [
        ("http://localhost:8000", 200),
        ("http://127.0.0.1:8000", 502),
    ] {
        let gateway = Plan::new(&[url]).start().await;
        assert_eq!(ask(&gateway, PAYMENT).await.status(), status);
    }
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
