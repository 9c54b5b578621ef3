//! `corelane status`.

mod attention;
mod operation;
mod servers;
mod traffic;

use std::process::ExitCode;

use anyhow::Context;

use super::client::Target;
use super::screen::{self, line, moment};
use crate::gateway;

#[derive(clap::Args)]
pub(in crate::cli) struct Status {
    /// Print the API's answer
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl Status {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let status: serde_json::Value = self.target.connect()?.get("status", &())?;
        if self.json {
            return screen::json(&status).map(|()| ExitCode::SUCCESS);
        }
        let status: gateway::Status = serde_json::from_value(status)
            .context("the gateway is another version of corelane; use that one, or --json")?;
        let readiness = if status.ready { "ready" } else { "NOT READY" };
        line(format!(
            "corelane {} on {}: {readiness}, up since {}, {} connections",
            status.version,
            status.state.replica,
            moment(status.started),
            status.connections
        ))?;
        let (path, loaded) = (&status.policy.path, moment(status.policy.loaded));
        line(format!("Policy:  {path}, read {loaded}"))?;
        line(format!("Level:   {}", operation::level(&status.state)))?;
        line(format!(
            "Signals: {}",
            traffic::signals(&status.overload.signals)
        ))?;
        for (index, matter) in attention::matters(&status).into_iter().enumerate() {
            if index == 0 {
                line("")?;
            }
            line(format!("! {matter}"))?;
        }
        traffic::tables(&status)?;
        servers::table(&status.upstreams)?;
        operation::tables(&status.state)?;
        Ok(ExitCode::SUCCESS)
    }
}
