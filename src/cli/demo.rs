//! `corelane demo`.

use std::process::ExitCode;

#[derive(clap::Args)]
pub(super) struct Demo {}

impl Demo {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        anyhow::bail!("the demo is not built yet")
    }
}
