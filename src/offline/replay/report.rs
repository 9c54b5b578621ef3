//! A replay's result, for people and for programs.

use std::io::{self, Write};
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use serde_json::{Value, json};

use super::Replay;
use crate::offline::printable;

/// A time in UTC, or as an offset if the recording counts from its own start.
pub(in crate::offline) fn moment(at: Duration) -> String {
    let calendar = jiff::Timestamp::UNIX_EPOCH.checked_add(at);
    match calendar {
        Ok(time) if at > Duration::from_hours(10 * 365 * 24) => format!("{time:.3}"),
        _ => format!("{:.3}s", at.as_secs_f64()),
    }
}

impl Replay {
    /// Writes a table of the routes, and the first `shown` transitions.
    pub fn write_text(&self, out: &mut impl Write, shown: usize) -> io::Result<()> {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header([
            "route",
            "calls",
            "failures",
            "timeouts",
            "openings",
            "time open",
            "failures spared",
            "good calls refused",
        ]);
        let (seen, unseen): (Vec<_>, Vec<_>) = self.routes.iter().partition(|r| r.calls > 0);
        for route in &seen {
            let watching = if route.core { " (core)" } else { "" };
            table.add_row([
                format!("{}{watching}", printable(&route.name)),
                route.calls.to_string(),
                route.failures.to_string(),
                route.timeouts.to_string(),
                route.openings.to_string(),
                format!("{:.1}s", route.time_open.as_secs_f64()),
                route.failures_spared.to_string(),
                route.good_refused.to_string(),
            ]);
        }
        for column in table.column_iter_mut().skip(1) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        writeln!(out, "{}\n", table.trim_fmt())?;
        if seen.iter().any(|route| route.core && route.openings > 0) {
            writeln!(
                out,
                "A core route's breakers only watch, and refuse nothing."
            )?;
        }
        if !unseen.is_empty() {
            writeln!(out, "Routes with no recorded calls: {}.", unseen.len())?;
        }
        self.write_timeline(out, shown)
    }

    fn write_timeline(&self, out: &mut impl Write, shown: usize) -> io::Result<()> {
        if self.transitions == 0 {
            return writeln!(out, "No breaker opened.");
        }
        writeln!(out, "Timeline:")?;
        for it in self.timeline.iter().take(shown) {
            let (at, name) = (moment(it.change.at), printable(&self.routes[it.route].name));
            let which = match &it.endpoint {
                Some(endpoint) => format!("of {endpoint}"),
                None => (it.breaker + 1).to_string(),
            };
            writeln!(out, "  {at:>10}  {name}: breaker {which} {}", it.change)?;
        }
        match self.transitions - self.timeline.len().min(shown) as u64 {
            0 => Ok(()),
            more => writeln!(out, "  and {more} more; raise --timeline to see them"),
        }
    }

    /// The routes, and the first `shown` transitions.
    pub fn to_json(&self, shown: usize) -> Value {
        let routes = self.routes.iter().map(|route| {
            json!({
                "name": route.name,
                "core": route.core,
                "calls": route.calls,
                "failures": route.failures,
                "timeouts": route.timeouts,
                "openings": route.openings,
                "time_open_ms": route.time_open.as_millis(),
                "refused": route.refused,
                "failures_spared": route.failures_spared,
                "good_calls_refused": route.good_refused,
            })
        });
        let timeline = self.timeline.iter().take(shown);
        let timeline = timeline.map(|it| {
            let change = it.change;
            json!({
                "at_ms": change.at.as_millis(),
                "route": self.routes[it.route].name,
                "breaker": it.breaker,
                "endpoint": it.endpoint.as_deref(),
                "from": change.from,
                "to": change.to,
                "calls": change.tally.calls,
                "failures": change.tally.failures,
                "slow": change.tally.slow,
                "trigger": change.opening.map(|(trigger, _)| trigger.key()),
            })
        });
        json!({
            "routes": routes.collect::<Vec<_>>(),
            "transitions": self.transitions,
            "timeline": timeline.collect::<Vec<_>>(),
        })
    }
}
