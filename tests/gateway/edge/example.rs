//! `policies/edge.yaml` does what its comments say.

use axum::Router;

use super::Pair;
use crate::support::{Setup, client, header, serve};

#[tokio::test]
async fn the_example_serves_two_domains_with_a_canary() {
    let mut policy = include_str!("../../../policies/edge.yaml").to_owned();
    for (port, name) in [(3000, "shop"), (3001, "canary"), (3002, "blog")] {
        let url = serve(Router::new().fallback(async move || name)).await;
        policy = policy.replace(&format!("\"http://127.0.0.1:{port}\""), &url);
    }
    let setup = Setup::new(&policy).env("CORELANE__REDIRECT_HTTP", "127.0.0.1:0");
    let setup = setup.env("CORELANE__MODE", "shadow");
    std::fs::create_dir(setup.path("certs")).unwrap();
    let shop = Pair::new(&["shop.example", "www.shop.example"], 90);
    let blog = Pair::new(&["blog.example"], 90);
    let gateway = blog
        .save(shop.save(setup, "certs/shop"), "certs/blog")
        .start()
        .await;
    for (host, path, sent, status, body) in [
        ("shop.example", "/", ("x-canary", "0"), 200, "shop"),
        ("shop.example", "/", ("x-canary", "1"), 200, "canary"),
        (
            "shop.example",
            "/",
            ("cookie", "a=1; canary=1"),
            200,
            "canary",
        ),
        (
            "shop.example",
            "/checkout",
            ("cookie", "canary=1"),
            200,
            "shop",
        ),
        ("shop.example", "/actuator/env", ("x-canary", "1"), 404, ""),
        ("blog.example", "/", ("x-canary", "1"), 200, "blog"),
        ("www.shop.example", "/", ("x-canary", "1"), 301, ""),
    ] {
        let pair = if host == "blog.example" { &blog } else { &shop };
        let root = reqwest::Certificate::from_pem(pair.cert.as_bytes()).unwrap();
        let client = client()
            .tls_certs_only([root])
            .resolve(host, gateway.address);
        let url = format!("https://{host}:{}{path}", gateway.address.port());
        let response = client
            .build()
            .unwrap()
            .get(url)
            .header(sent.0, sent.1)
            .send()
            .await
            .unwrap();
        assert_eq!(response.status(), status, "{host}{path}");
        assert_eq!(
            header(&response, "strict-transport-security"),
            "max-age=31536000"
        );
        assert_eq!(response.text().await.unwrap(), body, "{host}{path}");
    }
}
