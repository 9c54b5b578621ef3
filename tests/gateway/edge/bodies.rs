//! `max_body`.

use crate::proxy::kit::{Http2, OK, Plan, Raw, Script, ask, counted, echo, request, soon, whole};
use crate::support::{Gateway, serve};

const CHUNKED_POST: &str = "POST /pay HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";

#[tokio::test]
async fn a_body_known_to_be_too_large_is_refused_before_anything_is_sent() {
    let upstream = Script::new();
    let gateway = upstream.plan().routes("max_body: 4").start().await;
    let post = |more: &str| format!("POST /pay HTTP/1.1\r\nHost: a\r\n{more}");
    for rest in [
        "Content-Length: 5\r\n\r\n12345",
        "Content-Length: 99999999999\r\nExpect: 100-continue\r\n\r\n",
    ] {
        assert_eq!(
            ask(&gateway, post(rest)).await.verdict(),
            (413, "bad-request")
        );
    }
    assert!(upstream.was_left_alone());
    let (mut client, mut server) = upstream
        .call(&gateway, post("Content-Length: 4\r\n\r\n1234"))
        .await;
    assert_eq!(server.answer(OK).await.body, "1234");
    assert_eq!(client.message().await.status(), 200);
}

#[tokio::test]
async fn an_upload_of_unknown_length_is_cut_and_does_not_count_against_the_upstream() {
    let upstream = Script::new();
    let gateway = upstream.plan().routes("max_body: 8").start().await;
    let (mut client, mut server) = upstream
        .call(&gateway, format!("{CHUNKED_POST}8\r\n12345678\r\n"))
        .await;
    server.until("12345678\r\n").await;
    client.send("1\r\nX\r\n0\r\n\r\n").await;
    assert_eq!(client.message().await.verdict(), (413, "bad-request"));
    assert_eq!(
        server.rest().await,
        "",
        "neither the excess nor an end of the body"
    );
    assert_eq!(counted(&gateway, "pay").await, [0, 0, 0]);
}

#[tokio::test]
async fn over_http2_a_stream_may_reach_the_limit_but_not_pass_it() {
    let plan = Plan::new(&[&serve(echo()).await]).upstream("protocol: http2");
    let gateway = plan.routes("max_body: 8").start().await;
    let client = Http2::open(gateway.address).await;
    for (body, status) in [("123456789", 413), ("12345678", 200)] {
        let (response, mut upload) = client.start(request("POST", "/pay"), false).await;
        upload.send_data(body.into(), true).unwrap();
        assert_eq!(
            whole(soon(response).await.unwrap())
                .await
                .unwrap()
                .head
                .status,
            status
        );
    }
}

#[tokio::test]
async fn no_fallback_accepts_what_is_too_large() {
    let gateway = Gateway::start(&format!(
        "upstreams: {{ shop: {{ servers: {} }} }}
routes:
  late: {{ match: {{ path: /pay }}, upstream: shop, class: auxiliary, max_body: 4, fallback: [defer: {{}}, static: {{}}] }}",
        Script::new().url
    ))
    .await;
    assert_eq!(gateway.cli(&["switch", "late", "off"]).await.code, 0);
    for (body, status) in [("5\r\n12345", 413), ("4\r\n1234", 202)] {
        let mut client = Raw::open(
            gateway.address,
            format!("{CHUNKED_POST}{body}\r\n0\r\n\r\n"),
        )
        .await;
        assert_eq!(client.message().await.status(), status);
    }
}
