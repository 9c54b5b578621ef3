//! The regular exchange with Redis.
//!
//! It compares state instead of passing messages, so nothing is missed while Redis is away, and a
//! Redis that comes back empty or from an old snapshot is simply behind.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{RedisError, Script};
use serde::Serialize;
use serde_json::json;

use super::Cluster;
use super::link::{FORMAT, RedisTrouble};
use super::roster::{Card, FORGOTTEN, Replica};
use crate::clock;
use crate::events::{self, Event, EventKind, Query, timestamp};
use crate::state::Presence;
use crate::state::switches::{Book, Order};

/// How often a replica looks for changes.
const INTERVAL: Duration = Duration::from_millis(200);
/// How often it reports that it is alive, which costs Redis a write to disk.
const CARD_INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(2);
/// The most events that go each way in one exchange.
const EVENTS_AT_ONCE: usize = 500;
/// The most unmet switches that a card names.
const MAX_UNMET: usize = 1000;
const STREAM_START: &str = "0-0";

/// The argument of `beat.lua`.
#[derive(Serialize)]
struct Beat<'a> {
    format: u32,
    replica: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    card: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    predecessor: Option<&'a str>,
    orders: BTreeMap<String, String>,
    events: Vec<String>,
    generation: String,
    cursor: &'a str,
    events_kept: usize,
    events_read: usize,
    forget_ms: u128,
}

type Listed = Vec<(String, u64, String)>;
type Orders = Option<BTreeMap<String, String>>;
/// The epoch, the generation, the orders if they have changed, the roster, new events, and how
/// often views have been asked for.
type BeatReply = (u64, u64, Orders, Listed, Vec<(String, String)>, u64);

pub(super) struct Heart {
    cluster: Arc<Cluster>,
    script: Script,
    connection: Option<MultiplexedConnection>,
    predecessor: Option<String>,
    /// Changes when Redis is emptied.
    epoch: Option<u64>,
    card: Card,
    card_due: Instant,
    /// The last event of this replica's history that Redis has been offered.
    offered: u64,
    /// The last entry of the shared stream that has been read.
    cursor: String,
}

impl Heart {
    pub(super) fn new(cluster: Arc<Cluster>, predecessor: Option<String>) -> Self {
        Self {
            cluster,
            script: Script::new(include_str!("beat.lua")),
            connection: None,
            predecessor,
            epoch: None,
            card: Card {
                version: env!("CARGO_PKG_VERSION").into(),
                started: timestamp(),
                ..Card::default()
            },
            card_due: clock::now(),
            offered: 0,
            cursor: STREAM_START.into(),
        }
    }

    /// Beats until the gateway stops, and then leaves the cluster.
    pub(super) async fn run(mut self) {
        let cluster = self.cluster.clone();
        loop {
            let is_last = cluster.stop.is_cancelled();
            let unfinished = self.beat().await.unwrap_or(false);
            if is_last {
                break;
            }
            if !unfinished {
                tokio::select! {
                    () = tokio::time::sleep(INTERVAL) => {}
                    () = cluster.hurry.notified() => self.card_due = clock::now(),
                    () = cluster.stop.cancelled() => {}
                }
            }
        }
        if let Some(connection) = &mut self.connection {
            let mut leave = redis::cmd("HDEL");
            leave.arg(cluster.key("replicas")).arg(&cluster.replica);
            // Otherwise the others find this replica silent, and then lost.
            let _ = leave.exec_async(connection).await;
        }
    }

    /// One exchange, and whether it calls for another at once.
    pub(super) async fn beat(&mut self) -> Result<bool, RedisTrouble> {
        let outcome = match self.exchange().await {
            Ok(answer) => self.learn(answer),
            Err(error) => Err(self.cluster.link.explain(&error)),
        };
        if outcome.is_err() {
            self.connection = None;
        }
        self.cluster.set_health(outcome.as_ref().err());
        outcome
    }

    async fn exchange(&mut self) -> Result<BeatReply, RedisError> {
        let (cluster, now) = (&self.cluster, clock::now());
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => {
                let connection = cluster.link.connect(TIMEOUT).await?;
                cluster.view.lock().roster.distrust(clock::now());
                self.card_due = now;
                none.insert(connection)
            }
        };
        let card = (now >= self.card_due).then(|| {
            self.card.unmet = cluster.switches.unmet(timestamp(), MAX_UNMET);
            self.card.pooled = cluster.pooled.lock().clone();
            self.card_due = now + CARD_INTERVAL;
            json!(self.card).to_string()
        });
        let page = cluster.events.page(&Query {
            after: Some(self.offered),
            limit: Some(EVENTS_AT_ONCE),
            ..Query::default()
        });
        let own = (page.events.iter()).filter(|event| event.replica == cluster.replica);
        let ahead = cluster.switches.ahead_of(&cluster.view.lock().shared);
        let orders = ahead.0.into_iter();
        let beat = Beat {
            format: FORMAT,
            replica: &cluster.replica,
            card,
            predecessor: self.predecessor.as_deref(),
            orders: (orders.map(|(subject, order)| (subject, json!(order).to_string()))).collect(),
            events: own.map(|event| json!(event).to_string()).collect(),
            generation: self.card.applied.to_string(),
            cursor: &self.cursor,
            events_kept: events::KEPT,
            events_read: EVENTS_AT_ONCE,
            forget_ms: FORGOTTEN.as_millis(),
        };
        let mut call = self.script.prepare_invoke();
        for name in ["meta", "orders", "replicas", "events"] {
            call.key(cluster.key(name));
        }
        let answer = (call.arg(json!(beat).to_string()).invoke_async(connection)).await?;
        (self.offered, self.predecessor) = (page.cursor, None);
        Ok(answer)
    }

    fn learn(&mut self, answer: BeatReply) -> Result<bool, RedisTrouble> {
        let (epoch, generation, orders, listed, news, asked) = answer;
        let (cluster, changed) = (self.cluster.clone(), orders.is_some());
        (cluster.asked).send_if_modified(|seen| std::mem::replace(seen, asked) != asked);
        if let Some(orders) = orders {
            let shared = read_book(orders).map_err(|error| {
                let address = &cluster.link.address;
                RedisTrouble::Mismatch(format!(
                    "Redis at {address} holds unreadable orders: {error}"
                ))
            })?;
            cluster.switches.merge(&shared, timestamp());
            let mut view = cluster.view.lock();
            (view.shared, view.generation) = (shared, generation);
            (self.card.applied, self.card_due) = (generation, clock::now());
        }
        for (entry, event) in news {
            // A later release may share kinds of event that this one does not know.
            let event = serde_json::from_str::<Event>(&event).ok();
            if let Some(event) = event.filter(|event| event.replica != cluster.replica) {
                cluster.events.adopt(event);
            }
            self.cursor = entry;
        }
        if self
            .epoch
            .replace(epoch)
            .is_some_and(|known| known != epoch)
        {
            (self.offered, self.cursor) = (0, STREAM_START.into());
            cluster.view.lock().roster.distrust(clock::now());
            let message = "Redis has lost its data. The replicas are putting switches, the level \
                           and events back; deferred requests that it held are gone";
            cluster.tell(message.into(), json!({}));
        }
        if !listed.is_empty() {
            self.update_roster(listed);
        }
        Ok(changed)
    }

    fn update_roster(&self, listed: Listed) {
        let cluster = &self.cluster;
        let member = |(name, silence, card): (String, u64, String)| {
            let member = Replica {
                card: serde_json::from_str(&card).unwrap_or_default(),
                silence: Duration::from_millis(silence),
            };
            (name, member)
        };
        let listed: BTreeMap<_, _> = listed.into_iter().map(member).collect();
        let mut view = cluster.view.lock();
        let was = |name: &String| view.roster.members.get(name).map(Replica::presence);
        let lost: Vec<_> = (listed.iter())
            .filter(|(name, it)| {
                it.presence() == Presence::Lost && was(name) == Some(Presence::Silent)
            })
            .map(|(name, _)| name.clone())
            .collect();
        view.roster.update(listed, clock::now());
        cluster.live.store(view.roster.live(), Ordering::Relaxed);
        drop(view);
        for name in lost {
            let message = format!("the replica {name} has stopped reporting without shutting down");
            (cluster.events).emit(EventKind::Cluster, &name, message, json!({}));
        }
    }
}

fn read_book(orders: BTreeMap<String, String>) -> serde_json::Result<Book> {
    let read =
        |(subject, json): (String, String)| Ok((subject, serde_json::from_str::<Order>(&json)?));
    orders
        .into_iter()
        .map(read)
        .collect::<Result<_, _>>()
        .map(Book)
}
