//! `corelane tune`.

use std::io::{self, Write};

use super::recorded::{Recorded, progress};
use crate::offline::tune::{PASSES, tune};
use crate::policy::Source;

#[derive(clap::Args)]
pub(in crate::cli) struct Tune {
    #[command(flatten)]
    recorded: Recorded,
}

impl Tune {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let source = Source::read(&self.recorded.policy)?;
        let policy = source.policy()?;
        let mut recording = self.recorded.read(&policy)?;
        let progress = progress(PASSES * recording.calls.count());
        let tuned = tune(&source, &policy, &mut recording.calls, progress)?;
        eprint!("{}", tuned.reasons);
        Ok(io::stdout().write_all(tuned.policy.as_bytes())?)
    }
}
