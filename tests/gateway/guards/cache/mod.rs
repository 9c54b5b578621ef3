mod privacy;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

const HIT: &str = "200 upstream-error cached";
const MISS: &str = "500";

type Headers<'a> = &'a [(&'a str, &'a str)];

fn policy(url: &str, cached: &str) -> String {
    format!(
        "upstreams: {{ shop: {{ servers: [{url}] }} }}
trusted_proxies: [127.0.0.1]
limits: {{ cache_entry: 1KiB }}
routes:
  side: {{ match: {{ path: /** }}, upstream: shop, class: auxiliary, breakers: [], fallback: [cached: {cached}] }}"
    )
}

async fn start(cached: &str) -> (Service, Gateway) {
    let shop = Service::start("shop").await;
    let gateway = Gateway::start(&policy(shop.url(), cached)).await;
    (shop, gateway)
}

fn request(gateway: &Gateway, path: &str, headers: Headers) -> reqwest::RequestBuilder {
    (headers.iter()).fold(gateway.request("GET", path), |request, (name, value)| {
        request.header(*name, *value)
    })
}

/// The verdict on `second` during an outage, after `first` was served.
async fn replayed(
    shop: &Service,
    gateway: &Gateway,
    first: (&str, Headers<'_>),
    second: (&str, Headers<'_>),
) -> String {
    shop.answer_with(200);
    assert_eq!(send(request(gateway, first.0, first.1)).await.0, "200");
    shop.answer_with(500);
    send(request(gateway, second.0, second.1)).await.0
}

#[tokio::test]
async fn the_last_answer_is_replayed_with_its_age_and_without_its_cookie() {
    let (shop, gateway) = start("{}").await;
    let headers = [
        ("cookie", "lang=en; sid=1"),
        ("reply-set-cookie", "sid=1; Max-Age=60"),
        ("reply-age", "100"),
        ("reply-etag", "\"1\""),
        ("reply-x-kept", "yes"),
    ];
    send(request(&gateway, "/a?b", &headers)).await;
    shop.answer_with(500);
    let response = request(&gateway, "/a?b", &headers)
        .header("x-request-id", "7")
        .send()
        .await
        .unwrap();
    assert_eq!(verdict(&response), HIT);
    let kept =
        ["set-cookie", "etag", "cache-control", "x-kept"].map(|name| header(&response, name));
    assert_eq!(kept, ["", "", "no-store", "yes"]);
    assert!((100..200).contains(&header(&response, "age").parse::<u32>().unwrap()));
    assert_eq!(
        response.text().await.unwrap(),
        "shop GET /a?b lang=en; sid=1"
    );
}

#[tokio::test]
async fn a_shared_answer_ignores_the_caller_but_honours_vary() {
    let (shop, gateway) = start("{ shared: true }").await;
    let (ann, bob) = ([("cookie", "ann")], [("cookie", "bob")]);
    assert_eq!(
        replayed(&shop, &gateway, ("/a", &ann), ("/a", &bob)).await,
        HIT
    );
    assert_eq!(
        replayed(&shop, &gateway, ("/a", &ann), ("/a", &[("host", "other")])).await,
        MISS
    );
    let asks = |language| {
        [
            ("reply-vary", "Accept-Language"),
            ("accept-language", language),
        ]
    };
    assert_eq!(
        replayed(&shop, &gateway, ("/b", &asks("en")), ("/b", &asks("zh"))).await,
        MISS
    );
    assert_eq!(
        replayed(&shop, &gateway, ("/b", &asks("zh")), ("/b", &asks("en"))).await,
        HIT
    );
    assert_eq!(
        send(request(&gateway, "/b", &asks("en"))).await.1,
        "shop GET /b en"
    );
    let zipped = [
        ("accept-encoding", "gzip"),
        ("reply-content-encoding", "gzip"),
    ];
    assert_eq!(
        replayed(&shop, &gateway, ("/c", &zipped), ("/c", &[])).await,
        MISS
    );
}

#[tokio::test]
async fn what_must_not_be_stored_is_not_and_status_says_why() {
    let (shop, gateway) = start("{ shared: true }").await;
    let long = "x".repeat(2000);
    for (name, value, why) in [
        ("reply-cache-control", "max-age=0, Private", "private"),
        (
            "reply-cache-control",
            "no-store",
            "upstream sends Cache-Control: no-store",
        ),
        ("cache-control", "no-store", "client sends"),
        ("reply-vary", "*", "Vary: *"),
        ("reply-content-type", "text/event-stream", "event stream"),
        ("x-user-id", &long, "cache_entry"),
    ] {
        assert_eq!(
            replayed(&shop, &gateway, ("/", &[(name, value)]), ("/", &[])).await,
            MISS,
            "{value}"
        );
        let cache = &gateway.route_status("side").await["cache"];
        assert!(
            cache["skipped_because"].as_str().unwrap().contains(why),
            "{cache}"
        );
    }
}

#[tokio::test]
async fn an_answer_older_than_max_age_is_not_given() {
    let (shop, gateway) = start("{ max_age: 200ms }").await;
    replayed(&shop, &gateway, ("/", &[]), ("/", &[])).await;
    assert_eq!(gateway.route_status("side").await["cache"]["stored"], 1);
    eventually("the answer has expired", async || {
        get(&gateway, "/").await == MISS
    })
    .await;
}

#[tokio::test]
async fn answers_outlive_a_reload_unless_it_changes_who_may_see_them() {
    let (shop, gateway) = start("{}").await;
    assert_eq!(replayed(&shop, &gateway, ("/", &[]), ("/", &[])).await, HIT);
    gateway.reload(&policy(shop.url(), "{ max_age: 1h }")).await;
    assert_eq!(get(&gateway, "/").await, HIT);
    gateway
        .reload(&policy(shop.url(), "{ shared: true }"))
        .await;
    assert_eq!(get(&gateway, "/").await, MISS);
}

#[tokio::test]
async fn a_body_that_breaks_halfway_is_never_stored() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let gateway = Gateway::start(&policy(
        &format!("http://{}", listener.local_addr().unwrap()),
        "{}",
    ))
    .await;
    for answer in [
        "content-length: 10\r\n\r\nhalf",
        "transfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n",
    ] {
        let server = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
            stream
                .write_all(format!("HTTP/1.1 200 OK\r\n{answer}").as_bytes())
                .await
                .unwrap();
        };
        let client = async { gateway.request("GET", "/").send().await?.text().await };
        assert!(tokio::join!(server, client).1.is_err());
    }
    drop(listener);
    assert_eq!(get(&gateway, "/").await, "502 unreachable");
}
