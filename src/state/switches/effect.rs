//! From what an operator asks for to an order, and what that changes.

use jiff::Timestamp;

use super::book::{Book, LEVEL, Setting, Step, subject_of};
use super::plan::Plan;
use crate::policy::NO_LEVEL;
use crate::state::Signature;

/// What an operator asks for.
#[derive(Clone, Debug)]
pub enum Wish {
    /// To turn a switch off or on.
    Switch {
        /// The switch.
        name: String,
        /// Whether off.
        off: bool,
    },
    /// To set the level of this name, or none.
    Level(String),
}

/// The policy has no such switch or level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejected;

/// What an order changes.
#[derive(Clone, Debug)]
pub struct Effect {
    /// The new setting, in a sentence.
    pub summary: String,
    /// The routes that change, and whether each is off afterwards.
    pub routes: Vec<(String, bool)>,
    /// What the operator might not expect.
    pub notes: Vec<String>,
    pub(in crate::state) subject: String,
    pub(in crate::state) revision: u64,
    /// The switches that must be off on a replica for it to have obeyed.
    pub(in crate::state) needs: Vec<String>,
}

impl Effect {
    /// Files the order in `book`.
    pub(super) fn of(
        wish: &Wish,
        signature: Signature,
        plan: &Plan,
        book: &mut Book,
    ) -> Result<Self, Rejected> {
        let (now, until) = (signature.at, signature.until);
        let setting = setting(wish, plan, book, now).ok_or(Rejected)?;
        let (subject, switch) = match wish {
            Wish::Switch { name, .. } => (subject_of(name), Some(name.as_str())),
            Wish::Level(_) => (LEVEL.to_owned(), None),
        };
        let needs = match &setting {
            Setting::Off => switch.into_iter().map(str::to_owned).collect(),
            Setting::Level { disable, .. } => disable.clone(),
            Setting::On | Setting::NoLevel => Vec::new(),
        };
        let earlier = book.clone();
        let revision = book.file(&subject, Step { setting, signature });

        let (before, after) = (plan.off(&earlier, now), plan.off(book, now));
        let mut routes = Vec::new();
        for switch in before.symmetric_difference(&after) {
            let own = plan.switches.get(*switch).into_iter().flatten();
            routes.extend(own.map(|route| (route.clone(), after.contains(switch))));
        }
        let mut notes = still_off(wish, plan, book, now);
        notes.extend(until.map(|until| format!("afterwards {}", describe(switch, book, until))));
        Ok(Self {
            summary: describe(switch, book, now),
            routes,
            notes,
            subject,
            revision,
            needs,
        })
    }
}

fn setting(wish: &Wish, plan: &Plan, book: &Book, now: Timestamp) -> Option<Setting> {
    match wish {
        Wish::Switch { name, off: true } => {
            plan.switches.contains_key(name).then_some(Setting::Off)
        }
        // An order can outlive its switch, and must not lie in wait for the switch's return.
        Wish::Switch { name, off: false } => {
            let known = plan.switches.contains_key(name) || book.off(now).any(|off| off == name);
            known.then_some(Setting::On)
        }
        Wish::Level(name) if name == NO_LEVEL => Some(Setting::NoLevel),
        Wish::Level(name) => Some(Setting::Level {
            name: name.clone(),
            disable: (plan.disabled_by(name)?.into_iter().map(str::to_owned)).collect(),
        }),
    }
}

/// What stays off although the order reads as if it were on.
fn still_off(wish: &Wish, plan: &Plan, book: &Book, now: Timestamp) -> Vec<String> {
    let held = plan.held(book, now);
    match (wish, plan.level(book, now)) {
        (Wish::Switch { name, off: false }, Some(level)) if held.contains(name.as_str()) => {
            let level = level.name;
            vec![format!("its routes stay off while the level is `{level}`")]
        }
        (Wish::Switch { .. }, _) => Vec::new(),
        (Wish::Level(_), _) => (book.off(now).filter(|name| !held.contains(name)))
            .map(|name| format!("`{name}` stays off, since it was switched off by hand"))
            .collect(),
    }
}

/// How a switch, or with none the level, stands at `time`.
pub(super) fn describe(switch: Option<&str>, book: &Book, time: Timestamp) -> String {
    let step = book.step(&switch.map_or(LEVEL.to_owned(), subject_of), time);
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
