//! `corelane run` in a folder of its own, on ports that the system chooses.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{ExitStatus, Output};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{PATIENCE, client, eventually};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_corelane");
pub(crate) const TOKEN: &str = "a-token-that-only-tests-use";

/// A folder with `policy.yaml`, and the environment to run it in.
pub(crate) struct Setup {
    pub(crate) folder: TempDir,
    env: Vec<(String, String)>,
    wrapper: Vec<String>,
}

impl Setup {
    /// The ports, the state folder, two workers and the token come from the environment.
    pub(crate) fn new(policy: &str) -> Self {
        let setup = Self {
            folder: TempDir::new().unwrap(),
            env: Vec::new(),
            wrapper: Vec::new(),
        };
        setup
            .file("policy.yaml", policy)
            .env("CORELANE__LISTEN", "127.0.0.1:0")
            .env("CORELANE__ADMIN__LISTEN", "127.0.0.1:0")
            .env("CORELANE__STATE_DIR", "state")
            .env("CORELANE__WORKERS", "2")
            .env("CORELANE_ADMIN_TOKEN", TOKEN)
    }

    pub(crate) fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub(crate) fn env(self, name: &str, value: &str) -> Self {
        let mut setup = self.without_env(name);
        setup.env.push((name.into(), value.into()));
        setup
    }

    pub(crate) fn without_env(mut self, name: &str) -> Self {
        self.env.retain(|(own, _)| own != name);
        self
    }

    /// Runs the binary under a program that executes it, such as `prlimit --nofile=1024`.
    pub(crate) fn under(mut self, wrapper: &[&str]) -> Self {
        self.wrapper = wrapper.iter().map(ToString::to_string).collect();
        self
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `corelane ARGS` in the folder, with nothing but this environment.
    pub(crate) fn command(&self, args: &[&str]) -> Command {
        // The long tests can be pointed at a release binary.
        let binary = std::env::var("CORELANE_BIN").unwrap_or(BINARY.into());
        let mut words = self.wrapper.iter().chain([&binary]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(args)
            .current_dir(self.folder.path())
            .kill_on_drop(true);
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command
            .env("HOME", self.folder.path())
            .envs(self.env.iter().cloned());
        command
    }

    /// Runs `corelane ARGS` to its end.
    pub(crate) async fn run(&self, args: &[&str]) -> Ran {
        Ran::from(self.command(args)).await
    }

    /// Starts the gateway and waits until it listens.
    pub(crate) async fn start(self) -> Gateway {
        let log = fs::File::create(self.path("log")).unwrap();
        let mut command = self.command(&["run", "policy.yaml"]);
        let mut child = command
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        let read_log = || fs::read_to_string(self.path("log")).unwrap();
        let announced = |log: &str| {
            let rest = log.split_once("listening on ")?.1.split_once('\n')?.0;
            let (url, rest) = rest.split_once(", admin on ")?;
            Some((url.to_owned(), rest.split(['"', ' ']).next()?.to_owned()))
        };
        eventually("the gateway listens", async || {
            assert!(
                child.try_wait().unwrap().is_none(),
                "it exited:\n{}",
                read_log()
            );
            announced(&read_log()).is_some()
        })
        .await;
        let (url, admin_url) = announced(&read_log()).unwrap();
        Gateway {
            address: url.split_once("://").unwrap().1.parse().unwrap(),
            url,
            admin_url,
            client: client().build().unwrap(),
            child,
            setup: self,
        }
    }
}

/// A finished command.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ran {
    pub(crate) async fn from(mut command: Command) -> Self {
        let output = tokio::time::timeout(4 * PATIENCE, command.output()).await;
        let Output {
            status,
            stdout,
            stderr,
        } = output.expect("the command hangs").unwrap();
        Self {
            code: status.code().unwrap_or(-1),
            stdout: String::from_utf8(stdout).unwrap(),
            stderr: String::from_utf8(stderr).unwrap(),
        }
    }
}

/// A running gateway.
pub(crate) struct Gateway {
    child: Child,
    pub(crate) setup: Setup,
    pub(crate) address: SocketAddr,
    pub(crate) url: String,
    pub(crate) admin_url: String,
    pub(crate) client: reqwest::Client,
}

impl Gateway {
    pub(crate) async fn start(policy: &str) -> Self {
        Setup::new(policy).start().await
    }

    pub(crate) fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        self.client
            .request(method.parse().unwrap(), format!("{}{path}", self.url))
    }

    pub(crate) async fn get(&self, path: &str) -> reqwest::Response {
        self.request("GET", path).send().await.unwrap()
    }

    /// A request to the admin port, with the token.
    pub(crate) fn admin(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        let url = format!("{}{path}", self.admin_url);
        self.client
            .request(method.parse().unwrap(), url)
            .bearer_auth(TOKEN)
    }

    pub(crate) async fn admin_text(&self, path: &str) -> String {
        let response = self.admin("GET", path).send().await.unwrap();
        response.error_for_status().unwrap().text().await.unwrap()
    }

    pub(crate) async fn status(&self) -> Value {
        serde_json::from_str(&self.admin_text("/api/v1/status").await).unwrap()
    }

    /// One route's part of the status.
    pub(crate) async fn route_status(&self, name: &str) -> Value {
        let status = self.status().await;
        let mut routes = status["routes"].as_array().unwrap().iter();
        routes.find(|route| route["name"] == name).unwrap().clone()
    }

    /// Runs `corelane ARGS` against this gateway.
    pub(crate) async fn cli(&self, args: &[&str]) -> Ran {
        let mut command = self.setup.command(args);
        command.env("CORELANE_ADMIN_URL", &self.admin_url);
        Ran::from(command).await
    }

    /// What it has written to stdout and stderr.
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.setup.path("log")).unwrap()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid().cast_signed()).unwrap(), signal).unwrap();
    }

    /// Replaces the policy and waits until it is in force.
    pub(crate) async fn reload(&self, policy: &str) {
        let reloads = async || self.status().await["policy"]["reloads"].as_u64().unwrap();
        let before = reloads().await;
        fs::write(self.setup.path("next.yaml"), policy).unwrap();
        fs::rename(self.setup.path("next.yaml"), self.setup.path("policy.yaml")).unwrap();
        self.signal(Signal::HUP);
        eventually("the policy is reloaded", async || reloads().await > before).await;
    }

    /// Sends `signal`, waits for the exit, and hands back the folder for another start.
    pub(crate) async fn stop(self, signal: Signal) -> (ExitStatus, Setup) {
        self.signal(signal);
        self.exited().await
    }

    pub(crate) async fn exited(mut self) -> (ExitStatus, Setup) {
        let status = tokio::time::timeout(PATIENCE, self.child.wait()).await;
        (
            status.expect("the gateway does not exit").unwrap(),
            self.setup,
        )
    }
}
