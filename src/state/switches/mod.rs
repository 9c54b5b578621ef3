//! Switches and the level. A route is off while its switch is, or while the level holds it off.

mod book;
mod effect;
mod plan;
#[cfg(test)]
mod tests;
mod words;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;

pub(super) use self::book::{Book, Order};
pub use self::effect::{Effect, Rejected, Wish};
use self::plan::Plan;
use super::{Signature, StateReport};
use crate::events::{EventKind, Events, timestamp};
use crate::policy::Policy;

/// The longest sleep before a lapse, since the calendar can step meanwhile.
const RECHECK: Duration = Duration::from_secs(1);

/// One switch, with the level taken into account.
pub struct Switch(Arc<AtomicBool>);

impl Switch {
    /// Whether it is off. One atomic read.
    pub fn is_off(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

pub(super) struct Switchboard {
    board: Mutex<SwitchBoard>,
    events: Events,
    rewritten: Notify,
    rescheduled: Notify,
}

struct SwitchBoard {
    book: Book,
    plan: Plan,
    flags: HashMap<String, Arc<AtomicBool>>,
}

impl SwitchBoard {
    fn set_flags(&self, now: Timestamp) {
        let off = self.plan.off(&self.book, now);
        for (name, flag) in &self.flags {
            flag.store(off.contains(name.as_str()), Ordering::Relaxed);
        }
    }
}

impl Switchboard {
    pub(super) fn new(book: Book, events: Events) -> Self {
        Self {
            board: Mutex::new(SwitchBoard {
                book,
                plan: Plan::default(),
                flags: HashMap::new(),
            }),
            events,
            rewritten: Notify::new(),
            rescheduled: Notify::new(),
        }
    }

    pub(super) fn configure(&self, policy: &Policy, now: Timestamp) {
        let plan = Plan::of(policy);
        let mut board = self.board.lock();
        board.flags.retain(|_, flag| Arc::strong_count(flag) > 1);
        for name in plan.switches.keys() {
            board.flags.entry(name.clone()).or_default();
        }
        board.plan = plan;
        board.set_flags(now);
    }

    pub(super) fn switch(&self, name: &str) -> Switch {
        Switch((self.board.lock().flags.entry(name.to_owned()).or_default()).clone())
    }

    /// What an order would do.
    pub(super) fn preview(&self, wish: &Wish, signature: Signature) -> Result<Effect, Rejected> {
        let board = self.board.lock();
        Effect::of(wish, signature, &board.plan, &mut board.book.clone())
    }

    /// Applies an order to this process, and records it, unless the order that it replaces is no
    /// longer the one that was `previewed`.
    pub(super) fn order(
        &self,
        wish: &Wish,
        signature: &Signature,
        previewed: Option<u64>,
    ) -> Result<Effect, Rejected> {
        let (kind, subject) = match wish {
            Wish::Switch { name, .. } => (EventKind::Switch, name),
            Wish::Level(name) | Wish::Schedule(name, _) | Wish::Cancel(name) => {
                (EventKind::Level, name)
            }
        };
        let effect = {
            let board = &mut *self.board.lock();
            let mut book = board.book.clone();
            let effect = Effect::of(wish, signature.clone(), &board.plan, &mut book)?;
            if previewed.is_some_and(|revision| revision != effect.replaces) {
                let switch = (kind == EventKind::Switch).then_some(subject.as_str());
                let why = words::changed_meanwhile(switch, &board.book, signature.at);
                return Err(Rejected::Conflict(why));
            }
            board.book = book;
            board.set_flags(signature.at);
            effect
        };
        self.announce();
        self.record(kind, subject, &effect.summary, signature);
        Ok(effect)
    }

    fn record(&self, kind: EventKind, subject: &str, what: &str, signature: &Signature) {
        let Signature {
            by,
            at,
            reason,
            until,
        } = signature;
        let figures = json!({ "by": by, "reason": reason, "until": until });
        (self.events).emit_at(*at, kind, subject, words::signed(what, signature), figures);
    }

    /// Applies the orders that other replicas have given.
    pub(super) fn merge(&self, shared: &Book, now: Timestamp) {
        let mut board = self.board.lock();
        if board.book.merge(shared) {
            board.set_flags(now);
            self.announce();
        }
    }

    fn announce(&self) {
        self.rewritten.notify_one();
        self.rescheduled.notify_one();
    }

    pub(super) fn book(&self) -> Book {
        self.board.lock().book.clone()
    }

    pub(super) fn ahead_of(&self, shared: &Book) -> Book {
        self.board.lock().book.ahead_of(shared)
    }

    /// The switches that orders mean to be off, and that this policy does not turn off.
    pub(super) fn unmet(&self, now: Timestamp, most: usize) -> Vec<String> {
        let SwitchBoard { book, plan, .. } = &*self.board.lock();
        plan.unmet(book, now)
            .take(most)
            .map(str::to_owned)
            .collect()
    }

    /// Waits until the book changes. For one waiter: the one that saves it.
    pub(super) async fn rewritten(&self) {
        self.rewritten.notified().await;
    }

    pub(super) fn report(&self, now: Timestamp) -> StateReport {
        let SwitchBoard { book, plan, .. } = &*self.board.lock();
        StateReport {
            switches: plan.statuses(book, now),
            level: plan.level(book, now),
            scheduled: book
                .scheduled(now)
                .map(|step| plan.status_of(step))
                .collect(),
            levels: plan.levels.clone(),
            ..StateReport::default()
        }
    }

    /// Lets timed orders lapse and scheduled ones begin. Every replica does so by its own clock, with
    /// or without Redis.
    pub(super) async fn keep_time(self: Arc<Self>, mut checked: Timestamp) {
        loop {
            let now = timestamp();
            let next = [self.begin(now), self.lapse(checked, now)]
                .into_iter()
                .flatten()
                .min();
            checked = now;
            let wait = next.map(|next| next.duration_since(now).unsigned_abs().min(RECHECK));
            tokio::select! {
                () = self.rescheduled.notified() => {}
                () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => {}
            }
        }
    }

    /// Sets the scheduled levels whose time has come, and returns when the next one's does.
    fn begin(&self, now: Timestamp) -> Option<Timestamp> {
        let mut board = self.board.lock();
        let begun = board.book.begin_scheduled(now);
        let next = board
            .book
            .scheduled(now)
            .next()
            .map(|step| step.signature.at);
        board.set_flags(now);
        drop(board);
        for step in begun {
            self.announce();
            let what = format!("as scheduled, {}", words::stands(None, Some(&step)));
            self.record(
                EventKind::Level,
                step.setting.level(),
                &what,
                &step.signature,
            );
        }
        next
    }

    /// Applies what has lapsed since `checked`, and returns when the next order does.
    fn lapse(&self, checked: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let board = self.board.lock();
        let lapsed = (board.book.lapses(checked)).filter(|(until, _)| *until <= now);
        let lapsed: Vec<_> = lapsed
            .map(|(until, switch)| {
                let (kind, subject) =
                    switch.map_or((EventKind::Level, "level"), |it| (EventKind::Switch, it));
                let outcome = words::describe(switch, &board.book, until);
                (until, kind, subject.to_owned(), outcome)
            })
            .collect();
        board.set_flags(now);
        let next = board.book.lapses(now).map(|(until, _)| until).min();
        drop(board);
        for (until, kind, subject, outcome) in lapsed {
            let message = format!("time is up: {outcome}");
            (self.events).emit_at(until, kind, &subject, message, json!({}));
        }
        next
    }
}
