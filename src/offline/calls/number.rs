//! Numbers as spreadsheets write them, in either convention.

use std::time::Duration;

/// The longest time, since 1970 or of one call: to the year 2500.
const MAX_MILLIS: u64 = 16_725_225_600_000;
/// Separators of thousands that cannot be anything else.
const SPACERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// The character before a fraction. The other of the two separates thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decimal {
    Point,
    Comma,
}

impl Decimal {
    /// The convention that a cell proves, by making sense in only one.
    pub(super) fn proved_by(cell: &str) -> Option<Self> {
        match (Self::Point.millis(cell), Self::Comma.millis(cell)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
    }

    /// A number of milliseconds that is not negative.
    pub(super) fn millis(self, cell: &str) -> Option<Duration> {
        let (mark, grouping) = match self {
            Self::Point => ('.', ','),
            Self::Comma => (',', '.'),
        };
        let cell = cell.strip_suffix("ms").map_or(cell, str::trim_end);
        let (whole, fraction) = cell.split_once(mark).unwrap_or((cell, ""));
        exact(whole, fraction).or_else(|| {
            if cell.contains(['e', 'E']) {
                let number: f64 = cell.replace(mark, ".").parse().ok()?;
                let plain = format!("{number:.3}");
                return exact_decimal(&plain);
            }
            let groups: Vec<_> = whole
                .split(|c| c == grouping || SPACERS.contains(&c))
                .collect();
            let (first, rest) = groups.split_first()?;
            let grouped = (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && rest.iter().all(|group| group.len() == 3);
            exact(&groups.concat(), fraction).filter(|_| grouped)
        })
    }
}

/// Milliseconds written with digits and at most one point.
pub(super) fn exact_decimal(text: &str) -> Option<Duration> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    exact(whole, fraction)
}

/// Floats would round a Unix time, and with it the order of two calls.
fn exact(whole: &str, fraction: &str) -> Option<Duration> {
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let millis = match whole {
        "" if !fraction.is_empty() => 0,
        _ => whole.parse().ok().filter(|millis| *millis <= MAX_MILLIS)?,
    };
    let digits = fraction.bytes().chain(std::iter::repeat(b'0')).take(6);
    let nanos = digits.fold(0, |nanos, digit| nanos * 10 + u64::from(digit - b'0'));
    Some(Duration::from_nanos(millis * 1_000_000 + nanos))
}

/// Whether a time such as `1.79877E+12` has lost its seconds to a narrow column.
pub(super) fn is_rounded(cell: &str) -> bool {
    cell.split_once(['e', 'E']).is_some_and(|(digits, power)| {
        let digits = digits.bytes().filter(u8::is_ascii_digit).count();
        power.parse().is_ok_and(|power: usize| power > digits + 5)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_read_in_its_own_convention_or_not_at_all() {
        let micros = |decimal: Decimal, cell| decimal.millis(cell).map(|time| time.as_micros());
        for cell in ["1234.5", "1,234.5", "1 234.50", "1.2345E+3", "1234.5 ms"] {
            assert_eq!(micros(Decimal::Point, cell), Some(1_234_500), "{cell}");
        }
        for cell in ["1234,5", "1.234,5", "1\u{a0}234,5", "1,2345e3"] {
            assert_eq!(micros(Decimal::Comma, cell), Some(1_234_500), "{cell}");
        }
        for cell in ["", "-1", "NaN", "inf", "12,5", "0,125", "1e99", "2 s", "."] {
            assert_eq!(micros(Decimal::Point, cell), None, "{cell}");
        }
        assert_eq!(Decimal::proved_by("1,234"), None);
        assert!(is_rounded("1.79877E+12") && !is_rounded("1.79877000004E+12"));
    }
}
