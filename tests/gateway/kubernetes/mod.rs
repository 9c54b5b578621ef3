//! `k8s/` against a real API server, and its containers as local processes.

mod api_server;
mod pod;
mod workloads;

use std::path::{Path, PathBuf};
use std::time::Duration;

use corelane::policy::Time;
use rustix::process::Signal;
use serde_json::{Value, json};

use self::api_server::ApiServer;
use self::pod::{find, items, project, text};
use self::workloads::{Replica, Site};
use crate::support::eventually;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// What a gateway may need after the drain, to give up on a hung collector and on Redis.
const FLUSH: Duration = Duration::from_secs(15);

fn overlays() -> Vec<PathBuf> {
    let entries = std::fs::read_dir(Path::new(ROOT).join("k8s/overlays")).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd, kubectl and valkey-server"]
async fn the_manifests_are_admitted_and_their_containers_work() {
    let server = ApiServer::start().await;
    server.define_service_monitors().await;
    let base = server.apply(&Path::new(ROOT).join("k8s/base")).await;
    pods_are_admitted(&server, &base).await;
    mistakes_are_rejected(&server, &base).await;

    for overlay in overlays() {
        println!("{}", overlay.display());
        let objects = server.apply(&overlay).await;
        pods_are_admitted(&server, &objects).await;
        selectors_find_their_pods(&objects);
        let mut site = Site::start(&base).await;
        if find(&objects, "StatefulSet", "corelane-valkey").is_none() {
            site.make_redis_managed();
        }
        it_serves(&site, &site.replica(&objects).await).await;
    }
    let mut site = Site::start(&base).await;
    let mut replica = nothing_is_lost_with_a_pod(&mut site, &base).await;
    the_policy_reloads_in_place(&replica, &base).await;
    it_drains_within_the_grace_period(&mut replica).await;
}

/// The pod that a workload's controller would create.
fn pod_of(workload: &Value) -> Value {
    let mut pod = workload["spec"]["template"].clone();
    (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
    pod["metadata"]["name"] = json!("pod");
    for claim in items(&workload["spec"]["volumeClaimTemplates"]) {
        let name = &claim["metadata"]["name"];
        let volume = json!({ "name": name, "persistentVolumeClaim": { "claimName": name } });
        pod["spec"]["volumes"].as_array_mut().unwrap().push(volume);
    }
    pod
}

fn pods(objects: &[Value]) -> impl Iterator<Item = Value> {
    let workloads = objects
        .iter()
        .filter(|it| it["spec"]["template"].is_object());
    workloads.map(pod_of)
}

/// The security level is enforced on pods alone, so applying a workload proves nothing of it.
async fn pods_are_admitted(server: &ApiServer, objects: &[Value]) {
    for pod in pods(objects) {
        let ran = server.create(&pod, &["--dry-run=server"]).await;
        assert_eq!((ran.code, &*ran.stderr), (0, ""), "{pod}");
    }
}

async fn mistakes_are_rejected(server: &ApiServer, base: &[Value]) {
    let sound = pod_of(find(base, "Deployment", "corelane").unwrap());
    // The baseline level would allow the first.
    for (key, complaint) in [
        (
            "allowPrivilegeEscalation",
            r#"violates PodSecurity "restricted"#,
        ),
        ("readOnlyRootFileSystem", "unknown field"),
    ] {
        let mut pod = sound.clone();
        pod["spec"]["containers"][0]["securityContext"][key] = json!(true);
        let ran = server.create(&pod, &["--dry-run=server"]).await;
        assert!(ran.code != 0 && ran.stderr.contains(complaint), "{ran:?}");
    }
}

/// The API server accepts a selector that matches nothing, and a port that no container has.
fn selectors_find_their_pods(objects: &[Value]) {
    for object in objects {
        let spec = &object["spec"];
        let selector = match text(&object["kind"]) {
            "Service" => &spec["selector"],
            "PodDisruptionBudget" => &spec["selector"]["matchLabels"],
            "NetworkPolicy" => &spec["podSelector"]["matchLabels"],
            _ => continue,
        };
        let pod = pods(objects).find(|pod| pod["metadata"]["labels"] == *selector);
        let pod = pod.unwrap_or_else(|| panic!("no pod for {object}"));
        let open = items(&pod["spec"]["containers"][0]["ports"]);
        for port in items(&spec["ports"]) {
            assert!(open.iter().any(|it| it["name"] == port["targetPort"]));
        }
        for rule in items(&spec["ingress"]) {
            let port = &rule["ports"][0]["port"];
            let port = open.iter().find(|it| it["containerPort"] == *port).unwrap();
            assert_eq!(rule["from"].is_null(), port["name"] == "http", "{rule}");
        }
    }
}

async fn it_serves(site: &Site, replica: &Replica) {
    replica
        .exec(&["check", "--strict", &replica.pod.args()[1]])
        .await;
    assert_eq!(replica.post("/pay").await, 200);
    let is_connected = async || replica.status().await["cluster"]["connected"] == true;
    eventually("it has joined the cluster", is_connected).await;
    if replica.pod.env.contains_key("OTEL_EXPORTER_OTLP_ENDPOINT") {
        let is_traced = async || {
            assert_eq!(replica.post("/pay").await, 200);
            site.times_seen("/v1/traces") > 0
        };
        eventually("traces arrive", is_traced).await;
    }
}

/// Kills the gateway and Valkey, and keeps only what is on Valkey's persistent volume.
async fn nothing_is_lost_with_a_pod(site: &mut Site, base: &[Value]) -> Replica {
    let mut first = site.replica(base).await;
    first.exec(&["switch", "reviews", "off"]).await;
    assert_eq!(first.post("/reviews").await, 202);
    for pod in [&mut first.pod, &mut site.valkey] {
        pod.signal(Signal::KILL);
        pod.exited().await;
    }
    drop(first);

    site.start_valkey().await;
    let second = site.replica(base).await;
    assert_eq!(second.post("/reviews").await, 202);
    assert_eq!(site.times_seen("/reviews"), 0);
    // The killed replica cannot confirm the change, which fails the command but not the change.
    second.try_exec(&["switch", "reviews", "on"]).await;
    eventually("both are delivered", async || {
        site.times_seen("/reviews") == 2
    })
    .await;
    second
}

async fn the_policy_reloads_in_place(replica: &Replica, base: &[Value]) {
    let policy = &find(base, "ConfigMap", "corelane-policy").unwrap()["data"]["policy.yaml"];
    let edited = text(policy).replace("name: busy", "name: crowded");
    project(
        &replica.pod.path("/etc/corelane"),
        &json!({ "policy.yaml": edited }),
    );
    let is_in_force = async || replica.status().await["levels"][0]["name"] == "crowded";
    eventually("the edit is in force", is_in_force).await;
}

async fn it_drains_within_the_grace_period(replica: &mut Replica) {
    let time = |key| replica.pod.env[key].parse::<Time>().unwrap().0;
    let needed = time("CORELANE__SHUTDOWN__DELAY") + time("CORELANE__SHUTDOWN__TIMEOUT") + FLUSH;
    let grace = replica.pod.spec["terminationGracePeriodSeconds"].as_u64();
    assert!(Some(needed.as_secs()) <= grace);

    replica.pod.signal(Signal::TERM);
    eventually("it is not ready", async || {
        !replica.passes("readinessProbe").await
    })
    .await;
    assert!(replica.passes("livenessProbe").await);
    assert_eq!(replica.post("/pay").await, 200);
    assert!(replica.pod.exited().await.success());
}

#[test]
fn the_image_agrees_with_the_package_and_the_deployment() {
    let read = |name| std::fs::read_to_string(Path::new(ROOT).join(name)).unwrap();
    let (dockerfile, deployment) = (read("Dockerfile"), read("k8s/base/deployment.yaml"));
    assert!(dockerfile.contains(&format!("FROM rust:{}-", env!("CARGO_PKG_RUST_VERSION"))));
    assert!(dockerfile.contains("-trixie AS build") && dockerfile.contains("/cc-debian13:"));
    let deployment: Value = serde_saphyr::from_str(&deployment).unwrap();
    let pod = &deployment["spec"]["template"]["spec"];
    let user = &pod["securityContext"]["runAsUser"];
    assert!(dockerfile.contains(&format!("\nUSER {user}:")));
    let image = concat!("corelane:", env!("CARGO_PKG_VERSION"));
    assert_eq!(pod["containers"][0]["image"], image);
}
