//! The access log and the call log, as the policy asks for them.

use std::io::{self, IsTerminal, Write};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use http::StatusCode;

use super::access::AccessLine;
use super::file::LogFile;
use super::spool::Spool;
use crate::admission::Outcome;
use crate::clock;
use crate::policy::{LogTarget, Policy, Problem};
use crate::telemetry::finished::FinishedRequest;

const CALLS_HEADER: &str = "start_ms,route,duration_ms,status\n";

#[derive(Clone, Default)]
pub(in crate::telemetry) struct RequestLogs {
    access: Option<Arc<Log>>,
    calls: Option<Arc<Log>>,
}

struct Log {
    /// None for stdout.
    file: Option<LogFile>,
    as_text: bool,
    spool: Spool,
}

impl RequestLogs {
    /// The logs of `policy`. One that has not changed carries on.
    pub(in crate::telemetry) fn reconfigured(&self, policy: &Policy) -> Result<Self, Problem> {
        let logs = &policy.logs;
        let place = |target: &Option<LogTarget>| match target.as_ref()? {
            LogTarget::Stdout => Some(None),
            LogTarget::File(path) => Some(std::path::absolute(policy.path(path)).ok()),
        };
        if logs.calls.is_some() && place(&logs.calls) == place(&logs.access) {
            let message = "the call log and the access log cannot go to the same place";
            return Err(Problem::new(["logs", "calls"], message));
        }
        let open = |key, target: &LogTarget, header, current: &Option<Arc<Log>>| {
            let file = match target {
                LogTarget::Stdout => None,
                LogTarget::File(path) => Some(LogFile {
                    path: policy.path(path),
                    header,
                    max_size: logs.max_size.0,
                    keep: logs.keep,
                }),
            };
            match current {
                Some(log) if log.file == file => Ok(log.clone()),
                _ => Log::start(file, header).map_err(|error| Problem::new(["logs", key], error)),
            }
        };
        let access = |target| open("access", target, "", &self.access);
        let calls = |target| open("calls", target, CALLS_HEADER, &self.calls);
        Ok(Self {
            access: logs.access.as_ref().map(access).transpose()?,
            calls: logs.calls.as_ref().map(calls).transpose()?,
        })
    }

    pub(in crate::telemetry) fn has_access(&self) -> bool {
        self.access.is_some()
    }

    /// `traced` says whether the request's trace was exported.
    pub(in crate::telemetry) fn access(&self, request: &FinishedRequest, traced: bool) {
        if let Some(log) = &self.access
            && let Some(line) = AccessLine::of(request, traced)
        {
            log.spool.push(&if log.as_text {
                line.text()
            } else {
                line.json()
            });
        }
    }

    pub(in crate::telemetry) fn call(
        &self,
        route: &str,
        started: Instant,
        latency: Duration,
        status: Option<StatusCode>,
        outcome: Outcome,
    ) {
        let Some(log) = &self.calls else {
            return;
        };
        let start = clock::wall() - clock::now().saturating_duration_since(started);
        let start = start
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_millis();
        let millis = latency.as_micros() as f64 / 1000.0;
        let mut row = csv::WriterBuilder::new()
            .buffer_capacity(128)
            .from_writer(Vec::new());
        let _ = row.serialize((start, route, millis, logged_status(status, outcome)));
        log.spool.push(&row.into_inner().unwrap_or_default());
    }

    pub(in crate::telemetry) fn flush(&self) {
        for log in self.calls.iter().chain(&self.access) {
            log.spool.flush();
        }
    }
}

/// A status from which `replay` can tell the outcome. 499 is nginx's for a client that left.
fn logged_status(status: Option<StatusCode>, outcome: Outcome) -> u16 {
    match (outcome, status.map(|status| status.as_u16())) {
        (Outcome::Failure, None | Some(..400)) => 500,
        (Outcome::Abandoned, _) | (_, None) => 499,
        // `replay` takes these three for failures, which the route says that this one is not.
        (Outcome::Success, Some(500 | 502 | 504)) => 200,
        (_, Some(status)) => status,
    }
}

impl Log {
    fn start(file: Option<LogFile>, mut header: &'static str) -> Result<Arc<Self>, String> {
        let spool = match file.clone() {
            None => Spool::start(move |lines| {
                let mut stdout = io::stdout().lock();
                stdout.write_all(mem::take(&mut header).as_bytes())?;
                stdout.write_all(lines)
            }),
            Some(file) => {
                let explain = |file: &LogFile, error: &io::Error| {
                    format!("cannot write the log {}: {error}", file.path.display())
                };
                file.check().map_err(|error| explain(&file, &error))?;
                let mut failing = false;
                Spool::start(move |lines| {
                    let result = file.append(lines);
                    if let (false, Err(error)) =
                        (mem::replace(&mut failing, result.is_err()), &result)
                    {
                        tracing::error!("{}", explain(&file, error));
                    }
                    result
                })
            }
        };
        Ok(Arc::new(Self {
            as_text: file.is_none() && super::wants_text(io::stdout().is_terminal()),
            spool: spool.map_err(|error| format!("cannot start the log's thread: {error}"))?,
            file,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_logged_status_tells_the_outcome() {
        for (status, outcome, logged) in [
            (Some(404), Outcome::Success, 404),
            (Some(500), Outcome::Success, 200),
            (Some(429), Outcome::Failure, 429),
            (Some(200), Outcome::Failure, 500),
            (Some(200), Outcome::Abandoned, 499),
            (None, Outcome::Abandoned, 499),
        ] {
            let status = status.map(|code| StatusCode::from_u16(code).unwrap());
            assert_eq!(logged_status(status, outcome), logged);
        }
    }
}
