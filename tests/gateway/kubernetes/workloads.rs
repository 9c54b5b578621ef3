//! The manifests' two containers as local processes, in front of a shop that records its requests.

use std::sync::Arc;

use axum::Router;
use axum::http::Uri;
use corelane::policy::Source;
use parking_lot::Mutex;
use serde_json::Value;

use super::pod::{Pod, Variables, find, items, text};
use crate::support::{BINARY, Ran, client, eventually, free_address, serve};

/// What is around the gateway's pods.
pub(super) struct Site {
    pub(super) valkey: Pod,
    valkey_port: String,
    secret: Variables,
    /// Every upstream and the trace collector.
    shop: String,
    seen: Arc<Mutex<Vec<String>>>,
}

impl Site {
    /// Starts the Valkey of `base`, with the Secret that the manual has the user create.
    pub(super) async fn start(base: &[Value]) -> Self {
        let seen = Arc::<Mutex<Vec<String>>>::default();
        let record = seen.clone();
        let record =
            async move |uri: Uri, _body: bytes::Bytes| record.lock().push(uri.path().into());
        let port = free_address().port();
        let random = || format!("{:032x}", fastrand::u128(..));
        let keys = ["admin-token", "deferred-key", "redis-password"];
        let mut secret = Variables::from(keys.map(|key| (key.into(), random())));
        secret.insert("redis-url".into(), format!("redis://127.0.0.1:{port}"));
        let workload = find(base, "StatefulSet", "corelane-valkey").unwrap();
        let mut site = Self {
            valkey: Pod::new(workload, base, &secret),
            valkey_port: port.to_string(),
            secret,
            shop: serve(Router::new().fallback(record)).await,
            seen,
        };
        // The server enters `dir` as soon as it reads the line, so an argument cannot override it.
        let config = site.valkey.path("/etc/valkey/valkey.conf");
        let written = std::fs::read_to_string(&config).unwrap();
        assert!(written.contains("\ndir /data\n") && site.valkey.path("/data").is_dir());
        std::fs::write(config, written.replace("\ndir /data\n", "\ndir data\n")).unwrap();
        site.start_valkey().await;
        site
    }

    pub(super) async fn start_valkey(&mut self) {
        let program = text(&self.valkey.container()["command"][0]).to_owned();
        let address = ["--bind", "127.0.0.1", "--port", &self.valkey_port];
        self.valkey.start(&program, &address);
        let is_ready = async || self.valkey.log().contains("Ready to accept");
        eventually("Valkey is ready", is_ready).await;
    }

    /// Its password is then in its URL, and the Secret's own, made for the base, is not it.
    pub(super) fn make_redis_managed(&mut self) {
        let password = self.secret.insert("redis-password".into(), "unused".into());
        let url = format!(
            "redis://:{}@127.0.0.1:{}",
            password.unwrap(),
            self.valkey_port
        );
        self.secret.insert("redis-url".into(), url);
    }

    pub(super) fn times_seen(&self, path: &str) -> usize {
        self.seen.lock().iter().filter(|it| *it == path).count()
    }

    /// Starts a new pod of the Deployment among `objects`, and waits for its probes.
    pub(super) async fn replica(&self, objects: &[Value]) -> Replica {
        let deployment = find(objects, "Deployment", "corelane").unwrap();
        let mut pod = Pod::new(deployment, objects, &self.secret);
        let policy = Source::read(pod.args()[1].as_ref())
            .unwrap()
            .policy()
            .unwrap();
        for name in policy.upstreams.keys() {
            let variable = format!("CORELANE__UPSTREAMS__{}__SERVERS", name.to_uppercase());
            pod.env.insert(variable, self.shop.clone());
        }
        let ports = items(&pod.container()["ports"]).to_vec();
        for (variable, name) in [
            ("CORELANE__LISTEN", "http"),
            ("CORELANE__ADMIN__LISTEN", "admin"),
        ] {
            let port = &ports.iter().find(|port| port["name"] == name).unwrap()["containerPort"];
            let written = pod.env.insert(variable.into(), "127.0.0.1:0".into());
            assert_eq!(written, Some(format!("0.0.0.0:{port}")));
        }
        for (variable, local) in [
            ("CORELANE__CLUSTER__REDIS", &self.secret["redis-url"]),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &self.shop),
        ] {
            (pod.env.entry(variable.into())).and_modify(|it| it.clone_from(local));
        }
        // What Kubernetes gives a pod beside a Service called corelane, if service links are on.
        pod.env
            .insert("CORELANE_PORT".into(), "tcp://127.0.0.1:80".into());
        pod.start(BINARY, &[]);
        eventually("it listens", async || pod.log().contains(", admin on ")).await;
        let log = pod.log();
        let url_after = |words| {
            log.split_once(words)
                .unwrap()
                .1
                .split([',', '"'])
                .next()
                .unwrap()
                .into()
        };
        let replica = Replica {
            url: url_after("listening on "),
            admin_url: url_after(", admin on "),
            pod,
        };
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            eventually(probe, async || replica.passes(probe).await).await;
        }
        replica
    }
}

pub(super) struct Replica {
    pub(super) pod: Pod,
    url: String,
    admin_url: String,
}

impl Replica {
    pub(super) async fn passes(&self, probe: &str) -> bool {
        let probe = &self.pod.container()[probe]["httpGet"];
        assert_eq!(probe["port"], "admin");
        let url = format!("{}{}", self.admin_url, text(&probe["path"]));
        let response = client().build().unwrap().get(url).send().await;
        response.unwrap().status().is_success()
    }

    pub(super) async fn post(&self, path: &str) -> u16 {
        let request = client()
            .build()
            .unwrap()
            .post(format!("{}{path}", self.url));
        request.body("{}").send().await.unwrap().status().as_u16()
    }

    /// `kubectl exec POD -- corelane ARGS`.
    pub(super) async fn try_exec(&self, args: &[&str]) -> Ran {
        let mut command = self.pod.command(BINARY);
        command.args(args);
        Ran::from(command).await
    }

    /// The output of a command that must succeed.
    pub(super) async fn exec(&self, args: &[&str]) -> String {
        let ran = self.try_exec(args).await;
        assert_eq!(ran.code, 0, "{args:?}: {ran:?}");
        ran.stdout
    }

    pub(super) async fn status(&self) -> Value {
        serde_json::from_str(&self.exec(&["status", "--json"]).await).unwrap()
    }
}
