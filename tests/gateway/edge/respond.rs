//! Routes that the gateway answers itself.

use super::access_log;
use crate::proxy::kit::{Http2, Raw, Script, request};
use crate::support::{Gateway, header};

fn policy(upstream: &str, health: &str) -> String {
    format!(
        r#"
logs: {{ access: access.log }}
system: {{ rps: 1 }}
cors: {{ origins: ["https://shop.example"] }}
response_headers: {{ set: {{ x-edge: 1 }} }}
upstreams: {{ shop: {{ servers: {upstream} }} }}
routes:
  all: {{ match: {{ path: /** }}, upstream: shop, class: auxiliary }}
  actuator: {{ match: {{ path: /actuator/** }}, respond: {{ status: 404 }} }}
  moved:
    match: {{ path: /old }}
    respond: {{ status: 301, headers: {{ location: "https://shop.example/new" }} }}
    response_headers: {{ remove: x-edge }}
  health: {{ match: {{ path: /healthz }}, respond: {{ body: '{health}' }} }}
"#
    )
}

#[tokio::test]
async fn it_hides_redirects_and_answers_health_checks_with_no_upstream() {
    let upstream = Script::new();
    let gateway = Gateway::start(&policy(&upstream.url, r#"{"up":true}"#)).await;
    for path in [
        "/actuator",
        "/actuator/env",
        "//%61ctuator;v=1/env",
        "/actuator%2Fenv",
        "/%2factuator%5Cenv",
    ] {
        let hidden = gateway.get(path).await;
        assert_eq!(
            (hidden.status().as_u16(), header(&hidden, "x-edge")),
            (404, "1")
        );
        assert_eq!(header(&hidden, "corelane-reason"), "");
    }
    let moved = gateway.get("/old").await;
    assert_eq!(moved.status(), 301);
    assert_eq!(header(&moved, "location"), "https://shop.example/new");
    assert_eq!(header(&moved, "x-edge"), "");
    let health = gateway
        .request("GET", "/healthz")
        .header("origin", "https://shop.example");
    let health = health.send().await.unwrap();
    assert_eq!(header(&health, "content-type"), "application/json");
    assert_eq!(
        header(&health, "access-control-allow-origin"),
        "https://shop.example"
    );
    assert_eq!(health.text().await.unwrap(), r#"{"up":true}"#);
    let head = Http2::open(gateway.address)
        .await
        .ask(request("HEAD", "/healthz"), "")
        .await;
    assert_eq!((head.head.status.as_u16(), head.body.len()), (200, 0));

    assert_eq!(access_log(&gateway, 1).await[0]["route"], "actuator");
    gateway.reload(&policy(&upstream.url, "changed")).await;
    assert_eq!(
        gateway.get("/healthz").await.text().await.unwrap(),
        "changed"
    );
    let metrics = gateway.admin_text("/metrics").await;
    let counted = |line: &str| {
        line.starts_with("corelane_requests_total{")
            && line.contains(r#"route="actuator""#)
            && line.contains(r#"outcome="ok""#)
            && line.ends_with(" 5")
    };
    assert!(metrics.lines().any(counted), "{metrics}");
    assert!(upstream.was_left_alone());
}

#[tokio::test]
async fn it_is_never_shed_and_keeps_the_connection_past_a_body() {
    let gateway = Gateway::start(&policy(&Script::new().url, "ok")).await;
    let mut client = Raw::open(gateway.address, "").await;
    for _ in 0..200 {
        let post = "POST /healthz HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nping";
        let answer = client.ask(post).await;
        assert_eq!((answer.status(), &*answer.body), (200, "ok"));
    }
    let refused = gateway.cli(&["switch", "health", "off"]).await;
    assert!(
        refused.code == 1 && refused.stderr.contains("`respond`"),
        "{refused:?}"
    );
}
