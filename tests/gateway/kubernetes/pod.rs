//! Does a kubelet's part for one container, with a folder for its file system.
//!
//! Arguments, variables and files are the manifest's own, except that paths move into the folder
//! and every address becomes one on loopback.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::support::PATIENCE;

pub(super) type Variables = BTreeMap<String, String>;

pub(super) fn text(value: &Value) -> &str {
    (value.as_str()).unwrap_or_else(|| panic!("{value} is not text"))
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> Option<&'a Value> {
    (objects.iter()).find(|it| it["kind"] == kind && it["metadata"]["name"] == name)
}

pub(super) struct Pod {
    child: Option<Child>,
    root: TempDir,
    pub(super) spec: Value,
    pub(super) env: Variables,
}

impl Pod {
    /// Mounts the volumes of a workload's pod and works out its environment.
    pub(super) fn new(workload: &Value, objects: &[Value], secret: &Variables) -> Self {
        let mut pod = Self {
            child: None,
            root: TempDir::new().unwrap(),
            spec: workload["spec"]["template"]["spec"].clone(),
            env: Variables::new(),
        };
        let container = pod.container().clone();
        for mount in items(&container["volumeMounts"]) {
            assert!(mount["subPath"].is_null(), "{mount} would never be updated");
            let folder = pod.path(text(&mount["mountPath"]));
            fs::create_dir_all(&folder).unwrap();
            let mut volumes = items(&pod.spec["volumes"]).iter();
            let volume = volumes.find(|volume| volume["name"] == mount["name"]);
            if let Some(name) = volume.and_then(|volume| volume["configMap"]["name"].as_str()) {
                project(&folder, &find(objects, "ConfigMap", name).unwrap()["data"]);
            }
        }
        for variable in items(&container["env"]) {
            let from = &variable["valueFrom"];
            let value = match (from["secretKeyRef"]["key"].as_str(), &from["fieldRef"]) {
                (Some(key), _) if secret.contains_key(key) => secret[key].clone(),
                (Some(_), _) if from["secretKeyRef"]["optional"] == true => continue,
                (Some(key), _) => panic!("the Secret has no {key}"),
                (None, Value::Null) => pod.expand(text(&variable["value"])),
                (None, field) => text(&field["fieldPath"]).replace('.', "-"),
            };
            pod.env.insert(text(&variable["name"]).into(), value);
        }
        pod
    }

    pub(super) fn container(&self) -> &Value {
        &self.spec["containers"][0]
    }

    pub(super) fn path(&self, inside: &str) -> PathBuf {
        self.root.path().join(inside.trim_start_matches('/'))
    }

    /// Fills in `$(NAME)`, and moves an absolute path into the folder.
    fn expand(&self, written: &str) -> String {
        let fill =
            |text: String, (name, value): (_, &String)| text.replace(&format!("$({name})"), value);
        let text = self.env.iter().fold(written.to_owned(), fill);
        assert!(!text.contains("$("), "{text} names no earlier variable");
        if text.starts_with('/') {
            self.path(&text).display().to_string()
        } else {
            text
        }
    }

    /// The container's arguments.
    pub(super) fn args(&self) -> Vec<String> {
        let args = items(&self.container()["args"]).iter();
        args.map(|arg| self.expand(text(arg))).collect()
    }

    /// A command in the container, as `kubectl exec` would run it.
    pub(super) fn command(&self, program: &str) -> Command {
        for value in self.env.values().filter(|value| value.contains("://")) {
            let url = url::Url::parse(value).unwrap();
            assert_eq!(url.host_str(), Some("127.0.0.1"), "{value} is not loopback");
        }
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .envs(&self.env)
            .current_dir(self.root.path())
            .kill_on_drop(true);
        command
    }

    pub(super) fn start(&mut self, program: &str, more_args: &[&str]) {
        let log = File::create(self.path("log")).unwrap();
        let mut command = self.command(program);
        command.args(self.args()).args(more_args);
        command.stdout(log.try_clone().unwrap()).stderr(log);
        let child = command.spawn();
        self.child = Some(child.unwrap_or_else(|error| panic!("cannot start {program}: {error}")));
    }

    /// Its output so far. It must still be running.
    pub(super) fn log(&mut self) -> String {
        let exit = self.child.as_mut().unwrap().try_wait().unwrap();
        let log = fs::read_to_string(self.path("log")).unwrap();
        assert!(exit.is_none(), "it exited:\n{log}");
        log
    }

    pub(super) fn signal(&self, signal: Signal) {
        let pid = self.child.as_ref().unwrap().id().unwrap();
        kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
    }

    pub(super) async fn exited(&mut self) -> ExitStatus {
        let exit = tokio::time::timeout(2 * PATIENCE, self.child.as_mut().unwrap().wait()).await;
        exit.expect("it does not exit").unwrap()
    }
}

/// Writes a ConfigMap's files as the kubelet does: into a new folder, to which `..data` is swapped.
pub(super) fn project(mount: &Path, data: &Value) {
    let version = format!("..{}", fastrand::u64(..));
    fs::create_dir(mount.join(&version)).unwrap();
    for (name, contents) in data.as_object().unwrap() {
        fs::write(mount.join(&version).join(name), text(contents)).unwrap();
        if !mount.join(name).is_symlink() {
            symlink(format!("..data/{name}"), mount.join(name)).unwrap();
        }
    }
    let old = fs::read_link(mount.join("..data"));
    symlink(version, mount.join("..data_tmp")).unwrap();
    fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
    if let Ok(old) = old {
        fs::remove_dir_all(mount.join(old)).unwrap();
    }
}
