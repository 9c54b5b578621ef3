//! The process's log on stderr, and the optional logs of requests.

mod access;
mod file;
mod requests;
mod spool;

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use tracing::Level;
use tracing_subscriber::EnvFilter;

pub(super) use self::requests::RequestLogs;
use self::spool::Spool;
pub(super) use self::spool::dropped;

/// Flushes the log when dropped.
pub struct LogGuard(Option<Arc<Spool>>);

impl Drop for LogGuard {
    fn drop(&mut self) {
        if let Some(spool) = &self.0 {
            spool.flush();
        }
    }
}

/// Starts the process's log on stderr. `default_level` applies unless the environment sets one.
pub fn start_logging(default_level: Level) -> LogGuard {
    let Ok(spool) = Spool::start(|lines| io::stderr().write_all(lines)) else {
        eprintln!("cannot start the thread that writes the log");
        return LogGuard(None);
    };
    let spool = Arc::new(spool);
    let asked = variable("CORELANE_LOG").or_else(|| variable("RUST_LOG"));
    let (filter, complaint) = match asked.as_deref().map(filter) {
        Some(Ok(filter)) => (filter, None),
        other => (own_level(default_level), other.and_then(Result::err)),
    };
    let terminal = io::stderr().is_terminal();
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(spool.clone());
    let _ = if wants_text(terminal) {
        let colour = terminal && variable("NO_COLOR").is_none();
        log.with_target(false).with_ansi(colour).try_init()
    } else {
        log.json().flatten_event(true).try_init()
    };
    if let Some(complaint) = complaint {
        tracing::warn!("{complaint}");
    }
    if !matches!(variable(FORMAT).as_deref(), None | Some("text" | "json")) {
        tracing::warn!("{FORMAT} is ignored: it must be `text` or `json`");
    }
    LogGuard(Some(spool))
}

const FORMAT: &str = "CORELANE_LOG_FORMAT";

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?.trim().to_lowercase();
    (!value.is_empty()).then_some(value)
}

fn wants_text(terminal: bool) -> bool {
    match variable(FORMAT).as_deref() {
        Some("text") => true,
        Some("json") => false,
        _ => terminal,
    }
}

/// A level for corelane alone. Libraries' details can hold headers, so they must be asked for.
fn own_level(level: Level) -> EnvFilter {
    EnvFilter::new(format!("{},corelane={level}", level.min(Level::WARN)))
}

fn filter(asked: &str) -> Result<EnvFilter, String> {
    if let Ok(level) = asked.parse() {
        return Ok(own_level(level));
    }
    // A misspelt level would parse as the name of a module, and silence the log.
    let is_filter = asked.contains('=') || asked == "off";
    EnvFilter::try_new(asked).ok().filter(|_| is_filter).ok_or_else(|| {
        format!("the log level {asked:?} is ignored: write error, warn, info, debug, or a filter such as info,h2=debug")
    })
}
