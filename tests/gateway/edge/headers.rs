//! `request_headers`, `response_headers`, `X-Request-Id` and `X-Forwarded-Prefix`.

use serde_json::json;

use super::access_log;
use crate::proxy::kit::{OK, Plan, Script, echo, seen};
use crate::support::{Gateway, header, serve};

fn policy(upstream: &str, top: &str, keys: &str) -> String {
    format!(
        "{top}
upstreams: {{ shop: {{ servers: {upstream} }} }}
routes:
  tips: {{ match: {{ path: /tips/** }}, upstream: shop, class: auxiliary, {keys} }}"
    )
}

async fn switch(gateway: &Gateway, state: &str) {
    assert_eq!(gateway.cli(&["switch", "tips", state]).await.code, 0);
}

#[tokio::test]
async fn a_routes_edits_are_laid_over_the_gateways_in_both_directions() {
    let upstream = Script::new();
    let top = "request_headers: { set: { x-a: top, x-b: top, x-c: top }, remove: [x-d, x-e] }
response_headers: { set: { strict-transport-security: max-age=60 }, remove: server }";
    let keys = "request_headers: { set: { X-B: own, x-e: own }, remove: x-c }, response_headers: { set: { x-two: one } }";
    let gateway = Gateway::start(&policy(&upstream.url, top, keys)).await;
    let sent = "GET /tips HTTP/1.1\r\nHost: a\r\nX-A: 1\r\nX-A: 2\r\nX_A: 3\r\nX-C: 1\r\nx_d: 1\r\nX-D: 1\r\nX_F: 1\r\nConnection: x-b\r\n\r\n";
    let (mut client, mut server) = upstream.call(&gateway, sent).await;
    let answer =
        "HTTP/1.1 200 OK\r\nServer: x\r\nX-Two: a\r\nX-Two: b\r\nContent-Length: 0\r\n\r\n";
    let request = server.answer(answer).await;
    let lines = ["x-a", "x_a", "x-b", "x-c", "x-d", "x_d", "x-e", "x_f"]
        .map(|name| request.lines(name).join(","));
    assert_eq!(lines, ["top", "", "own", "", "", "", "own", "1"]);
    let response = client.message().await;
    let lines =
        ["server", "x-two", "strict-transport-security"].map(|name| response.lines(name).join(","));
    assert_eq!(lines, ["", "one", "max-age=60"]);
    let unrouted = gateway.get("/nowhere").await;
    assert_eq!(header(&unrouted, "strict-transport-security"), "max-age=60");
}

#[tokio::test]
async fn limits_and_browsers_still_see_what_the_client_sent() {
    let keys = "rate_limit: { rate: 1/h, per: { header: x-key } }, request_headers: { remove: [x-key, origin] }";
    let top = "cors: { origins: 'https://a.example' }";
    let gateway = Gateway::start(&policy(&serve(echo()).await, top, keys)).await;
    for (key, status, allowed) in [
        ("a", 200, ""),
        ("b", 200, ""),
        ("a", 429, "https://a.example"),
    ] {
        let request = gateway.request("GET", "/tips").header("x-key", key);
        let response = request
            .header("origin", "https://a.example")
            .send()
            .await
            .unwrap();
        assert_eq!(response.status(), status);
        assert_eq!(header(&response, "access-control-allow-origin"), allowed);
    }
}

#[tokio::test]
async fn the_cache_keeps_callers_apart_and_forgets_answers_to_other_edits() {
    let upstream = serve(echo()).await;
    let with = |tenant: &str| {
        let top = format!("request_headers: {{ set: {{ x-tenant: {tenant} }} }}");
        let keys = "fallback: [cached: {}], strip_prefix: 1, response_headers: { set: { cache-control: max-age=600, x-edge: 1 } }";
        policy(&upstream, &top, keys)
    };
    let gateway = Gateway::start(&with("a")).await;
    let get = async |user| {
        gateway
            .request("GET", "/tips")
            .bearer_auth(user)
            .send()
            .await
            .unwrap()
    };
    let fresh = get("ann").await;
    assert_eq!(header(&fresh, "cache-control"), "max-age=600");
    let fresh = fresh.text().await.unwrap();
    switch(&gateway, "off").await;
    let cached = get("ann").await;
    assert_eq!(
        (header(&cached, "cache-control"), header(&cached, "x-edge")),
        ("no-store", "1")
    );
    assert_eq!(cached.text().await.unwrap(), fresh);
    assert_eq!(get("bob").await.status(), 503);
    gateway.reload(&with("b")).await;
    assert_eq!(get("ann").await.status(), 503);
}

#[tokio::test]
async fn a_deferred_request_keeps_its_id_and_prefix_and_gets_the_edits_in_force() {
    let upstream = Script::new();
    let with = |token: &str| {
        let keys = format!(
            "fallback: [defer: {{}}], strip_prefix: /tips, request_headers: {{ set: {{ x-token: {token} }}, remove: cookie }}"
        );
        policy(&upstream.url, "logs: { access: access.log }", &keys)
    };
    let gateway = Gateway::start(&with("old")).await;
    switch(&gateway, "off").await;
    let request = gateway
        .request("POST", "/tips/7")
        .header("cookie", "a=1")
        .body("good");
    assert_eq!(request.send().await.unwrap().status(), 202);
    gateway.reload(&with("new")).await;
    switch(&gateway, "on").await;
    let delivered = upstream.accept().await.answer(OK).await;
    assert!(delivered.head.starts_with("POST /7 "), "{delivered:?}");
    let lines =
        ["x-token", "cookie", "x-forwarded-prefix"].map(|name| delivered.lines(name).join(","));
    assert_eq!(lines, ["new", "", "/tips"]);
    assert_eq!(
        access_log(&gateway, 1).await[0]["request_id"],
        delivered.header("x-request-id")
    );
}

#[tokio::test]
async fn a_request_without_an_id_gets_one_and_the_log_has_it() {
    let plan = Plan::new(&[&serve(echo()).await]).top("logs: { access: access.log }");
    let gateway = plan.start().await;
    let mut ids = Vec::new();
    for own in [None, None, Some(""), Some("mine \"1\"")] {
        let request = (own.iter()).fold(gateway.request("GET", "/pay"), |it, id| {
            it.header("x-request-id", *id)
        });
        let lines = seen(request).await["headers"]["x-request-id"].take();
        assert_eq!(lines.as_array().unwrap().len(), 1);
        ids.push(lines[0].as_str().unwrap().to_owned());
    }
    assert!(
        ids[..3]
            .iter()
            .all(|id| id.len() == 32 && hex::decode(id).is_ok()),
        "{ids:?}"
    );
    assert!(ids[0] != ids[1] && ids[3] == "mine \"1\"", "{ids:?}");
    let logged = access_log(&gateway, 4).await;
    for (line, id) in logged.iter().zip(ids) {
        assert_eq!(line["request_id"], id);
    }
}

#[tokio::test]
async fn the_stripped_prefix_is_announced_in_one_spelling() {
    let upstream = serve(echo()).await;
    for (top, keys, path, expected) in [
        (
            "",
            "strip_prefix: /tips",
            "//%74ips;v=1/a",
            json!(["/tips"]),
        ),
        (
            "",
            "strip_prefix: 2",
            "/tips/%2Fa,b%5C/c",
            json!(["/tips/%2Fa%2Cb%5C"]),
        ),
        ("", "strip_prefix: 2", "/tips", json!(["/tips"])),
        ("", "", "/tips/a", json!(null)),
        (
            "trusted_proxies: 127.0.0.1",
            "strip_prefix: 1",
            "/tips/a",
            json!(["/outer/tips"]),
        ),
        (
            "",
            "strip_prefix: 1, request_headers: { remove: x-forwarded-prefix }",
            "/tips/a",
            json!(null),
        ),
    ] {
        let gateway = Gateway::start(&policy(&upstream, top, keys)).await;
        let request = gateway
            .request("GET", path)
            .header("x-forwarded-prefix", "/outer/");
        assert_eq!(
            seen(request).await["headers"]["x-forwarded-prefix"],
            expected,
            "{keys} {path}"
        );
    }
}

#[tokio::test]
async fn each_added_header_is_sent_once_whatever_else_reads_the_head() {
    let url = serve(echo()).await;
    for protocol in ["protocol: http1", "protocol: http2"] {
        for (top, keys) in [
            ("", "timeout: 5s"),
            ("trusted_proxies: 127.0.0.1", "timeout: 5s"),
            ("caller: { header: x-forwarded-for }", "timeout: 5s"),
            ("propagate_priority: true", "timeout: 5s"),
            ("", "request_headers: { set: { x-a: b } }"),
        ] {
            let plan = Plan::new(&[&url]).upstream(protocol).routes(keys);
            let gateway = plan.top(top).start().await;
            let seen = seen(gateway.request("GET", "/pay").header("host", "shop")).await;
            let sent = |name: &str| seen["headers"][name].as_array().unwrap().clone();
            let forwarded = ["proto", "host", "for"].map(|it| sent(&format!("x-forwarded-{it}")));
            let case = format!("{protocol}, {top}, {keys}");
            assert_eq!(forwarded, [["http"], ["shop"], ["127.0.0.1"]], "{case}");
            assert_eq!(sent("x-request-id").len(), 1, "{case}");
        }
    }
}

#[tokio::test]
async fn routes_limits_and_edits_see_the_added_headers() {
    let upstream = serve(echo()).await;
    let matching = policy(&upstream, "", "")
        .replace("/tips/**", "/tips/**, headers: { x-forwarded-proto: http }");
    let gateway = Gateway::start(&matching).await;
    assert_eq!(gateway.get("/tips").await.status(), 200);

    let keys = "rate_limit: { rate: 1/h, per: { header: x-forwarded-host } }";
    gateway.reload(&policy(&upstream, "", keys)).await;
    for (host, status) in [("a", 200), ("b", 200), ("a", 429)] {
        let request = gateway.request("GET", "/tips").header("host", host);
        assert_eq!(request.send().await.unwrap().status(), status, "{host}");
    }

    let keys = "request_headers: { set: { x-forwarded-proto: https }, remove: x-request-id }";
    gateway.reload(&policy(&upstream, "", keys)).await;
    let headers = seen(gateway.request("GET", "/tips")).await["headers"].take();
    assert_eq!(headers["x-forwarded-proto"], json!(["https"]));
    assert_eq!(headers["x-request-id"], json!(null));
}
