//! What orders mean under one policy.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::book::{Book, LEVEL, OrderStep, Setting, subject_of};
use crate::policy::Policy;
use crate::state::{LevelStatus, PlanStep, SwitchStatus};

/// A policy's switches and levels.
#[derive(Default)]
pub(super) struct Plan {
    /// Each switch's routes.
    pub(super) switches: BTreeMap<String, Vec<String>>,
    pub(super) levels: Vec<PlanStep>,
}

impl Plan {
    pub(super) fn of(policy: &Policy) -> Self {
        let owned = |routes: Vec<&str>| routes.into_iter().map(str::to_owned).collect();
        let switches = policy.switches().into_iter();
        let levels = policy.levels.iter().map(|level| PlanStep {
            name: level.name.to_string(),
            disable: level.disable.iter().map(ToString::to_string).collect(),
        });
        Self {
            switches: (switches.map(|(name, routes)| (name.to_owned(), owned(routes)))).collect(),
            levels: levels.collect(),
        }
    }

    fn rank(&self, level: &str) -> Option<usize> {
        let index = self.levels.iter().position(|step| step.name == level)?;
        Some(index + 1)
    }

    /// The switches that a level turns off, with those of the milder ones.
    pub(super) fn disabled_by(&self, level: &str) -> Option<BTreeSet<&str>> {
        let steps = self.levels[..self.rank(level)?].iter();
        let names = steps.flat_map(|step| &step.disable);
        Some(names.map(String::as_str).collect())
    }

    /// The switches that the level in force holds off.
    pub(super) fn held<'a>(&'a self, book: &'a Book, now: Timestamp) -> BTreeSet<&'a str> {
        match book.step(LEVEL, now).map(|step| &step.setting) {
            Some(Setting::Level { name, disable }) => self
                .disabled_by(name)
                .unwrap_or_else(|| disable.iter().map(String::as_str).collect()),
            _ => BTreeSet::new(),
        }
    }

    /// The switches that are off, by hand or by the level.
    pub(super) fn off<'a>(&'a self, book: &'a Book, now: Timestamp) -> BTreeSet<&'a str> {
        let mut off = self.held(book, now);
        off.extend(book.off(now));
        off
    }

    /// The switches that were off where the orders were given, and that are missing or on here.
    pub(super) fn unmet<'a>(
        &'a self,
        book: &'a Book,
        now: Timestamp,
    ) -> impl Iterator<Item = &'a str> {
        let by_level = match book.step(LEVEL, now).map(|step| &step.setting) {
            Some(Setting::Level { disable, .. }) => &disable[..],
            _ => &[],
        };
        let meant = by_level.iter().map(String::as_str).chain(book.off(now));
        let off = self.off(book, now);
        meant.filter(move |name| !(self.switches.contains_key(*name) && off.contains(name)))
    }

    pub(super) fn level(&self, book: &Book, now: Timestamp) -> Option<LevelStatus> {
        let step = book.step(LEVEL, now)?;
        matches!(step.setting, Setting::Level { .. }).then(|| self.status_of(step))
    }

    pub(super) fn status_of(&self, step: &OrderStep) -> LevelStatus {
        LevelStatus {
            name: step.setting.level().to_owned(),
            rank: self.rank(step.setting.level()),
            order: step.signature.clone(),
        }
    }

    pub(super) fn statuses(&self, book: &Book, now: Timestamp) -> Vec<SwitchStatus> {
        let held = self.held(book, now);
        let status = |name: &str| {
            let step = book.step(&subject_of(name), now);
            let by_hand = step.is_some_and(|step| step.setting == Setting::Off);
            let by_level = held.contains(name);
            SwitchStatus {
                name: name.to_owned(),
                routes: self.switches.get(name).cloned().unwrap_or_default(),
                off: by_hand || by_level,
                by_hand,
                by_level,
                order: step.map(|step| step.signature.clone()),
            }
        };
        let gone = (book.off(now)).filter(|name| !self.switches.contains_key(*name));
        let names = self.switches.keys().map(String::as_str).chain(gone);
        names.map(status).collect()
    }
}
