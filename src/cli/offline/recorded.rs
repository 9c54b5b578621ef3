//! The arguments that `replay` and `tune` share, and their progress bars.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::offline::calls::Recording;
use crate::policy::Policy;

#[derive(clap::Args)]
pub(super) struct Recorded {
    /// The policy file
    pub(super) policy: PathBuf,
    /// The gateway's call log, CSV, or an access log in JSON lines or nginx's format; `-` is standard input
    #[arg(required = true)]
    calls: Vec<PathBuf>,
    /// The host of the requests in an access log, for routes that match on one
    #[arg(long)]
    host: Option<String>,
}

impl Recorded {
    /// Reads every file, and says on stderr what was left out.
    pub(super) fn read<'a>(&'a self, policy: &'a Policy) -> anyhow::Result<Recording<'a>> {
        let mut recording = Recording::new(policy, self.host.as_deref().unwrap_or_default());
        for path in &self.calls {
            read_file(&mut recording, path).with_context(|| path.display().to_string())?;
        }
        for (skipped, what) in [
            (&recording.bad, "bad rows"),
            (&recording.unmatched, "calls with no route"),
        ] {
            if skipped.count > 0 {
                eprintln!("warning: {what} left out: {}", skipped.count);
            }
            for example in &skipped.first {
                eprintln!("  {example}");
            }
        }
        if recording.not_forwarded > 0 {
            let count = recording.not_forwarded;
            eprintln!("note: requests that the gateway answered without a call, left out: {count}");
        }
        let conditional = policy.routes.values().any(|route| {
            !route.matches.headers.is_empty()
                || !route.matches.cookies.is_empty()
                || (self.host.is_none() && !route.matches.host.is_empty())
        });
        if conditional && recording.hostless {
            eprintln!(
                "warning: an access log has no headers or cookies, so routes that match on one get no calls; nor do those that match on a host, without --host"
            );
        }
        let why = match recording.rows {
            0 => "the recording holds no calls",
            _ => "no call belongs to a route of the policy",
        };
        ensure!(recording.calls.count() > 0, why);
        Ok(recording)
    }
}

fn read_file(recording: &mut Recording, path: &Path) -> anyhow::Result<()> {
    if path == "-" {
        let bar = bar("{spinner} reading {bytes}", 0);
        return recording.read("standard input", bar.wrap_read(io::stdin().lock()));
    }
    let file = File::open(path).context("cannot read the calls")?;
    let bar = bar(
        "reading {wide_bar} {bytes}/{total_bytes}",
        file.metadata()?.len(),
    );
    recording.read(&path.display().to_string(), bar.wrap_read(file))
}

/// A bar on stderr, drawn only on a terminal.
fn bar(template: &str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template);
    ProgressBar::new(length)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear)
}

/// Counts up to `calls`, and takes its bar away when it is dropped.
pub(super) fn progress(calls: u64) -> impl FnMut() {
    let (bar, mut done) = (bar("replaying {wide_bar} {percent}%", calls), 0_u64);
    move || {
        done += 1;
        if done.is_multiple_of(1 << 14) {
            bar.set_position(done);
        }
    }
}
