//! `corelane events`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::client::{ApiClient, GatewayArgs, Unreachable};
use super::screen::{self, line, moment};
use crate::events::{Event, EventKind, KEPT, Page};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(in crate::cli) struct EventsArgs {
    #[command(flatten)]
    filter: EventFilterArgs,
    /// Keep printing events as they happen, through restarts of the gateway
    #[arg(long, short)]
    follow: bool,
    /// Print JSON: an array, or with --follow an object a line
    #[arg(long)]
    json: bool,
    /// Show which replica recorded each event
    #[arg(long)]
    replicas: bool,
    #[command(flatten)]
    target: GatewayArgs,
}

#[derive(clap::Args, Serialize)]
struct EventFilterArgs {
    /// Start this long ago (10m), or at this time (2026-11-11T09:30:00+08:00)
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Only events of this kind
    #[arg(long)]
    kind: Option<EventKind>,
    /// Only events about this route, upstream or switch
    #[arg(long, value_name = "NAME")]
    subject: Option<String>,
    /// Only the latest so many
    #[arg(long, short = 'n', value_name = "COUNT")]
    limit: Option<usize>,
    #[arg(skip)]
    after: Option<u64>,
}

impl EventsArgs {
    pub(super) fn run(mut self) -> anyhow::Result<ExitCode> {
        let client = self.target.connect()?;
        self.filter.limit.get_or_insert(KEPT);
        let mut page: Page = client.get("events", &self.filter)?;
        // Other replicas' events arrive a little late.
        page.events.sort_by_key(|event| event.time);
        if self.json && !self.follow {
            screen::json(&page.events)?;
        } else {
            self.print(&page.events)?;
        }
        if self.follow {
            (self.filter.after, self.filter.limit) = (Some(page.cursor), Some(KEPT));
            self.follow(client)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn follow(&mut self, mut client: ApiClient) -> anyhow::Result<()> {
        let mut connected = true;
        loop {
            std::thread::sleep(POLL);
            if !connected {
                // A restarted gateway may have another port, and the old one another owner.
                let Ok(again) = self.target.connect() else {
                    continue;
                };
                client = again;
            }
            match client.get::<Page>("events", &self.filter) {
                Ok(page) => {
                    self.print(&page.events)?;
                    (self.filter.after, connected) = (Some(page.cursor), true);
                }
                Err(error) if error.is::<Unreachable>() => {
                    if std::mem::take(&mut connected) {
                        eprintln!("warning: {error}; trying again");
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn print(&self, events: &[Arc<Event>]) -> anyhow::Result<()> {
        for event in events {
            if self.json {
                writeln!(io::stdout(), "{}", serde_json::to_string(event)?)?;
                continue;
            }
            let Event {
                kind,
                subject,
                message,
                ..
            } = &**event;
            let replica = self.replicas.then(|| format!("{}  ", event.replica));
            let (time, replica) = (moment(event.time), replica.unwrap_or_default());
            line(format!("{time}  {replica}{kind:<8}  {subject}: {message}"))?;
        }
        Ok(())
    }
}
