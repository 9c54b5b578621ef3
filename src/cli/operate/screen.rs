//! Text for a terminal. Whatever a gateway sends is shown as text, never as control sequences.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use comfy_table::{Table, presets};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::policy::Time;
use crate::text::printable;

/// `text` on one line, with control characters spelled out and times in this machine's zone.
pub(super) fn plain(text: impl Display) -> String {
    printable(&in_local_time(&text.to_string()).replace('\n', "; "))
}

/// The gateway's sentences give times in UTC, as in `2026-11-10T16:00:00Z`.
fn in_local_time(text: &str) -> String {
    let words = text.split_inclusive(' ').map(|word| {
        let time = word.trim_end_matches([' ', ',', '.', ':']);
        match time.parse() {
            Ok(utc) if time.ends_with('Z') => word.replace(time, &moment(utc)),
            _ => word.to_owned(),
        }
    });
    words.collect()
}

pub(super) fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", plain(text))
}

pub(super) fn json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(
        io::stdout(),
        "{}",
        serde_json::to_string_pretty(value)?
    )?)
}

/// Aligned columns after an empty line, or nothing if there are no rows.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(plain)));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    if table.is_empty() {
        return Ok(());
    }
    writeln!(io::stdout(), "\n{}", table.trim_fmt())
}

/// A moment in this machine's time zone.
pub(super) fn moment(time: Timestamp) -> String {
    let local = time.to_zoned_datetime(TimeZone::system());
    local.strftime("%Y-%m-%d %H:%M:%S%:z").to_string()
}

/// A length of time, to the second.
pub(super) fn span(seconds: f64) -> String {
    Time(Duration::try_from_secs_f64(seconds.round()).unwrap_or_default()).to_string()
}

pub(super) fn millis(time: Option<f64>) -> String {
    or_dash(time.map(|ms| format!("{ms:.*}ms", usize::from(ms < 10.0))))
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

pub(super) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// The items with commas between them, or a dash.
pub(super) fn list(items: impl IntoIterator<Item: Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    or_dash(Some(items.join(", ")).filter(|text| !text.is_empty()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_cannot_drive_the_terminal() {
        let shown = super::plain("大促\u{1b}[2J\r\u{9b}\u{202e}\nnext");
        assert_eq!(shown, r"大促\u{1b}[2J\r\u{9b}\u{202e}; next");
    }
}
