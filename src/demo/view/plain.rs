//! The demo as lines of ASCII, for a pipe or a container's log.

use std::io::{self, Write};

use super::table::table;
use super::words::{self, PREMISE, TITLE, percent, time};
use super::{Links, Scene, ShopMoment};
use crate::demo::catalog::{ENDPOINTS, PAY};
use crate::demo::scores::Side;
use crate::demo::script::{ACTS, Act, Question};

pub(super) fn show(
    links: &Links,
    scenes: impl Iterator<Item = Scene>,
    out: &mut impl Write,
) -> io::Result<()> {
    writeln!(out, "{TITLE}: {PREMISE}\n")?;
    writeln!(out, "{}", links.lines().join("\n"))?;
    let (mut act, mut routes) = (&ACTS[0], Vec::new());
    for scene in scenes {
        match scene {
            Scene::Begin(index) => {
                act = &ACTS[index];
                let (number, acts) = (index + 1, ACTS.len());
                writeln!(out, "\nAct {number} of {acts}. {}: {}", act.name, act.story)?;
            }
            Scene::Second(moment) => {
                if moment.second > 0 && moment.second.is_multiple_of(2) {
                    writeln!(out, "{}", progress(act, &moment))?;
                }
                routes = moment.status.routes;
            }
            Scene::End(index, scores) => {
                let act = &ACTS[index];
                let table = table(&scores, act.seconds as usize, &routes, '|').join("\n");
                writeln!(out, "\n{table}\n\n{}", words::verdict(act, &scores))?;
            }
        }
    }
    Ok(())
}

fn progress(act: &Act, moment: &ShopMoment) -> String {
    let endpoint = match act.question {
        Question::Served(endpoint, _) => endpoint,
        Question::Answered(..) | Question::Recovered => PAY,
    };
    let [with, without] = [Side::With, Side::Without].map(|side| {
        let book = moment.scores.of(side, endpoint);
        format!("{:>4} p99 {:>6}", percent(book.served()), time(book.p99()))
    });
    let (second, route) = (
        moment.second,
        ENDPOINTS.get(endpoint).map_or("checkouts", |it| it.route),
    );
    let line = format!("{second:4} s  {route} {with} | without {without}");
    match words::doings(moment).join("; ") {
        doings if doings.is_empty() => line,
        doings => format!("{line} | {doings}"),
    }
}
