//! `corelane level`.

use std::process::ExitCode;

use super::change::Options;

#[derive(clap::Args)]
pub(in crate::cli) struct Level {
    /// A level of the policy, which includes the milder ones, or `none`
    name: String,
    #[command(flatten)]
    options: Options,
}

impl Level {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        self.options.send("level", self.name, None)
    }
}
