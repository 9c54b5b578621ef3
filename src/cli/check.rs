//! `corelane check`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use crate::gateway::Loaded;
use crate::policy::{Class, Source};

#[derive(clap::Args)]
pub(super) struct Check {
    /// The policy file
    policy: PathBuf,
    /// Exit 1 on warnings too
    #[arg(long)]
    strict: bool,
}

impl Check {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let source = Source::read(&self.policy)?;
        let loaded = Loaded::new(source.clone(), source.policy()?)?;
        loaded.reject_expired(None)?;
        let (policy, warnings) = (&loaded.policy, loaded.warnings());
        for warning in &warnings {
            eprintln!("warning: {warning}");
        }
        if self.strict && !warnings.is_empty() {
            return Ok(ExitCode::FAILURE);
        }
        let core = policy
            .routes
            .values()
            .filter(|route| route.class == Class::Core)
            .count();
        let (auxiliary, upstreams) = (policy.routes.len() - core, policy.upstreams.len());
        let more = [
            ("respond routes", policy.responders.len()),
            ("expectations met", policy.expect.len()),
        ];
        let more = more.iter().filter(|(_, count)| *count > 0);
        let more: Vec<_> = more
            .map(|(what, count)| format!(", {what} {count}"))
            .collect();
        writeln!(
            io::stdout(),
            "ok: core routes {core}, auxiliary routes {auxiliary}, upstreams {upstreams}{}",
            more.concat()
        )?;
        Ok(ExitCode::SUCCESS)
    }
}
