//! A Redis or Valkey server of the test's own.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::{Child, Command};

use super::{KEY, policy};
use crate::support::{Setup, eventually};

pub(super) const DURABLE: &str = "--appendonly yes --appendfsync always";

pub(super) struct Redis {
    program: &'static str,
    options: String,
    folder: TempDir,
    /// Bound but not listening, which keeps the port from others while the server is down.
    reservation: TcpSocket,
    server: Option<Child>,
}

impl Redis {
    /// A server that is not running yet. `PORT` in the options stands for its port.
    pub(super) fn new(program: &'static str, options: &str) -> Self {
        let reservation = TcpSocket::new_v4().unwrap();
        reservation.set_reuseaddr(true).unwrap();
        reservation.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self {
            program,
            options: options.into(),
            folder: folder(),
            reservation,
            server: None,
        }
    }

    pub(super) async fn durable() -> Self {
        let mut redis = Self::new("redis-server", DURABLE);
        redis.start().await;
        redis
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.reservation.local_addr().unwrap()
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(super) async fn start(&mut self) {
        let options = format!("--bind 127.0.0.1 --port PORT {}", self.options);
        let options = options.replace("PORT", &self.address().port().to_string());
        let mut command = Command::new(self.program);
        command
            .args(options.split_whitespace())
            .current_dir(&self.folder);
        self.server = Some(
            command
                .stdout(Stdio::null())
                .kill_on_drop(true)
                .spawn()
                .unwrap(),
        );
        eventually("Redis listens", async || {
            TcpStream::connect(self.address()).await.is_ok()
        })
        .await;
    }

    pub(super) async fn kill(&mut self) {
        self.server.take().unwrap().kill().await.unwrap();
    }

    pub(super) async fn restart_empty(&mut self) {
        self.kill().await;
        self.folder = folder();
        self.start().await;
    }

    pub(super) fn signal(&self, signal: Signal) {
        let id = self.server.as_ref().unwrap().id().unwrap();
        kill_process(Pid::from_raw(id.cast_signed()).unwrap(), signal).unwrap();
    }

    pub(super) async fn ask<T: redis::FromRedisValue>(&self, line: &str) -> T {
        let client = redis::Client::open(format!("redis://{}", self.address())).unwrap();
        let config = redis::AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let mut connection = client
            .get_multiplexed_async_connection_with_config(&config)
            .await
            .unwrap();
        let mut command = redis::Cmd::new();
        command.arg(line.split(' ').collect::<Vec<_>>());
        let mut answer = None;
        eventually("Redis has loaded its data", async || {
            let result = command.query_async(&mut connection).await;
            let loading = result
                .as_ref()
                .is_err_and(|error| error.code() == Some("LOADING"));
            answer = Some(result);
            !loading
        })
        .await;
        answer.unwrap().unwrap()
    }

    /// A replica of the cluster on this server.
    pub(super) fn replica(&self, upstream: &str, more: &str) -> Setup {
        let cluster = format!(
            "cluster: {{ redis: 'redis://{}', name: shop }}\n{more}",
            self.address()
        );
        Setup::new(&policy(upstream, &cluster)).env("CORELANE_DEFERRED_KEY", KEY)
    }
}

/// In memory where possible: on a busy disk, Redis stalls for seconds in each `fsync`.
fn folder() -> TempDir {
    TempDir::new_in("/dev/shm")
        .or_else(|_| TempDir::new())
        .unwrap()
}
