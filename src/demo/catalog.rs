//! What the shop offers, what each request costs it, and how often customers ask.

use std::time::Duration;

use http::Method;

/// One kind of request.
pub(super) struct ShopEndpoint {
    /// Its route in `policies/shop.yaml`.
    pub(super) route: &'static str,
    pub(super) method: Method,
    /// Its path, where `{customer}` stands for who is asking.
    pub(super) path: &'static str,
    /// Requests a second on a calm day.
    pub(super) rate: f64,
    /// How long it typically holds one of the shop's workers.
    pub(super) work: Duration,
    pub(super) answer: &'static str,
}

pub(super) const PAY: usize = 0;
pub(super) const RISK: usize = 1;
pub(super) const INTELLIGENCE: usize = 2;
pub(super) const COUPONS: usize = 3;
pub(super) const COUNT: usize = 7;

/// What a customer asks for on the way to paying.
pub(super) const CHECKOUT: [usize; 4] = [COUPONS, INTELLIGENCE, RISK, PAY];
/// Where whole checkouts are scored, after the endpoints.
pub(super) const CHECKOUTS: usize = COUNT;

/// A customer whom the shop does not know, and whose answers may not be kept.
pub(super) const GUEST: &str = "guest";

/// A calm day keeps about 11 workers busy, most of them with what matters least.
#[rustfmt::skip]
pub(super) static ENDPOINTS: [ShopEndpoint; COUNT] = [
    endpoint("pay",          Method::POST, "/pay",                  12,  60, r#"{"paid":true}"#),
    endpoint("risk",         Method::POST, "/risk/decision",        12,  30, r#"{"decision":"allow"}"#),
    endpoint("intelligence", Method::GET,  "/risk/intelligence",    10,  50, r#"{"reputation":"good"}"#),
    endpoint("coupons",      Method::GET,  "/coupons",              10,  60, r#"{"coupons":["TEA10"]}"#),
    endpoint("recommend",    Method::GET,  "/recommend/{customer}", 28, 250, r#"{"items":["teapot","oolong"]}"#),
    endpoint("reviews",      Method::POST, "/reviews",               5, 100, r#"{"published":true}"#),
    endpoint("export",       Method::GET,  "/reports/export",        3, 400, r#"{"orders":1024}"#),
];

const fn endpoint(
    route: &'static str,
    method: Method,
    path: &'static str,
    rate: u32,
    work_ms: u64,
    answer: &'static str,
) -> ShopEndpoint {
    ShopEndpoint {
        route,
        method,
        path,
        rate: rate as f64,
        work: Duration::from_millis(work_ms),
        answer,
    }
}
