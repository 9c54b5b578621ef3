//! The acts, as data.

use super::catalog::{CHECKOUTS, COUPONS, PAY, RISK};
use super::shop::ShopFault;

pub(super) struct Act {
    pub(super) name: &'static str,
    pub(super) story: &'static str,
    /// Requests that start in this many seconds are scored. It goes on until the last has ended.
    pub(super) seconds: u32,
    /// The multiple of a calm day's traffic.
    pub(super) traffic: f64,
    /// Whether a scraper floods the shop while customers check out.
    pub(super) scraped: bool,
    pub(super) fault: Option<ShopFault>,
    /// The level that an operator sets for it.
    pub(super) level: Option<&'static str>,
    pub(super) question: Question,
}

/// What an act's verdict is about.
#[derive(Clone, Copy)]
pub(super) enum Question {
    /// Were this endpoint's requests, so called, served by the shop, and how fast?
    Served(usize, &'static str),
    /// Did they get an answer, if only a fallback?
    Answered(usize, &'static str),
    /// Is everything served again?
    Recovered,
}

const CALM: Act = Act {
    name: "Calm",
    story: "an ordinary day",
    seconds: 7,
    traffic: 1.0,
    scraped: false,
    fault: None,
    level: None,
    question: Question::Served(PAY, "payments"),
};

const RECOVERY: Act = Act {
    name: "Recovery",
    story: "traffic is back to normal",
    seconds: 9,
    question: Question::Recovered,
    ..CALM
};

pub(super) static ACTS: [Act; 10] = [
    CALM,
    Act {
        name: "Surge",
        story: "five times the traffic",
        seconds: 15,
        traffic: 5.0,
        ..CALM
    },
    RECOVERY,
    Act {
        name: "Slow lookup",
        story: "intelligence goes from 50 ms to 8 s",
        seconds: 14,
        fault: Some(ShopFault::SlowLookup),
        question: Question::Served(RISK, "risk decisions"),
        ..CALM
    },
    Act {
        story: "the lookup is quick again",
        seconds: 12,
        ..RECOVERY
    },
    Act {
        name: "Sale day",
        story: "`corelane level busy`, then the surge",
        seconds: 12,
        traffic: 5.0,
        level: Some("busy"),
        ..CALM
    },
    Act {
        story: "the sale is over and the level is lifted",
        ..RECOVERY
    },
    Act {
        name: "Scraper",
        story: "one caller floods a step of the checkout",
        seconds: 12,
        scraped: true,
        question: Question::Served(CHECKOUTS, "checkouts"),
        ..CALM
    },
    Act {
        story: "the scraper has gone",
        ..RECOVERY
    },
    Act {
        name: "Outage",
        story: "every coupon request fails",
        seconds: 9,
        fault: Some(ShopFault::CouponsFail),
        question: Question::Answered(COUPONS, "coupon requests"),
        ..CALM
    },
];
