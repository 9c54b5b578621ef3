//! A running demo, reached only through what it prints.

use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};
use tokio::time::timeout;

use crate::support::{PATIENCE, Setup, client};

/// Free ports and a temporary folder of its own, and nothing that names a gateway.
pub(super) fn setup() -> Setup {
    let setup = Setup::new("");
    let tmp = setup.path("tmp");
    std::fs::create_dir(&tmp).unwrap();
    setup
        .without_env("CORELANE__STATE_DIR")
        .without_env("CORELANE_ADMIN_TOKEN")
        .env("TMPDIR", tmp.to_str().unwrap())
}

pub(super) fn leftovers(setup: &Setup) -> usize {
    std::fs::read_dir(setup.path("tmp")).unwrap().count()
}

pub(super) struct Demo {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    pub(super) setup: Setup,
    /// What has been read so far.
    pub(super) output: String,
    /// The URL that it suggests.
    pub(super) page: String,
}

impl Demo {
    pub(super) async fn start(setup: Setup) -> Self {
        let mut command = setup.command(&["demo"]);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut demo = Self {
            lines: BufReader::new(child.stdout.take().unwrap()).lines(),
            child,
            setup,
            output: String::new(),
            page: String::new(),
        };
        demo.line("Act 1 ").await;
        demo.page = demo.after("Gateway").to_owned();
        demo
    }

    /// Reads on to the next line that begins with `start`.
    pub(super) async fn line(&mut self, start: &str) -> String {
        let reading = async {
            while let Some(line) = self.lines.next_line().await.unwrap() {
                self.output.extend([&line, "\n"]);
                if line.starts_with(start) {
                    return Some(line);
                }
            }
            None
        };
        let line = timeout(4 * PATIENCE, reading).await.ok().flatten();
        line.unwrap_or_else(|| panic!("no line starts with {start:?}:\n{}", self.output))
    }

    /// What follows a label at the top of the output.
    pub(super) fn after(&self, label: &str) -> &str {
        let mut lines = self.output.lines();
        let rest = lines.find_map(|line| line.strip_prefix(label));
        rest.unwrap().trim()
    }

    /// The status, fetched with the token in the console's link.
    pub(super) async fn status(&self) -> Value {
        let (url, fragment) = self.after("Console").split_once("/#").unwrap();
        let (_, token) = form_urlencoded::parse(fragment.as_bytes()).next().unwrap();
        let request = client()
            .build()
            .unwrap()
            .get(format!("{url}/api/v1/status"));
        let response = request.bearer_auth(token).send().await.unwrap();
        response.error_for_status().unwrap().json().await.unwrap()
    }

    /// Sends `signal`, or else closes the pipe as `head` does, and waits for the exit.
    pub(super) async fn stop(mut self, signal: Option<Signal>) -> (ExitStatus, Setup) {
        let pid = Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap();
        match signal {
            Some(signal) => kill_process(pid, signal).unwrap(),
            None => drop(self.lines),
        }
        let exit = timeout(PATIENCE, self.child.wait()).await;
        (exit.expect("the demo does not exit").unwrap(), self.setup)
    }
}
