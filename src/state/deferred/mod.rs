//! The queue behind the `defer` fallback.
//!
//! Two rules hold through any crash. A request gets its id only once it is on disk, and stays there
//! until it is delivered or an operator drops it. And it is marked on disk as being sent before its
//! first byte goes out, so that nothing which may have been processed is ever taken for unsent.

mod courier;
mod delivery;
mod durability;
mod embedded;
mod id;
mod opening;
mod ops;
mod review;
mod seal;
mod shared;
mod store_handle;
mod store_task;
mod store_view;
mod tables;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use http::HeaderValue;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::Notify;

pub(super) use self::opening::given_key;
use self::ops::{DeliveryClaim, Op, QueueRoom, StoreReply};
use self::seal::SealingKey;
use self::store_handle::StoreHandle;
pub use self::{courier::*, id::Id, ops::DeliveryStage, review::*};
use super::cluster::RedisLink;
use super::folder::{Folder, random};
use super::{Backlog, QueueStatus};
use crate::clock;
use crate::events::{EventKind, Events, timestamp};
use crate::policy::{self, Fallback, Policy};

const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// The least time between two events about one route's refusals, or its dead requests.
const QUIET: Duration = Duration::from_mins(1);
/// How long `status` goes on showing why a request was refused.
const SHOWN: Duration = Duration::from_secs(10);

/// Why a request was not deferred.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotStored(String);

/// The deferred requests of every route.
pub struct DeferredQueue {
    folder: Arc<Folder>,
    link: Option<RedisLink>,
    given_key: Option<SealingKey>,
    events: Events,
    runtime: Handle,
    replica: String,
    replicas: Arc<AtomicU32>,
    settings: Arc<ArcSwap<QueueSettings>>,
    main: OnceLock<Arc<StoreHandle>>,
    leftovers: OnceLock<Arc<StoreHandle>>,
    /// Why a reload could not open `main`.
    failure: Mutex<Option<String>>,
    last_refusal: Mutex<Option<(String, Instant)>>,
    refilled: Arc<Notify>,
    claims: AtomicU64,
    counts: CountsByRoute,
}

/// What the queue is part of.
pub(super) struct Surroundings {
    pub(super) folder: Arc<Folder>,
    pub(super) link: Option<RedisLink>,
    pub(super) given_key: Option<SealingKey>,
    pub(super) events: Events,
    pub(super) replica: String,
    pub(super) replicas: Arc<AtomicU32>,
}

struct QueueSettings {
    spec: policy::Deferred,
    /// The routes that defer.
    routes: Vec<String>,
}

impl QueueSettings {
    fn of(policy: &Policy) -> Self {
        let defers = |fallback: &Fallback| matches!(fallback, Fallback::Defer(_));
        let routes = (policy.routes.iter()).filter(|(_, route)| route.fallback.iter().any(defers));
        Self {
            spec: policy.deferred,
            routes: routes.map(|(name, _)| name.clone()).collect(),
        }
    }

    /// A route that is blocked for long must leave some room for the others.
    fn room(&self) -> QueueRoom {
        let total = self.spec.max_size.0;
        let reserve = if self.routes.len() > 1 { total / 10 } else { 0 };
        QueueRoom { total, reserve }
    }
}

type CountsByRoute = Arc<Mutex<BTreeMap<String, DeliveryCounts>>>;

/// What this process has done for one route.
#[derive(Default)]
struct DeliveryCounts {
    accepted: u64,
    refused: u64,
    delivered: u64,
    held: Option<String>,
    refusals: Mention,
    deaths: Mention,
}

/// Keeps something that happens to every request from flooding the history.
#[derive(Default)]
struct Mention(Option<Instant>);

impl Mention {
    fn is_news(&mut self, now: Instant) -> bool {
        let news = self.0.is_none_or(|last| now >= last + QUIET);
        if news {
            self.0 = Some(now);
        }
        news
    }
}

impl DeferredQueue {
    /// A queue with no store yet, whose tasks will run on the current runtime.
    pub(super) fn new(surroundings: Surroundings, policy: &Policy) -> Arc<Self> {
        Arc::new(Self {
            folder: surroundings.folder,
            link: surroundings.link,
            given_key: surroundings.given_key,
            events: surroundings.events,
            runtime: Handle::current(),
            replica: surroundings.replica,
            replicas: surroundings.replicas,
            settings: Arc::new(ArcSwap::from_pointee(QueueSettings::of(policy))),
            main: OnceLock::new(),
            leftovers: OnceLock::new(),
            failure: Mutex::default(),
            last_refusal: Mutex::default(),
            refilled: Arc::default(),
            claims: AtomicU64::new(0),
            counts: Arc::default(),
        })
    }

    pub(super) fn configure(&self, policy: &Policy) {
        let settings = QueueSettings::of(policy);
        let unopened = !settings.routes.is_empty() && self.main.get().is_none();
        (self.counts.lock()).retain(|route, _| policy.routes.contains_key(route));
        self.settings.store(Arc::new(settings));
        let failure = unopened.then(|| self.open_main().err()).flatten();
        let failure = failure.map(|error| format!("{error:#}"));
        if let Some(error) = &failure {
            let message = format!("no request can be deferred: {error}");
            (self.events).emit(
                EventKind::Deferred,
                "queue",
                message,
                json!({ "error": error }),
            );
        }
        *self.failure.lock() = failure;
    }

    fn stores(&self) -> Vec<Arc<StoreHandle>> {
        let stores = [&self.leftovers, &self.main].into_iter();
        stores.filter_map(OnceLock::get).cloned().collect()
    }

    fn count<T>(&self, route: &str, change: impl FnOnce(&mut DeliveryCounts) -> T) -> T {
        change(self.counts.lock().entry(route.to_owned()).or_default())
    }

    fn new_claim(&self, route: &str) -> DeliveryClaim {
        let number = self.claims.fetch_add(1, Ordering::Relaxed);
        DeliveryClaim {
            route: route.to_owned(),
            token: format!("{}/{number}", self.replica),
        }
    }

    pub(super) async fn defer(&self, parcel: Parcel) -> Result<Id, NotStored> {
        let route = parcel.route.clone();
        let why = match self.accept(parcel).await {
            Ok(id) => {
                *self.last_refusal.lock() = None;
                return Ok(id);
            }
            Err(error) => error.to_string(),
        };
        self.refused(&route, &why);
        Err(NotStored(why))
    }

    pub(super) fn refused(&self, route: &str, why: &str) {
        let now = clock::now();
        *self.last_refusal.lock() = Some((why.to_owned(), now));
        if self.count(route, |own| {
            own.refused += 1;
            own.refusals.is_news(now)
        }) {
            let message = format!("requests cannot be deferred, and get the next fallback: {why}");
            (self.events).emit(EventKind::Deferred, route, message, json!({ "error": why }));
        }
    }

    async fn accept(&self, mut parcel: Parcel) -> anyhow::Result<Id> {
        let Some(store) = self.main.get() else {
            let failure = self.failure.lock().clone();
            anyhow::bail!(failure.unwrap_or_else(|| "no route defers".into()));
        };
        let id = Id::new(timestamp(), random()?);
        if (parcel.headers.get(IDEMPOTENCY_KEY)).is_none_or(HeaderValue::is_empty) {
            (parcel.headers).insert(IDEMPOTENCY_KEY, id.to_string().try_into()?);
        }
        let (record, sealed) = store.key.pack(id, &parcel)?;
        let op = Op::Accept {
            record,
            sealed,
            room: self.settings.load().room(),
        };
        match store.ask(op).await {
            StoreReply::Done => Ok(id),
            StoreReply::Refused(why) => anyhow::bail!(why),
            _ => anyhow::bail!("the store did not confirm it"),
        }
    }

    /// Gives the stores a last chance to file what is owed to them.
    pub(super) async fn close(&self) {
        for store in self.stores() {
            store.survey().await;
        }
    }

    pub(super) fn report(&self, now: Timestamp) -> Option<QueueStatus> {
        let (settings, stores) = (self.settings.load(), self.stores());
        let (mut bytes, mut error) = (0, self.failure.lock().clone());
        if stores.is_empty() && error.is_none() {
            return None;
        }
        let names = settings.routes.iter();
        let mut routes: BTreeMap<_, _> = names.map(|it| (it.clone(), Backlog::default())).collect();
        for store in stores {
            let view = store.view.lock();
            let down = view.down.as_ref().map(ToString::to_string);
            error = error.or(down).or_else(|| view.unfit.clone());
            for (route, depth) in &view.depths {
                let backlog = routes.entry(route.clone()).or_default();
                backlog.waiting += depth.waiting + depth.sending;
                backlog.dead += depth.dead;
                let age = |since: i64| (now.as_millisecond() - since).max(0) as f64 / 1000.0;
                backlog.oldest_seconds = backlog.oldest_seconds.or(depth.oldest.map(age));
                bytes += depth.bytes;
            }
        }
        let refusal = self.last_refusal.lock().clone();
        let refusal = refusal.filter(|(_, at)| clock::now() < *at + SHOWN);
        let counts = self.counts.lock();
        let complete = |(route, backlog): (String, Backlog)| match counts.get(&route) {
            Some(own) => Backlog {
                route,
                held: own.held.clone(),
                accepted: own.accepted,
                refused: own.refused,
                delivered: own.delivered,
                ..backlog
            },
            None => Backlog { route, ..backlog },
        };
        Some(QueueStatus {
            bytes,
            max_bytes: settings.spec.max_size.0,
            error: error.or(refusal.map(|(why, _)| why)),
            routes: routes.into_iter().map(complete).collect(),
        })
    }
}
