//! Recorded calls: the gateway's call log, CSV from a spreadsheet, or an nginx access log.

mod lines;
mod nginx;
mod number;
mod sorted;
mod table;

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use foldhash::HashMap;
use http::{HeaderMap, Method};

use self::lines::Lines;
pub use self::sorted::Calls;
use self::table::Table;
use super::{decoded, excerpt, printable};
use crate::admission::Outcome;
use crate::policy::{Policy, Route};
use crate::routing::Router;

/// The most calls in one recording.
const MAX_CALLS: u32 = 500_000_000;
/// How much of a file is looked at to tell its format.
const HEAD: u64 = 256 * 1024;
/// The most lines with one time stamp that are spread over their second together.
const MAX_PER_SECOND: usize = 500_000;
/// The rows of each kind that are shown when they are left out.
const SHOWN: usize = 5;

/// One recorded call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// When it started, since the Unix epoch.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
    /// Its position among the calls as they were read.
    pub row: u32,
    /// Its route's position in the policy.
    pub route: usize,
    /// How it ended.
    pub outcome: Outcome,
}

/// Rows that were left out.
#[derive(Debug, Default)]
pub struct Skipped {
    /// How many.
    pub count: u64,
    /// The first few, each with its file, line and cause.
    pub first: Vec<String>,
}

impl Skipped {
    fn add(&mut self, file: &str, line: u64, why: impl FnOnce() -> String) {
        self.count += 1;
        if self.first.len() < SHOWN {
            (self.first).push(format!("{}: line {line}: {}", printable(file), why()));
        }
    }
}

/// A row of a table.
struct Entry<'a> {
    start: Duration,
    duration: Duration,
    status: u16,
    route: &'a str,
}

/// The calls of one or more files, matched to the routes of a policy.
pub struct Recording<'a> {
    /// The calls that have a route.
    pub calls: Calls,
    /// How many calls were read, with a route or without.
    pub rows: u32,
    /// Rows that hold no call.
    pub bad: Skipped,
    /// Calls that belong to no route.
    pub unmatched: Skipped,
    /// Whether any call came from an access log, on a line that names no host.
    pub hostless: bool,
    routes: Vec<&'a Route>,
    names: HashMap<&'a str, usize>,
    router: Router,
    host: &'a str,
}

impl<'a> Recording<'a> {
    /// An empty recording. `host` stands in for that of log lines which name none.
    pub fn new(policy: &'a Policy, host: &'a str) -> Self {
        Self {
            calls: Calls::default(),
            rows: 0,
            bad: Skipped::default(),
            unmatched: Skipped::default(),
            hostless: false,
            routes: policy.routes.values().collect(),
            names: policy.routes.keys().map(String::as_str).zip(0..).collect(),
            router: Router::new(policy),
            host,
        }
    }

    /// Adds the calls of the file called `name`, whichever format it is in.
    pub fn read(&mut self, name: &str, input: impl Read) -> anyhow::Result<()> {
        let (mut input, mut head) = (decoded(input), Vec::new());
        input.by_ref().take(HEAD).read_to_end(&mut head)?;
        let lines = Lines::new(BufReader::with_capacity(1 << 16, head.chain(input)));
        match head.as_slice() {
            [0x1f, 0x8b, ..] => bail!("this is compressed; pipe it through zcat, and name `-`"),
            [b'P', b'K', 3, 4, ..] => bail!("this is a workbook or an archive; save it as CSV"),
            blank if blank.trim_ascii().is_empty() => Ok(()),
            _ => match Table::recognise(&head).map_err(|why| anyhow!(why))? {
                Some(table) => self.read_table(name, table, lines),
                None => recognise_log(&head).and_then(|()| self.read_log(name, lines)),
            },
        }
    }

    fn read_table(
        &mut self,
        name: &str,
        mut table: Table,
        mut lines: Lines<impl BufRead>,
    ) -> anyhow::Result<()> {
        while lines.advance()? {
            let line = lines.number;
            let entry = match table.next(&mut lines)? {
                Some(Ok(entry)) => entry,
                Some(Err(why)) => {
                    self.bad.add(name, line, || why);
                    continue;
                }
                None => continue,
            };
            let row = self.next_row()?;
            let Some(&route) = self.names.get(entry.route) else {
                let why = || format!("the policy has no route `{}`", excerpt(entry.route));
                self.unmatched.add(name, line, why);
                continue;
            };
            self.calls.push(Call {
                start: entry.start,
                duration: entry.duration,
                row,
                route,
                outcome: match entry.status {
                    // The call log's mark for a call that failed under a 200.
                    500 => Outcome::Failure,
                    status => outcome(self.routes[route], status),
                },
            })?;
        }
        Ok(())
    }

    fn read_log(&mut self, name: &str, mut lines: Lines<impl BufRead>) -> anyhow::Result<()> {
        let mut parser = nginx::Parser::default();
        let (mut second, mut waiting) = (Duration::ZERO, Vec::new());
        while lines.advance()? {
            let text = String::from_utf8_lossy(&lines.text);
            let line = match parser.parse(&text) {
                Ok(line) => line,
                Err(_) if text.trim().is_empty() => continue,
                Err(flaw) => {
                    self.bad.add(name, lines.number, || flaw.to_string());
                    continue;
                }
            };
            let row = self.next_row()?;
            self.hostless |= line.host.is_none();
            let Some(route) = self.find(&line) else {
                let (method, path) = (excerpt(line.method), excerpt(line.path));
                let why = || format!("no route matches {method} {path}");
                self.unmatched.add(name, lines.number, why);
                continue;
            };
            let call = Call {
                start: line.finish.saturating_sub(line.duration),
                // A tunnel's time is its lifetime, and says nothing of the handshake.
                duration: line.duration * u32::from(line.status != 101),
                row,
                route,
                outcome: outcome(self.routes[route], line.status),
            };
            if line.finish != second || waiting.len() >= MAX_PER_SECOND {
                self.spread(&mut waiting)?;
                second = line.finish;
            }
            if line.precise {
                self.calls.push(call)?;
            } else {
                waiting.push(call);
            }
        }
        self.spread(&mut waiting)
    }

    /// Spreads calls that finished within one second evenly over it, in the order of the log.
    /// Left on the second itself, they would look like one burst.
    fn spread(&mut self, calls: &mut Vec<Call>) -> anyhow::Result<()> {
        let gap = Duration::from_secs(1) / u32::try_from(calls.len().max(1))?;
        for (mut call, index) in calls.drain(..).zip(0..) {
            call.start += gap * index;
            self.calls.push(call)?;
        }
        Ok(())
    }

    fn find(&self, line: &nginx::Line) -> Option<usize> {
        let method = Method::from_bytes(line.method.as_bytes()).ok()?;
        let host = line.host.unwrap_or(self.host);
        let found = (self.router).find(&method, host, line.path, &HeaderMap::new());
        Some(found.ok()??.route)
    }

    fn next_row(&mut self) -> anyhow::Result<u32> {
        ensure!(
            self.rows < MAX_CALLS,
            "a recording holds at most {MAX_CALLS} calls; take a shorter period"
        );
        self.rows += 1;
        Ok(self.rows - 1)
    }
}

fn outcome(route: &Route, status: u16) -> Outcome {
    match status {
        499 => Outcome::Abandoned,
        // A proxy's words for a broken connection and a timeout, which always count.
        502 | 504 => Outcome::Failure,
        _ if route.failure.has_status(status) => Outcome::Failure,
        _ => Outcome::Success,
    }
}

fn recognise_log(head: &[u8]) -> anyhow::Result<()> {
    let (mut parser, mut nearest) = (nginx::Parser::default(), None);
    for line in String::from_utf8_lossy(head).split(['\n', '\r']) {
        match parser.parse(line) {
            Ok(_) => return Ok(()),
            Err(nginx::Flaw::Request) => {}
            Err(flaw) => nearest = Some(flaw),
        }
    }
    match nearest {
        Some(flaw) => bail!("this access log has {flaw}"),
        None => bail!(
            "this is neither CSV with the header start_ms,route,duration_ms,status nor an nginx access log in the combined format with $request_time"
        ),
    }
}

fn since_epoch(time: jiff::Timestamp) -> Option<Duration> {
    let nanos = u64::try_from(time.as_nanosecond()).ok()?;
    Some(Duration::from_nanos(nanos))
}
