//! An embedded database file with a format version, which recovers from I/O errors.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, bail};
use redb::backends::FileBackend;
use redb::{ReadableDatabase, TableDefinition, WriteTransaction};

use super::folder::create_whole;

/// Single values by name. Every format has this table, with its version under `format`.
pub(super) const META: TableDefinition<&str, &str> = TableDefinition::new("meta");
const FORMAT: &str = "1";
const CACHE_BYTES: usize = 2 << 20;

/// A file that is opened, or created, when it is first used. Every method blocks.
pub(super) struct Database {
    path: PathBuf,
    open: Option<redb::Database>,
    /// The inode of the file that was opened.
    inode: Option<u64>,
}

/// What a transaction found, and whether it has anything to commit.
pub(super) enum Work<T> {
    Read(T),
    Wrote(T),
}

impl Database {
    pub(super) fn at(path: PathBuf) -> Self {
        Self {
            path,
            open: None,
            inode: None,
        }
    }

    /// Whether the open file has lost its name, so that a restart would not find what it holds.
    pub(super) fn is_detached(&self) -> bool {
        self.open.is_some() && self.inode != self.inode_at_path()
    }

    fn inode_at_path(&self) -> Option<u64> {
        self.path.metadata().ok().map(|file| file.ino())
    }

    /// Runs one transaction, which is on disk when this returns. After an error it may or may not
    /// have taken effect.
    pub(super) fn transact<T>(
        &mut self,
        work: impl FnOnce(&WriteTransaction) -> anyhow::Result<Work<T>>,
    ) -> anyhow::Result<T> {
        // redb refuses all work after an I/O error, so only success puts the handle back.
        let database = if let Some(database) = self.open.take() {
            database
        } else {
            let path = self.path.display();
            let database = (self.open())
                .with_context(|| format!("cannot open {path}, which is left as it is"))?;
            self.inode = self.inode_at_path();
            database
        };
        let run = || {
            let mut transaction = database.begin_write()?;
            // Otherwise a start after a crash reads the whole file before serving anything.
            transaction.set_quick_repair(true);
            match work(&transaction)? {
                Work::Read(found) => anyhow::Ok(found),
                Work::Wrote(found) => Ok(transaction.commit().map(|()| found)?),
            }
        };
        let found = run().with_context(|| format!("cannot use {}", self.path.display()))?;
        self.open = Some(database);
        Ok(found)
    }

    /// Gives the file's free space back to the disk, if it is larger than `bytes`.
    pub(super) fn shrink_if_above(&mut self, bytes: u64) -> anyhow::Result<()> {
        if self.path.metadata()?.len() > bytes
            && let Some(mut database) = self.open.take()
        {
            database.compact(redb::CompactionMode::Balanced)?;
            self.open = Some(database);
        }
        Ok(())
    }

    fn open(&self) -> anyhow::Result<redb::Database> {
        let mut builder = redb::Database::builder();
        builder.set_cache_size(CACHE_BYTES);
        if !self.path.try_exists()? {
            return create_whole(&self.path, |file| {
                let database = builder.create_with_backend(FileBackend::new(file))?;
                let transaction = database.begin_write()?;
                transaction.open_table(META)?.insert("format", FORMAT)?;
                transaction.commit()?;
                Ok(database)
            });
        }
        let damaged = "it is damaged or not corelane's; restore it, or move it away to start empty";
        let database = match builder.open(&self.path) {
            Err(redb::DatabaseError::Storage(redb::StorageError::Corrupted(cause))) => {
                bail!("{damaged} ({cause})")
            }
            Err(redb::DatabaseError::Storage(redb::StorageError::Io(cause)))
                if cause.raw_os_error().is_none() =>
            {
                bail!("{damaged} ({cause})")
            }
            database => database?,
        };
        let meta = database.begin_read()?.open_table(META).context(damaged)?;
        match meta.get_owned("format")?.context(damaged)?.value() {
            FORMAT => Ok(database),
            other => bail!(
                "it has format {other}, and this corelane reads format {FORMAT}; run the newer corelane that wrote it"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use redb::ReadableTable;

    use super::*;

    fn set_format(database: &mut Database, format: &str) -> anyhow::Result<()> {
        database.transact(|transaction| {
            transaction.open_table(META)?.insert("format", format)?;
            Ok(Work::Wrote(()))
        })
    }

    #[test]
    fn a_newer_format_is_refused_and_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.redb");
        set_format(&mut Database::at(path.clone()), "2").unwrap();

        let error = set_format(&mut Database::at(path.clone()), "1").unwrap_err();
        assert!(format!("{error:#}").contains("has format 2"), "{error:#}");
        let database = redb::Database::open(&path).unwrap();
        let meta = database.begin_read().unwrap().open_table(META).unwrap();
        assert_eq!(meta.get("format").unwrap().unwrap().value(), "2");
    }

    #[test]
    fn a_damaged_file_is_refused_and_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.redb");
        set_format(&mut Database::at(path.clone()), "1").unwrap();
        let whole = std::fs::read(&path).unwrap();

        for contents in [&b"not a database"[..], &[], &whole[..5000], &[7; 9000]] {
            std::fs::write(&path, contents).unwrap();
            let error = set_format(&mut Database::at(path.clone()), "1").unwrap_err();
            assert!(format!("{error:#}").contains("damaged"), "{error:#}");
            assert_eq!(std::fs::read(&path).unwrap(), contents);
        }
    }
}
