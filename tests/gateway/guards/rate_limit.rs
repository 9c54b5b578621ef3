use super::*;

async fn start(per: &str, extra: &str) -> Gateway {
    let routes = format!(
        "{extra}
routes:
  side:
    match: {{ path: /** }}
    upstream: shop
    class: auxiliary
    rate_limit: {{ rate: 1/h, burst: 2, per: {per} }}
    fallback: [static: {{ body: spare }}]"
    );
    Gateway::start(&Service::start("shop").await.policy(&routes)).await
}

/// How many of four such requests get through.
async fn admitted(gateway: &Gateway, path: &str, name: &str, value: &str) -> usize {
    let mut admitted = 0;
    for _ in 0..4 {
        let (verdict, _) = send(gateway.request("GET", path).header(name, value)).await;
        assert!(
            ["200", "429 rate-limited"].contains(&verdict.as_str()),
            "{verdict}"
        );
        admitted += usize::from(verdict == "200");
    }
    admitted
}

#[tokio::test]
async fn a_limited_caller_gets_429_with_the_wait_and_no_fallback() {
    let gateway = start("route", "").await;
    assert_eq!(admitted(&gateway, "/", "x-any", "1").await, 2);
    let refused = gateway.get("/other").await;
    assert_eq!(verdict(&refused), "429 rate-limited");
    assert!((3500..=3600).contains(&header(&refused, "retry-after").parse::<u32>().unwrap()));
}

#[tokio::test]
async fn each_header_value_has_its_own_limit_and_leaving_it_out_is_no_escape() {
    let gateway = start("{ header: X-Api-Key }", "").await;
    assert_eq!(admitted(&gateway, "/", "x-api-key", "a").await, 2);
    assert_eq!(admitted(&gateway, "/", "x-api-key", "b").await, 2);
    assert_eq!(admitted(&gateway, "/", "x-other", "c").await, 2);
    assert_eq!(admitted(&gateway, "/", "x-other", "d").await, 0);
}

#[tokio::test]
async fn a_query_parameter_is_the_same_in_any_spelling() {
    let gateway = start("{ query: user }", "").await;
    assert_eq!(admitted(&gateway, "/?user=a+b", "x-any", "1").await, 2);
    assert_eq!(
        admitted(&gateway, "/?x=1&%75ser=%61%20b", "x-any", "1").await,
        0
    );
    assert_eq!(admitted(&gateway, "/?user=c", "x-any", "1").await, 2);
}

#[tokio::test]
async fn only_the_named_cookie_tells_callers_apart() {
    let gateway = start("{ cookie: sid }", "").await;
    assert_eq!(admitted(&gateway, "/", "cookie", "sid2=x; sid=a").await, 2);
    assert_eq!(
        admitted(&gateway, "/", "cookie", "sid=a; theme=dark").await,
        0
    );
    assert_eq!(admitted(&gateway, "/", "cookie", "sid2=x; sid=b").await, 2);
}

#[tokio::test]
async fn an_address_is_believed_only_from_a_trusted_proxy() {
    let direct = start("client_ip", "").await;
    assert_eq!(
        admitted(&direct, "/", "x-forwarded-for", "192.0.2.1").await,
        2
    );
    assert_eq!(
        admitted(&direct, "/", "x-forwarded-for", "192.0.2.2").await,
        0
    );

    let behind = start("client_ip", "trusted_proxies: [127.0.0.1]").await;
    for (chain, expected) in [
        ("192.0.2.1", 2),
        ("198.51.100.7, 192.0.2.1", 0),
        ("192.0.2.2", 2),
        ("2001:db8::1", 2),
        ("2001:db8::2", 0),
    ] {
        assert_eq!(
            admitted(&behind, "/", "x-forwarded-for", chain).await,
            expected,
            "{chain}"
        );
    }
}
