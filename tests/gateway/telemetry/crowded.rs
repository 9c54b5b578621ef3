//! The console with 300 routes.

use std::fmt::Write;

use serde_json::json;

use super::browser::{Browser, ENTER};
use super::console::{request_until, sign_in};
use super::{Shop, fetch, turn};
use crate::support::{ClosedPort, Gateway, TOKEN, eventually};

/// Beside the shop's three: 296 idle routes, and the last in the alphabet on an upstream that is down.
async fn crowded(down: &ClosedPort) -> Gateway {
    let mut routes = String::new();
    for index in 0..296 {
        let rest = format!("upstream: shop, class: auxiliary, switch: feature-{index}");
        writeln!(
            routes,
            "  r{index}: {{ match: {{ path: /r{index} }}, {rest} }}"
        )
        .unwrap();
    }
    routes += "  zine: { match: { path: /zine }, upstream: press, class: auxiliary, priority: low, fallback: [defer: {}] }";
    let upstreams = format!("upstreams:\n  press: {{ servers: ['{}'] }}", down.url());
    Gateway::start(
        &Shop::start()
            .await
            .policy(&routes)
            .replace("upstreams:", &upstreams),
    )
    .await
}

async fn count(browser: &Browser, selector: &str) -> serde_json::Value {
    browser
        .evaluate(&format!("document.querySelectorAll('{selector}').length"))
        .await
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn trouble_and_core_come_first_and_a_route_opens_into_its_cause() {
    let down = ClosedPort::new();
    let gateway = crowded(&down).await;
    let browser = sign_in(&gateway, TOKEN, 1400).await;
    eventually("its breaker opens", async || {
        gateway.request("POST", "/zine").send().await.unwrap();
        gateway.route_status("zine").await["breakers"][0]["state"] != "closed"
    })
    .await;
    request_until(&gateway, "/zine", &browser, "routes", "In trouble (1)").await;
    let first =
        "[...document.querySelectorAll('button.name')].slice(0, 2).map(it => it.textContent)";
    assert_eq!(browser.evaluate(first).await, json!(["zine", "pay"]));

    browser.click("[data-key='route zine']").await;
    for text in [
        "press",
        "cannot be reached",
        "Opened at",
        "POST /zine",
        " old",
        "capacity not yet seen",
    ] {
        browser.sees("tr.detail", text).await;
    }
    browser.sees("tr.detail button", "Turn off").await;
    browser.click("[data-key=Idle]").await;
    assert_eq!(count(&browser, "button.name").await, 300);

    for (search, route, switch) in [
        ("feature-217", "r217", "feature-217"),
        ("PRESS", "zine", "zine"),
    ] {
        browser
            .evaluate("document.getElementById('filter').select()")
            .await;
        browser.press(search.chars()).await;
        browser.sees("#routes", route).await;
        browser.sees("#switches", switch).await;
        assert_eq!(count(&browser, "button.name, #switches li").await, 2);
    }
    assert_eq!(browser.errors().await, json!([]));
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn neither_the_buttons_nor_the_focus_move_and_old_events_can_be_found() {
    let down = ClosedPort::new();
    let gateway = crowded(&down).await;
    for width in [360, 1400] {
        let browser = sign_in(&gateway, TOKEN, width).await;
        let top = "document.getElementById('switches').getBoundingClientRect().top + scrollY";
        let before = browser.evaluate(top).await;
        turn(&gateway, "feature-5", "off").await;
        fetch(&gateway, "/zine").await;
        request_until(
            &gateway,
            "/pay/fail",
            &browser,
            "verdict",
            "Core is failing",
        )
        .await;
        browser.click("[data-key=notices]").await;
        browser.sees("#notices", "Switched off: feature-5").await;
        assert_eq!(browser.evaluate(top).await, before);
    }

    let browser = sign_in(&gateway, TOKEN, 1400).await;
    browser.click("button[data-name=feature-5]").await;
    browser.sees("#confirm:enabled", "").await;
    browser.tab_to("#confirm").await;
    browser.press([ENTER]).await;
    browser
        .sees("button[data-name=feature-5]:focus", "Turn off")
        .await;

    for index in 100..160 {
        turn(&gateway, &format!("feature-{index}"), "off").await;
    }
    browser.sees("#events", "feature-159").await;
    browser.click("[data-older]").await;
    browser.sees("#events", " started").await;
    browser.click("#event-text").await;
    browser.press("Feature-5".chars()).await;
    eventually("three are left", async || {
        count(&browser, "#events li").await == 3
    })
    .await;
}
