use super::*;
use crate::support::ClosedPort;

const SHOP: &str = "https://shop.example";

async fn start(url: &str, origins: &str) -> Gateway {
    Gateway::start(&format!(
        "cors: {{ origins: [{origins}] }}
upstreams: {{ shop: {{ servers: [{url}] }} }}
routes:
  any: {{ match: {{ path: /any }}, upstream: shop, class: auxiliary, fallback: [static: {{ status: 500 }}] }}
  put: {{ match: {{ path: /put, methods: [PUT] }}, upstream: shop, class: auxiliary }}"
    ))
    .await
}

async fn preflight(gateway: &Gateway, path: &str, origin: &str) -> reqwest::Response {
    let request = gateway.request("OPTIONS", path).header("origin", origin);
    let asking = request.header("access-control-request-method", "PUT");
    asking
        .header("access-control-request-headers", "authorization")
        .send()
        .await
        .unwrap()
}

fn grants(response: &reqwest::Response) -> [&str; 2] {
    ["origin", "credentials"].map(|what| header(response, &format!("access-control-allow-{what}")))
}

#[tokio::test]
async fn only_an_allowed_origin_can_read_fallbacks_and_refusals() {
    let closed = ClosedPort::new();
    let gateway = start(&closed.url(), "HTTPS://Shop.Example:443/").await;
    for path in ["/any", "/put", "/nowhere"] {
        let from = async |origin| {
            gateway
                .request("PUT", path)
                .header("origin", origin)
                .send()
                .await
                .unwrap()
        };
        let allowed = from(SHOP).await;
        assert_eq!(
            (grants(&allowed), header(&allowed, "vary")),
            ([SHOP, "true"], "Origin")
        );
        assert!(header(&allowed, "access-control-expose-headers").contains("Corelane-Fallback"));
        assert_eq!(
            grants(&from("https://shop.example.evil.test").await),
            ["", ""]
        );
    }
}

#[tokio::test]
async fn a_wildcard_never_grants_credentials() {
    let closed = ClosedPort::new();
    let gateway = start(&closed.url(), "'*'").await;
    assert_eq!(grants(&preflight(&gateway, "/any", SHOP).await), ["*", ""]);
}

#[tokio::test]
async fn a_preflight_passes_while_the_upstream_is_down() {
    let closed = ClosedPort::new();
    let gateway = start(&closed.url(), SHOP).await;
    for path in ["/any", "/put"] {
        let response = preflight(&gateway, path, SHOP).await;
        assert_eq!(
            (response.status().as_u16(), grants(&response)),
            (204, [SHOP, "true"])
        );
        let granted = ["methods", "headers"]
            .map(|what| header(&response, &format!("access-control-allow-{what}")));
        assert_eq!(granted, ["PUT", "authorization"]);
        assert_ne!(
            preflight(&gateway, path, "https://other.example")
                .await
                .status(),
            204
        );
    }
    assert_eq!(preflight(&gateway, "/nowhere", SHOP).await.status(), 404);
}

#[tokio::test]
async fn a_working_upstream_decides_for_itself() {
    let shop = Service::start("shop").await;
    let response = preflight(&start(shop.url(), SHOP).await, "/any", SHOP).await;
    assert_eq!(
        (verdict(&response).as_str(), grants(&response)),
        ("200", ["", ""])
    );
}
