//! The queue in Redis, where any replica can deliver what any other has accepted.

use std::collections::BTreeMap;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{InfoDict, RedisResult, Script};
use serde_json::json;

use super::ops::{EXPIRED, FULL, Op, Reply, SWEEP};
use crate::state::cluster::{FORMAT, Link, Trouble};

const SCRIPT: &str = include_str!("queue.lua");
/// With `appendfsync everysec`, a write can take two seconds to reach the disk.
const FSYNC_WAIT: Duration = Duration::from_millis(2500);
const TIMEOUT: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_millis(500);
/// How long a claim lasts unless its replica renews it.
const LEASE: Duration = Duration::from_secs(10);

pub(super) struct Shared {
    link: Link,
    fingerprint: String,
    script: Script,
    connection: Option<MultiplexedConnection>,
    keeping: Keeping,
}

/// When a write that Redis has acknowledged is safe.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Keeping {
    AtOnce,
    AfterWaitaof,
    Never(String),
}

impl Keeping {
    /// `settings` is empty where `CONFIG` is disabled.
    fn of(info: &InfoDict, settings: &BTreeMap<String, String>) -> Self {
        let fact = |name| info.get::<String>(name).unwrap_or_default();
        let is = |name, value| settings.get(name).is_some_and(|it| it == value);
        let version = fact("redis_version");
        let mut version = version.split('.').map(|part| part.parse().unwrap_or(0));
        let has_waitaof = (version.next(), version.next()) >= (Some(7), Some(2));
        // None of the queue's keys expires, so the `volatile-*` policies leave them alone.
        let needs = if fact("maxmemory_policy").starts_with("allkeys") {
            "`maxmemory-policy noeviction`"
        } else if fact("aof_enabled") != "1" {
            "`appendonly yes` and `appendfsync always`"
        } else if is("appendfsync", "always") && is("no-appendfsync-on-rewrite", "no") {
            return Self::AtOnce;
        } else if has_waitaof && !is("appendfsync", "no") {
            return Self::AfterWaitaof;
        } else {
            "`appendfsync always` and `no-appendfsync-on-rewrite no`"
        };
        Self::Never(format!(
            "Redis could lose deferred requests; it needs {needs}"
        ))
    }
}

impl Shared {
    pub(super) fn new(link: Link, fingerprint: String) -> Self {
        Self {
            link,
            fingerprint,
            script: Script::new(SCRIPT),
            connection: None,
            keeping: Keeping::AtOnce,
        }
    }

    /// Why the server, as it was last seen, is not trusted with new requests.
    pub(super) fn unfit(&self) -> Option<String> {
        match &self.keeping {
            Keeping::Never(why) => Some(why.clone()),
            Keeping::AtOnce | Keeping::AfterWaitaof => None,
        }
    }

    /// How long a call may take before clients should no longer queue up behind it.
    pub(super) fn patience(&self) -> Duration {
        match self.keeping {
            Keeping::AfterWaitaof => FSYNC_WAIT,
            Keeping::AtOnce | Keeping::Never(_) => PATIENCE,
        }
    }

    /// Carries out the operations in order. After an error any of them may have taken effect.
    pub(super) async fn apply(&mut self, ops: &[Op]) -> Result<Vec<Reply>, Trouble> {
        let answers = self.exchange(ops).await;
        let mut answers = answers
            .map_err(|error| self.link.explain(&error))?
            .into_iter();
        let reply = |op| match (op, self.unfit()) {
            (&Op::Accept { .. }, Some(why)) => Some(Reply::Refused(why)),
            _ => read(answers.next()?),
        };
        let replies = ops.iter().map(reply).collect::<Option<_>>();
        replies.ok_or_else(|| Trouble::Mismatch("the deferred queue in Redis is unreadable".into()))
    }

    async fn exchange(&mut self, ops: &[Op]) -> RedisResult<Vec<Vec<Vec<u8>>>> {
        // Only success puts the connection back.
        let mut connection = if let Some(connection) = self.connection.take() {
            connection
        } else {
            let mut connection = self.link.connect(TIMEOUT).await?;
            self.script.load_async(&mut connection).await?;
            connection
        };
        let now = self.inspect(&mut connection).await?;
        let prefix = format!("{}deferred:", self.link.prefix);
        let context = json!({
            "prefix": prefix,
            "format": FORMAT,
            "key": self.fingerprint,
            "deadline": (now + TIMEOUT).as_millis(),
            "lease_ms": LEASE.as_millis(),
            "sweep": SWEEP,
            "expired": EXPIRED,
        });
        let (context, meta) = (context.to_string(), format!("{prefix}meta"));
        let mut calls = redis::pipe();
        for op in ops {
            let sealed = match op {
                Op::Accept { .. } if self.unfit().is_some() => continue,
                Op::Accept { sealed, .. } => &sealed[..],
                _ => &[],
            };
            calls
                .cmd("EVALSHA")
                .arg(self.script.get_hash())
                .arg(1)
                .arg(&meta);
            calls.arg(&context).arg(json!(op).to_string()).arg(sealed);
        }
        let mut answers = Vec::new();
        if !calls.is_empty() {
            let results: Vec<RedisResult<_>> =
                calls.ignore_errors().query_async(&mut connection).await?;
            answers = results.into_iter().collect::<RedisResult<_>>()?;
        }
        // A verdict that is lost leaves its request marked as being sent, which is safe.
        let promises =
            |op: &Op| matches!(op, Op::Accept { .. } | Op::Claim { .. } | Op::Drop { .. });
        if self.keeping == Keeping::AfterWaitaof && ops.iter().any(promises) {
            wait_for_disk(&mut connection).await?;
        }
        self.connection = Some(connection);
        Ok(answers)
    }

    /// Reads the server's settings, which can change at any time, and returns its clock.
    async fn inspect(&mut self, connection: &mut MultiplexedConnection) -> RedisResult<Duration> {
        type Settings = RedisResult<BTreeMap<String, String>>;
        let mut questions = redis::pipe();
        questions.ignore_errors().cmd("TIME").cmd("INFO");
        questions.cmd("CONFIG").arg("GET").arg("*appendfsync*");
        let (time, info, settings): (RedisResult<(u64, u64)>, RedisResult<InfoDict>, Settings) =
            questions.query_async(connection).await?;
        self.keeping = Keeping::of(&info?, &settings.unwrap_or_default());
        time.map(|(seconds, micros)| Duration::from_secs(seconds) + Duration::from_micros(micros))
    }
}

async fn wait_for_disk(connection: &mut MultiplexedConnection) -> RedisResult<()> {
    let mut wait = redis::cmd("WAITAOF");
    wait.arg(1).arg(0).arg(FSYNC_WAIT.as_millis().to_string());
    match wait.query_async::<(u32, u32)>(connection).await? {
        (0, _) => Err(std::io::Error::other("it did not write to its disk in time").into()),
        _ => Ok(()),
    }
}

/// Reads an answer of `queue.lua`.
fn read(mut answer: Vec<Vec<u8>>) -> Option<Reply> {
    let (word, found) = answer.split_first_mut()?;
    Some(match (&word[..], found) {
        (b"done", []) => Reply::Done,
        (b"absent", []) => Reply::Absent,
        (b"full", []) => Reply::Refused(FULL.into()),
        (b"refused", [why]) => Reply::Refused(String::from_utf8_lossy(why).into_owned()),
        (b"claimed", [record, sealed]) => {
            Reply::Claimed(serde_json::from_slice(record).ok()?, std::mem::take(sealed))
        }
        (b"records", records) => {
            let records = records.iter().map(|json| serde_json::from_slice(json).ok());
            Reply::Records(records.collect::<Option<_>>()?)
        }
        (b"surveyed", pairs) => {
            let (mut depths, mut abandoned) = (Vec::new(), Vec::new());
            for [kind, json] in pairs.as_chunks().0 {
                match &kind[..] {
                    b"depth" => depths.push(serde_json::from_slice(json).ok()?),
                    _ => abandoned.push(serde_json::from_slice(json).ok()?),
                }
            }
            Reply::Surveyed(depths, abandoned)
        }
        _ => return None,
    })
}
