//! Both shops side by side, a route to a row, in 79 columns.

use console::{Style, style};

use super::words::{percent, time};
use crate::demo::catalog::ENDPOINTS;
use crate::demo::scores::{Scorebook, Scores, ShopperOutcome, Side};
use crate::demo::shop::{Occupancy, WORKERS};
use crate::gateway::RouteStatus;

const REST_WIDTH: usize = 17;

/// The table of requests that took `seconds` to arrive. `bar` goes between the columns.
pub(super) fn table(
    scores: &Scores,
    seconds: usize,
    routes: &[RouteStatus],
    bar: char,
) -> Vec<String> {
    let bar = style(bar).dim();
    let (with, without) = ("with corelane", "without");
    let dim = |text| style(text).dim();
    let mut lines = vec![
        format!(
            "{:24} {bar} {:33} {bar} {}",
            "",
            style(with).bold(),
            style(without).bold()
        ),
        format!(
            "{} {bar} {} {bar} {}",
            dim("route        class req/s"),
            dim("served     p99  the rest         "),
            dim("served     p99")
        ),
    ];
    for (index, endpoint) in ENDPOINTS.iter().enumerate() {
        let route = routes.iter().find(|route| route.name == endpoint.route);
        let class = route.map_or("", |route| {
            (route.priority).map_or(route.class.as_str(), |priority| priority.as_str())
        });
        let (with, without) = (
            scores.of(Side::With, index),
            scores.of(Side::Without, index),
        );
        let label = format!("{:13}{class:6}", endpoint.route);
        let label = match route.map(|route| route.priority) {
            Some(None) => style(label).bold(),
            _ => style(label),
        };
        lines.push(format!(
            "{label}{:5} {bar} {}  {:REST_WIDTH$} {bar} {}",
            with.total().div_ceil(seconds.max(1)),
            figures(with),
            rest(with),
            figures(without),
        ));
    }
    lines
}

/// The row that shows how full each shop is.
pub(super) fn workers(shops: [Occupancy; 2], bar: char) -> String {
    let [with, without] = shops.map(|Occupancy { busy, waiting }| match waiting {
        0 => format!("{busy:6}"),
        _ => format!("{busy:6} +{waiting} wait"),
    });
    let label = style(format!("busy workers, of {WORKERS}")).dim();
    let bar = style(bar).dim();
    format!("{label:24} {bar} {with:33} {bar} {without}")
}

/// Green when all are served, red when any is lost, and yellow when the rest were turned away.
pub(super) fn colour(book: &Scorebook) -> Style {
    let is_lost =
        |(outcome, _): &_| matches!(outcome, ShopperOutcome::Failed | ShopperOutcome::TimedOut);
    match book.rest() {
        rest if rest.is_empty() => Style::new().green(),
        rest if rest.iter().any(is_lost) => Style::new().red(),
        _ => Style::new().yellow(),
    }
}

fn figures(book: &Scorebook) -> String {
    let text = format!("{:>6} {:>7}", percent(book.served()), time(book.p99()));
    colour(book).apply_to(text).to_string()
}

/// The two commonest fates of those that were not served.
fn rest(book: &Scorebook) -> String {
    let rest = book.rest().into_iter().take(2);
    let names: Vec<_> = rest.map(|(outcome, _)| outcome.as_str()).collect();
    names.join(", ")
}
