//! The standing orders for switches and the level.
//!
//! Of two orders for one subject the higher revision wins, so replicas can merge books in any order
//! and agree. Turning a switch back on is an order too: an empty book therefore undoes nothing.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::policy::NO_LEVEL;
use crate::state::Signature;

/// How many timed settings can lie on top of each other. The oldest timed one is forgotten.
const MAX_STEPS: usize = 8;
pub(super) const LEVEL: &str = "level";
/// Its steps are levels that are to be set later, each signed `at` that time, the next first.
pub(super) const SCHEDULE: &str = "schedule";
const SWITCH: &str = "switch:";

/// The subject under which a switch's order is filed.
pub(super) fn subject_of(switch: &str) -> String {
    format!("{SWITCH}{switch}")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Setting {
    On,
    Off,
    NoLevel,
    /// `disable` stands in for the plan where a policy has no level of that name, so that editing
    /// the plan in the middle of a sale turns nothing back on.
    Level {
        name: String,
        disable: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct OrderStep {
    pub(super) setting: Setting,
    #[serde(flatten)]
    pub(super) signature: Signature,
}

impl Setting {
    /// The name by which an operator asks for it, if it is one of the level.
    pub(super) fn level(&self) -> &str {
        match self {
            Self::Level { name, .. } => name,
            Self::On | Self::Off | Self::NoLevel => NO_LEVEL,
        }
    }
}

impl OrderStep {
    pub(super) fn holds_at(&self, time: Timestamp) -> bool {
        self.signature.until.is_none_or(|until| time < until)
    }

    pub(super) fn same_setting(&self, other: &Self) -> bool {
        match (&self.setting, &other.setting) {
            (Setting::Level { name, .. }, Setting::Level { name: other, .. }) => name == other,
            (own, other) => own == other,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::state) struct Order {
    /// Microseconds of the clock, or more; exact in the doubles that Redis scripts count in.
    pub(in crate::state) revision: u64,
    /// The latest setting, then those that return as it lapses.
    steps: Vec<OrderStep>,
}

/// Orders by subject.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::state) struct Book(pub(in crate::state) BTreeMap<String, Order>);

impl Book {
    /// The setting in force.
    pub(super) fn step(&self, subject: &str, now: Timestamp) -> Option<&OrderStep> {
        let steps = &self.0.get(subject)?.steps;
        steps.iter().find(|step| step.holds_at(now))
    }

    /// The switches that are off by hand.
    pub(super) fn off(&self, now: Timestamp) -> impl Iterator<Item = &str> {
        let is_off = move |subject: &&String| {
            let step = self.step(subject, now);
            step.is_some_and(|step| step.setting == Setting::Off)
        };
        let subjects = self.0.keys().filter(is_off);
        subjects.filter_map(|subject| subject.strip_prefix(SWITCH))
    }

    /// Files an order and returns its revision. A timed one later gives way to what it replaced,
    /// unless that was the same setting: then it has only changed how long the setting lasts.
    pub(super) fn file(&mut self, subject: &str, step: OrderStep) -> u64 {
        let (now, until) = (step.signature.at, step.signature.until);
        let earlier = self
            .0
            .get(subject)
            .map(|order| order.steps.clone())
            .unwrap_or_default();
        let mut steps: Vec<_> = (earlier.into_iter())
            .filter(|old| until.is_some_and(|until| old.holds_at(until)))
            .skip_while(|old| old.same_setting(&step))
            .collect();
        steps.insert(0, step);
        if steps.len() > MAX_STEPS {
            steps.remove(MAX_STEPS - 1);
        }
        self.replace(subject, steps, now)
    }

    /// Puts `steps` in the place of the subject's order, and returns the new revision.
    pub(super) fn replace(&mut self, subject: &str, steps: Vec<OrderStep>, now: Timestamp) -> u64 {
        let revision = revision_at(now).max(self.revision(subject) + 1);
        self.0.insert(subject.to_owned(), Order { revision, steps });
        revision
    }

    /// That of the subject's order, or 0 if it never had one.
    pub(super) fn revision(&self, subject: &str) -> u64 {
        self.0.get(subject).map_or(0, |order| order.revision)
    }

    /// The levels that are to be set after `time`.
    pub(super) fn scheduled(&self, time: Timestamp) -> impl Iterator<Item = &OrderStep> {
        let steps = self
            .0
            .get(SCHEDULE)
            .into_iter()
            .flat_map(|order| &order.steps);
        steps.filter(move |step| step.signature.at > time)
    }

    /// Files the scheduled levels whose time has come, and returns them. Every replica files the
    /// same order, with or without Redis, and none undoes an order that was given later.
    pub(super) fn begin_scheduled(&mut self, now: Timestamp) -> Vec<OrderStep> {
        let standing = self.revision(LEVEL);
        let due = self.scheduled(Timestamp::MIN).filter(|step| {
            let at = step.signature.at;
            at <= now && step.holds_at(now) && standing < revision_at(at)
        });
        let due: Vec<_> = due.cloned().collect();
        for step in &due {
            self.file(LEVEL, step.clone());
        }
        due
    }

    /// Takes over the orders of `shared` that are not older, and says whether anything changed.
    pub(super) fn merge(&mut self, shared: &Self) -> bool {
        let mut changed = false;
        for (subject, theirs) in &shared.0 {
            let own = self.0.get(subject);
            if own.is_none_or(|own| own.revision <= theirs.revision && own != theirs) {
                self.0.insert(subject.clone(), theirs.clone());
                changed = true;
            }
        }
        changed
    }

    /// The orders that `shared` lacks.
    pub(super) fn ahead_of(&self, shared: &Self) -> Self {
        let ahead = self.0.iter().filter(|(subject, own)| {
            let theirs = shared.0.get(*subject);
            theirs.is_none_or(|theirs| theirs.revision < own.revision)
        });
        Self(ahead.map(|(key, own)| (key.clone(), own.clone())).collect())
    }

    /// When each setting in force lapses, with its switch; none stands for the level.
    pub(super) fn lapses(&self, now: Timestamp) -> impl Iterator<Item = (Timestamp, Option<&str>)> {
        self.0
            .keys()
            .filter(|it| *it != SCHEDULE)
            .filter_map(move |subject| {
                let until = self.step(subject, now)?.signature.until?;
                Some((until, subject.strip_prefix(SWITCH)))
            })
    }
}

fn revision_at(time: Timestamp) -> u64 {
    u64::try_from(time.as_microsecond()).unwrap_or(0)
}
