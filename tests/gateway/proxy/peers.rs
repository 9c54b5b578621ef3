//! Other people's clients, through the gateway, to other people's server.

use tokio::net::TcpStream;
use tokio::process::Command;

use super::kit::Plan;
use super::tls::Authority;
use crate::support::{Gateway, Ran, eventually, free_address};

/// nginx closes each connection after 50 requests, which must lose none.
const NGINX: &str = "daemon off; master_process off; pid nginx.pid; events {}
http {
  access_log off; keepalive_requests 50; client_max_body_size 0;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  server { listen LISTEN; root .; dav_methods PUT; create_full_put_path on; location = /pay { return 200 paid; } }
}";

async fn run(gateway: &Gateway, line: &str) -> String {
    let line = line.replace("URL", &gateway.url);
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command
        .args(words)
        .current_dir(&gateway.setup.folder)
        .kill_on_drop(true);
    let ran = Ran::from(command).await;
    assert_eq!(ran.code, 0, "{line}: {ran:?}");
    ran.stdout
}

#[tokio::test]
#[ignore = "needs nginx, curl and h2load"]
async fn curl_and_h2load_reach_nginx() {
    let text: String = (0..400_000)
        .flat_map(|number: u32| [number.to_string(), "\n".into()])
        .collect();
    for (listen, protocol, top, http2) in [
        ("", "http1", "", "--http2-prior-knowledge"),
        (
            " http2",
            "http2",
            "tls: { cert: cert.pem, key: key.pem }",
            "--http2",
        ),
    ] {
        let address = free_address();
        let plan =
            Plan::new(&[&format!("http://{address}")]).upstream(&format!("protocol: {protocol}"));
        let setup = Authority::new()
            .equip(plan.top(top).setup())
            .file("large", &text)
            .file("small", "1.00");
        let setup = setup.file(
            "nginx.conf",
            NGINX.replace("LISTEN", &format!("{address}{listen}")),
        );
        let mut nginx = Command::new("nginx");
        nginx
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(setup.folder.path());
        let _nginx = nginx.kill_on_drop(true).spawn().unwrap();
        eventually("nginx listens", async || {
            TcpStream::connect(address).await.is_ok()
        })
        .await;
        let gateway = setup.start().await;

        for version in ["--http1.1", http2] {
            let curl = format!("curl -sSf --noproxy * --cacert ca.pem {version}");
            run(&gateway, &format!("{curl} -T large URL/pay/{version}")).await;
            assert!(run(&gateway, &format!("{curl} URL/pay/{version}")).await == text);
        }
        for options in ["--h1", "--h1 -d small", "-m 10", "-m 10 -d small"] {
            let report = run(&gateway, &format!("h2load -n 1000 -c 4 {options} URL/pay")).await;
            assert!(
                report.contains("status codes: 1000 2xx"),
                "{protocol} {options}: {report}"
            );
        }
    }
}
