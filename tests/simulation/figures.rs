//! Draws the plot and prints the figures of `docs/law.md`.

use std::fmt::Write;

use crate::judge::{Fate, Record, Request, p99};
use crate::scenario::{Figure, Scenario};
use crate::{load, seeds, world};

/// The plot's time step, in seconds, and its area, in pixels.
const STEP: f64 = 0.5;
const LEFT: f64 = 60.0;
const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 110.0;

struct Panel {
    title: &'static str,
    top_value: f64,
    /// Each line's name and colour, and its value at each step.
    lines: Vec<(&'static str, &'static str, Vec<f64>)>,
}

fn panels(scenario: &Scenario, record: &Record) -> [Panel; 3] {
    let starts = || {
        (0..)
            .map(|step| f64::from(step) * STEP)
            .take_while(|at| *at < scenario.seconds())
    };
    let series = |route: &str, figure: &dyn Fn(Vec<&Request>) -> f64| {
        let route = scenario.route_index(route);
        let sent = |at| {
            record
                .sent((at, at + STEP))
                .iter()
                .filter(|request| request.route == route)
        };
        starts().map(|at| figure(sent(at).collect())).collect()
    };
    let offered = |sent: Vec<&Request>| sent.len() as f64 / STEP;
    let served = |sent: Vec<&Request>| {
        sent.iter()
            .filter(|request| request.fate == Fate::Served)
            .count() as f64
            / STEP
    };
    let tail = |sent: Vec<&Request>| 1000.0 * p99(sent.iter().map(|request| request.time));
    let view = |at: f64| {
        &record
            .snapshots
            .iter()
            .find(|snapshot| snapshot.at > at + STEP / 2.0)
            .unwrap()
            .upstreams[0]
    };
    [
        Panel {
            title: "Requests a second",
            top_value: 1600.0,
            lines: vec![
                ("low, offered", "#8c8c8c", series("recommend", &offered)),
                ("low, served", "#c46a00", series("recommend", &served)),
                ("high, served", "#1a7f5a", series("browse", &served)),
            ],
        },
        Panel {
            title: "Calls to the upstream, which has 40 workers",
            top_value: 80.0,
            lines: vec![
                (
                    "in flight",
                    "#8c8c8c",
                    starts().map(|at| view(at).in_flight.into()).collect(),
                ),
                (
                    "limit",
                    "#b3261e",
                    starts()
                        .map(|at| view(at).limit.unwrap_or(f64::NAN))
                        .collect(),
                ),
            ],
        },
        Panel {
            title: "Core response time, in milliseconds",
            top_value: 400.0,
            lines: vec![("p99", "#1f5fbf", series("pay", &tail))],
        },
    ]
}

fn draw(panel: &Panel, top: f64, seconds: f64, svg: &mut String) -> std::fmt::Result {
    let y = |value: f64| top + HEIGHT * (1.0 - (value / panel.top_value).min(1.0));
    writeln!(
        svg,
        r#"<text x="{LEFT}" y="{}" font-weight="bold">{}</text>"#,
        top - 10.0,
        panel.title
    )?;
    for value in [0.0, panel.top_value / 2.0, panel.top_value] {
        let level = y(value);
        writeln!(
            svg,
            r##"<path d="M{LEFT} {level}h{WIDTH}" stroke="#ddd"/>"##
        )?;
        writeln!(
            svg,
            r#"<text x="52" y="{}" text-anchor="end">{value}</text>"#,
            level + 4.0
        )?;
    }
    for (row, (name, colour, values)) in panel.lines.iter().enumerate() {
        write!(
            svg,
            r#"<polyline fill="none" stroke-width="2" stroke="{colour}" points=""#
        )?;
        for (step, value) in values
            .iter()
            .enumerate()
            .filter(|(_, value)| !value.is_nan())
        {
            let x = LEFT + WIDTH * (step as f64 + 0.5) * STEP / seconds;
            write!(svg, "{x:.0},{:.0} ", y(*value))?;
        }
        let (x, line) = (LEFT + WIDTH + 10.0, top + 12.0 + 18.0 * row as f64);
        writeln!(
            svg,
            r#""/><text x="{x}" y="{line}" fill="{colour}">{name}</text>"#
        )?;
    }
    Ok(())
}

fn plot(scenario: &Scenario) -> Result<String, std::fmt::Error> {
    let mut svg = String::from(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 730 490\" \
         font-family=\"sans-serif\" font-size=\"13\">\n<rect width=\"730\" height=\"490\" fill=\"#fff\"/>\n",
    );
    for (row, panel) in panels(scenario, &world::run(scenario, 1))
        .iter()
        .enumerate()
    {
        draw(
            panel,
            35.0 + 155.0 * row as f64,
            scenario.seconds(),
            &mut svg,
        )?;
    }
    for second in [0.0, 10.0, 20.0, 30.0, 40.0] {
        let x = LEFT + WIDTH * second / scenario.seconds();
        writeln!(
            svg,
            r#"<text x="{x}" y="475" text-anchor="middle">{second} s</text>"#
        )?;
    }
    Ok(svg + "</svg>\n")
}

/// The median and the worst of the scenario's first figure of a kind, over the seeds.
fn cell(scenario: &Scenario, records: &[Record], kind: fn(&Figure) -> bool) -> String {
    let Some(expectation) = scenario
        .expect
        .iter()
        .find(|expectation| kind(&expectation.figure))
    else {
        return String::new();
    };
    let measure =
        |record: &Record| record.measure(scenario, &expectation.figure, expectation.during);
    let mut values: Vec<_> = records.iter().map(measure).collect();
    values.sort_by(f64::total_cmp);
    let worst = if expectation.min.is_some() {
        values[0]
    } else {
        values[values.len() - 1]
    };
    format!("{:.2} ({worst:.2})", values[values.len() / 2])
}

#[test]
#[ignore = "rewrites docs/overload.svg"]
fn figures_for_the_docs() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/overload.svg");
    std::fs::write(path, plot(&load("surges")["surge"]).unwrap()).unwrap();
    for (file, names) in [
        (
            "surges",
            "surge four-workers thousand-workers one-second retry-storm ten-replicas started-under-overload",
        ),
        ("capacity", "workers-vanish shared-database"),
        ("hangs", "hang-on-ten-workers hang-on-thirty-busy-workers"),
    ] {
        let scenarios = load(file);
        for name in names.split(' ') {
            let scenario = &scenarios[name];
            let records: Vec<_> = seeds().map(|seed| world::run(scenario, seed)).collect();
            let slowdown = cell(scenario, &records, |figure| {
                matches!(figure, Figure::Slowdown(_))
            });
            let goodput = cell(scenario, &records, |figure| {
                matches!(figure, Figure::Goodput(_))
            });
            println!("| `{name}` | {slowdown} | {goodput} |");
        }
    }
}
