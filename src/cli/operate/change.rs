//! What `switch` and `level` share: their options, and the account of what changed.

use std::io;
use std::process::ExitCode;

use super::client::{Target, operator};
use super::screen::{self, line, list, percent, plain, table};
use crate::admin::api::{Affected, Change, Changed, Position};

#[derive(clap::Args)]
pub(super) struct Options {
    /// Go back to the present setting after this long, such as 30m or 2h
    #[arg(long = "for", value_name = "DURATION")]
    lasts: Option<String>,
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Who, for the record [default: user@host]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// Only show the routes that would change, and their share of the load
    #[arg(long)]
    dry_run: bool,
    /// Print the API's answer
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl Options {
    /// Fails unless every replica has applied the change.
    pub(super) fn send(
        self,
        path: &str,
        name: String,
        state: Option<Position>,
    ) -> anyhow::Result<ExitCode> {
        let change = Change {
            name,
            state,
            lasts: self.lasts,
            reason: self.reason,
            by: self.by.or_else(operator),
            dry_run: self.dry_run,
        };
        let changed: Changed = self.target.connect()?.post(path, &change)?;
        let shown = if self.json {
            screen::json(&changed)
        } else {
            show(&changed).map_err(Into::into)
        };
        for note in &changed.notes {
            eprintln!("note: {}", plain(note));
        }
        if !changed.failures.is_empty() {
            let failures: Vec<_> = changed.failures.iter().map(plain).collect();
            anyhow::bail!(failures.join("\n"));
        }
        shown.map(|()| ExitCode::SUCCESS)
    }
}

fn show(changed: &Changed) -> io::Result<()> {
    let Changed {
        summary, routes, ..
    } = changed;
    if changed.dry_run {
        line(format!(
            "Dry run, nothing has changed. With this order, {summary}."
        ))?;
    } else {
        line(format!("Now {summary}."))?;
    }
    let row = |route: &Affected| {
        let answer = match (route.off, &route.fallbacks[..]) {
            (false, _) => "its upstream".into(),
            (true, []) => "503, with no fallback".into(),
            (true, fallbacks) => list(fallbacks.iter().map(|kind| kind.as_str())),
        };
        let goes = if route.off { "off" } else { "on" }.into();
        let (rate, share) = (format!("{:.1}", route.rate), percent(route.share));
        [route.name.clone(), goes, rate, share, answer]
    };
    let header = ["ROUTE", "GOES", "REQ/S", "SHARE", "ANSWERED BY"];
    table(header, routes.iter().map(row))?;
    if routes.is_empty() {
        line("No route changes.")?;
    } else {
        let share = percent(routes.iter().map(|route| route.share).sum());
        line(format!(
            "Together they are {share} of this gateway's requests."
        ))?;
    }
    let replicas = changed.replicas.iter().map(|replica| {
        let why_not = replica.why_not.as_ref();
        let applied = why_not.map_or_else(|| "yes".into(), |why| format!("NO: {why}"));
        [replica.name.clone(), applied]
    });
    table(["REPLICA", "APPLIED"], replicas)
}
