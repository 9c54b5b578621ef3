//! Hands lines to a thread that writes them, so that nobody waits for a disk or a pipe.
//!
//! Lines are written in batches: a busy log costs a request one copy and no system call.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{io, mem, thread};

use parking_lot::{Condvar, Mutex};

/// The most bytes that wait in one log. Further lines are dropped whole.
const MAX_WAITING: usize = 4 << 20;
/// The pause after a write, in which the next batch gathers.
const PAUSE: Duration = Duration::from_millis(10);
const FLUSH_TIME: Duration = Duration::from_secs(1);

static DROPPED: AtomicU64 = AtomicU64::new(0);

/// How many lines all logs have lost.
pub(in crate::telemetry) fn dropped() -> u64 {
    DROPPED.load(Relaxed)
}

/// When it is dropped, its thread writes what is left and ends.
pub(super) struct Spool(Arc<SpoolQueue>);

#[derive(Default)]
struct SpoolQueue {
    state: Mutex<Spooled>,
    work: Condvar,
    written: Condvar,
}

#[derive(Default)]
struct Spooled {
    bytes: Vec<u8>,
    lines: u64,
    writing: bool,
    closed: bool,
}

impl Spool {
    /// `write` gets whole lines.
    pub(super) fn start(
        write: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let queue = Arc::new(SpoolQueue::default());
        let spool = Self(queue.clone());
        let thread = thread::Builder::new().name("log".into());
        thread.spawn(move || queue.drain(write))?;
        Ok(spool)
    }

    pub(super) fn push(&self, line: &[u8]) {
        let mut state = self.0.state.lock();
        if state.bytes.len() + line.len() > MAX_WAITING {
            DROPPED.fetch_add(1, Relaxed);
            return;
        }
        state.bytes.extend_from_slice(line);
        state.lines += 1;
        drop(state);
        self.0.work.notify_one();
    }

    /// Waits until everything is written, or for a second if the reader is stuck.
    pub(super) fn flush(&self) {
        let busy = |state: &mut Spooled| state.writing || state.lines > 0;
        let SpoolQueue { state, written, .. } = &*self.0;
        written.wait_while_for(&mut state.lock(), busy, FLUSH_TIME);
    }
}

impl SpoolQueue {
    fn drain(&self, mut write: impl FnMut(&[u8]) -> io::Result<()>) {
        let mut batch = Vec::new();
        loop {
            let mut state = self.state.lock();
            self.work
                .wait_while(&mut state, |state| state.lines == 0 && !state.closed);
            let lines = mem::take(&mut state.lines);
            if lines == 0 {
                return;
            }
            mem::swap(&mut state.bytes, &mut batch);
            state.writing = true;
            drop(state);
            if write(&batch).is_err() {
                DROPPED.fetch_add(lines, Relaxed);
            }
            batch.clear();
            self.state.lock().writing = false;
            self.written.notify_all();
            thread::sleep(PAUSE);
        }
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        self.0.work.notify_one();
    }
}

/// For `tracing`, which writes each event in one call.
impl io::Write for &Spool {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_stuck_reader_loses_whole_lines_and_blocks_nobody() {
        let (sender, reader) = mpsc::sync_channel(0);
        let spool =
            Spool::start(move |lines| sender.send(lines.to_vec()).map_err(io::Error::other));
        let (spool, line) = (spool.unwrap(), [b'x'; 1000]);
        for _ in 0..20_000 {
            spool.push(&line);
        }
        drop(spool);
        let written: usize = reader.iter().map(|batch| batch.len()).sum();
        assert!(written <= 2 * MAX_WAITING);
        assert_eq!(written % line.len(), 0);
        assert_eq!((written / line.len()) as u64 + dropped(), 20_000);
    }
}
