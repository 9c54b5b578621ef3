//! A log file that is rotated by size: `calls.csv` becomes `calls.csv.1`, and so on.
//!
//! It is opened anew for each batch, so it may be moved, emptied or deleted at any time.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct LogFile {
    pub(super) path: PathBuf,
    /// The first line of every file. A log without one is the access log, in JSON.
    pub(super) header: &'static str,
    pub(super) max_size: u64,
    pub(super) keep: u8,
}

impl LogFile {
    /// Makes sure that the file can be written, and that it is not some other file.
    pub(super) fn check(&self) -> io::Result<()> {
        if fs::metadata(&self.path).is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let expected = match self.header {
            "" => r#"{"timestamp":"#,
            header => header.trim_end(),
        };
        let (file, mut start) = (self.open()?, Vec::new());
        file.take(expected.len() as u64).read_to_end(&mut start)?;
        if !start.is_empty() && start != expected.as_bytes() {
            return Err(io::Error::other("it already holds something else"));
        }
        self.append(b"")
    }

    pub(super) fn append(&self, lines: &[u8]) -> io::Result<()> {
        let mut file = self.open()?;
        let mut size = file.metadata()?.len();
        if size > self.header.len() as u64 && size + lines.len() as u64 > self.max_size {
            self.rotate()?;
            (file, size) = (self.open()?, 0);
        }
        let header = if size == 0 { self.header } else { "" };
        let written = file
            .write_all(header.as_bytes())
            .and_then(|()| file.write_all(lines));
        // A full disk must not leave half a line for the next one to be joined to.
        written.inspect_err(|_| drop(file.set_len(size)))
    }

    fn open(&self) -> io::Result<File> {
        if let Some(folder) = self.path.parent() {
            fs::create_dir_all(folder)?;
        }
        File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&self.path)
    }

    fn rotate(&self) -> io::Result<()> {
        if self.keep == 0 {
            return fs::remove_file(&self.path);
        }
        let older = |age: u8| self.path.with_added_extension(age.to_string());
        for age in (1..self.keep).rev().filter(|&age| older(age).exists()) {
            fs::rename(older(age), older(age + 1))?;
        }
        fs::rename(&self.path, older(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log_in(folder: &tempfile::TempDir) -> LogFile {
        LogFile {
            path: folder.path().join("logs/calls.csv"),
            header: "head\n",
            max_size: 10,
            keep: 2,
        }
    }

    #[test]
    fn every_file_has_the_header_and_the_oldest_goes() {
        let folder = tempfile::tempdir().unwrap();
        for line in 1..=7 {
            log_in(&folder)
                .append(format!("{line}\n").as_bytes())
                .unwrap();
        }
        let read =
            |end| fs::read_to_string(folder.path().join(format!("logs/calls.csv{end}"))).ok();
        assert_eq!(read("").unwrap(), "head\n7\n");
        assert_eq!(read(".1").unwrap(), "head\n5\n6\n");
        assert_eq!(read(".2").unwrap(), "head\n3\n4\n");
        assert_eq!(read(".3"), None);
    }

    #[test]
    fn a_deleted_file_is_started_again() {
        let folder = tempfile::tempdir().unwrap();
        let log = log_in(&folder);
        log.append(b"1\n").unwrap();
        fs::remove_dir_all(folder.path().join("logs")).unwrap();
        log.append(b"2\n").unwrap();
        assert_eq!(fs::read_to_string(&log.path).unwrap(), "head\n2\n");
    }

    #[test]
    fn another_file_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let log = log_in(&folder);
        log.check().unwrap();
        fs::write(&log.path, "routes: {}").unwrap();
        assert!(log.check().is_err());
        assert_eq!(fs::read_to_string(&log.path).unwrap(), "routes: {}");
    }
}
