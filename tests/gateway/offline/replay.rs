use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::assert_says;
use crate::support::{Gateway, Ran, Setup, eventually, serve};

const POLICY: &str = "
upstreams: { shop: { servers: ['http://127.0.0.1:1'] } }
routes:
  tips:
    match: { path: /tips/** }
    upstream: shop
    class: auxiliary
    timeout: 1s
    breakers: [{ window: 10s, error_count: 2, open_for: 5s, probes: 1 }]
  pay:
    match: { path: /pay, methods: POST }
    upstream: shop
    class: core
    breakers: [{ error_count: 1, open_for: 1s }]
";

/// A timeout at 1000 and an error at 1100 open `tips` until 6100. The 499 proves nothing.
const CALLS: &str = "start_ms,route,duration_ms,status
0,tips,1500.5,200
10,tips,5,499
1050,tips,50,503
2000,tips,5,500
3000,tips,5,200
3500,pay,5,500
3600,pay,5,200
6100,tips,5,200
7000,tips,5,404
";
const DECISIONS: &str = "aaarraaaa";

async fn replay(calls: impl AsRef<[u8]>, options: &[&str]) -> Ran {
    let setup = Setup::new(POLICY).file("calls", calls);
    setup
        .run(&[&["replay", "policy.yaml", "calls"], options].concat())
        .await
}

async fn decisions(calls: impl AsRef<[u8]>) -> (String, String) {
    let ran = replay(calls, &["--decisions"]).await;
    (
        ran.stdout.lines().map(|line| &line[..1]).collect(),
        ran.stderr,
    )
}

#[tokio::test]
async fn the_report_counts_what_the_breakers_would_have_done() {
    let report: Value = serde_json::from_str(&replay(CALLS, &["--json"]).await.stdout).unwrap();
    let tips = json!({
        "name": "tips", "core": false, "calls": 7, "failures": 3, "timeouts": 1, "openings": 1,
        "time_open_ms": 5000, "refused": 2, "failures_spared": 1, "good_calls_refused": 1,
    });
    assert_eq!(report["routes"][1], tips);
    let pay = &report["routes"][0];
    assert_eq!((&pay["openings"], &pay["refused"]), (&json!(1), &json!(0)));
    assert_says(
        &replay(CALLS, &[]).await.stdout,
        &[
            "good calls refused",
            "1.100s  tips: breaker 1 opened for 5s: 2 of 2 calls failed (error_count)",
            "6.105s  tips: breaker 1 closed",
        ],
    );
}

#[tokio::test]
async fn decisions_follow_the_file_whatever_its_order() {
    let mut lines: Vec<_> = CALLS.lines().collect();
    lines[1..].reverse();
    let reversed: String = DECISIONS.chars().rev().collect();
    assert_eq!(decisions(lines.join("\n")).await.0, reversed);
}

#[tokio::test]
async fn a_spreadsheet_s_file_gives_the_same_decisions() {
    let each_line = |change: fn(&str) -> String| CALLS.lines().map(change).collect::<String>();
    let utf16 = format!("\u{feff}{}", CALLS.replace(',', "\t"));
    let files = [
        CALLS.into(),
        CALLS.split_once('\n').unwrap().1.into(),
        format!("\u{feff}{}", CALLS.replace('\n', "\r\n")),
        CALLS.replace('\n', "\r"),
        CALLS.replace(',', ";").replace("1500.5", "1.500,5"),
        (CALLS.replace(',', ";").replace("1500.5", "1.500")).replace("1050", "1.050"),
        CALLS
            .replace("1500.5", "\"1,500.50\"")
            .replace("6100", "6.1E+3"),
        format!(
            "sep=,\nCalls\n\n{}\n,,,\n",
            CALLS.replace("start_ms", "Start (ms) ")
        ),
        each_line(|line| format!("\"a\nnote\",\"{}\",\n", line.replace(',', "\",\""))),
        each_line(|line| line.rsplit(',').collect::<Vec<_>>().join(", ") + "\n"),
    ];
    let utf16 = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in files.map(String::into_bytes).into_iter().chain([utf16]) {
        let text = String::from_utf8_lossy(&file).into_owned();
        assert_eq!(
            decisions(file).await,
            (DECISIONS.into(), String::new()),
            "{text}"
        );
    }
}

#[tokio::test]
async fn bad_rows_are_counted_and_the_first_few_named_by_line() {
    let bad = "\n1,tips,n/a,200\n1.79E+12,tips,1,200\n1,tips,1,5,200\n1,tips,1,42\n1,tips\nx\ny\n1,tip\x1b,1,200\n";
    let (decided, errors) = decisions(format!("{CALLS}{bad}").replace('\n', "\r\n")).await;
    assert_eq!(decided, format!("{DECISIONS}a"));
    assert_says(
        &errors,
        &[
            "bad rows left out: 7",
            "line 12: `duration_ms` is `n/a`",
            "line 13: `start_ms` is `1.79E+12`",
            "line 14: 5 cells",
            "line 15: `status` is `42`",
            "line 19: the policy has no route `tip\\u{1b}`",
        ],
    );
    assert!(!errors.contains("line 17"));
}

#[tokio::test]
async fn a_file_that_holds_no_calls_says_why() {
    let combined = r#"::1 - - [01/Jan/2030:00:00:00 +0000] "GET /tips HTTP/1.1" 200 2 "-" "-""#;
    for (file, cause) in [
        ("", "holds no calls"),
        (
            "start_ms,route,status\n1,tips,200",
            "no column `duration_ms`",
        ),
        (
            "start_ms,route,duration_ms,status\n1,other,1,200",
            "no call belongs to a route",
        ),
        (combined, "no $request_time"),
        ("hello", "neither CSV"),
    ] {
        let ran = replay(file, &[]).await;
        assert_eq!(ran.code, 1, "{file}");
        assert_says(&ran.stderr, &[cause]);
    }
}

#[tokio::test]
async fn an_nginx_log_is_matched_through_the_routes_and_ordered_by_start() {
    let line = |second: u32, request: &str, status: u32, time: &str| {
        format!(
            "::1 - - [01/Jan/2030:00:00:0{second} +0000] \"{request} HTTP/1.1\" {status} 2 \"-\" \"curl/8\" {time}\n"
        )
    };
    let log = [
        line(1, "GET /tips/1?x=1", 502, "0.010"),
        line(2, "GET //%74ips", 500, "0.010"),
        // Logged after the opening, but it started before.
        line(3, "GET /tips/2", 200, "1.500"),
        line(4, "GET /tips/3", 200, "0.010"),
        line(5, "GET /pay", 200, "0.010"),
    ];
    let (decided, errors) = decisions(log.concat()).await;
    assert_eq!(decided, "aaara");
    assert_says(&errors, &["line 5: no route matches GET /pay"]);
}

#[tokio::test]
async fn the_gateway_s_own_call_log_replays() {
    let failing = axum::Router::new().fallback(async || http::StatusCode::SERVICE_UNAVAILABLE);
    let policy = POLICY.replace("http://127.0.0.1:1", &serve(failing).await);
    let policy = policy
        .replace("window: 10s", "window: 1h")
        .replace("timeout: 1s", "");
    let gateway = Gateway::start(&format!("{policy}logs: {{ calls: calls.csv }}")).await;
    for _ in 0..2 {
        gateway.get("/tips").await;
    }
    eventually("the log shows an opening", async || {
        let ran = gateway.cli(&["replay", "policy.yaml", "calls.csv"]).await;
        ran.stdout.contains("2 of 2 calls failed") && ran.stderr.is_empty()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_real_nginx_s_log_replays() {
    let setup = Setup::new(&POLICY.replace("window: 10s", "window: 1h"));
    let socket = setup.path("socket");
    let config = format!(
        r#"daemon off; master_process off; pid pid; events {{}}
        http {{
          log_format timed '$remote_addr - $remote_user [$time_local] "$request" $status '
            '$body_bytes_sent "$http_referer" "$http_user_agent" $request_time $upstream_response_time';
          access_log access.log timed;
          client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
          server {{ listen unix:{}; return 503; }}
        }}"#,
        socket.display()
    );
    let setup = setup.file("nginx.conf", config);
    let mut nginx = tokio::process::Command::new("nginx");
    nginx
        .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
        .arg(setup.folder.path());
    let _nginx = nginx
        .current_dir(setup.folder.path())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    eventually("nginx listens", async || {
        UnixStream::connect(&socket).await.is_ok()
    })
    .await;
    for _ in 0..2 {
        let mut client = UnixStream::connect(&socket).await.unwrap();
        let request = b"GET /tips/1 HTTP/1.0\r\nUser-Agent: a \" 99.000\r\n\r\n";
        client.write_all(request).await.unwrap();
        client.read_to_end(&mut Vec::new()).await.unwrap();
    }
    let ran = setup
        .run(&["replay", "--json", "policy.yaml", "access.log"])
        .await;
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let tips = &report["routes"][1];
    assert_eq!(
        [&tips["failures"], &tips["timeouts"], &tips["openings"]],
        [2, 0, 1]
    );
}

#[tokio::test]
async fn the_default_breaker_is_replayed_for_each_endpoint_if_there_are_paths() {
    let policy = "
upstreams: { shop: { servers: ['http://127.0.0.1:1'] } }
routes: { rest: { match: { path: /** }, upstream: shop, class: auxiliary } }
";
    let (mut log, mut table) = (Vec::new(), Vec::new());
    for call in 0..400 {
        let (path, status) = match call % 4 {
            0 => ("/cart".to_owned(), 200),
            _ => (format!("/reports/{call}?key=secret"), 500),
        };
        let start = 1_893_456_000_000_u64 + 20 * call;
        let end = format!("{}.{:03}", start / 1000, start % 1000 + 5);
        let line = json!({ "msec": end, "method": "GET", "path": path, "status": status, "duration_ms": 5 });
        log.push(line.to_string());
        table.push(format!("{start},rest,5,{status}"));
    }
    let setup = Setup::new(policy)
        .file("log", log.join("\n"))
        .file("table", table.join("\n"));
    let report = async |file| {
        let ran = setup.run(&["replay", "policy.yaml", file, "--json"]).await;
        serde_json::from_str::<Value>(&ran.stdout).expect(&ran.stderr)
    };
    let (log, table) = (report("log").await, report("table").await);
    assert_eq!(log["routes"][0]["good_calls_refused"], 0);
    assert!(log["routes"][0]["failures_spared"].as_u64() > Some(250));
    assert_eq!(log["timeline"][0]["endpoint"], "GET /reports/{id}");
    assert!(table["routes"][0]["good_calls_refused"].as_u64() > Some(50));
    assert!(table["timeline"][0]["endpoint"].is_null());
    assert_says(
        &setup.run(&["replay", "policy.yaml", "log"]).await.stdout,
        &["rest: breaker of GET /reports/{id} opened"],
    );
}
