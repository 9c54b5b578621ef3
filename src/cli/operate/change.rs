//! What `switch` and `level` share: their options, and the account of what changed.

use std::collections::BTreeMap;
use std::io;
use std::process::ExitCode;

use super::client::{GatewayArgs, operator};
use super::screen::{self, line, list, percent, plain, table};
use crate::admin::api::{Affected, Change, Changed};

#[derive(clap::Args)]
pub(super) struct ChangeArgs {
    /// Go back to the present setting after this long, such as 30m or 2h
    #[arg(long = "for", value_name = "DURATION")]
    lasts: Option<String>,
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Who, for the record [default: user@host]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// Only show the routes that would change, and their share of the work
    #[arg(long)]
    dry_run: bool,
    /// Print the API's answer
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: GatewayArgs,
}

impl ChangeArgs {
    /// Fails unless every replica has applied the change.
    pub(super) fn send(self, path: &str, change: Change) -> anyhow::Result<ExitCode> {
        let change = Change {
            lasts: self.lasts,
            reason: self.reason,
            by: self.by.or_else(operator),
            dry_run: self.dry_run,
            ..change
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
    let header = ["ROUTE", "GOES", "REQ/S", "WORK", "ANSWERED BY"];
    table(header, routes.iter().map(row))?;
    if routes.is_empty() {
        line("No route changes.")?;
    }
    for (off, verb) in [
        (true, "Turning them off frees"),
        (false, "Back on, they are"),
    ] {
        if let Some(share) = share_of_work(routes.iter().filter(|route| route.off == off)) {
            line(format!("{verb} {share}."))?;
        }
    }
    let replicas = changed.replicas.iter().map(|replica| {
        let why_not = replica.why_not.as_ref();
        let applied = why_not.map_or_else(|| "yes".into(), |why| format!("NO: {why}"));
        [replica.name.clone(), applied]
    });
    table(["REPLICA", "APPLIED"], replicas)
}

/// Of all upstreams, and of each one if that differs.
fn share_of_work<'a>(routes: impl Iterator<Item = &'a Affected>) -> Option<String> {
    let (mut all, mut upstreams) = (0.0, BTreeMap::<&str, f64>::new());
    for route in routes {
        all += route.share;
        *upstreams.entry(&route.upstream).or_default() += route.upstream_share;
    }
    let each = upstreams
        .iter()
        .map(|(name, share)| format!("{} on {name}", percent(*share)));
    let (all, mut shares) = (
        percent(all),
        upstreams.values().map(|share| percent(*share)),
    );
    match (shares.next()?, shares.next()) {
        (only, None) if only == all => Some(format!("{all} of the work")),
        _ => Some(format!("{all} of the work: {}", list(each))),
    }
}
