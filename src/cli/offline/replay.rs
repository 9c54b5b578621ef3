//! `corelane replay`.

use std::io::{self, BufWriter, Write};

use super::recorded::{Recorded, progress};
use crate::offline::replay::replay;
use crate::policy::Source;

#[derive(clap::Args)]
pub(in crate::cli) struct ReplayArgs {
    #[command(flatten)]
    recorded: Recorded,
    /// Print only `admitted` or `refused`, a line a call, in the order of the file
    #[arg(long, conflicts_with = "json")]
    decisions: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// The most transitions to list
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    timeline: usize,
}

impl ReplayArgs {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let policy = Source::read(&self.recorded.policy)?.policy()?;
        let mut recording = self.recorded.read(&policy)?;
        let progress = progress(recording.calls.count());
        let replay = replay(&policy, &mut recording, progress)?;
        let mut out = BufWriter::new(io::stdout().lock());
        if self.decisions {
            for row in 0..recording.rows {
                let refused = replay.was_refused(row);
                writeln!(out, "{}", if refused { "refused" } else { "admitted" })?;
            }
        } else if self.json {
            let mut report = replay.to_json(self.timeline);
            report["bad_rows"] = recording.bad.count.into();
            report["calls_with_no_route"] = recording.unmatched.count.into();
            writeln!(out, "{report:#}")?;
        } else {
            replay.write_text(&mut out, self.timeline)?;
        }
        Ok(out.flush()?)
    }
}
