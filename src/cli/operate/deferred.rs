//! `corelane deferred`.

use std::process::ExitCode;

use serde_json::json;

use super::client::{ApiClient, GatewayArgs, operator};
use super::screen::{self, line, moment, table};
use crate::state::{DeferredEntry, DeliveryStage, Id, Listing, Reviewed, Selection};

#[derive(clap::Args)]
pub(in crate::cli) struct DeferredArgs {
    #[command(subcommand)]
    command: DeferredCommand,
    /// Print the API's answer
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    target: GatewayArgs,
}

#[derive(clap::Subcommand)]
enum DeferredCommand {
    /// List waiting and dead requests
    List(ListArgs),
    /// Put dead requests back in line
    Retry {
        #[command(flatten)]
        which: IdArgs,
        /// Also those that the upstream may have processed, which can make them happen twice
        #[arg(long)]
        even_if_processed: bool,
    },
    /// Delete requests for good
    Drop {
        #[command(flatten)]
        which: IdArgs,
        /// With --all, also those that are waiting
        #[arg(long, conflicts_with = "ids")]
        even_if_waiting: bool,
    },
}

#[derive(clap::Args)]
struct ListArgs {
    /// Only this route's
    #[arg(long)]
    route: Option<String>,
    /// Only dead requests
    #[arg(long, conflicts_with = "waiting")]
    dead: bool,
    /// Only those that are not dead
    #[arg(long)]
    waiting: bool,
    /// At most so many
    #[arg(long, short = 'n', default_value_t = 10_000, value_name = "COUNT")]
    limit: usize,
}

#[derive(clap::Args)]
struct IdArgs {
    /// The ids of the requests
    #[arg(value_name = "ID", required_unless_present = "all")]
    ids: Vec<Id>,
    /// Every dead request
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// With --all, only this route's
    #[arg(long, conflicts_with = "ids")]
    route: Option<String>,
}

impl IdArgs {
    fn selection(self) -> Selection {
        Selection {
            ids: self.ids,
            all: self.all,
            route: self.route,
            by: operator(),
            ..Selection::default()
        }
    }
}

impl DeferredArgs {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let client = self.target.connect()?;
        let (path, verb, missing, selection) = match self.command {
            DeferredCommand::List(list) => return list.run(&client, self.json),
            DeferredCommand::Retry {
                which,
                even_if_processed,
            } => {
                let selection = Selection {
                    even_if_processed,
                    ..which.selection()
                };
                (
                    "deferred/retry",
                    "Retried",
                    "is not on the dead list",
                    selection,
                )
            }
            DeferredCommand::Drop {
                which,
                even_if_waiting,
            } => {
                let selection = Selection {
                    even_if_waiting,
                    ..which.selection()
                };
                (
                    "deferred/drop",
                    "Dropped",
                    "is not in the queue, or is being sent",
                    selection,
                )
            }
        };
        let reviewed: Reviewed = client.post_patiently(path, &selection)?;
        if self.json {
            screen::json(&reviewed)?;
        } else {
            line(format!("{verb} {}.", reviewed.done))?;
        }
        let mut left: Vec<_> = (reviewed
            .not_found
            .iter()
            .map(|id| format!("{id} {missing}")))
        .collect();
        if reviewed.maybe_processed > 0 {
            left.push(format!(
                "{} left on the dead list, which the upstream may have processed; check there, then drop or add --even-if-processed",
                reviewed.maybe_processed
            ));
        }
        anyhow::ensure!(left.is_empty(), left.join("\n"));
        Ok(ExitCode::SUCCESS)
    }
}

impl ListArgs {
    fn run(self, client: &ApiClient, as_json: bool) -> anyhow::Result<ExitCode> {
        let mut listing = Listing::default();
        loop {
            let offset = listing.requests.len();
            let mut query = json!({ "offset": offset, "limit": self.limit - offset });
            if let Some(route) = &self.route {
                query["route"] = json!(route);
            }
            if self.dead || self.waiting {
                query["dead"] = json!(self.dead);
            }
            let page: Listing = client.get("deferred", &query)?;
            listing.total = page.total;
            listing.requests.extend(page.requests);
            let listed = listing.requests.len();
            if listed == offset || listed >= self.limit || listed as u64 >= listing.total {
                break;
            }
        }
        if as_json {
            return screen::json(&listing).map(|()| ExitCode::SUCCESS);
        }
        match (listing.requests.len() as u64, listing.total) {
            (listed, total) if listed < total => {
                line(format!("Deferred requests: {total}; showing {listed}."))?;
            }
            (_, total) => line(format!("Deferred requests: {total}."))?,
        }
        let header = [
            "ID", "ROUTE", "REQUEST", "ACCEPTED", "STATE", "TRIES", "NOTE",
        ];
        table(header, listing.requests.into_iter().map(row))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn row(entry: DeferredEntry) -> [String; 7] {
    let state = match entry.state {
        DeliveryStage::Waiting => "waiting",
        DeliveryStage::Sending => "sending",
        DeliveryStage::Dead if entry.maybe_processed => "dead, maybe processed",
        DeliveryStage::Dead => "dead",
    };
    [
        entry.id.to_string(),
        entry.route,
        entry.request,
        moment(entry.accepted),
        state.into(),
        entry.attempts.to_string(),
        entry.note,
    ]
}
