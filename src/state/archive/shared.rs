//! The history in Redis. Each grain has a hash of rows and a sorted set of their names by start.

use std::ops::Range;
use std::sync::LazyLock;

use redis::{Script, cmd};

use super::{ArchiveBatch, Grain, Packed, Stored};
use crate::state::cluster::Cluster;

/// The rows that are asked for at once, so that a long report never holds up the server.
const ROWS_AT_ONCE: usize = 200;

static SAVE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("save.lua")));

/// The keys of a grain's rows and of their order.
fn keys(cluster: &Cluster, grain: Grain) -> [String; 2] {
    ["rows", "order"].map(|part| cluster.key(&format!("history:{}:{part}", grain.name())))
}

pub(super) async fn save(
    cluster: &Cluster,
    batch: &ArchiveBatch,
    replica: &str,
    oldest: i64,
) -> anyhow::Result<()> {
    let save = async |redis: &mut _| {
        for (&(start, grain), row) in &batch.rows {
            let mut call = SAVE.prepare_invoke();
            call.key(&keys(cluster, grain));
            call.arg(format!("{start} {replica}"))
                .arg(start)
                .arg(&row.0);
            call.arg(oldest).arg(grain.max_bytes()).arg(grain.seconds());
            call.invoke_async::<()>(redis).await?;
        }
        if let Some(learned) = &batch.learned {
            cmd("SET")
                .arg(cluster.key("history:learned"))
                .arg(&learned.0)
                .exec_async(redis)
                .await?;
        }
        Ok(())
    };
    cluster.on_the_side(save).await
}

pub(super) async fn read(
    cluster: &Cluster,
    grain: Grain,
    span: &Range<i64>,
) -> anyhow::Result<Stored> {
    let [rows, order] = keys(cluster, grain);
    let read = async |redis: &mut _| {
        let mut listing = cmd("ZRANGEBYSCORE");
        listing.arg(&order).arg(span.start).arg(span.end - 1);
        let names: Vec<String> = listing.query_async(redis).await?;
        let mut stored = Stored::default();
        for names in names.chunks(ROWS_AT_ONCE) {
            let found: Vec<Option<Vec<u8>>> = cmd("HMGET")
                .arg(&rows)
                .arg(names)
                .query_async(redis)
                .await?;
            stored
                .rows
                .extend(names.iter().zip(found).filter_map(|(name, row)| {
                    let (start, replica) = name.split_once(' ')?;
                    Some(((start.parse().ok()?, replica.to_owned()), Packed(row?)))
                }));
        }
        let whole_from: Option<i64> = cmd("HGET")
            .arg(&rows)
            .arg("whole_from")
            .query_async(redis)
            .await?;
        stored.whole_from = whole_from.unwrap_or(0);
        Ok(stored)
    };
    cluster.on_the_side(read).await
}

pub(super) async fn learned(cluster: &Cluster) -> anyhow::Result<Option<Packed>> {
    let get = async |redis: &mut _| {
        cmd("GET")
            .arg(cluster.key("history:learned"))
            .query_async(redis)
            .await
    };
    let learned: Option<Vec<u8>> = cluster.on_the_side(get).await?;
    Ok(learned.map(Packed))
}
