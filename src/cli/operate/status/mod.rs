//! `corelane status`.

mod operation;
mod servers;
mod traffic;

use std::io;
use std::process::ExitCode;

use anyhow::Context;

use super::capacity;
use super::client::GatewayArgs;
use super::screen::{self, line, list, moment};
use crate::gateway::{self, Notice, Tone};

/// The most names in a notice. `--json` has them all.
const MAX_NAMES: usize = 20;

#[derive(clap::Args)]
pub(in crate::cli) struct StatusArgs {
    /// Show one replica's traffic, not that of all together
    #[arg(
        long,
        value_name = "NAME",
        default_value = "all",
        hide_default_value = true
    )]
    replica: String,
    /// Print the API's answer
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: GatewayArgs,
}

impl StatusArgs {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let status: serde_json::Value = self
            .target
            .connect()?
            .get("status", &[("replica", &self.replica)])?;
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
        if status.state.cluster.is_some() {
            line(format!("Traffic: of {}", list(&status.counted)))?;
        }
        line(format!("Verdict: {}", status.core.headline))?;
        let (path, loaded) = (&status.policy.path, moment(status.policy.loaded));
        line(format!("Policy:  {path}, read {loaded}"))?;
        line(format!("Level:   {}", operation::level(&status.state)))?;
        for level in &status.state.scheduled {
            line(format!("Later:   {}", operation::scheduled(level)))?;
        }
        line(format!(
            "Signals: {}",
            traffic::signals(&status.overload.signals)
        ))?;
        notices(&status.notices)?;
        traffic::tables(&status)?;
        capacity::table(status.upstreams.iter().map(|it| (&it.name, &it.capacity)))?;
        servers::table(&status.upstreams)?;
        operation::tables(&status.state)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Orders are left out, since they have a line and a table of their own.
fn notices(notices: &[Notice]) -> io::Result<()> {
    for (index, Notice { text, names, .. }) in notices
        .iter()
        .filter(|it| it.tone != Tone::Planned)
        .enumerate()
    {
        if index == 0 {
            line("")?;
        }
        let text = match names.len() {
            0 => text.clone(),
            1..=MAX_NAMES => format!("{text}: {}", list(names)),
            all => format!(
                "{text}: {}, and {} more",
                list(&names[..MAX_NAMES]),
                all - MAX_NAMES
            ),
        };
        for (index, part) in text.lines().enumerate() {
            line(format!("! {}{part}", if index > 0 { "  " } else { "" }))?;
        }
    }
    Ok(())
}
