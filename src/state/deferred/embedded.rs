//! The queue in the state folder.
//!
//! Delivering takes disk space too, so a queue that had filled the disk could never drain. It
//! therefore grows only while it holds a spare file, which it gives up when a write fails.

use std::io::Write;
use std::path::PathBuf;

use super::ops::{Op, StoreReply};
use super::tables::Tables;
use crate::state::database::{Database, Work};
use crate::state::folder::create_whole;

const SPARE_BYTES: usize = 2 << 20;

pub(super) struct Embedded {
    database: Database,
    fingerprint: String,
    spare: PathBuf,
    /// The size of the queue at the last transaction.
    bytes: u64,
}

impl Embedded {
    pub(super) fn at(path: PathBuf, fingerprint: String) -> Self {
        Self {
            spare: path.with_extension("spare"),
            database: Database::at(path),
            fingerprint,
            bytes: 0,
        }
    }

    /// Carries out the operations in one transaction. It blocks.
    pub(super) fn apply(&mut self, ops: &[Op]) -> anyhow::Result<Vec<StoreReply>> {
        let grows = |op: &Op| matches!(op, Op::Accept { .. });
        let unfit = ops.iter().any(grows).then(|| self.objection()).flatten();
        let replies = self.database.transact(|transaction| {
            let mut tables = Tables::open(transaction, &self.fingerprint)?;
            let replies = ops.iter().map(|op| match &unfit {
                Some(why) if grows(op) => Ok(StoreReply::Refused(why.clone())),
                _ => tables.apply(op),
            });
            let replies = replies.collect::<anyhow::Result<_>>()?;
            self.bytes = tables.bytes;
            Ok(if tables.changed {
                Work::Wrote(replies)
            } else {
                Work::Read(replies)
            })
        });
        if replies.is_err() {
            let _ = std::fs::remove_file(&self.spare);
        }
        replies
    }

    /// Why no request can be taken. Those in a deleted file can still be delivered.
    fn objection(&mut self) -> Option<String> {
        if self.database.is_detached() {
            let why = "the queue's file was deleted or replaced; let it drain, then restart";
            return Some(why.into());
        }
        let error = self.keep_spare().err()?;
        Some(format!("the state folder has no room: {error}"))
    }

    fn keep_spare(&mut self) -> anyhow::Result<()> {
        if self.spare.exists() {
            return Ok(());
        }
        self.write_spare().or_else(|_| {
            // The room may be inside the file, where delivered requests were. Moving what is left
            // takes a while, so it must be little.
            self.database
                .shrink_if_above(SPARE_BYTES as u64 + 4 * self.bytes)?;
            self.write_spare()
        })
    }

    fn write_spare(&self) -> anyhow::Result<()> {
        create_whole(&self.spare, |mut file| {
            file.write_all(&vec![0; SPARE_BYTES])?;
            Ok(file.sync_all()?)
        })
    }
}
