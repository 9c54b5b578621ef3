//! HTTP/2 to Tomcat, which runs fewer streams than it advertises and hangs up over cancellations.

use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::kit::{Plan, Raw, outlast, soon};
use crate::support::{Gateway, eventually};

const JARS: &str =
    "/usr/share/java/tomcat10-embed-core.jar:/usr/share/java/tomcat10-annotations-api.jar";
/// With no body, since Tomcat allows a client more resets for each frame of data.
const PAYMENT: &str = "POST /pay HTTP/1.1\r\nHost: shop\r\nContent-Length: 0\r\n\r\n";

struct Till {
    gateway: Gateway,
    url: String,
    _java: Child,
    _folder: TempDir,
}

impl Till {
    async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/Till.java");
        let mut java = Command::new("java")
            .args(["-XX:TieredStopAtLevel=1", "-cp", JARS, source])
            .current_dir(&folder)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(java.stdout.take().unwrap()).lines();
        let port = lines.next_line().await.unwrap().expect("Tomcat starts");
        let url = format!("http://127.0.0.1:{port}");
        let plan = Plan::new(&[&url]).upstream("protocol: http2, connect_timeout: 20s");
        Self {
            gateway: plan.start().await,
            url,
            _java: java,
            _folder: folder,
        }
    }

    /// Starts `count` payments, and waits until Tomcat runs `total`.
    async fn pay(&self, count: usize, total: usize) -> Vec<Raw> {
        let mut clients = Vec::new();
        for _ in 0..count {
            clients.push(Raw::open(self.gateway.address, PAYMENT).await);
        }
        eventually("all of them run at once", async || {
            let answer = self.gateway.client.get(&self.url).send().await.unwrap();
            answer.text().await.unwrap() == total.to_string()
        })
        .await;
        clients
    }

    async fn answers(&self, clients: Vec<Raw>) {
        let release = self.gateway.client.delete(&self.url).send();
        soon(release).await.unwrap();
        for mut client in clients {
            assert_eq!(client.message().await.verdict(), (200, ""));
        }
    }
}

#[tokio::test]
#[ignore = "needs Java and Tomcat"]
async fn payments_neither_queue_in_tomcat_nor_suffer_for_those_that_are_cancelled() {
    let till = Till::start().await;
    // The first answer is slow, and the rest would not share a connection that was silent so long.
    till.answers(till.pay(1, 1).await).await;

    let staying = till.pay(5, 5).await;
    for leaving in till.pay(15, 20).await {
        drop(leaving);
        outlast(20).await;
    }
    outlast(1500).await;
    till.answers(staying).await;

    till.answers(till.pay(80, 80).await).await;
}
