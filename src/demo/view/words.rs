//! Figures and findings as text.

use std::collections::BTreeSet;
use std::time::Duration;

use console::style;

use super::ShopMoment;
use crate::admission::breaker::BreakerState;
use crate::demo::scores::{PATIENCE, Scorebook, Scores, ShopperOutcome, Side};
use crate::demo::script::{Act, Question};

/// From this lag on, the figures say more about the machine than about the gateway.
const STARVED: Duration = Duration::from_millis(100);

pub(super) const TITLE: &str = "corelane demo";
pub(super) const PREMISE: &str = "two copies of a shop, the same load, one behind the gateway";

pub(super) fn percent(percent: Option<usize>) -> String {
    percent.map_or("-".into(), |percent| format!("{percent}%"))
}

pub(super) fn time(time: Option<Duration>) -> String {
    match time {
        None => "-".into(),
        Some(time) if time >= PATIENCE => format!(">{} s", PATIENCE.as_secs()),
        Some(time) if time.as_secs() > 0 => format!("{:.1} s", time.as_secs_f64()),
        Some(time) => format!("{} ms", time.as_millis()),
    }
}

/// An act's outcome in one line.
pub(super) fn verdict(act: &Act, scores: &Scores) -> String {
    let sides = [Side::With, Side::Without];
    let (with, without) = match act.question {
        Question::Served(endpoint, what) => {
            let [with, without] = sides.map(|side| scores.of(side, endpoint));
            let [served, bare] = [with, without].map(|it| percent(it.served()));
            let [p99, bare_p99] = [with, without].map(|it| time(it.p99()));
            (
                format!("{served} of {what} served, p99 {p99}"),
                format!("{bare}, p99 {bare_p99}"),
            )
        }
        Question::Answered(endpoint, what) => {
            let [with, without] = sides.map(|side| answered(scores.of(side, endpoint)));
            (format!("{with} of {what} got a usable answer"), without)
        }
        Question::Recovered => {
            let [with, without] = sides.map(|side| percent(scores.all(side).served()));
            (format!("{with} of all requests served"), without)
        }
    };
    let name = style(format!("{}:", act.name)).bold();
    format!("{name} {with}. Without: {without}.")
}

fn answered(book: &Scorebook) -> String {
    percent(book.percent(|outcome| {
        matches!(
            outcome,
            ShopperOutcome::Served | ShopperOutcome::Fallback(_)
        )
    }))
}

/// What the gateway says that it is doing, the most telling first.
pub(super) fn doings(moment: &ShopMoment) -> Vec<String> {
    let (status, mut doings) = (&moment.status, Vec::new());
    if moment.lag >= STARVED {
        doings.push("this machine is short of CPU".to_owned());
    }
    let level = status.state.level.iter();
    doings.extend(level.map(|level| format!("level {}", level.name)));
    let by_hand = status.state.switches.iter().filter(|it| it.by_hand);
    doings.extend(by_hand.map(|switch| format!("{} switched off", switch.name)));
    for (name, route) in status.overload.routes.iter().filter(|(_, it)| it.contained) {
        let capped = route.endpoints.iter().find(|it| it.cap.is_some());
        doings.push(format!(
            "containing {}",
            capped.map_or(name, |it| &it.shape)
        ));
    }
    for route in &status.routes {
        let tripped = route
            .breakers
            .iter()
            .find(|it| it.state != BreakerState::Closed);
        doings.extend(tripped.map(|it| {
            let whose = it.endpoint.as_ref().unwrap_or(&route.name);
            format!("{whose} breaker {}", it.state.as_str())
        }));
    }
    let is_shed =
        |name| (status.overload.routes.get(name)).is_some_and(|it| it.shedding && !it.contained);
    let shed = status.routes.iter().filter(|route| is_shed(&route.name));
    let shed: BTreeSet<_> = shed.filter_map(|route| route.priority).collect();
    if !shed.is_empty() {
        let shed: Vec<_> = shed.iter().map(|priority| priority.as_str()).collect();
        let shed = shed.join("+");
        let limit = status
            .overload
            .upstreams
            .get("shop")
            .and_then(|it| it.limit);
        let limit = limit.map(|limit| format!(" above {limit:.0} in flight"));
        doings.push(format!("shedding {shed}{}", limit.unwrap_or_default()));
    }
    let mut held_back = status
        .overload
        .upstreams
        .values()
        .flat_map(|it| &it.held_back);
    doings.extend(
        held_back
            .any(|it| it.by_key)
            .then(|| "holding one caller back".to_owned()),
    );
    let backlogs = status.state.deferred.iter().flat_map(|queue| &queue.routes);
    let waiting = backlogs.filter(|backlog| backlog.waiting > 0);
    doings.extend(waiting.map(|it| format!("{} {} deferred", it.waiting, it.route)));
    doings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::demo::catalog::{COUNT, PAY};
    use crate::demo::script::ACTS;

    #[test]
    fn a_verdict_reports_a_gateway_that_did_worse() {
        let mut scores = Scores::default();
        let quick = Duration::from_millis(70);
        scores.record(Side::With, PAY, ShopperOutcome::Served, quick);
        scores.record(Side::With, PAY, ShopperOutcome::TimedOut, PATIENCE);
        scores.record(Side::Without, PAY, ShopperOutcome::Served, quick);
        assert_eq!(
            console::strip_ansi_codes(&verdict(&ACTS[1], &scores)),
            "Surge: 50% of payments served, p99 >3 s. Without: 100%, p99 70 ms."
        );
    }

    #[test]
    fn every_verdict_fits_80_columns() {
        let mut scores = Scores::default();
        for endpoint in 0..=COUNT {
            let took = Duration::from_millis(99);
            scores.record(Side::With, endpoint, ShopperOutcome::Served, took);
            scores.record(Side::Without, endpoint, ShopperOutcome::TimedOut, PATIENCE);
        }
        for verdict in ACTS.iter().map(|act| verdict(act, &scores)) {
            assert!(console::measure_text_width(&verdict) < 80, "{verdict}");
        }
    }
}
