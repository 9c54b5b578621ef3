//! Commands that work on files, with no gateway running.

mod import;
mod recorded;
mod replay;
mod tune;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub(super) enum OfflineCommand {
    /// Turn OpenAPI, Spring Cloud Gateway, Resilience4j or Sentinel files into a policy
    Import(import::Import),
    /// Show what a policy's breakers would have done to recorded calls
    Replay(replay::ReplayArgs),
    /// Recommend timeouts, breakers and bulkheads from recorded calls
    Tune(tune::Tune),
}

impl OfflineCommand {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Import(command) => command.run(),
            Self::Replay(command) => command.run(),
            Self::Tune(command) => command.run(),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
