//! Orders in words.

use jiff::Timestamp;

use super::book::{Book, LEVEL, OrderStep, Setting, subject_of};
use crate::state::Signature;

/// What came about, with who ordered it and why.
pub(super) fn signed(what: &str, Signature { by, reason, .. }: &Signature) -> String {
    match reason {
        Some(reason) => format!("{what}, by {by}: {reason}"),
        None => format!("{what}, by {by}"),
    }
}

/// A warning, if `new` ends a setting sooner than the `standing` order would.
pub(super) fn cuts_short(new: &OrderStep, standing: &OrderStep) -> Option<String> {
    let until = new.signature.until?;
    let restores = matches!(new.setting, Setting::On | Setting::NoLevel);
    (!restores && new.same_setting(standing) && standing.holds_at(until)).then(|| {
        let Signature { by, until, .. } = &standing.signature;
        let end = until.map_or("it is changed".into(), |until| format!("{until:.0}"));
        format!("this cuts short the order of {by}, which was to last until {end}")
    })
}

pub(super) fn scheduled(step: &OrderStep) -> String {
    let Signature { at, until, .. } = step.signature;
    let until = until.map_or_else(String::new, |until| format!(" until {until:.0}"));
    format!(
        "the level will be `{}` from {at:.0}{until}",
        step.setting.level()
    )
}

/// Why an order for a switch, or with none the level, comes too late for its preview.
pub(super) fn changed_meanwhile(switch: Option<&str>, book: &Book, now: Timestamp) -> String {
    let step = book.step(&switch.map_or(LEVEL.to_owned(), subject_of), now);
    let stands = stands(switch, step);
    let stands = step.map_or(stands.clone(), |step| signed(&stands, &step.signature));
    format!("another order has come since the preview: {stands}")
}

/// How a switch, or with none the level, stands at `time`.
pub(super) fn describe(switch: Option<&str>, book: &Book, time: Timestamp) -> String {
    stands(
        switch,
        book.step(&switch.map_or(LEVEL.to_owned(), subject_of), time),
    )
}

/// The same while `step` is in force.
pub(super) fn stands(switch: Option<&str>, step: Option<&OrderStep>) -> String {
    let stands = match (switch, step.map(|step| &step.setting)) {
        (Some(name), Some(Setting::Off)) => format!("the switch `{name}` is off"),
        (Some(name), _) => format!("the switch `{name}` is on"),
        (None, Some(Setting::Level { name, .. })) => format!("the level is `{name}`"),
        (None, _) => "no level is set".to_owned(),
    };
    match step.and_then(|step| step.signature.until) {
        Some(until) => format!("{stands} until {until:.0}"),
        None => stands,
    }
}
