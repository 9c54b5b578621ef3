//! Open-loop load: customers arrive at random, whether or not earlier ones have been answered, and
//! each asks both shops the same thing at the same moment.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::{sleep_until, timeout_at};

use super::catalog::{CHECKOUT, CHECKOUTS, COUNT, COUPONS, ENDPOINTS, GUEST};
use super::client::ShopClient;
use super::scores::{PATIENCE, Scores, ShopperOutcome, Side};
use super::shop::Shop;
use crate::clock;

const REGULARS: [&str; 8] = ["ana", "bo", "chen", "dev", "eva", "femi", "gus", "hana"];
const GUEST_SHARE: f64 = 0.3;
/// The scraper's requests a second, which alone are more than the shop can do.
const SCRAPER_RATE: f64 = 600.0;
/// No customer has it.
const SCRAPER_ID: u64 = 0;
/// The checkouts that begin each second while the scraper runs.
const CHECKOUT_RATE: f64 = 10.0;
/// Arrivals that are later than this are skipped, so that a pause is not followed by a flood.
const MAX_LAG: Duration = Duration::from_millis(250);

/// Scores that requests add to when they end. Each holds a reference until then.
pub(super) type ScoreSheet = Arc<Mutex<Scores>>;

pub(super) struct Shoppers {
    client: ShopClient,
    /// The copy without a gateway. It is called with no network between, which can only flatter it.
    bare: Arc<Shop>,
    /// The multiple of a calm day's traffic.
    pub(super) traffic: Mutex<f64>,
    /// Whether a scraper floods the coupons, which checkouts need.
    pub(super) scraped: Mutex<bool>,
    /// Where requests that start now are scored.
    pub(super) sheet: Mutex<Option<ScoreSheet>>,
    /// Requests that ended since this was last taken.
    pub(super) latest: Mutex<Scores>,
    /// The longest delay of an arrival since this was last taken.
    pub(super) lag: Mutex<Duration>,
}

impl Shoppers {
    pub(super) fn new(client: ShopClient, bare: Arc<Shop>) -> Self {
        Self {
            client,
            bare,
            traffic: Mutex::new(1.0),
            scraped: Mutex::default(),
            sheet: Mutex::default(),
            latest: Mutex::default(),
            lag: Mutex::default(),
        }
    }

    pub(super) async fn run(self: Arc<Self>) {
        let calm: f64 = ENDPOINTS.iter().map(|endpoint| endpoint.rate).sum();
        let mut due = clock::now();
        loop {
            let ordinary = calm * *self.traffic.lock();
            let rate = ordinary
                + if *self.scraped.lock() {
                    CHECKOUT_RATE + SCRAPER_RATE
                } else {
                    0.0
                };
            due += Duration::from_secs_f64(-(1.0 - fastrand::f64()).ln() / rate);
            sleep_until(due.into()).await;
            let now = clock::now();
            self.note_lag(now - due);
            if now > due + MAX_LAG {
                due = now;
            }
            let (endpoint, id) = match rate * fastrand::f64() - ordinary {
                ..0.0 => (pick(calm * fastrand::f64()), fastrand::u64(1..)),
                ..CHECKOUT_RATE => (CHECKOUTS, fastrand::u64(1..)),
                _ => (COUPONS, SCRAPER_ID),
            };
            for side in [Side::With, Side::Without] {
                let sheet = self.sheet.lock().clone();
                tokio::spawn(self.clone().visit(side, endpoint, id, due, sheet));
            }
        }
    }

    fn note_lag(&self, lag: Duration) {
        let mut longest = self.lag.lock();
        *longest = lag.max(*longest);
    }

    /// Time counts from when the customer was due, so a busy load generator hides no delay.
    async fn visit(
        self: Arc<Self>,
        side: Side,
        endpoint: usize,
        id: u64,
        due: Instant,
        sheet: Option<ScoreSheet>,
    ) {
        let ask = async {
            let steps = if endpoint == CHECKOUTS {
                &CHECKOUT[..]
            } else {
                &[endpoint]
            };
            for &step in steps {
                let outcome = match side {
                    Side::With => self.client.ask(step, (customer(), id)).await,
                    Side::Without => ShopperOutcome::of(self.bare.clone().handle(step).await),
                };
                if outcome != ShopperOutcome::Served {
                    return outcome;
                }
            }
            ShopperOutcome::Served
        };
        let answered = timeout_at((due + PATIENCE).into(), ask).await;
        let (outcome, took) = (
            answered.unwrap_or(ShopperOutcome::TimedOut),
            clock::now() - due,
        );
        self.latest.lock().record(side, endpoint, outcome, took);
        if let Some(sheet) = sheet {
            sheet.lock().record(side, endpoint, outcome, took);
        }
    }
}

/// The endpoint at `point` when their rates are laid end to end.
fn pick(mut point: f64) -> usize {
    let found = ENDPOINTS.iter().position(|endpoint| {
        point -= endpoint.rate;
        point < 0.0
    });
    found.unwrap_or(COUNT - 1)
}

fn customer() -> &'static str {
    let regular = fastrand::choice(REGULARS).filter(|_| fastrand::f64() >= GUEST_SHARE);
    regular.unwrap_or(GUEST)
}
