//! From what an operator asks for to an order, and what that changes.

use jiff::Timestamp;

use super::book::{Book, LEVEL, OrderStep, SCHEDULE, Setting, subject_of};
use super::plan::Plan;
use super::words::{cuts_short, describe, scheduled};
use crate::policy::NO_LEVEL;
use crate::state::Signature;

/// The most levels that can be scheduled at one time.
const MAX_SCHEDULED: usize = 16;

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
    /// To set that level at a later time.
    Schedule(String, Timestamp),
    /// Not to set that level later after all.
    Cancel(String),
}

/// Why an order is not taken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rejected {
    /// The policy has no such switch or level.
    Unknown,
    /// It does not fit the orders that stand, for this reason.
    Conflict(String),
}

/// What an order changes.
#[derive(Clone, Debug)]
pub struct Effect {
    /// The new setting, in a sentence.
    pub summary: String,
    /// The routes that change, and whether each is off afterwards.
    pub routes: Vec<(String, bool)>,
    /// What the operator might not expect.
    pub notes: Vec<String>,
    /// The revision of the order that it replaces.
    pub replaces: u64,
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
        match wish {
            Wish::Switch { name, .. } => Self::at_once(wish, Some(name), signature, plan, book),
            Wish::Level(_) => Self::at_once(wish, None, signature, plan, book),
            Wish::Schedule(name, start) => Self::later(name, *start, signature, plan, book),
            Wish::Cancel(name) => Self::cancelled(name, signature.at, book),
        }
    }

    /// For a `switch`, or with none the level.
    fn at_once(
        wish: &Wish,
        switch: Option<&str>,
        signature: Signature,
        plan: &Plan,
        book: &mut Book,
    ) -> Result<Self, Rejected> {
        let (now, until) = (signature.at, signature.until);
        let setting = setting(wish, plan, book, now).ok_or(Rejected::Unknown)?;
        let subject = switch.map_or(LEVEL.to_owned(), subject_of);
        let needs = match &setting {
            Setting::Off => switch.into_iter().map(str::to_owned).collect(),
            Setting::Level { disable, .. } => disable.clone(),
            Setting::On | Setting::NoLevel => Vec::new(),
        };
        let (earlier, step) = (book.clone(), OrderStep { setting, signature });
        let standing = earlier.step(&subject, now);
        let mut notes = Vec::from_iter(standing.and_then(|standing| cuts_short(&step, standing)));
        let revision = book.file(&subject, step);

        let (before, after) = (plan.off(&earlier, now), plan.off(book, now));
        let mut routes = Vec::new();
        for switch in before.symmetric_difference(&after) {
            let own = plan.switches.get(*switch).into_iter().flatten();
            routes.extend(own.map(|route| (route.clone(), after.contains(switch))));
        }
        notes.extend(still_off(wish, plan, book, now));
        notes.extend(until.map(|until| format!("afterwards {}", describe(switch, book, until))));
        let coming = book.scheduled(now).filter(|_| switch.is_none());
        notes.extend(coming.map(|step| format!("{} all the same", scheduled(step))));
        Ok(Self {
            summary: describe(switch, book, now),
            routes,
            notes,
            replaces: earlier.revision(&subject),
            subject,
            revision,
            needs,
        })
    }

    /// Its routes and notes are those of the order when it begins, if none is given meanwhile.
    fn later(
        name: &str,
        start: Timestamp,
        signature: Signature,
        plan: &Plan,
        book: &mut Book,
    ) -> Result<Self, Rejected> {
        let (now, wish) = (signature.at, Wish::Level(name.to_owned()));
        let step = OrderStep {
            setting: setting(&wish, plan, book, now).ok_or(Rejected::Unknown)?,
            signature: Signature {
                at: start,
                ..signature
            },
        };
        let (same_time, mut steps): (Vec<_>, _) =
            (book.scheduled(now).cloned()).partition(|other| other.signature.at == start);
        if steps.len() >= MAX_SCHEDULED {
            let why = format!("{MAX_SCHEDULED} levels are scheduled already; cancel one");
            return Err(Rejected::Conflict(why));
        }
        let mut then = book.clone();
        then.replace(SCHEDULE, steps.clone(), now);
        then.begin_scheduled(start);
        let mut effect = Self::at_once(&wish, None, step.signature.clone(), plan, &mut then)?;
        effect.notes.extend(same_time.iter().map(|other| {
            format!(
                "this replaces {}'s order that {}",
                other.signature.by,
                scheduled(other)
            )
        }));
        let (summary, replaces) = (scheduled(&step), book.revision(SCHEDULE));
        steps.push(step);
        steps.sort_by_key(|step| step.signature.at);
        Ok(Self {
            summary,
            replaces,
            subject: SCHEDULE.to_owned(),
            revision: book.replace(SCHEDULE, steps, now),
            needs: Vec::new(),
            ..effect
        })
    }

    fn cancelled(name: &str, now: Timestamp, book: &mut Book) -> Result<Self, Rejected> {
        let (cancelled, kept): (Vec<_>, _) =
            (book.scheduled(now).cloned()).partition(|step| step.setting.level() == name);
        if cancelled.is_empty() {
            return Err(Rejected::Conflict(format!(
                "the level `{name}` is not scheduled"
            )));
        }
        Ok(Self {
            summary: format!("the level `{name}` is no longer scheduled"),
            routes: Vec::new(),
            notes: Vec::new(),
            replaces: book.revision(SCHEDULE),
            subject: SCHEDULE.to_owned(),
            revision: book.replace(SCHEDULE, kept, now),
            needs: Vec::new(),
        })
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
        _ => (book.off(now).filter(|name| !held.contains(name)))
            .map(|name| format!("`{name}` stays off, since it was switched off by hand"))
            .collect(),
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
        Wish::Level(name) | Wish::Schedule(name, _) | Wish::Cancel(name) => Some(Setting::Level {
            name: name.clone(),
            disable: (plan.disabled_by(name)?.into_iter().map(str::to_owned)).collect(),
        }),
    }
}
