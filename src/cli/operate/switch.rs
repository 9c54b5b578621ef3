//! `corelane switch`.

use std::process::ExitCode;

use super::change::ChangeArgs;
use crate::admin::api::{Change, SwitchPosition};

#[derive(clap::Args)]
pub(in crate::cli) struct SwitchArgs {
    /// The switch; a route's is called like the route unless the policy names another
    name: String,
    #[arg(ignore_case = true)]
    position: SwitchPosition,
    #[command(flatten)]
    options: ChangeArgs,
}

impl SwitchArgs {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let change = Change {
            name: self.name,
            state: Some(self.position),
            ..Change::default()
        };
        self.options.send("switch", change)
    }
}
