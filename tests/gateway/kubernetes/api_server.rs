//! A real kube-apiserver and etcd on loopback. With no kubelet or controllers, nothing is run.

use std::fs::{self, File};
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::support::{PATIENCE, Ran, free_address};

pub(super) struct ApiServer {
    servers: [Child; 2],
    folder: TempDir,
}

impl ApiServer {
    pub(super) async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let write = |name, text: String| fs::write(folder.path().join(name), text).unwrap();
        let [client, peer, port] = [(); 3].map(|()| free_address().port());
        let [client, peer] = [client, peer].map(|port| format!("http://127.0.0.1:{port}"));
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let token = format!("{:032x}", fastrand::u128(..));
        write("cert.pem", identity.cert.pem());
        write("key.pem", identity.signing_key.serialize_pem());
        write("tokens.csv", format!("{token},test,1,system:masters\n"));
        let cluster = json!({ "server": format!("https://127.0.0.1:{port}"), "certificate-authority": "cert.pem" });
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{ "name": "test", "cluster": cluster }],
            "users": [{ "name": "test", "user": { "token": token } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test", "namespace": "corelane" } }],
        });
        write("kubeconfig", config.to_string());
        let etcd = format!(
            "etcd --data-dir=etcd --listen-client-urls={client} --advertise-client-urls={client} \
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} \
             --initial-cluster=default={peer}"
        );
        // The ServiceAccount plugin waits for accounts that only a controller would create.
        let api = format!(
            "kube-apiserver --etcd-servers={client} --bind-address=127.0.0.1 --secure-port={port} \
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
             --tls-cert-file=cert.pem --tls-private-key-file=key.pem --token-auth-file=tokens.csv \
             --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24 \
             --service-account-issuer=test --service-account-key-file=cert.pem \
             --service-account-signing-key-file=key.pem --disable-admission-plugins=ServiceAccount"
        );
        let log = File::create(folder.path().join("log")).unwrap();
        let servers = [etcd, api].map(|line| {
            let mut command = command(&folder, line.split_whitespace());
            command
                .stdout(Stdio::null())
                .stderr(log.try_clone().unwrap());
            (command.spawn()).unwrap_or_else(|error| panic!("cannot start {line}: {error}"))
        });
        let mut server = Self { servers, folder };
        server.wait_until_ready().await;
        server
    }

    async fn wait_until_ready(&mut self) {
        let ready = async {
            while self.kubectl(&["get", "--raw=/readyz"]).await.code != 0 {
                if (self.servers.iter_mut()).any(|it| it.try_wait().unwrap().is_some()) {
                    return false;
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            true
        };
        let started = tokio::time::timeout(6 * PATIENCE, ready).await == Ok(true);
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
        assert!(started, "the API server is not ready:\n{log}");
    }

    pub(super) async fn kubectl(&self, args: &[&str]) -> Ran {
        let words = ["kubectl", "--kubeconfig=kubeconfig"].iter().chain(args);
        Ran::from(command(&self.folder, words.copied())).await
    }

    /// Sends one object, with strict validation.
    pub(super) async fn create(&self, object: &Value, flags: &[&str]) -> Ran {
        fs::write(self.folder.path().join("object.json"), object.to_string()).unwrap();
        let args = ["create", "--validate=strict", "--filename=object.json"];
        self.kubectl(&[&args, flags].concat()).await
    }

    /// Applies a folder of `k8s/`, and returns its objects as the server stored them.
    pub(super) async fn apply(&self, folder: &std::path::Path) -> Vec<Value> {
        let folder = format!("--kustomize={}", folder.display());
        let strict = ["--validate=strict", "--warnings-as-errors"];
        let ran = self
            .kubectl(&[&["apply", &folder, "--output=json"], &strict[..]].concat())
            .await;
        assert_eq!((ran.code, &*ran.stderr), (0, ""), "{folder}");
        let list: Value = serde_json::from_str(&ran.stdout).unwrap();
        list["items"].as_array().unwrap().clone()
    }

    /// Stands in for the Prometheus Operator's definition, with only the fields that `k8s/` uses.
    pub(super) async fn define_service_monitors(&self) {
        let text = json!({ "type": "string" });
        let object = |properties| json!({ "type": "object", "properties": properties });
        let spec = object(json!({
            "jobLabel": text,
            "selector": object(json!({ "matchLabels": { "type": "object", "additionalProperties": text } })),
            "endpoints": { "type": "array", "items": object(json!({ "port": text, "path": text, "interval": text })) },
        }));
        let name = "servicemonitors.monitoring.coreos.com";
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": { "name": name },
            "spec": {
                "group": "monitoring.coreos.com", "scope": "Namespaced",
                "names": { "kind": "ServiceMonitor", "plural": "servicemonitors" },
                "versions": [{
                    "name": "v1", "served": true, "storage": true,
                    "schema": { "openAPIV3Schema": object(json!({ "spec": spec })) },
                }],
            },
        });
        let created = self.create(&definition, &[]).await;
        assert_eq!(created.code, 0, "{created:?}");
        let wait = ["wait", "--for=condition=Established", "crd", name];
        crate::support::eventually("the definition is in use", async || {
            self.kubectl(&wait).await.code == 0
        })
        .await;
    }
}

/// A program that sees none of the user's own configuration, and so none of their clusters.
fn command<'a>(folder: &TempDir, mut words: impl Iterator<Item = &'a str>) -> Command {
    let mut command = Command::new(words.next().unwrap());
    command
        .args(words)
        .current_dir(folder.path())
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("HOME", folder.path())
        .kill_on_drop(true);
    command
}
