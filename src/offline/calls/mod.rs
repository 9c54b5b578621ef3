//! Recorded calls: the gateway's call log, CSV from a spreadsheet, or an access log.

mod json;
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
pub use self::sorted::SortedCalls;
use self::table::Table;
use super::{decoded, excerpt, printable};
use crate::admission::Outcome;
use crate::policy::{Policy, Route};
use crate::routing::Router;

/// The most calls in one recording.
const MAX_CALLS: u32 = 500_000_000;
/// How much of a file is looked at to tell its format.
const HEAD: u64 = 256 * 1024;
/// The start of a path that is kept, in bytes. The segments that tell its endpoint come first.
const MAX_PATH: usize = 512;
/// The most lines with one time stamp that are spread over their second together.
const MAX_PER_SECOND: usize = 500_000;
/// The rows of each kind that are shown when they are left out.
const SHOWN: usize = 5;

/// One recorded call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordedCall {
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
    /// What tells its endpoint, if that was recorded and its route has a breaker for each.
    pub target: Option<Box<Requested>>,
}

/// What a recorded call asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requested {
    /// Its method.
    pub method: Method,
    /// Its path, with no query.
    pub path: String,
    /// Whether the service knew that path, if it answered.
    pub known: Option<bool>,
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
struct TableRow<'a> {
    start: Duration,
    duration: Duration,
    status: u16,
    route: &'a str,
}

/// A line of an access log.
#[derive(Debug, PartialEq, Eq)]
struct LoggedRequest<'a> {
    stamp: Stamp,
    duration: Duration,
    status: u16,
    method: &'a str,
    host: Option<&'a str>,
    /// The path, with its query if that was logged.
    target: &'a str,
    /// The route that it had, in the gateway's own log.
    route: Option<&'a str>,
    /// How its call ended, where the status does not tell.
    outcome: Option<Outcome>,
}

impl LoggedRequest<'_> {
    /// A query may hold secrets.
    fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    fn to_target(&self) -> Option<Box<Requested>> {
        let answered = !matches!(self.status, 499 | 502 | 504);
        let path = self.path();
        Some(Box::new(Requested {
            method: Method::from_bytes(self.method.as_bytes()).ok()?,
            path: path[..path.floor_char_boundary(MAX_PATH)].to_owned(),
            known: answered.then(|| !(400..500).contains(&self.status)),
        }))
    }
}

/// When a request finished, since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stamp {
    Finish(Duration),
    /// Some time within this second.
    Second(Duration),
}

/// Calls that finished within one second, in the order of the log.
#[derive(Default)]
struct Unspread {
    second: Duration,
    calls: Vec<RecordedCall>,
}

/// The calls of one or more files, matched to the routes of a policy.
pub struct Recording<'a> {
    /// The calls that have a route.
    pub calls: SortedCalls,
    /// How many calls were read, with a route or without.
    pub rows: u32,
    /// Rows that hold no call.
    pub bad: Skipped,
    /// Calls that belong to no route.
    pub unmatched: Skipped,
    /// Requests in the gateway's own access log that never went to an upstream.
    pub not_forwarded: u64,
    /// Whether any call came from an access log, on a line that names no host.
    pub hostless: bool,
    /// Whether any call has a path, as those of a table do not.
    pub has_paths: bool,
    routes: Vec<&'a Route>,
    names: HashMap<&'a str, usize>,
    router: Router,
    host: &'a str,
}

impl<'a> Recording<'a> {
    /// An empty recording. `host` stands in for that of log lines which name none.
    pub fn new(policy: &'a Policy, host: &'a str) -> Self {
        Self {
            calls: SortedCalls::default(),
            rows: 0,
            bad: Skipped::default(),
            unmatched: Skipped::default(),
            not_forwarded: 0,
            hostless: false,
            has_paths: false,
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
            _ if is_json(&head)? => self.read_json(name, lines),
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
            self.calls.push(RecordedCall {
                start: entry.start,
                duration: entry.duration,
                row,
                route,
                outcome: match entry.status {
                    // The call log's mark for a call that failed under a 200.
                    500 => Outcome::Failure,
                    status => outcome(self.routes[route], status),
                },
                target: None,
            })?;
        }
        Ok(())
    }

    fn read_log(&mut self, name: &str, mut lines: Lines<impl BufRead>) -> anyhow::Result<()> {
        let mut parser = nginx::Parser::default();
        let mut waiting = Unspread::default();
        while lines.advance()? {
            let text = String::from_utf8_lossy(&lines.text);
            match parser.parse(&text) {
                Ok(request) => self.add(name, lines.number, &request, &mut waiting)?,
                Err(_) if text.trim().is_empty() => {}
                Err(flaw) => self.bad.add(name, lines.number, || flaw.to_string()),
            }
        }
        self.spread(&mut waiting.calls)
    }

    fn read_json(&mut self, name: &str, mut lines: Lines<impl BufRead>) -> anyhow::Result<()> {
        let mut waiting = Unspread::default();
        while lines.advance()? {
            let text = String::from_utf8_lossy(&lines.text);
            let record = json::JsonLine::parse(&text);
            match record
                .as_ref()
                .map_err(|flaw| *flaw)
                .and_then(json::JsonLine::request)
            {
                Ok(request) => self.add(name, lines.number, &request, &mut waiting)?,
                Err(json::JsonFlaw::NotForwarded) => self.not_forwarded += 1,
                Err(_) if text.trim().is_empty() => {}
                Err(flaw) => self.bad.add(name, lines.number, || flaw.to_string()),
            }
        }
        self.spread(&mut waiting.calls)
    }

    fn add(
        &mut self,
        file: &str,
        line: u64,
        request: &LoggedRequest,
        waiting: &mut Unspread,
    ) -> anyhow::Result<()> {
        let row = self.next_row()?;
        self.hostless |= request.host.is_none();
        let found = self.find(request);
        let Some(route) = found.filter(|route| *route < self.routes.len()) else {
            let (method, path) = (excerpt(request.method), excerpt(request.path()));
            self.unmatched.add(file, line, || match found {
                Some(_) => format!("the gateway itself answers {method} {path}"),
                None => format!("no route matches {method} {path}"),
            });
            return Ok(());
        };
        let (Stamp::Finish(finish) | Stamp::Second(finish)) = request.stamp;
        let by_endpoint = self.routes[route].breakers.is_none();
        self.has_paths = true;
        let call = RecordedCall {
            start: finish.saturating_sub(request.duration),
            // A tunnel's time is its lifetime, and says nothing of the handshake.
            duration: request.duration * u32::from(request.status != 101),
            row,
            route,
            outcome: (request.outcome)
                .unwrap_or_else(|| outcome(self.routes[route], request.status)),
            target: by_endpoint.then(|| request.to_target()).flatten(),
        };
        if finish != waiting.second || waiting.calls.len() >= MAX_PER_SECOND {
            self.spread(&mut waiting.calls)?;
            waiting.second = finish;
        }
        match request.stamp {
            Stamp::Finish(_) => self.calls.push(call)?,
            Stamp::Second(_) => waiting.calls.push(call),
        }
        Ok(())
    }

    /// Spreads calls that finished within one second evenly over it, in the order of the log.
    /// Left on the second itself, they would look like one burst.
    fn spread(&mut self, calls: &mut Vec<RecordedCall>) -> anyhow::Result<()> {
        let gap = Duration::from_secs(1) / u32::try_from(calls.len().max(1))?;
        for (mut call, index) in calls.drain(..).zip(0..) {
            call.start += gap * index;
            self.calls.push(call)?;
        }
        Ok(())
    }

    /// The policy may have other routes than the one that wrote the log, so a request is matched
    /// afresh, unless its route needs what no log holds.
    fn find(&self, request: &LoggedRequest) -> Option<usize> {
        let logged = request.route.and_then(|name| self.names.get(name)).copied();
        let unmatchable = logged.filter(|&route| {
            let own = &self.routes[route].matches;
            !(own.headers.is_empty() && own.cookies.is_empty() && own.query.is_empty())
        });
        unmatchable.or_else(|| {
            let method = Method::from_bytes(request.method.as_bytes()).ok()?;
            let host = request.host.unwrap_or(self.host);
            let found = (self.router).find(&method, host, request.target, &HeaderMap::new());
            Some(found.ok()??.route)
        })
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

fn is_json(head: &[u8]) -> anyhow::Result<bool> {
    let text = String::from_utf8_lossy(head);
    let mut nearest = None;
    for record in text.split(['\n', '\r']).flat_map(json::JsonLine::parse) {
        match record.request() {
            Ok(_) | Err(json::JsonFlaw::NotForwarded) => return Ok(true),
            // A process's other messages often share its access log.
            Err(json::JsonFlaw::Request) => {}
            Err(flaw) => nearest = Some(flaw),
        }
    }
    match nearest.or(text
        .trim_start()
        .starts_with('{')
        .then_some(json::JsonFlaw::Request))
    {
        Some(flaw) => bail!("the lines of this JSON log have {flaw}"),
        None => Ok(false),
    }
}

fn recognise_log(head: &[u8]) -> anyhow::Result<()> {
    let (mut parser, mut nearest) = (nginx::Parser::default(), None);
    for line in String::from_utf8_lossy(head).split(['\n', '\r']) {
        match parser.parse(line) {
            Ok(_) => return Ok(()),
            Err(nginx::NginxFlaw::Request) => {}
            Err(flaw) => nearest = Some(flaw),
        }
    }
    match nearest {
        Some(flaw) => bail!("this access log has {flaw}"),
        None => bail!(
            "this is neither CSV with the header start_ms,route,duration_ms,status nor an access log, in JSON lines or in nginx's combined format with $request_time"
        ),
    }
}

fn since_epoch(time: jiff::Timestamp) -> Option<Duration> {
    let nanos = u64::try_from(time.as_nanosecond()).ok()?;
    Some(Duration::from_nanos(nanos))
}
