//! The demo as one screen that is kept up to date. It fits 80 by 24.

use std::collections::VecDeque;
use std::fmt::Write as _;
use std::io::{self, Write};

use console::{Term, measure_text_width, style, truncate_str};

use super::table::{colour, table, workers};
use super::words::{self, PREMISE, TITLE};
use super::{Links, Scene, ShopMoment};
use crate::demo::catalog::PAY;
use crate::demo::scores::{Scorebook, Side};
use crate::demo::script::ACTS;

/// To the alternate screen, and back. The cursor stays visible, as it must after Ctrl-Z or a kill.
const ENTER: &str = "\x1b[?1049h";
const LEAVE: &str = "\x1b[?1049l";
const BAR: char = '│';
const STRIP_SECONDS: usize = 52;
const PROGRESS_WIDTH: u32 = 12;

#[derive(Default)]
struct Picture {
    act: usize,
    moment: ShopMoment,
    /// A mark a second for each shop's payments.
    strips: [VecDeque<String>; 2],
    /// The last round's, newest last.
    verdicts: VecDeque<String>,
}

pub(super) fn show(links: &Links, scenes: impl Iterator<Item = Scene>) -> io::Result<()> {
    let mut out = io::stdout();
    let mut picture = Picture::default();
    let (mut painted, mut size) = (Vec::new(), (0, 0));
    write!(out, "{ENTER}")?;
    for scene in scenes {
        let now = Term::stdout().size();
        // Painting afresh now and then also wipes what was typed or logged over the picture.
        if now != size || matches!(scene, Scene::Begin(_)) {
            (painted, size) = (Vec::new(), now);
        }
        picture.take(scene);
        let screen = picture.lines(links, size.0.into(), size.1.into());
        out.write_all(repaint(&painted, &screen, size.1.into()).as_bytes())?;
        out.flush()?;
        painted = screen;
    }
    write!(out, "{LEAVE}")?;
    for verdict in &picture.verdicts {
        writeln!(out, "{verdict}")?;
    }
    out.flush()
}

/// Writes only the lines that changed, so that the link can be selected. The cursor rests
/// on a blank line, where the echo of a key does no harm.
fn repaint(old: &[String], new: &[String], width: usize) -> String {
    let mut text = String::from(if old.is_empty() { "\x1b[2J" } else { "" });
    let (mut row, mut rest) = (1, None);
    for (index, line) in new.iter().enumerate() {
        if old.get(index) != Some(line) {
            let _ = write!(text, "\x1b[{row};1H\x1b[K{line}");
        }
        rest = rest.or(line.is_empty().then_some(row));
        row += rows(line, width);
    }
    text + &format!("\x1b[{};1H", rest.unwrap_or(1))
}

fn rows(line: &str, width: usize) -> usize {
    measure_text_width(line).div_ceil(width.max(1)).max(1)
}

impl Picture {
    fn take(&mut self, scene: Scene) {
        match scene {
            Scene::Begin(act) => (self.act, self.moment.second) = (act, 0),
            Scene::Second(moment) if moment.second == 0 => self.moment = *moment,
            Scene::Second(moment) => {
                for (strip, side) in self.strips.iter_mut().zip([Side::With, Side::Without]) {
                    push(strip, mark(moment.scores.of(side, PAY)), STRIP_SECONDS);
                }
                self.moment = *moment;
            }
            Scene::End(act, scores) => {
                let verdict = words::verdict(&ACTS[act], &scores);
                push(&mut self.verdicts, verdict, ACTS.len());
            }
        }
    }

    /// As much as fits. Only the console's link may wrap, since half of it would be no use.
    fn lines(&self, links: &Links, height: usize, width: usize) -> Vec<String> {
        let ShopMoment {
            scores,
            span,
            shops,
            status,
            ..
        } = &self.moment;
        let [console, gateway, commands] = links.lines();
        let mut screen = vec![
            format!("{}: {PREMISE}", style(TITLE).bold()),
            gateway,
            commands,
        ];
        screen.extend([String::new(), self.heading()]);
        screen.extend(table(scores, *span, &status.routes, BAR));
        screen.push(workers(*shops, BAR));
        let doings = match words::doings(&self.moment).join("; ") {
            doings if doings.is_empty() => style("letting everything through".to_owned()),
            doings => style(doings).yellow(),
        };
        screen.extend([
            format!("{} {doings}", style("corelane:").dim()),
            String::new(),
        ]);
        let labels = ["payments served, with", "without"];
        for (label, strip) in labels.into_iter().zip(&self.strips) {
            let marks: String = strip.iter().map(String::as_str).collect();
            screen.push(format!("{:>24}   {marks}", style(label).dim()));
        }
        screen.push(String::new());
        let mut room = height.saturating_sub(rows(&console, width));
        let old = (self.verdicts.len()).saturating_sub(room.saturating_sub(screen.len()));
        screen.extend(self.verdicts.iter().skip(old).cloned());
        room = room.max(1);
        let fitted = screen.iter().take(room);
        let mut screen: Vec<_> = fitted
            .map(|it| truncate_str(it, width, "…").into())
            .collect();
        screen.insert(1, console);
        screen
    }

    fn heading(&self) -> String {
        let act = &ACTS[self.act];
        let done = (PROGRESS_WIDTH * self.moment.second / act.seconds).min(PROGRESS_WIDTH);
        let name = format!("{}/{} {}", self.act + 1, ACTS.len(), act.name);
        let story_width = 64_usize.saturating_sub(name.len());
        format!(
            "{}: {:story_width$} {}{}",
            style(name).bold().cyan(),
            act.story,
            style("━".repeat(done as usize)).cyan(),
            style("─".repeat((PROGRESS_WIDTH - done) as usize)).dim(),
        )
    }
}

/// A column as high as the share that was served.
fn mark(book: &Scorebook) -> String {
    const HEIGHTS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];
    let mark = (book.served()).map_or('·', |served| HEIGHTS[served * (HEIGHTS.len() - 1) / 100]);
    colour(book).apply_to(mark).to_string()
}

fn push(latest: &mut VecDeque<String>, item: String, most: usize) {
    if latest.len() == most {
        latest.pop_front();
    }
    latest.push_back(item);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_picture_fits_the_terminal_and_keeps_the_whole_link() {
        let links = Links {
            page: "http://127.0.0.1:8080/recommend/ana".into(),
            console: format!("http://127.0.0.1:9901/#token={}", "a".repeat(64)),
            command: "corelane status".into(),
        };
        let mut picture = Picture::default();
        for act in (0..ACTS.len()).cycle().take(100) {
            let second = ShopMoment {
                second: 1,
                ..ShopMoment::default()
            };
            picture.take(Scene::Second(Box::new(second)));
            picture.take(Scene::End(act, Box::default()));
        }
        assert_eq!(picture.verdicts.len(), ACTS.len());
        assert_eq!(picture.strips[0].len(), STRIP_SECONDS);
        for (height, width, shows_verdict) in [(24, 80, true), (50, 200, true), (10, 40, false)] {
            let screen = picture.lines(&links, height, width);
            assert!(screen.iter().map(|line| rows(line, width)).sum::<usize>() <= height);
            assert!(screen[1].ends_with(&links.console));
            assert_eq!(screen.last() == picture.verdicts.back(), shows_verdict);
        }
    }
}
