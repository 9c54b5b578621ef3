//! Calls as CSV: the gateway's call log, and what a spreadsheet makes of it.

use std::io::{self, BufRead};
use std::time::Duration;

use csv_core::ReadRecordResult;

use super::lines::{Lines, MAX_LINE};
use super::number::{Decimal, is_rounded};
use super::{TableRow, since_epoch};
use crate::offline::excerpt;

const COLUMNS: [&str; 4] = ["start_ms", "route", "duration_ms", "status"];
const DELIMITERS: [u8; 4] = *b",;\t|";
const MAX_CELLS: usize = 1024;
/// A quoted cell may hold line breaks, but a stray quote must not swallow the file.
const MAX_LINES_IN_ROW: usize = 20;
/// The header may stand below a title, within this many lines.
const HEADER_LINES: usize = 50;

/// Splits lines into cells.
struct CellSplitter {
    parser: csv_core::Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    cells: usize,
}

impl CellSplitter {
    fn new(delimiter: u8) -> Self {
        Self {
            parser: csv_core::ReaderBuilder::new().delimiter(delimiter).build(),
            bytes: vec![0; MAX_LINE],
            ends: vec![0; MAX_CELLS],
            cells: 0,
        }
    }

    /// Reads the row that starts on the current line, and says whether it was whole.
    fn read(&mut self, lines: &mut Lines<impl BufRead>) -> io::Result<bool> {
        let mut filled = 0;
        self.cells = 0;
        if lines.text.is_empty() {
            return Ok(true);
        }
        for taken in 1..=MAX_LINES_IN_ROW {
            if lines.text.len() > MAX_LINE {
                break;
            }
            lines.text.push(b'\n');
            let (bytes, ends) = (&mut self.bytes[filled..], &mut self.ends[self.cells..]);
            let (result, _, written, ended) = self.parser.read_record(&lines.text, bytes, ends);
            filled += written;
            self.cells += ended;
            match result {
                ReadRecordResult::Record => return Ok(true),
                ReadRecordResult::InputEmpty if taken < MAX_LINES_IN_ROW && lines.advance()? => {}
                _ => break,
            }
        }
        self.parser.reset();
        Ok(false)
    }

    fn cell(&self, index: usize) -> &str {
        if index >= self.cells {
            return "";
        }
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        let text = str::from_utf8(&self.bytes[start..self.ends[index]]);
        text.map_or("(not UTF-8)", str::trim)
    }

    /// Where this row names each column.
    fn headings(&self) -> [Option<usize>; 4] {
        let letters = |text: &str| {
            let letters = text.chars().filter(|c| c.is_alphanumeric());
            letters.collect::<String>().to_lowercase()
        };
        COLUMNS.map(|name| (0..self.cells).find(|at| letters(self.cell(*at)) == letters(name)))
    }
}

/// The layout of one file.
pub(super) struct Table {
    row: CellSplitter,
    columns: [usize; 4],
    /// The line of the header, or 0 for a part of a call log that has none.
    header: u64,
    /// The cells in the header. A row with more has a separator inside a value.
    width: usize,
    decimal: Decimal,
}

impl Table {
    /// The layout that the start of a file shows, or what its header lacks.
    pub(super) fn recognise(head: &[u8]) -> Result<Option<Self>, String> {
        let mut lacking = None;
        for delimiter in DELIMITERS {
            let (mut lines, mut row) = (Lines::new(head), CellSplitter::new(delimiter));
            for _ in 0..HEADER_LINES {
                if !lines.advance().unwrap_or(false) || !row.read(&mut lines).unwrap_or(false) {
                    continue;
                }
                let headings = row.headings();
                if let [Some(start), Some(route), Some(duration), Some(status)] = headings {
                    let columns = [start, route, duration, status];
                    return Ok(Some(Self::new(row, columns, lines, delimiter)));
                }
                if headings.iter().flatten().count() >= 2 {
                    let missing = COLUMNS.iter().zip(headings).filter(|(_, at)| at.is_none());
                    let missing: Vec<_> = missing.map(|(name, _)| *name).collect();
                    lacking.get_or_insert(format!(
                        "line {}: the header has no column `{}`; it needs {}",
                        lines.number,
                        missing.join("` or `"),
                        COLUMNS.join(", ")
                    ));
                }
            }
        }
        lacking.map_or_else(|| Ok(Self::headless(head)), Err)
    }

    /// Reads on from the header, to see which convention the file's numbers follow.
    fn new(
        mut row: CellSplitter,
        columns: [usize; 4],
        mut lines: Lines<&[u8]>,
        delimiter: u8,
    ) -> Self {
        let (header, width) = (lines.number, row.cells);
        let (mut points, mut commas) = (0, 0);
        let (mut any_comma, mut any_point, mut any_whole) = (false, false, false);
        while lines.advance().unwrap_or(false) && row.read(&mut lines).is_ok() {
            any_whole |= row.cell(columns[2]).parse::<u64>().is_ok();
            for cell in [row.cell(columns[0]), row.cell(columns[2])] {
                any_point |= cell.contains('.') && !cell.contains(':');
                any_comma |= cell.contains(',');
                match Decimal::proved_by(cell) {
                    Some(Decimal::Point) => points += 1,
                    Some(Decimal::Comma) => commas += 1,
                    None => {}
                }
            }
        }
        // Spreadsheets separate with semicolons where the comma is the decimal mark. There,
        // a point that is always before three digits, beside whole numbers, groups thousands.
        let continental = delimiter == b';' && (any_comma || (any_point && any_whole));
        let comma = commas > points || (points == 0 && continental);
        Self {
            row,
            columns,
            header,
            width,
            decimal: if comma {
                Decimal::Comma
            } else {
                Decimal::Point
            },
        }
    }

    /// The tail of a call log.
    fn headless(head: &[u8]) -> Option<Self> {
        let mut table = Self {
            row: CellSplitter::new(b','),
            columns: [0, 1, 2, 3],
            header: 0,
            width: COLUMNS.len(),
            decimal: Decimal::Point,
        };
        let mut lines = Lines::new(head);
        lines.advance().ok()?;
        table.next(&mut lines).ok()??.ok()?;
        Some(table)
    }

    /// The call that starts on the current line; none for a title, a header or an empty row.
    pub(super) fn next(
        &mut self,
        lines: &mut Lines<impl BufRead>,
    ) -> io::Result<Option<Result<TableRow<'_>, String>>> {
        let first = lines.number;
        if first <= self.header {
            return Ok(None);
        }
        if !self.row.read(lines)? {
            let last = lines.number;
            let why = format!("a quote is not closed by line {last}, or the row is too long");
            return Ok(Some(Err(why)));
        }
        let row = &self.row;
        let entry = self.entry();
        let no_call = entry.is_err()
            && ((0..row.cells).all(|at| row.cell(at).is_empty())
                || row.headings().iter().all(Option::is_some));
        Ok((!no_call).then_some(entry))
    }

    fn entry(&self) -> Result<TableRow<'_>, String> {
        if (self.width..self.row.cells).any(|at| !self.row.cell(at).is_empty()) {
            let (cells, width) = (self.row.cells, self.width);
            return Err(format!(
                "{cells} cells under a header of {width}; quote values that hold the separator"
            ));
        }
        let [start, route, duration, status] = self.columns.map(|at| self.row.cell(at));
        let bad = |column, cell: &str, wanted| match cell {
            "" => format!("`{column}` is empty"),
            _ => format!("`{column}` is `{}`, not {wanted}", excerpt(cell)),
        };
        if is_rounded(start) {
            let wanted = "a whole time: the spreadsheet rounded it, so format the column as a number and save again";
            return Err(bad("start_ms", start, wanted));
        }
        let time = self.decimal.millis(start);
        let code = self
            .decimal
            .millis(status)
            .as_ref()
            .map(Duration::as_millis);
        let code = code.and_then(|code| u16::try_from(code).ok());
        Ok(TableRow {
            start: (time.or_else(|| since_epoch(start.parse().ok()?)))
                .ok_or_else(|| bad("start_ms", start, "milliseconds, or a time with its zone"))?,
            duration: (self.decimal.millis(duration))
                .ok_or_else(|| bad("duration_ms", duration, "a number of milliseconds"))?,
            status: (code.filter(|code| (100..600).contains(code)))
                .ok_or_else(|| bad("status", status, "an HTTP status"))?,
            route: (Some(route).filter(|_| !route.is_empty()))
                .ok_or_else(|| bad("route", route, "a name"))?,
        })
    }
}
