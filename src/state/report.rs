//! Switches, the level, replicas and the deferred queue, as `status` shows them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The lasting state at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StateReport {
    /// This process's name: its host's, and a suffix that is new at each start.
    pub replica: String,
    /// Every switch of the policy by name, then any that is off but no longer in the policy.
    pub switches: Vec<SwitchStatus>,
    /// The level in force.
    pub level: Option<LevelStatus>,
    /// The levels that are to be set later, the next first. Each order is `at` that time.
    pub scheduled: Vec<LevelStatus>,
    /// The sale-day plan, mildest first.
    pub levels: Vec<PlanStep>,
    /// Redis and the replicas, if the policy has a `cluster`.
    pub cluster: Option<ClusterStatus>,
    /// The deferred queue, if there is one.
    pub deferred: Option<QueueStatus>,
    /// Why switches and events cannot be written to the state folder at present.
    pub storage_error: Option<String>,
    /// Why the history of traffic cannot be saved at present.
    pub history_error: Option<String>,
}

/// Who ordered a change, when and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// Who, in their own words.
    pub by: String,
    /// When.
    pub at: Timestamp,
    /// Why.
    pub reason: Option<String>,
    /// When it lapses.
    pub until: Option<Timestamp>,
}

/// One switch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SwitchStatus {
    /// Its name.
    pub name: String,
    /// The routes that it turns off.
    pub routes: Vec<String>,
    /// Whether they are off, by hand or by the level.
    pub off: bool,
    /// Whether the switch itself was turned off.
    pub by_hand: bool,
    /// Whether the level holds it off.
    pub by_level: bool,
    /// The order that stands for the switch itself, off or on.
    pub order: Option<Signature>,
}

/// A level that is in force or scheduled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LevelStatus {
    /// Its name.
    pub name: String,
    /// Its place in the plan, from 1. None if the policy no longer has it.
    pub rank: Option<usize>,
    /// The order that set it.
    pub order: Signature,
}

/// One level of the plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlanStep {
    /// Its name.
    pub name: String,
    /// The switches that it turns off, besides those of the milder levels.
    pub disable: Vec<String>,
}

/// Redis and the replicas.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    /// The cluster's name.
    pub name: String,
    /// The server, without its password.
    pub redis: String,
    /// Whether Redis answers.
    pub connected: bool,
    /// Why it does not.
    pub error: Option<String>,
    /// The replicas as last seen, this one included.
    pub replicas: Vec<ReplicaStatus>,
}

/// One replica.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplicaStatus {
    /// Its name.
    pub name: String,
    /// Its version of corelane.
    pub version: String,
    /// When it started.
    pub started: Timestamp,
    /// Whether it still reports to Redis.
    pub presence: Presence,
    /// Whether it has applied every change of a switch or the level.
    pub up_to_date: bool,
}

/// Whether a replica still reports to Redis. One that shuts down leaves the list at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Presence {
    /// It does.
    Live,
    /// It stopped moments ago, and may still be serving.
    Silent,
    /// It stopped long enough ago to be taken for dead.
    Lost,
}

/// The deferred queue. In a cluster every replica reports the same, shared queue.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueueStatus {
    /// What waiting and dead requests take up.
    pub bytes: u64,
    /// The most that they may.
    pub max_bytes: u64,
    /// Why the queue cannot take requests at present.
    pub error: Option<String>,
    /// Each route that defers or still has requests, by name.
    pub routes: Vec<Backlog>,
}

/// One route's deferred requests.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Backlog {
    /// The route.
    pub route: String,
    /// Requests that wait for delivery or are being delivered.
    pub waiting: u64,
    /// Requests on the dead list.
    pub dead: u64,
    /// How long the oldest of those waiting has waited.
    pub oldest_seconds: Option<f64>,
    /// Why this replica is not delivering them.
    pub held: Option<String>,
    /// Requests that this process has accepted.
    pub accepted: u64,
    /// Requests that this process could not store.
    pub refused: u64,
    /// Requests that this process has delivered.
    pub delivered: u64,
}

/// Whether one replica has applied a change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Obeyed {
    /// Its name.
    pub name: String,
    /// Whether it has.
    pub applied: bool,
    /// Why it has not.
    pub why_not: Option<String>,
}

/// How far an order has got.
#[derive(Clone, Debug, Default)]
pub struct Receipt {
    /// Each replica's answer.
    pub replicas: Vec<Obeyed>,
    /// What the operator should know.
    pub notes: Vec<String>,
    /// Why the order is not certain to hold everywhere.
    pub failures: Vec<String>,
}

impl Receipt {
    /// For an order that `replica` has applied.
    pub(super) fn of(replica: &str) -> Self {
        Self {
            replicas: vec![Obeyed {
                name: replica.to_owned(),
                applied: true,
                why_not: None,
            }],
            ..Self::default()
        }
    }
}
