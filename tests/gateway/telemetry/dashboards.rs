//! The files of `dashboards/`, against a real Prometheus.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::process::{Child, Command};

use super::{Shop, announced_port, fetch};
use crate::support::{ClosedPort, Gateway, PATIENCE, Ran, Setup, client};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/dashboards");

/// Metrics of features that the demo does not use.
const NOT_IN_DEMO: [&str; 5] = [
    "corelane_bulkhead_",
    "corelane_ceiling_",
    "corelane_redis_",
    "corelane_shadow_",
    "corelane_upstream_utilization",
];

async fn promtool(args: &[&str], input: Stdio) {
    let mut command = Command::new("promtool");
    command
        .args(args)
        .current_dir(format!("{FOLDER}/prometheus"))
        .stdin(input);
    let ran = Ran::from(command).await;
    assert_eq!(ran.code, 0, "{}{}", ran.stdout, ran.stderr);
}

/// A gateway that uses what the demo does not, and has had some traffic.
async fn gateway_with_everything() -> (Gateway, ClosedPort) {
    let (shop, redis) = (Shop::start().await, ClosedPort::new());
    let more = format!(
        "  'odd \"name\\':
    match: {{ path: /odd }}
    upstream: shop
    class: auxiliary
    mode: shadow
    bulkhead: {{ max_in_flight: 5 }}
    rate_limit: {{ rate: 1/h }}
    fallback: [cached: {{}}, defer: {{}}]
system: {{ in_flight: 1000 }}
levels: [{{ name: busy, disable: [ads] }}]
cluster: {{ redis: '{}', name: test }}",
        redis.url().replace("http", "redis")
    );
    let setup = Setup::new(&shop.policy(&more)).env("CORELANE_DEFERRED_KEY", &"key ".repeat(10));
    let pair = rcgen::generate_simple_self_signed(["gateway".to_owned()]).unwrap();
    let pem = pair.cert.pem() + &pair.signing_key.serialize_pem();
    let secure = format!(
        "{{ servers = \"{}\", tls = {{ ca = a.pem, cert = a.pem, key = a.pem }} }}",
        redis.url().replace("http", "https")
    );
    let setup = setup
        .file("a.pem", pem)
        .env("CORELANE__UPSTREAMS__SECURE", &secure);
    let gateway = setup.start().await;
    for path in ["/odd", "/odd", "/pay", "/tips/fail"] {
        assert_eq!(fetch(&gateway, path).await, 200);
    }
    (gateway, redis)
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn the_alerts_pass_their_tests() {
    promtool(&["check", "config", "prometheus.yaml"], Stdio::null()).await;
    promtool(&["test", "rules", "alerts.test.yaml"], Stdio::null()).await;
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn the_metrics_pass_promtools_lint() {
    let (gateway, _redis) = gateway_with_everything().await;
    let path = gateway.setup.path("metrics");
    fs::write(&path, gateway.admin_text("/metrics").await).unwrap();
    promtool(&["check", "metrics"], File::open(path).unwrap().into()).await;
}

/// The queries of every dashboard's `part`, with the variables filled in.
fn queries(part: &str) -> Vec<String> {
    fn collect(value: &Value, found: &mut Vec<String>) {
        found.extend(value["expr"].as_str().map(String::from));
        let fields = value
            .as_object()
            .into_iter()
            .flat_map(|object| object.values());
        for inner in fields.chain(value.as_array().into_iter().flatten()) {
            collect(inner, found);
        }
    }
    let mut found = Vec::new();
    for file in fs::read_dir(format!("{FOLDER}/grafana")).unwrap() {
        let dashboard: Value =
            serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap();
        let before = found.len();
        collect(&dashboard[part], &mut found);
        assert!(found.len() > before, "{} has no {part}", dashboard["title"]);
    }
    let fill = |query: &String| {
        let query = query
            .replace("$instance", ".*")
            .replace("$__rate_interval", "1m");
        let job = if NOT_IN_DEMO.iter().any(|name| query.contains(name)) {
            "everything"
        } else {
            "demo"
        };
        query
            .replace("$job", job)
            .replace("=\"$route\"", "=~\".+\"")
    };
    found.iter().map(fill).collect()
}

struct Prometheus {
    url: String,
    client: reqwest::Client,
    _process: Child,
}

impl Prometheus {
    async fn start(setup: &Setup, jobs: &[(&str, &str)]) -> Self {
        let job = |(name, target): &(&str, &str)| json!({ "job_name": name, "static_configs": [{ "targets": [target] }] });
        let jobs: Vec<_> = jobs.iter().map(job).collect();
        let config = json!({ "global": { "scrape_interval": "1s" }, "scrape_configs": jobs });
        fs::write(setup.path("prometheus.yml"), config.to_string()).unwrap();
        let log = setup.path("prometheus.log");
        let process = Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"])
            .arg("--web.listen-address=127.0.0.1:0")
            .current_dir(setup.folder.path())
            .stderr(File::create(&log).unwrap())
            .kill_on_drop(true)
            .spawn();
        let port = announced_port(&log, "\"Listening on\" address=127.0.0.1:").await;
        Self {
            url: format!("http://127.0.0.1:{port}/api/v1/query"),
            client: client().build().unwrap(),
            _process: process.unwrap(),
        }
    }

    /// Whether the query gives a number. One that does not parse fails the test.
    async fn has_data(&self, query: &str) -> bool {
        let request = self.client.get(&self.url).query(&[("query", query)]);
        let response = request.send().await.unwrap();
        if response.status() == 503 {
            return false;
        }
        let answer: Value = response.json().await.unwrap();
        let series = answer["data"]["result"].as_array();
        let mut series = series.unwrap_or_else(|| panic!("{query}: {answer}")).iter();
        series.any(|series| series["value"][1] != "NaN")
    }
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn prometheus_has_data_for_every_dashboard_query() {
    let setup = Setup::new("");
    let log = File::create(setup.path("log")).unwrap();
    let mut command = setup.command(&["demo"]);
    let _demo = command
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .spawn()
        .unwrap();
    let port = announced_port(&setup.path("log"), "Console  http://127.0.0.1:").await;
    let (gateway, _redis) = gateway_with_everything().await;
    let (demo, everything) = (
        format!("127.0.0.1:{port}"),
        gateway.admin_url.replace("http://", ""),
    );
    let prometheus =
        Prometheus::start(&setup, &[("demo", &demo), ("everything", &everything)]).await;

    // Annotations and alerts give data only in an incident, so their metrics are asked for by name.
    let annotations = queries("annotations");
    let conditions = annotations.concat()
        + &fs::read_to_string(format!("{FOLDER}/prometheus/alerts.yaml")).unwrap();
    let words = conditions.split(|c: char| c != '_' && !c.is_alphanumeric());
    let names = words
        .filter(|word| word.starts_with("corelane_"))
        .map(String::from);
    let mut missing: BTreeSet<_> = names.chain(queries("panels")).collect();
    let waiting = async {
        while !missing.is_empty() {
            tokio::time::sleep(Duration::from_millis(500)).await;
            // A load report lasts only a few seconds.
            fetch(&gateway, "/pay").await;
            for query in missing.clone() {
                if prometheus.has_data(&query).await {
                    missing.remove(&query);
                }
            }
        }
    };
    let _ = tokio::time::timeout(4 * PATIENCE, waiting).await;
    assert!(missing.is_empty(), "no data for {missing:#?}");
    for query in annotations {
        prometheus.has_data(&query).await;
    }
}
