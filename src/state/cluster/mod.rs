//! Replicas that share switches and events through Redis. No request ever waits for any of this.

mod beat;
mod link;
mod roster;
mod views;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use parking_lot::Mutex;
use redis::RedisResult;
use redis::aio::MultiplexedConnection;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::beat::Heart;
pub(super) use self::link::{FORMAT, RedisLink, RedisTrouble};
use self::roster::ReplicaRoster;
pub use self::views::Views;
use super::journal::Restored;
use super::switches::{Book, Effect, Switchboard};
use super::{ClusterStatus, Obeyed, Presence, Receipt};
use crate::clock;
use crate::events::{EventKind, Events};

/// How long a starting replica tries to learn the switches.
const START_WAIT: Duration = Duration::from_secs(2);
/// How long replicas have to confirm an order.
const CONFIRM_WAIT: Duration = Duration::from_secs(3);
/// How often Redis is asked while someone waits.
const HURRIED: Duration = Duration::from_millis(40);
/// How long Redis has for each command about the history or a view.
const SIDE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Cluster {
    name: String,
    replica: String,
    link: RedisLink,
    switches: Arc<Switchboard>,
    events: Events,
    view: Mutex<ClusterView>,
    live: Arc<AtomicU32>,
    /// The connection for the history and views, so that they never hold up a beat.
    side: Mutex<Option<MultiplexedConnection>>,
    /// How often replicas have asked each other for their views.
    asked: watch::Sender<u64>,
    /// What the next card tells the others.
    pooled: Mutex<Value>,
    hurry: Notify,
    stop: CancellationToken,
    heart: Mutex<Option<JoinHandle<()>>>,
}

/// Redis as it was last seen.
#[derive(Default)]
struct ClusterView {
    error: Option<String>,
    shared: Book,
    /// Rises with each change to `shared`.
    generation: u64,
    roster: ReplicaRoster,
}

impl Cluster {
    /// A replica that has not joined yet. It keeps the number of live replicas in `live`.
    pub(super) fn new(
        name: &str,
        replica: &str,
        link: RedisLink,
        restored: &Restored,
        live: Arc<AtomicU32>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            replica: replica.to_owned(),
            link,
            switches: restored.switches.clone(),
            events: restored.events.clone(),
            view: Mutex::default(),
            live,
            side: Mutex::default(),
            asked: watch::Sender::default(),
            pooled: Mutex::default(),
            hurry: Notify::new(),
            stop: CancellationToken::new(),
            heart: Mutex::default(),
        })
    }

    /// Learns the switches, or gives up after a short wait, and keeps in step from then on.
    pub(super) async fn join(self: &Arc<Self>, predecessor: Option<String>) -> anyhow::Result<()> {
        let mut heart = Heart::new(self.clone(), predecessor);
        let learn = async {
            loop {
                match heart.beat().await {
                    Ok(true) => {}
                    Ok(false) => return Ok(()),
                    Err(RedisTrouble::Passing(_)) => sleep(5 * HURRIED).await,
                    Err(mismatch) => return Err(mismatch),
                }
            }
        };
        if let Ok(learned) = timeout(START_WAIT, learn).await {
            learned?;
        } else {
            let mut view = self.view.lock();
            let silence = || format!("Redis at {} does not answer", self.link.address);
            let error = view.error.get_or_insert_with(silence).clone();
            drop(view);
            let message = "starting without Redis, with the switches that this replica last knew";
            self.tell(message.into(), json!({ "error": error }));
        }
        *self.heart.lock() = Some(tokio::spawn(crate::vitals::guard(
            "the exchange with Redis",
            heart.run(),
        )));
        Ok(())
    }

    /// Shares the last events and leaves the list of replicas.
    pub(super) async fn leave(&self) {
        self.stop.cancel();
        let heart = self.heart.lock().take();
        if let Some(heart) = heart {
            let _ = heart.await;
        }
    }

    pub(super) fn key(&self, name: &str) -> String {
        format!("{}{name}", self.link.prefix)
    }

    pub(super) fn is_connected(&self) -> bool {
        self.view.lock().error.is_none()
    }

    /// Runs commands apart from the beat. It fails at once while Redis is known to be away.
    pub(super) async fn on_the_side<T>(
        &self,
        commands: impl AsyncFnOnce(&mut MultiplexedConnection) -> RedisResult<T>,
    ) -> anyhow::Result<T> {
        if let Some(error) = self.view.lock().error.clone() {
            *self.side.lock() = None;
            anyhow::bail!(error);
        }
        let open = self.side.lock().clone();
        let mut connection = match open {
            Some(connection) => connection,
            None => (self.link.connect(SIDE_TIMEOUT).await).map_err(|it| self.link.explain(&it))?,
        };
        let outcome = commands(&mut connection).await;
        *self.side.lock() = outcome.is_ok().then_some(connection);
        Ok(outcome.map_err(|error| self.link.explain(&error))?)
    }

    /// Puts `own` on this replica's next card, and gives what the live others' last cards had.
    pub(super) fn pool(&self, own: Value) -> Vec<Value> {
        *self.pooled.lock() = own;
        let view = self.view.lock();
        let others = (view.roster.members.iter())
            .filter(|(name, it)| **name != self.replica && it.presence() == Presence::Live);
        others
            .map(|(_, member)| member.card.pooled.clone())
            .collect()
    }

    fn tell(&self, message: String, figures: serde_json::Value) {
        (self.events).emit(EventKind::Cluster, &self.name, message, figures);
    }

    fn set_health(&self, trouble: Option<&RedisTrouble>) {
        let error = trouble.map(RedisTrouble::to_string);
        let before = std::mem::replace(&mut self.view.lock().error, error.clone());
        match (before, error) {
            (None, Some(error)) => self.tell(
                format!("{error}; switches stay as they are"),
                json!({ "error": error }),
            ),
            (Some(_), None) => self.tell("Redis answers again".into(), json!({})),
            _ => {}
        }
    }

    /// Waits until every replica has applied an order that this one has, or until time is up.
    pub(super) async fn confirm(&self, effect: &Effect) -> Receipt {
        let deadline = clock::now() + CONFIRM_WAIT;
        let mut generation = None;
        loop {
            self.hurry.notify_one();
            sleep(HURRIED).await;
            let (receipt, settled) =
                self.view
                    .lock()
                    .receipt(effect, &self.replica, &mut generation);
            if settled || clock::now() >= deadline {
                return receipt;
            }
        }
    }

    pub(super) fn report(&self) -> ClusterStatus {
        let view = self.view.lock();
        ClusterStatus {
            name: self.name.clone(),
            redis: self.link.address.clone(),
            connected: view.error.is_none(),
            error: view.error.clone(),
            replicas: view.roster.statuses(view.generation),
        }
    }
}

impl ClusterView {
    /// Who has obeyed so far, and whether there is nothing left to wait for. `generation` remembers
    /// the first one that was seen to include the order.
    fn receipt(&self, effect: &Effect, own: &str, generation: &mut Option<u64>) -> (Receipt, bool) {
        let mut receipt = Receipt::of(own);
        let shared = self
            .shared
            .0
            .get(&effect.subject)
            .map(|order| order.revision);
        if shared > Some(effect.revision) {
            let failure = "another order has replaced this one meanwhile";
            receipt.failures.push(failure.into());
            return (receipt, true);
        }
        if shared == Some(effect.revision) {
            generation.get_or_insert(self.generation);
        } else {
            let error = self.error.as_deref().unwrap_or("Redis does not answer");
            receipt.failures.push(format!(
                "{error}; the other replicas will get the change when Redis is back"
            ));
        }
        let mut waiting = generation.is_none();
        for (name, member) in self.roster.members.iter().filter(|(name, _)| *name != own) {
            let why_not = match *generation {
                Some(generation) => member.why_not(generation, &effect.needs),
                None => Some("it cannot be reached without Redis".into()),
            };
            if let Some(why) = &why_not {
                if member.presence() == Presence::Lost {
                    let silence = member.silence.as_secs();
                    let note =
                        format!("{name} has not reported for {silence}s, and is taken for dead");
                    receipt.notes.push(note);
                    continue;
                }
                waiting = true;
                if generation.is_some() {
                    (receipt.failures).push(format!("{name} has not applied the change: {why}"));
                }
            }
            receipt.replicas.push(Obeyed {
                name: name.clone(),
                applied: why_not.is_none(),
                why_not,
            });
        }
        (receipt, !waiting)
    }
}
