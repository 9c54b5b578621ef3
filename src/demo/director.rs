//! Plays the acts, and reports each second.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Interval, MissedTickBehavior};

use super::load::{ScoreSheet, Shoppers};
use super::scores::Scores;
use super::script::{ACTS, Act};
use super::shop::Shop;
use super::view::{DemoView, Scene, ShopMoment};
use crate::events::timestamp;
use crate::gateway::Gateway;
use crate::policy::NO_LEVEL;
use crate::state::{Signature, Wish};

const OPERATOR: &str = "the demo";

pub(super) struct Director<'a> {
    gateway: &'a Arc<Gateway>,
    load: &'a Shoppers,
    shops: [&'a Shop; 2],
    view: &'a DemoView,
    seconds: Interval,
    /// The second before the latest. One second alone has too few requests for steady figures.
    previous: Option<Scores>,
}

impl<'a> Director<'a> {
    pub(super) fn new(
        gateway: &'a Arc<Gateway>,
        load: &'a Shoppers,
        shops: [&'a Shop; 2],
        view: &'a DemoView,
    ) -> Self {
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        seconds.reset();
        Self {
            gateway,
            load,
            shops,
            view,
            seconds,
            previous: None,
        }
    }

    /// Returns only when nobody is watching any more.
    pub(super) async fn run(mut self) {
        self.view.show(Scene::Second(Box::new(ShopMoment {
            status: self.gateway.status(),
            ..ShopMoment::default()
        })));
        for (index, act) in ACTS.iter().enumerate().cycle() {
            self.set_stage(act).await;
            self.view.show(Scene::Begin(index));
            let sheet = ScoreSheet::default();
            *self.load.sheet.lock() = Some(sheet.clone());
            let mut second = 0;
            while Arc::strong_count(&sheet) > 1 {
                self.seconds.tick().await;
                if self.view.is_closed() {
                    return;
                }
                second += 1;
                if second == act.seconds {
                    *self.load.sheet.lock() = None;
                }
                self.report(second);
            }
            let scores = mem::take(&mut *sheet.lock());
            self.view.show(Scene::End(index, Box::new(scores)));
        }
    }

    async fn set_stage(&self, act: &Act) {
        self.set_level(act.level).await;
        for shop in self.shops {
            shop.suffer(act.fault);
        }
        *self.load.traffic.lock() = act.traffic;
        *self.load.scraped.lock() = act.scraped;
    }

    /// A level that the user has set is theirs to lift.
    async fn set_level(&self, wanted: Option<&str>) {
        let state = &self.gateway.state;
        let name = match state.report().level {
            Some(level) if level.order.by != OPERATOR => return,
            None if wanted.is_none() => return,
            _ => wanted.unwrap_or(NO_LEVEL),
        };
        let signature = Signature {
            by: OPERATOR.into(),
            at: timestamp(),
            reason: Some("the sale-day act".into()),
            until: None,
        };
        if state
            .order(&Wish::Level(name.into()), signature, None)
            .await
            .is_err()
        {
            tracing::error!("the demo's policy has no level `{name}`");
        }
    }

    fn report(&mut self, second: u32) {
        let latest = mem::take(&mut *self.load.latest.lock());
        let mut scores = latest.clone();
        let previous = self.previous.replace(latest);
        if let Some(previous) = &previous {
            scores.add(previous);
        }
        self.view.show(Scene::Second(Box::new(ShopMoment {
            second,
            scores,
            span: 1 + usize::from(previous.is_some()),
            shops: self.shops.map(Shop::occupancy),
            status: self.gateway.status(),
            lag: mem::take(&mut self.load.lag.lock()),
        })));
    }
}
