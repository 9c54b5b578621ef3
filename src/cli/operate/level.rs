//! `corelane level`.

use std::process::ExitCode;

use jiff::Timestamp;

use super::change::ChangeArgs;
use super::when;
use crate::admin::api::Change;

#[derive(clap::Args)]
pub(in crate::cli) struct LevelArgs {
    /// A level of the policy, which includes the milder ones, or `none`
    name: String,
    /// Set it later: at 23:55, at "2026-11-11 00:00" or 2026-11-11T00:00+08:00, or in 30m
    #[arg(long, value_name = "TIME", value_parser = when::future)]
    at: Option<Timestamp>,
    /// Take back the orders that would set it later
    #[arg(long, conflicts_with_all = ["at", "lasts"])]
    cancel: bool,
    #[command(flatten)]
    options: ChangeArgs,
}

impl LevelArgs {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let change = Change {
            name: self.name,
            at: self.at,
            cancel: self.cancel,
            ..Change::default()
        };
        self.options.send("level", change)
    }
}
