//! The console, in a real browser.

use rustix::process::Signal;
use serde_json::json;

use super::browser::{Browser, ENTER, ESCAPE};
use super::{Shop, fetch};
use crate::support::{Gateway, Setup, TOKEN, eventually, header};

const LEVELS: &str = "levels: [{ name: busy, disable: [ads] }]";

pub(super) async fn sign_in(gateway: &Gateway, token: &str, width: u32) -> Browser {
    let browser = Browser::open(&format!("{}/#token={token}", gateway.admin_url), width).await;
    browser.sees("#link", "Live").await;
    browser
}

/// Keeps requesting `path` until the element with this id holds `text`.
pub(super) async fn request_until(
    gateway: &Gateway,
    path: &str,
    browser: &Browser,
    id: &str,
    text: &str,
) {
    let check = format!("document.getElementById('{id}').innerText.includes('{text}')");
    eventually(text, async || {
        fetch(gateway, path).await;
        browser.evaluate(&check).await == true
    })
    .await;
}

#[tokio::test]
async fn every_file_of_the_console_is_served_without_a_token_under_a_strict_policy() {
    let gateway = Gateway::start(&Shop::start().await.policy("")).await;
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/admin/console/page");
    for file in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let path = match file.file_name().to_str().unwrap() {
            "types.d.ts" | "tiles.d.ts" => continue,
            "index.html" => String::new(),
            name => format!("console/{name}"),
        };
        let request = gateway.client.get(format!("{}/{path}", gateway.admin_url));
        let response = request.send().await.unwrap();
        assert!(
            header(&response, "content-security-policy").starts_with("default-src 'none'"),
            "{path}"
        );
        assert_eq!(
            response.bytes().await.unwrap(),
            std::fs::read(file.path()).unwrap()
        );
    }
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_switch_flipped_in_the_console_changes_the_traffic() {
    let shop = Shop::start().await;
    let gateway = Gateway::start(&shop.policy(LEVELS)).await;
    let browser = sign_in(&gateway, TOKEN, 1400).await;
    assert_eq!(browser.evaluate("location.hash").await, "");
    request_until(&gateway, "/pay", &browser, "verdict", "Core is healthy").await;

    browser.click("button[data-name=tips]").await;
    browser
        .sees(
            "#preview",
            "tips goes off, and clients get its fallback (static)",
        )
        .await;
    assert_eq!(
        gateway.get("/tips").await.text().await.unwrap(),
        "from the shop"
    );
    browser.click("#confirm:enabled").await;
    browser.sees("#notices", "Switched off: tips").await;
    assert_eq!(gateway.get("/tips").await.text().await.unwrap(), "no tips");
    request_until(&gateway, "/tips", &browser, "chart", " shed").await;
    request_until(&gateway, "/tips", &browser, "routes", "% static").await;
    browser.sees("#events", "tips").await;

    browser.click("button[data-name=tips][data-state=on]").await;
    browser.click("#confirm:enabled").await;
    browser.sees("button[data-name=tips]", "Turn off").await;
    assert_eq!(
        gateway.get("/tips").await.text().await.unwrap(),
        "from the shop"
    );

    request_until(
        &gateway,
        "/pay/fail",
        &browser,
        "verdict",
        "Core is failing",
    )
    .await;
    assert_eq!(browser.errors().await, json!([]));
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_keyboard_alone_signs_in_and_sets_a_level() {
    let shop = Shop::start().await;
    let gateway = Gateway::start(&shop.policy(LEVELS)).await;
    let browser = Browser::open(&gateway.admin_url, 1400).await;
    browser.sees("#login", "Admin token").await;
    browser.press("wrong".chars().chain([ENTER])).await;
    browser.sees("#login-error", "does not accept").await;
    browser.press(TOKEN.chars().chain([ENTER])).await;
    browser.sees("#link", "Live").await;

    browser.tab_to("button[data-name=busy]").await;
    browser.press([ENTER]).await;
    browser
        .sees("#preview", "ads goes off, and clients get 503")
        .await;
    browser.press([ESCAPE]).await;
    assert_eq!(fetch(&gateway, "/ads").await, 200);

    // The focus is back on the button, and stays there while the page updates.
    request_until(&gateway, "/pay", &browser, "verdict", "Core is healthy").await;
    browser.press([ENTER]).await;
    browser.sees("#confirm:enabled", "Confirm").await;
    browser.tab_to("#reason").await;
    browser.press("sale".chars().chain([ENTER])).await;
    browser.sees("#notices", "Level busy").await;
    assert_eq!(fetch(&gateway, "/ads").await, 503);
    assert_eq!(gateway.status().await["level"]["order"]["reason"], "sale");
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn names_and_reasons_stay_text_and_fit_a_phone() {
    let shop = Shop::start().await;
    let name = "<img/src=x/onerror=alert(1)>_and_a_long_name_with_no_spaces";
    let route =
        format!("  '{name}': {{ match: {{ path: /odd }}, upstream: shop, class: auxiliary }}");
    let gateway = Gateway::start(&shop.policy(&route)).await;
    let change = json!({ "name": name, "state": "off", "reason": "<b>bold</b>" });
    gateway
        .admin("POST", "/api/v1/switch")
        .json(&change)
        .send()
        .await
        .unwrap();

    let browser = sign_in(&gateway, TOKEN, 360).await;
    browser.sees("#routes", name).await;
    browser.sees("#switches", "<b>bold</b>").await;
    browser.sees("#events", name).await;
    browser.click("button[data-state=on]").await;
    browser.sees("#preview", name).await;
    assert_eq!(
        browser
            .evaluate("document.querySelectorAll('img, b').length")
            .await,
        1
    );
    let overflow = "document.documentElement.scrollWidth - document.documentElement.clientWidth";
    assert_eq!(browser.evaluate(overflow).await, 0);
    assert_eq!(browser.errors().await, json!([]));
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_broken_endpoint_is_named_and_fits_a_phone() {
    let shop = Shop::start().await;
    let gateway = Gateway::start(&shop.policy("")).await;
    let browser = sign_in(&gateway, TOKEN, 360).await;
    let path = "/ads/7/recommendationsforthewholefamily/fail";
    let shape = format!("GET {}", path.replace('7', "{id}"));
    let notice = format!("Breaker open: {shape} of ads");
    request_until(&gateway, path, &browser, "notices", &notice).await;
    browser.click("[data-key='route ads']").await;
    browser.sees("tr.detail", &shape).await;
    browser
        .sees("tr.detail", "calls failed (error_ratio)")
        .await;
    let overflow = "document.documentElement.scrollWidth - document.documentElement.clientWidth";
    assert_eq!(browser.evaluate(overflow).await, 0);
    assert_eq!(browser.errors().await, json!([]));
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn shedding_lights_up_the_tile_of_its_signal() {
    let shop = Shop::start().await;
    let gateway = Gateway::start(&shop.policy("")).await;
    let browser = sign_in(&gateway, TOKEN, 1400).await;
    for _ in 0..600 {
        assert_eq!(fetch(&gateway, "/ads").await, 200);
    }
    let lit = "[...document.querySelectorAll('.signal.warn h2')].map((it) => it.textContent)";
    eventually("the tile is lit", async || {
        for _ in 0..5 {
            tokio::spawn(gateway.request("GET", "/ads?hang").send());
        }
        let status = gateway.status().await;
        let tile = match status["overload"]["upstreams"]["shop"]["cause"]["signal"].as_str() {
            Some("response-time") => "Response time",
            Some("overdue") => "In flight",
            _ => return false,
        };
        browser.evaluate(lit).await == json!([tile])
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_lost_gateway_is_never_shown_as_healthy() {
    let shop = Shop::start().await;
    let gateway = Gateway::start(&shop.policy("")).await;
    let browser = sign_in(&gateway, TOKEN, 1400).await;
    request_until(&gateway, "/pay", &browser, "verdict", "Core is healthy").await;

    gateway.signal(Signal::STOP);
    browser.sees("#lost", "Lost the gateway").await;
    browser.sees("#verdict", "unknown").await;
    browser.sees("button[data-name=ads]:disabled", "").await;
    gateway.signal(Signal::CONT);
    browser.sees("button[data-name=ads]:enabled", "").await;
    gateway.stop(Signal::KILL).await;
    browser.sees("#lost", "Lost the gateway").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_read_only_token_gets_no_working_buttons() {
    let (shop, token) = (Shop::start().await, "a+token/that-can-only-look==");
    let setup = Setup::new(&shop.policy(LEVELS)).env("CORELANE_ADMIN_READ_TOKEN", token);
    let gateway = setup.start().await;
    let browser = sign_in(&gateway, token, 1400).await;
    browser.sees("#link", "read-only").await;
    browser
        .sees("button[data-name=ads]:disabled", "Turn off")
        .await;
    assert_eq!(
        browser
            .evaluate("document.querySelector('main button[data-target]:enabled')")
            .await,
        json!(null)
    );
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_timed_order_stops_at_a_colleagues_and_warns_before_it_cuts_that_short() {
    let gateway = Gateway::start(&Shop::start().await.policy("")).await;
    let browser = sign_in(&gateway, TOKEN, 1400).await;
    browser.click("button[data-name=tips]").await;
    browser.tab_to("#by").await;
    browser.press("bo".chars()).await;
    browser.tab_to("#lasts").await;
    browser.press("10m".chars()).await;
    browser
        .sees("#preview", "Afterwards the switch tips is on")
        .await;
    assert_eq!(
        gateway
            .cli(&["switch", "tips", "off", "--by", "ana"])
            .await
            .code,
        0
    );

    browser.click("#confirm:enabled").await;
    browser
        .sees("#preview", "Nothing changed: another order has come")
        .await;
    browser
        .sees("#preview", "This cuts short the order of ana")
        .await;
    let order = async || gateway.status().await["switches"][1]["order"].take();
    assert_eq!(
        (&order().await["by"], &order().await["until"]),
        (&json!("ana"), &json!(null))
    );

    gateway.signal(Signal::STOP);
    browser.click("#confirm:enabled").await;
    browser.sees("#progress", "Waiting for every replica").await;
    browser.press([ESCAPE]).await;
    let offered =
        "[...document.querySelectorAll('dialog[open] button')].map(it => it.checkVisibility())";
    assert_eq!(browser.evaluate(offered).await, json!([false, false]));
    gateway.signal(Signal::CONT);
    browser
        .sees("#events", "The switch tips is off until")
        .await;
    assert!(order().await["until"].is_string());
    let raw = "/`|\\dZ/.test(document.body.innerText)";
    assert_eq!(browser.evaluate(raw).await, false);

    browser.click("button[data-name=ads]").await;
    assert_eq!(
        browser
            .evaluate("document.getElementById('by').value")
            .await,
        "bo"
    );
    browser.press([ESCAPE]).await;
    browser.click("#sign-out").await;
    browser.sees("#login", "Admin token").await;
    assert_eq!(browser.evaluate("sessionStorage.length").await, 0);
}
