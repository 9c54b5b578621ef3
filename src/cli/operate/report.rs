//! `corelane report`.

use std::io;
use std::process::ExitCode;

use jiff::Timestamp;
use serde::Serialize;

use super::client::GatewayArgs;
use super::screen::{self, line, millis, moment, span, table};
use super::{capacity, when};
use crate::findings::Episode;
use crate::gateway::{self, RouteCounts};

#[derive(clap::Args)]
pub(in crate::cli) struct ReportArgs {
    #[command(flatten)]
    span: PeriodArgs,
    /// Print the API's answer
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: GatewayArgs,
}

#[derive(clap::Args, Serialize)]
struct PeriodArgs {
    /// Start this long ago (6h), or at this time (21:30, 2026-11-11T00:00+08:00)
    #[arg(long, value_name = "WHEN", default_value = "1h", value_parser = when::past)]
    since: Timestamp,
    /// End then, in the same forms [default: now]
    #[arg(long, value_name = "WHEN", value_parser = when::past)]
    until: Option<Timestamp>,
}

impl ReportArgs {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let report: gateway::Report = self.target.connect()?.get("report", &self.span)?;
        if self.json {
            screen::json(&report)?;
        } else {
            show(&report)?;
        }
        for gap in &report.gaps {
            eprintln!("warning: {}", screen::plain(gap));
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn show(report: &gateway::Report) -> io::Result<()> {
    line(format!(
        "From {} to {}",
        moment(report.since),
        moment(report.until)
    ))?;
    table(
        ["EPISODE", "OF", "BEGAN", "LASTED", "CAUSE"],
        report.episodes.iter().map(episode),
    )?;
    if report.episodes.is_empty() {
        line("There were no episodes of trouble.")?;
    }
    let route = |(
        name,
        RouteCounts {
            outcomes,
            worst_p99_ms,
        },
    ): (&std::sync::Arc<str>, &RouteCounts)| {
        let counts = [
            outcomes.served,
            outcomes.shed,
            outcomes.failed,
            outcomes.abandoned,
        ];
        let [served, shed, failed, abandoned] = counts.map(|count| count.to_string());
        [
            name.to_string(),
            served,
            shed,
            failed,
            abandoned,
            millis(*worst_p99_ms),
        ]
    };
    let header = [
        "ROUTE",
        "SERVED",
        "SHED",
        "FAILED",
        "ABANDONED",
        "WORST P99",
    ];
    table(header, report.routes.iter().map(route))?;
    capacity::table(report.upstreams.iter())?;
    let orders = report
        .orders
        .iter()
        .map(|it| [moment(it.time), it.message.clone()]);
    table(["ORDERED", "WHAT, AND BY WHOM"], orders)
}

fn episode(episode: &Episode) -> [String; 5] {
    let lasted = episode
        .end
        .map(|end| span(end.duration_since(episode.start).as_secs_f64().max(1.0)));
    [
        episode.kind.to_string(),
        episode.subject.clone(),
        moment(episode.start),
        lasted.unwrap_or("STILL GOING".into()),
        episode.cause.clone(),
    ]
}
