//! The queue in Redis, where any replica can deliver what any other has accepted.

use std::io;
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{Cmd, RedisError, RedisResult, Script};
use serde_json::json;

use super::durability::{Keeping, ServerFacts};
use super::ops::{EXPIRED, FULL, Op, SWEEP, StoreReply};
use crate::clock;
use crate::state::cluster::{FORMAT, RedisLink, RedisTrouble};

const SCRIPT: &str = include_str!("queue.lua");
/// With `appendfsync everysec`, a write can take two seconds to reach the disk.
const FSYNC_WAIT: Duration = Duration::from_millis(2500);
/// How long a replica has to confirm a write.
const REPLICA_WAIT: Duration = Duration::from_secs(2);
/// For a whole exchange, connecting included.
const TIMEOUT: Duration = Duration::from_secs(3);
/// A call that takes longer than this counts as hanging, unless it has to wait for `WAITAOF`.
const PATIENCE: Duration = Duration::from_millis(500);
/// How long a claim lasts unless its replica renews it.
const LEASE: Duration = Duration::from_secs(10);

/// A word of `queue.lua`, and whatever it found.
type ScriptReply = Vec<Vec<u8>>;

pub(super) struct SharedStore {
    link: RedisLink,
    fingerprint: String,
    script: Script,
    connection: Option<MultiplexedConnection>,
    keeping: Keeping,
}

impl SharedStore {
    pub(super) fn new(link: RedisLink, fingerprint: String) -> Self {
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
    pub(super) async fn apply(&mut self, ops: &[Op]) -> Result<Vec<StoreReply>, RedisTrouble> {
        let deadline = clock::now() + TIMEOUT;
        let answers = tokio::time::timeout_at(deadline.into(), self.exchange(ops, deadline)).await;
        let mut answers = answers
            .unwrap_or_else(|elapsed| Err(io::Error::from(elapsed).into()))
            .map_err(|error| self.link.explain(&error))?
            .into_iter();
        let reply = |op| match (op, self.unfit()) {
            (&Op::Accept { .. }, Some(why)) => Some(StoreReply::Refused(why)),
            _ => read(answers.next()?),
        };
        let replies = ops.iter().map(reply).collect::<Option<_>>();
        replies.ok_or_else(|| {
            RedisTrouble::Mismatch("the deferred queue in Redis is unreadable".into())
        })
    }

    async fn exchange(&mut self, ops: &[Op], deadline: Instant) -> RedisResult<Vec<ScriptReply>> {
        let (mut connection, facts, server_time) = self.primary().await?;
        self.keeping = facts.keeping();
        let left = deadline.saturating_duration_since(clock::now());
        let calls = self.calls(ops, server_time + left);
        let answers = self.run(&calls, &mut connection).await?;
        // A verdict that is lost leaves its request marked as being sent, which is safe.
        let promises =
            |op: &Op| matches!(op, Op::Accept { .. } | Op::Claim { .. } | Op::Drop { .. });
        if ops.iter().any(promises) {
            if self.keeping == Keeping::AfterWaitaof {
                wait_for_disk(&mut connection).await?;
            }
            if facts.has_replicas() {
                wait_for_replica(&mut connection).await?;
            }
        }
        // Only success puts the connection back.
        self.connection = Some(connection);
        Ok(answers)
    }

    /// A connection to the primary, with its facts and its clock. After a failover, the one in hand
    /// leads to a replica or nowhere, while the address leads to the new primary.
    async fn primary(&mut self) -> RedisResult<(MultiplexedConnection, ServerFacts, Duration)> {
        if let Some(mut connection) = self.connection.take()
            && let Ok((facts, time)) = inspect(&mut connection).await
        {
            return Ok((connection, facts, time));
        }
        let mut connection = self.link.connect(TIMEOUT).await?;
        let (facts, time) = inspect(&mut connection).await?;
        Ok((connection, facts, time))
    }

    /// `deadline` is by the server's clock.
    fn calls(&self, ops: &[Op], deadline: Duration) -> Vec<Cmd> {
        let prefix = format!("{}deferred:", self.link.prefix);
        let context = json!({
            "prefix": prefix,
            "format": FORMAT,
            "key": self.fingerprint,
            "deadline": deadline.as_millis(),
            "lease_ms": LEASE.as_millis(),
            "sweep": SWEEP,
            "expired": EXPIRED,
        });
        let (context, meta) = (context.to_string(), format!("{prefix}meta"));
        let call = |op: &Op| {
            let sealed = match op {
                Op::Accept { .. } if self.unfit().is_some() => return None,
                Op::Accept { sealed, .. } => &sealed[..],
                _ => &[],
            };
            let mut call = redis::cmd("EVALSHA");
            call.arg(self.script.get_hash()).arg(1).arg(&meta);
            call.arg(&context).arg(json!(op).to_string()).arg(sealed);
            Some(call)
        };
        ops.iter().filter_map(call).collect()
    }

    /// Redis may forget the script at any time. A call that found none did nothing, and is repeated.
    async fn run(
        &self,
        calls: &[Cmd],
        connection: &mut MultiplexedConnection,
    ) -> RedisResult<Vec<ScriptReply>> {
        let lacked_script = |result: &RedisResult<ScriptReply>| {
            result.as_ref().err().and_then(RedisError::code) == Some("NOSCRIPT")
        };
        let mut results = pipeline(calls, connection).await?;
        if results.iter().any(lacked_script) {
            self.script.load_async(connection).await?;
            let missed = calls.iter().zip(&mut results);
            let (calls, missed): (Vec<_>, Vec<_>) =
                missed.filter(|(_, result)| lacked_script(result)).unzip();
            for (result, again) in missed.into_iter().zip(pipeline(calls, connection).await?) {
                *result = again;
            }
        }
        results.into_iter().collect()
    }
}

async fn pipeline(
    calls: impl IntoIterator<Item = &Cmd>,
    connection: &mut MultiplexedConnection,
) -> RedisResult<Vec<RedisResult<ScriptReply>>> {
    let mut pipeline = redis::pipe();
    for call in calls {
        pipeline.add_command(call.clone());
    }
    if pipeline.is_empty() {
        return Ok(Vec::new());
    }
    pipeline.ignore_errors().query_async(connection).await
}

/// Reads the server's role and settings, which can change at any time, and its clock.
async fn inspect(connection: &mut MultiplexedConnection) -> RedisResult<(ServerFacts, Duration)> {
    let mut questions = redis::pipe();
    questions.ignore_errors().cmd("TIME").cmd("INFO");
    questions.cmd("CONFIG").arg("GET").arg("*appendfsync*");
    let (time, info, settings): (RedisResult<(u64, u64)>, RedisResult<_>, RedisResult<_>) =
        questions.query_async(connection).await?;
    let (seconds, micros) = time?;
    let facts = ServerFacts {
        info: info.ok(),
        settings: settings.ok(),
    };
    if facts.is_replica() {
        return Err(
            io::Error::other("it is a replica, and the address must lead to the primary").into(),
        );
    }
    Ok((
        facts,
        Duration::from_secs(seconds) + Duration::from_micros(micros),
    ))
}

async fn wait_for_disk(connection: &mut MultiplexedConnection) -> RedisResult<()> {
    let mut wait = redis::cmd("WAITAOF");
    wait.arg(1).arg(0).arg(FSYNC_WAIT.as_millis().to_string());
    match wait.query_async::<(u32, u32)>(connection).await? {
        (0, _) => Err(io::Error::other("it did not write to its disk in time").into()),
        _ => Ok(()),
    }
}

async fn wait_for_replica(connection: &mut MultiplexedConnection) -> RedisResult<()> {
    let mut wait = redis::cmd("WAIT");
    wait.arg(1).arg(REPLICA_WAIT.as_millis().to_string());
    match wait.query_async::<u32>(connection).await? {
        0 => Err(io::Error::other("none of its replicas confirmed a write in time").into()),
        _ => Ok(()),
    }
}

/// Reads an answer of `queue.lua`.
fn read(mut answer: ScriptReply) -> Option<StoreReply> {
    let (word, found) = answer.split_first_mut()?;
    Some(match (&word[..], found) {
        (b"done", []) => StoreReply::Done,
        (b"absent", []) => StoreReply::Absent,
        (b"full", []) => StoreReply::Refused(FULL.into()),
        (b"refused", [why]) => StoreReply::Refused(String::from_utf8_lossy(why).into_owned()),
        (b"claimed", [record, sealed]) => {
            StoreReply::Claimed(serde_json::from_slice(record).ok()?, std::mem::take(sealed))
        }
        (b"records", records) => {
            let records = records.iter().map(|json| serde_json::from_slice(json).ok());
            StoreReply::Records(records.collect::<Option<_>>()?)
        }
        (b"surveyed", pairs) => {
            let (mut depths, mut abandoned) = (Vec::new(), Vec::new());
            for [kind, json] in pairs.as_chunks().0 {
                match &kind[..] {
                    b"depth" => depths.push(serde_json::from_slice(json).ok()?),
                    _ => abandoned.push(serde_json::from_slice(json).ok()?),
                }
            }
            StoreReply::Surveyed(depths, abandoned)
        }
        _ => return None,
    })
}
