//! The queue as tables of the embedded database.

use anyhow::Context;
use redb::{ReadableTable, ReadableTableMetadata, Table, TableDefinition, WriteTransaction};

use super::Id;
use super::ops::{
    DeferredRecord, DeliveryClaim, DeliveryStage, Depth, EXPIRED, FULL, Op, QueueRoom, SWEEP,
    Settlement, StoreReply,
};
use super::seal::KEY_VARIABLE;
use crate::state::database::META;

/// Route, whether dead, `since` and id.
type Age = (&'static str, bool, i64, u128);
/// Waiting, sending, dead and bytes.
type StoredCounts = (u64, u64, u64, u64);

/// By id: the request's turn in its line, and its [`DeferredRecord`] as JSON.
const RECORDS: TableDefinition<u128, (u64, &str)> = TableDefinition::new("records");
/// By id: the sealed request.
const PARCELS: TableDefinition<u128, &[u8]> = TableDefinition::new("parcels");
/// By route and turn: the id of a waiting request.
const LINES: TableDefinition<(&str, u64), u128> = TableDefinition::new("lines");
/// By token: the id of a request that is being sent.
const CLAIMS: TableDefinition<&str, u128> = TableDefinition::new("claims");
const AGES: TableDefinition<Age, ()> = TableDefinition::new("ages");
/// By route.
const COUNTS: TableDefinition<&str, StoredCounts> = TableDefinition::new("counts");

pub(super) struct Tables<'a> {
    records: Table<'a, u128, (u64, &'static str)>,
    parcels: Table<'a, u128, &'static [u8]>,
    lines: Table<'a, (&'static str, u64), u128>,
    claims: Table<'a, &'static str, u128>,
    ages: Table<'a, Age, ()>,
    counts: Table<'a, &'static str, StoredCounts>,
    /// The size of the whole queue.
    pub(super) bytes: u64,
    pub(super) changed: bool,
}

impl<'a> Tables<'a> {
    pub(super) fn open(
        transaction: &'a WriteTransaction,
        fingerprint: &str,
    ) -> anyhow::Result<Self> {
        let mut tables = Self {
            records: transaction.open_table(RECORDS)?,
            parcels: transaction.open_table(PARCELS)?,
            lines: transaction.open_table(LINES)?,
            claims: transaction.open_table(CLAIMS)?,
            ages: transaction.open_table(AGES)?,
            counts: transaction.open_table(COUNTS)?,
            bytes: 0,
            changed: false,
        };
        let mut meta = transaction.open_table(META)?;
        if meta
            .get("key")?
            .is_none_or(|key| key.value() != fingerprint)
        {
            let held = tables.records.len()?;
            anyhow::ensure!(
                held == 0,
                "its {held} deferred requests were encrypted with another key, and are left as they are; set {KEY_VARIABLE} to that key, or if the key was generated, unset it and restore deferred.key"
            );
            meta.insert("key", fingerprint)?;
            tables.changed = true;
        }
        for row in tables.counts.iter()? {
            tables.bytes += row?.1.value().3;
        }
        Ok(tables)
    }

    pub(super) fn apply(&mut self, op: &Op) -> anyhow::Result<StoreReply> {
        match op {
            Op::Accept {
                record,
                sealed,
                room,
            } => self.accept(record, sealed, *room),
            Op::Claim { claim } => self.claim(claim),
            Op::Settle { claim, verdict } => self.settle(claim, verdict),
            Op::Revive { id, now } => {
                let Some(mut record) = self.take(*id, &[DeliveryStage::Dead])? else {
                    return Ok(StoreReply::Absent);
                };
                (record.stage, record.since, record.maybe_processed) =
                    (DeliveryStage::Waiting, *now, false);
                self.put(&record).map(|()| StoreReply::Done)
            }
            Op::Drop { id } => self.remove(*id, &[DeliveryStage::Waiting, DeliveryStage::Dead]),
            Op::Get { id } => {
                let found = self.get(*id)?.map(|(_, record)| record);
                Ok(StoreReply::Records(found.into_iter().collect()))
            }
            Op::List {
                route,
                dead,
                offset,
                limit,
            } => (self.oldest(route, *dead, i64::MAX, *offset, *limit)).map(StoreReply::Records),
            Op::Survey {
                held,
                expire_before,
            } => Ok(StoreReply::Surveyed(
                self.depths(*expire_before)?,
                self.abandoned(held)?,
            )),
        }
    }

    fn accept(
        &mut self,
        record: &DeferredRecord,
        sealed: &[u8],
        room: QueueRoom,
    ) -> anyhow::Result<StoreReply> {
        let route_bytes = self.counts_of(&record.route)?.3;
        if !room.fits(self.bytes + record.size, route_bytes + record.size) {
            return Ok(StoreReply::Refused(FULL.into()));
        }
        self.parcels.insert(record.id.0, sealed)?;
        self.put(record).map(|()| StoreReply::Done)
    }

    fn claim(
        &mut self,
        DeliveryClaim { route, token }: &DeliveryClaim,
    ) -> anyhow::Result<StoreReply> {
        let first = self
            .lines
            .range((&**route, 0)..=(&**route, u64::MAX))?
            .next();
        let Some(id) = first.transpose()?.map(|(_, id)| Id(id.value())) else {
            return Ok(StoreReply::Absent);
        };
        let mut record = self.take(id, &[DeliveryStage::Waiting])?.context(DAMAGED)?;
        (record.stage, record.attempts) =
            (DeliveryStage::Sending, record.attempts.saturating_add(1));
        self.put(&record)?;
        self.claims.insert(&**token, id.0)?;
        let sealed = self.parcels.get(id.0)?.map(|it| it.value().to_vec());
        Ok(StoreReply::Claimed(record, sealed.unwrap_or_default()))
    }

    fn settle(
        &mut self,
        claim: &DeliveryClaim,
        verdict: &Settlement,
    ) -> anyhow::Result<StoreReply> {
        let Some(id) = self.claims.remove(&*claim.token)?.map(|id| Id(id.value())) else {
            return Ok(StoreReply::Absent);
        };
        let (stage, note, maybe_processed) = match verdict {
            Settlement::Delivered { .. } => return self.remove(id, &[DeliveryStage::Sending]),
            Settlement::Again { note } => (DeliveryStage::Waiting, note, false),
            Settlement::Dead {
                note,
                maybe_processed,
            } => (DeliveryStage::Dead, note, *maybe_processed),
        };
        let mut record = self.take(id, &[DeliveryStage::Sending])?.context(DAMAGED)?;
        (record.stage, record.note, record.maybe_processed) =
            (stage, note.clone(), maybe_processed);
        self.put(&record).map(|()| StoreReply::Done)
    }

    fn remove(&mut self, id: Id, stages: &[DeliveryStage]) -> anyhow::Result<StoreReply> {
        if self.take(id, stages)?.is_none() {
            return Ok(StoreReply::Absent);
        }
        self.parcels.remove(id.0)?;
        Ok(StoreReply::Done)
    }

    fn depths(&mut self, expire_before: i64) -> anyhow::Result<Vec<Depth>> {
        let routes = (self.counts.iter()?).map(|row| Ok(row?.0.value().to_owned()));
        let routes: Vec<String> = routes.collect::<anyhow::Result<_>>()?;
        let mut depths = Vec::new();
        for route in routes {
            let mut expired = 0;
            for overdue in self.oldest(&route, false, expire_before, 0, SWEEP)? {
                if let Some(mut record) = self.take(overdue.id, &[DeliveryStage::Waiting])? {
                    (record.stage, record.note) = (DeliveryStage::Dead, EXPIRED.into());
                    self.put(&record)?;
                    expired += 1;
                }
            }
            let (waiting, sending, dead, bytes) = self.counts_of(&route)?;
            let oldest = self.oldest(&route, false, i64::MAX, 0, 1)?.pop();
            depths.push(Depth {
                route,
                waiting,
                sending,
                dead,
                bytes,
                oldest: oldest.map(|record| record.since),
                expired,
            });
        }
        Ok(depths)
    }

    /// The folder is locked, so a claim that this process does not hold is a dead one's.
    fn abandoned(&self, held: &[DeliveryClaim]) -> anyhow::Result<Vec<DeliveryClaim>> {
        let held: std::collections::BTreeSet<_> = held.iter().map(|it| &*it.token).collect();
        let mut abandoned = Vec::new();
        for row in self.claims.iter()? {
            let (token, id) = row?;
            if !held.contains(token.value()) {
                abandoned.push(DeliveryClaim {
                    route: self.get(Id(id.value()))?.context(DAMAGED)?.1.route,
                    token: token.value().to_owned(),
                });
            }
        }
        Ok(abandoned)
    }

    fn oldest(
        &self,
        route: &str,
        dead: bool,
        before: i64,
        offset: usize,
        limit: usize,
    ) -> anyhow::Result<Vec<DeferredRecord>> {
        let rows = (self.ages).range((route, dead, i64::MIN, 0)..(route, dead, before, 0))?;
        (rows.skip(offset).take(limit))
            .map(|row| Ok(self.get(Id(row?.0.value().3))?.context(DAMAGED)?.1))
            .collect()
    }

    fn get(&self, id: Id) -> anyhow::Result<Option<(u64, DeferredRecord)>> {
        let Some(row) = self.records.get(id.0)? else {
            return Ok(None);
        };
        let (turn, json) = row.value();
        Ok(Some((turn, serde_json::from_str(json)?)))
    }

    /// Takes a record that is at one of `stages` out of every table but those of parcels and claims.
    fn take(&mut self, id: Id, stages: &[DeliveryStage]) -> anyhow::Result<Option<DeferredRecord>> {
        let Some((turn, record)) = self.get(id)?.filter(|(_, it)| stages.contains(&it.stage))
        else {
            return Ok(None);
        };
        self.records.remove(id.0)?;
        self.ages.remove(age(&record))?;
        if record.stage == DeliveryStage::Waiting {
            self.lines.remove((&*record.route, turn))?;
        }
        self.count(&record, u64::saturating_sub)?;
        Ok(Some(record))
    }

    /// The reverse of `take`. A waiting request joins the back of its line.
    fn put(&mut self, record: &DeferredRecord) -> anyhow::Result<()> {
        let (route, id) = (&*record.route, record.id.0);
        let mut turn = 0;
        if record.stage == DeliveryStage::Waiting {
            let last = self
                .lines
                .range((route, 0)..=(route, u64::MAX))?
                .next_back();
            turn = last.transpose()?.map_or(0, |(key, _)| key.value().1 + 1);
            self.lines.insert((route, turn), id)?;
        }
        (self.records).insert(id, (turn, &*serde_json::to_string(record)?))?;
        self.ages.insert(age(record), ())?;
        self.count(record, u64::saturating_add)
    }

    fn counts_of(&self, route: &str) -> anyhow::Result<StoredCounts> {
        Ok(self
            .counts
            .get(route)?
            .map(|it| it.value())
            .unwrap_or_default())
    }

    fn count(
        &mut self,
        record: &DeferredRecord,
        change: fn(u64, u64) -> u64,
    ) -> anyhow::Result<()> {
        let mut counts = self.counts_of(&record.route)?;
        let count = match record.stage {
            DeliveryStage::Waiting => &mut counts.0,
            DeliveryStage::Sending => &mut counts.1,
            DeliveryStage::Dead => &mut counts.2,
        };
        *count = change(*count, 1);
        counts.3 = change(counts.3, record.size);
        if counts == StoredCounts::default() {
            self.counts.remove(&*record.route)?;
        } else {
            self.counts.insert(&*record.route, counts)?;
        }
        (self.bytes, self.changed) = (change(self.bytes, record.size), true);
        Ok(())
    }
}

const DAMAGED: &str = "its tables disagree";

fn age(record: &DeferredRecord) -> (&str, bool, i64, u128) {
    let dead = record.stage == DeliveryStage::Dead;
    (&record.route, dead, record.since, record.id.0)
}
