//! Headless Chromium, driven through chromedriver's `WebDriver` API.

use std::fs::File;

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::announced_port;
use crate::support::{PATIENCE, client, eventually, free_address};

pub(super) const TAB: char = '\u{e004}';
pub(super) const ENTER: char = '\u{e007}';
pub(super) const ESCAPE: char = '\u{e00c}';

pub(super) struct Browser {
    client: reqwest::Client,
    session: String,
    driver: Child,
    _folder: TempDir,
}

impl Browser {
    pub(super) async fn open(url: &str, width: u32) -> Self {
        let folder = TempDir::new().unwrap();
        let log = folder.path().join("log");
        // Given port 0, it takes one that is free for IPv6, and exits if IPv4 has that in use.
        let port = free_address().port();
        let mut command = Command::new("chromedriver");
        command
            .arg(format!("--port={port}"))
            .env("TMPDIR", folder.path())
            .process_group(0);
        let driver = command.stdout(File::create(&log).unwrap()).spawn().unwrap();
        announced_port(&log, "started successfully on port ").await;
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--disable-sync",
            "--no-first-run",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        if geteuid().is_root() {
            args.push("--no-sandbox");
        }
        let mut browser = Self {
            client: client().timeout(4 * PATIENCE).build().unwrap(),
            session: format!("http://127.0.0.1:{port}/session"),
            driver,
            _folder: folder,
        };
        let screen = json!({ "width": width, "height": 900, "mobile": false, "touch": false });
        let wanted = json!({
            "goog:chromeOptions": { "args": args, "mobileEmulation": { "deviceMetrics": screen } },
            "goog:loggingPrefs": { "browser": "SEVERE" },
            "timeouts": { "implicit": PATIENCE.as_millis() },
        });
        let session = browser
            .post("", json!({ "capabilities": { "alwaysMatch": wanted } }))
            .await;
        browser
            .session
            .extend(["/", session["sessionId"].as_str().unwrap()]);
        browser.post("/url", json!({ "url": url })).await;
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let request = self.client.post(format!("{}{path}", self.session));
        let response = request.json(&body).send().await.unwrap();
        let (status, mut answer) = (response.status(), response.json::<Value>().await.unwrap());
        assert!(status.is_success(), "{path} {body}: {answer}");
        answer["value"].take()
    }

    pub(super) async fn evaluate(&self, expression: &str) -> Value {
        let script = json!({ "script": format!("return {expression}"), "args": [] });
        self.post("/execute/sync", script).await
    }

    /// Waits until what `selector` finds is visible and holds `text`.
    pub(super) async fn sees(&self, selector: &str, text: &str) {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let check = format!(
            "{all}.some(e => e.checkVisibility() && e.innerText.includes({}))",
            json!(text)
        );
        let what = format!("{selector} shows {text:?}");
        eventually(&what, async || self.evaluate(&check).await == true).await;
    }

    /// Waits for the element and clicks it.
    pub(super) async fn click(&self, selector: &str) {
        self.sees(selector, "").await;
        let found = self
            .post(
                "/element",
                json!({ "using": "css selector", "value": selector }),
            )
            .await;
        let id = found
            .as_object()
            .unwrap()
            .values()
            .next()
            .unwrap()
            .as_str()
            .unwrap();
        self.post(&format!("/element/{id}/click"), json!({})).await;
    }

    pub(super) async fn press(&self, keys: impl IntoIterator<Item = char>) {
        let stroke =
            |key: char| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let strokes: Vec<_> = keys.into_iter().flat_map(stroke).collect();
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": strokes });
        self.post("/actions", json!({ "actions": [keyboard] }))
            .await;
    }

    /// Presses Tab until the focus is on what `selector` finds.
    pub(super) async fn tab_to(&self, selector: &str) {
        let check = format!("document.activeElement.matches({})", json!(selector));
        eventually(&format!("Tab reaches {selector}"), async || {
            self.press([TAB]).await;
            self.evaluate(&check).await == true
        })
        .await;
    }

    /// Script errors, failed requests and breaches of the content policy so far.
    pub(super) async fn errors(&self) -> Value {
        self.post("/se/log", json!({ "type": "browser" })).await
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if let Some(group) = self
            .driver
            .id()
            .and_then(|id| Pid::from_raw(id.cast_signed()))
        {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
