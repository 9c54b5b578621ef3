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
        let Loaded { source, policy, .. } = Loaded::new(source.clone(), source.policy()?)?;
        let warnings = source.warnings(&policy);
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
        writeln!(
            io::stdout(),
            "ok: core routes {core}, auxiliary routes {auxiliary}, upstreams {upstreams}"
        )?;
        Ok(ExitCode::SUCCESS)
    }
}
