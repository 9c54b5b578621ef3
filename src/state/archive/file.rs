//! The history in the state folder. Every method blocks.

use std::ops::Range;
use std::path::PathBuf;

use redb::{ReadableTable, TableDefinition, WriteTransaction};

use super::{ArchiveBatch, Grain, Packed, Stored};
use crate::state::database::{Database, Work};

/// For each grain, the bytes of its rows, and the start from which none has made way.
const SIZES: TableDefinition<&str, (u64, i64)> = TableDefinition::new("sizes");
const LEARNED: TableDefinition<(), &[u8]> = TableDefinition::new("learned");

/// Rows by start and replica.
fn rows(grain: Grain) -> TableDefinition<'static, (i64, &'static str), &'static [u8]> {
    TableDefinition::new(grain.name())
}

pub(super) struct File(Database);

impl File {
    pub(super) fn at(path: PathBuf) -> Self {
        Self(Database::at(path))
    }

    /// Saves `batch` as `replica`'s, and drops the rows that start before `oldest`.
    pub(super) fn save(
        &mut self,
        batch: &ArchiveBatch,
        replica: &str,
        oldest: i64,
    ) -> anyhow::Result<()> {
        self.0.transact(|transaction| {
            for (&(start, grain), row) in &batch.rows {
                put(transaction, grain, (start, replica), &row.0, oldest)?;
            }
            if let Some(learned) = &batch.learned {
                transaction.open_table(LEARNED)?.insert((), &*learned.0)?;
            }
            Ok(Work::Wrote(()))
        })
    }

    pub(super) fn read(&mut self, grain: Grain, span: Range<i64>) -> anyhow::Result<Stored> {
        self.0.transact(|transaction| {
            let mut stored = Stored {
                whole_from: sizes(transaction, grain)?.1,
                ..Stored::default()
            };
            let table = transaction.open_table(rows(grain))?;
            for entry in table.range((span.start, "")..(span.end, ""))? {
                let (key, row) = entry?;
                let (start, replica) = key.value();
                (stored.rows).insert((start, replica.to_owned()), Packed(row.value().to_vec()));
            }
            Ok(Work::Read(stored))
        })
    }

    pub(super) fn learned(&mut self) -> anyhow::Result<Option<Packed>> {
        self.0.transact(|transaction| {
            let table = transaction.open_table(LEARNED)?;
            Ok(Work::Read(
                table.get(())?.map(|it| Packed(it.value().to_vec())),
            ))
        })
    }
}

fn sizes(transaction: &WriteTransaction, grain: Grain) -> anyhow::Result<(u64, i64)> {
    let table = transaction.open_table(SIZES)?;
    Ok(table
        .get(grain.name())?
        .map_or((0, 0), |sizes| sizes.value()))
}

fn put(
    transaction: &WriteTransaction,
    grain: Grain,
    key: (i64, &str),
    row: &[u8],
    oldest: i64,
) -> anyhow::Result<()> {
    let (mut bytes, mut whole_from) = sizes(transaction, grain)?;
    let mut table = transaction.open_table(rows(grain))?;
    bytes += row.len() as u64;
    bytes -= table
        .insert(key, row)?
        .map_or(0, |old| old.value().len() as u64);
    loop {
        let first = table.first()?.map(|(key, _)| key.value().0);
        let Some(start) = first.filter(|start| *start < oldest || bytes > grain.max_bytes()) else {
            break;
        };
        bytes -= table
            .pop_first()?
            .map_or(0, |(_, old)| old.value().len() as u64);
        whole_from = whole_from.max(start + grain.seconds());
    }
    transaction
        .open_table(SIZES)?
        .insert(grain.name(), (bytes, whole_from))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_rows_make_way_by_size_and_by_age_and_a_rewritten_row_counts_once() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = File::at(folder.path().join("history.redb"));
        let mut save = |hour: i64, mebibytes: usize, oldest: i64| {
            let rows = [((3600 * hour, Grain::Hour), Packed(vec![0; mebibytes << 20]))].into();
            file.save(
                &ArchiveBatch {
                    rows,
                    learned: None,
                },
                "one",
                3600 * oldest,
            )
            .unwrap();
            let stored = file.read(Grain::Hour, 0..i64::MAX).unwrap();
            let hours = stored.rows.keys().map(|(start, _)| start / 3600);
            (hours.collect::<Vec<_>>(), stored.whole_from / 3600)
        };
        assert_eq!(save(1, 7, 0), (vec![1], 0));
        assert_eq!(save(2, 7, 0), (vec![1, 2], 0));
        assert_eq!(save(2, 8, 0), (vec![1, 2], 0));
        assert_eq!(save(3, 2, 0), (vec![2, 3], 2));
        assert_eq!(save(4, 0, 3), (vec![3, 4], 3));
    }
}
