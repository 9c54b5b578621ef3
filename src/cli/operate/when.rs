//! Moments as people type them. One without an offset is in this machine's time zone.

use jiff::Timestamp;
use jiff::civil;
use jiff::tz::TimeZone;

use crate::events::timestamp;
use crate::policy::Time;

/// A moment to come. A time of day is the next such, and a duration counts from now.
pub(super) fn future(text: &str) -> Result<Timestamp, String> {
    read(text, true, timestamp(), &TimeZone::system())
}

/// A moment that has been. A time of day is the last such, and a duration is so long ago.
pub(super) fn past(text: &str) -> Result<Timestamp, String> {
    read(text, false, timestamp(), &TimeZone::system())
}

fn read(text: &str, ahead: bool, now: Timestamp, zone: &TimeZone) -> Result<Timestamp, String> {
    let text = text.trim();
    let in_zone = |local: civil::DateTime| zone.to_timestamp(local).ok();
    let of_duration = || {
        let Time(time) = text.parse().ok()?;
        if ahead {
            now.checked_add(time)
        } else {
            now.checked_sub(time)
        }
        .ok()
    };
    let of_day = || {
        let time = (civil::Time::strptime("%H:%M", text)
            .or_else(|_| civil::Time::strptime("%H:%M:%S", text)))
        .ok()?;
        let today = zone.to_datetime(now).date();
        let other = if ahead {
            today.tomorrow()
        } else {
            today.yesterday()
        };
        let mut moments = [today, other.ok()?]
            .into_iter()
            .filter_map(|day| in_zone(day.to_datetime(time)));
        moments.find(|moment| (*moment > now) == ahead)
    };
    let moment = (text.parse().ok())
        .or_else(|| in_zone(text.parse().ok()?))
        .or_else(of_day)
        .or_else(of_duration);
    moment.ok_or_else(|| {
        "give a duration such as 30m, or a time such as 23:55, \"2026-11-11 00:00\" or 2026-11-11T00:00+08:00".into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_read_as_it_is_meant() {
        let now = "2026-11-10T23:30:00+08:00".parse().unwrap();
        let zone = TimeZone::fixed(jiff::tz::offset(8));
        for (text, ahead, meant) in [
            ("00:00", true, "2026-11-11T00:00"),
            ("23:55", true, "2026-11-10T23:55"),
            ("23:55", false, "2026-11-09T23:55"),
            (" 9:05:30 ", false, "2026-11-10T09:05:30"),
            ("30m", true, "2026-11-11T00:00"),
            ("6h", false, "2026-11-10T17:30"),
            ("2026-11-11 00:00", true, "2026-11-11T00:00"),
            ("2026-11-11", true, "2026-11-11T00:00"),
            ("2026-11-11T00:00Z", true, "2026-11-11T08:00"),
            ("2026-11-11 00:00:00+01:00", true, "2026-11-11T07:00"),
        ] {
            let meant = format!("{meant}+08:00").parse().unwrap();
            assert_eq!(read(text, ahead, now, &zone), Ok(meant), "{text}");
        }
        for text in ["", "30", "25:00", "midnight", "2026-13-01"] {
            assert!(read(text, true, now, &zone).is_err(), "{text}");
        }
    }
}
