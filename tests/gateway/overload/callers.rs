//! Who is refused: heavy callers first, and never a payment's own calls.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::HeaderMap;
use tokio::sync::Semaphore;

use super::{Clients, overload};
use crate::support::{Gateway, Setup, client, eventually, header, serve};

const KEY: &str = "CORELANE_PRIORITY_KEY";

/// A service with four threads.
async fn stock() -> String {
    let threads = Arc::new(Semaphore::new(4));
    let work = async move || {
        let _thread = threads.acquire().await;
        tokio::time::sleep(Duration::from_millis(40)).await;
    };
    serve(Router::new().fallback(work)).await
}

/// A service that answers with the baggage that it got.
async fn echo() -> String {
    let echo = async |headers: HeaderMap| {
        headers
            .get("baggage")
            .map(|it| it.as_bytes().to_vec())
            .unwrap_or_default()
    };
    serve(Router::new().fallback(echo)).await
}

fn policy(top: &str, shop: &str, stock: &str) -> String {
    format!(
        "{top}
upstreams:
  shop: {{ servers: '{shop}' }}
  stock: {{ servers: '{stock}' }}
routes:
  pay: {{ match: {{ path: /pay }}, upstream: shop, class: core }}
  stock: {{ match: {{ path: /stock }}, upstream: stock, class: auxiliary, priority: low, breakers: [] }}
  pages: {{ match: {{ path: /pages }}, upstream: stock, class: auxiliary, priority: high, breakers: [] }}
"
    )
}

/// Floods `path` after a calm start, until requests are being shed.
async fn flood(gateway: &Gateway, path: &str) -> Clients {
    Clients::start(gateway, path, 2).are_all_served(100).await;
    let flood = Clients::start(gateway, path, 250);
    eventually("the flood is shed", async || flood.shed() > 500).await;
    flood
}

async fn ask(gateway: &Gateway, path: &str, headers: &[(&str, &str)]) -> reqwest::Response {
    let request = headers
        .iter()
        .fold(gateway.request("GET", path), |it, (name, value)| {
            it.header(*name, *value)
        });
    request.send().await.unwrap()
}

#[tokio::test]
async fn a_payments_own_call_goes_ahead_of_a_flood_and_a_forged_entry_does_not() {
    let way_back = Arc::new(OnceLock::<String>::new());
    let (url, http) = (way_back.clone(), client().build().unwrap());
    let pay = async move |headers: HeaderMap| {
        let call = http
            .get(url.get().unwrap())
            .header("baggage", &headers["baggage"]);
        call.send().await.unwrap().status()
    };
    let shop = serve(Router::new().route("/pay", get(pay))).await;
    let gateway = Gateway::start(&policy("propagate_priority: true", &shop, &stock().await)).await;
    way_back.set(format!("{}/stock", gateway.url)).unwrap();
    let _flood = flood(&gateway, "/pages").await;
    for _ in 0..20 {
        assert_eq!(gateway.get("/pay").await.status(), 200);
    }
    let forged = format!("corelane-priority=3.99999999999999.{}", "A".repeat(43));
    let mut refused = 0;
    for _ in 0..6 {
        let answer = ask(&gateway, "/stock", &[("baggage", &forged)]).await;
        refused += usize::from(header(&answer, "corelane-reason") == "overload");
    }
    assert!(refused >= 3, "{refused}");
}

#[tokio::test]
async fn an_entry_holds_only_for_insiders_of_gateways_that_share_the_key() {
    let echo = echo().await;
    let policy = policy(
        "propagate_priority: true\ntrusted_proxies: 127.0.0.1",
        &echo,
        &echo,
    );
    let start = async |key| Setup::new(&policy).env(KEY, key).start().await;
    let (edge, inner) = (
        start("sixteen letters!").await,
        start("sixteen letters!\n").await,
    );
    let stranger = start("").await;
    let baggage = async |gateway, path, headers: &[_]| {
        ask(gateway, path, headers).await.text().await.unwrap()
    };
    let paid = baggage(&edge, "/pay", &[("baggage", "cart=7;p")]).await;
    assert!(
        paid.starts_with("corelane-priority=3.") && paid.ends_with(",cart=7;p"),
        "{paid}"
    );
    let carried = [("baggage", &*paid), ("x-forwarded-for", "203.0.113.9")];
    assert_eq!(baggage(&inner, "/stock", &carried[..1]).await, paid);
    let behind_unlisted = Setup::new(&policy.replace("127.0.0.1\n", "10.0.0.1\n"))
        .env(KEY, "sixteen letters!")
        .start()
        .await;
    for (gateway, headers) in [
        (&behind_unlisted, &carried[..]),
        (&inner, &carried[..]),
        (&stranger, &carried[..1]),
    ] {
        let own = baggage(gateway, "/stock", headers).await;
        assert!(
            own.starts_with("corelane-priority=0.") && own.split(',').count() == 2,
            "{own}"
        );
    }
    let ran = Setup::new(&policy)
        .env(KEY, "short")
        .run(&["run", "policy.yaml"])
        .await;
    assert!(ran.code == 1 && ran.stderr.contains(KEY), "{ran:?}");
}

#[tokio::test]
async fn the_heavy_key_is_held_back_and_status_does_not_print_it() {
    let stock = stock().await;
    let gateway = Gateway::start(&policy("caller: { query: key }", &stock, &stock)).await;
    let _flood = flood(&gateway, "/pages?key=s3cret").await;
    let mut served = 0;
    for shopper in 0..20 {
        served += usize::from(gateway.get(&format!("/pages?key={shopper}")).await.status() == 200);
    }
    // The flood gets one in ten. A busy machine can swamp the worker, which knows no callers.
    assert!(served >= 15, "{served}");
    let is_named = async || {
        gateway
            .cli(&["status"])
            .await
            .stdout
            .contains("`stock`: one key at 127.0.0.1")
    };
    eventually("status names the caller", is_named).await;
    assert!(!overload(&gateway).await.to_string().contains("s3cret"));
}

#[tokio::test]
async fn an_unlisted_load_balancer_is_named_until_it_is_listed() {
    let echo = echo().await;
    let gateway = Gateway::start(&policy("", &echo, &echo)).await;
    for _ in 0..30 {
        ask(&gateway, "/pay", &[("x-forwarded-for", "203.0.113.9")]).await;
    }
    let warning = "from 127.0.0.1, which is not in `trusted_proxies`";
    let warns = async || gateway.cli(&["status"]).await.stdout.contains(warning);
    eventually("status warns", &warns).await;
    gateway
        .reload(&policy("trusted_proxies: 127.0.0.1", &echo, &echo))
        .await;
    assert!(!warns().await);
}

#[tokio::test]
async fn a_grpc_refusal_says_when_to_try_again() {
    let echo = echo().await;
    let gateway = Gateway::start(&policy("", &echo, &echo)).await;
    assert_eq!(gateway.cli(&["switch", "stock", "off"]).await.code, 0);
    let call = gateway
        .request("POST", "/stock")
        .header("content-type", "application/grpc");
    assert_eq!(
        header(&call.send().await.unwrap(), "grpc-retry-pushback-ms"),
        "30000"
    );
}
