//! `corelane switch`.

use std::process::ExitCode;

use super::change::Options;
use crate::admin::api::{Change, Position};

#[derive(clap::Args)]
pub(in crate::cli) struct Switch {
    /// The switch; a route's is called like the route unless the policy names another
    name: String,
    #[arg(ignore_case = true)]
    position: Position,
    #[command(flatten)]
    options: Options,
}

impl Switch {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let change = Change {
            name: self.name,
            state: Some(self.position),
            ..Change::default()
        };
        self.options.send("switch", change)
    }
}
