//! The commands that talk to a running gateway.

mod capacity;
mod change;
mod client;
mod deferred;
mod events;
mod level;
mod report;
mod screen;
mod status;
mod switch;
mod when;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub(super) enum OperateCommand {
    /// Show a running gateway's routes, breakers, limits, signals, switches and replicas
    Status(status::StatusArgs),
    /// Show what has happened, and why
    Events(events::EventsArgs),
    /// Sum up a span for a post-mortem: episodes, counts by route, capacities and orders
    Report(report::ReportArgs),
    /// Turn the routes of a switch off, or back on
    Switch(switch::SwitchArgs),
    /// Set the level of the sale-day plan
    Level(level::LevelArgs),
    /// List, retry or drop deferred requests
    Deferred(deferred::DeferredArgs),
}

impl OperateCommand {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Status(command) => command.run(),
            Self::Events(command) => command.run(),
            Self::Report(command) => command.run(),
            Self::Switch(command) => command.run(),
            Self::Level(command) => command.run(),
            Self::Deferred(command) => command.run(),
        }
    }
}
