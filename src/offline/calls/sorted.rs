//! Calls in order of starting, in bounded memory. Logs are in order of finishing, and spreadsheets
//! in any order, so batches are sorted, kept in temporary files and merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::time::Duration;

use anyhow::Context;
use http::Method;

use super::{RecordedCall, Requested};
use crate::admission::Outcome;

/// The bytes of calls that are sorted in memory at once: a million that have no paths.
const BATCH: usize = 1_000_000 * size_of::<RecordedCall>();

/// Recorded calls, which can be read any number of times.
pub struct SortedCalls {
    batch_size: usize,
    batch: Vec<RecordedCall>,
    /// The bytes that the batch takes.
    held: usize,
    files: Vec<File>,
    count: u64,
}

impl Default for SortedCalls {
    fn default() -> Self {
        Self {
            batch_size: BATCH,
            batch: Vec::new(),
            held: 0,
            files: Vec::new(),
            count: 0,
        }
    }
}

impl SortedCalls {
    /// How many there are.
    pub fn count(&self) -> u64 {
        self.count
    }

    pub(super) fn push(&mut self, call: RecordedCall) -> anyhow::Result<()> {
        self.count += 1;
        let target = call.target.as_ref();
        self.held += size_of::<RecordedCall>()
            + target.map_or(0, |it| size_of::<Requested>() + it.path.len());
        self.batch.push(call);
        if self.held >= self.batch_size {
            self.held = 0;
            self.spill().with_context(|| {
                let folder = std::env::temp_dir();
                format!("cannot sort the calls in {}; set TMPDIR", folder.display())
            })?;
        }
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        self.batch.sort_unstable_by_key(order);
        let mut file = BufWriter::with_capacity(1 << 16, tempfile::tempfile()?);
        for call in self.batch.drain(..) {
            write(&call, &mut file)?;
        }
        self.files.push(file.into_inner()?);
        Ok(())
    }

    /// Visits every call, in order of starting.
    pub fn each(
        &mut self,
        mut visit: impl FnMut(&RecordedCall) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.batch.sort_unstable_by_key(order);
        let mut runs: Vec<Box<dyn Iterator<Item = io::Result<RecordedCall>>>> = Vec::new();
        runs.push(Box::new(self.batch.iter().cloned().map(Ok)));
        for mut file in &self.files {
            file.rewind()?;
            let mut file = BufReader::with_capacity(1 << 16, file);
            runs.push(Box::new(std::iter::from_fn(move || {
                read(&mut file).transpose()
            })));
        }
        let (mut heads, mut next) = (Vec::new(), BinaryHeap::new());
        for (index, run) in runs.iter_mut().enumerate() {
            let head = run.next().transpose()?;
            next.extend(head.as_ref().map(|call| Reverse((order(call), index))));
            heads.push(head);
        }
        while let Some(mut first) = next.peek_mut() {
            let index = first.0.1;
            let following = runs[index].next().transpose()?;
            match &following {
                Some(call) => first.0.0 = order(call),
                None => drop(PeekMut::pop(first)),
            }
            if let Some(call) = std::mem::replace(&mut heads[index], following) {
                visit(&call)?;
            }
        }
        Ok(())
    }
}

fn order(call: &RecordedCall) -> (Duration, u32) {
    (call.start, call.row)
}

fn write(call: &RecordedCall, file: &mut impl Write) -> io::Result<()> {
    for time in [call.start, call.duration] {
        let nanos = u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        file.write_all(&nanos.to_le_bytes())?;
    }
    file.write_all(&call.row.to_le_bytes())?;
    let route = u32::try_from(call.route).map_err(io::Error::other)?;
    file.write_all(&route.to_le_bytes())?;
    file.write_all(&[call.outcome as u8])?;
    let Some(target) = &call.target else {
        return file.write_all(&[0]);
    };
    file.write_all(&[target.known.map_or(1, |known| 2 + u8::from(known))])?;
    for text in [target.method.as_str(), &target.path] {
        let length = u32::try_from(text.len()).map_err(io::Error::other)?;
        file.write_all(&length.to_le_bytes())?;
        file.write_all(text.as_bytes())?;
    }
    Ok(())
}

fn read(file: &mut impl BufRead) -> io::Result<Option<RecordedCall>> {
    fn bytes<const N: usize>(file: &mut impl Read) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        file.read_exact(&mut bytes).map(|()| bytes)
    }
    fn text(file: &mut impl Read) -> io::Result<String> {
        let mut text = vec![0; u32::from_le_bytes(bytes(file)?) as usize];
        file.read_exact(&mut text)?;
        String::from_utf8(text).map_err(io::Error::other)
    }
    if file.fill_buf()?.is_empty() {
        return Ok(None);
    }
    Ok(Some(RecordedCall {
        start: Duration::from_nanos(u64::from_le_bytes(bytes(file)?)),
        duration: Duration::from_nanos(u64::from_le_bytes(bytes(file)?)),
        row: u32::from_le_bytes(bytes(file)?),
        route: u32::from_le_bytes(bytes(file)?) as usize,
        outcome: match bytes(file)? {
            [code] if code == Outcome::Success as u8 => Outcome::Success,
            [code] if code == Outcome::Failure as u8 => Outcome::Failure,
            _ => Outcome::Abandoned,
        },
        target: match bytes(file)? {
            [0] => None,
            [code] => Some(Box::new(Requested {
                method: text(file)?.parse::<Method>().map_err(io::Error::other)?,
                path: text(file)?,
                known: (code > 1).then_some(code == 3),
            })),
        },
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_come_back_whole_and_in_order_from_several_files_every_time() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut calls = SortedCalls {
            batch_size: 64 * size_of::<RecordedCall>(),
            ..SortedCalls::default()
        };
        let mut expected = Vec::new();
        for row in 0..1000 {
            let call = RecordedCall {
                start: Duration::from_millis(random.u64(..300)),
                duration: Duration::from_nanos(random.u64(..)),
                row,
                route: random.usize(..9),
                outcome: [Outcome::Success, Outcome::Failure, Outcome::Abandoned]
                    [random.usize(..3)],
                target: random.bool().then(|| {
                    Box::new(Requested {
                        method: Method::PUT,
                        path: format!("/商品/{row}"),
                        known: [None, Some(false), Some(true)][random.usize(..3)],
                    })
                }),
            };
            calls.push(call.clone()).unwrap();
            expected.push(call);
        }
        expected.sort_by_key(|call| call.start);
        for _ in 0..2 {
            let mut seen = Vec::new();
            let visited = calls.each(|call| {
                seen.push(call.clone());
                Ok(())
            });
            visited.unwrap();
            assert_eq!(seen, expected);
        }
    }
}
