//! A budget for sending again what may have been processed, so that retries cannot multiply an
//! outage. Each class has its own, so auxiliary failures cannot spend core's.

use std::cell::Cell;

use crate::policy::Class;

/// Ten requests earn one retry.
const COST: u32 = 10;
/// Ten more are allowed each second, so that quiet routes get theirs too.
const PER_SECOND: u32 = 10 * COST;
const MAX_SAVED: u32 = 100 * COST;

/// How far each class is below a full budget, on one worker.
#[derive(Default)]
pub(crate) struct Retries([Cell<u32>; 2]);

impl Retries {
    pub(crate) fn earn(&self, class: Class) {
        self.0[class as usize].update(|spent| spent.saturating_sub(1));
    }

    /// Once a second.
    pub(crate) fn refill(&self) {
        for class in &self.0 {
            class.update(|spent| spent.saturating_sub(PER_SECOND));
        }
    }

    pub(crate) fn spend(&self, class: Class) -> bool {
        let spent = &self.0[class as usize];
        let affordable = spent.get() + COST <= MAX_SAVED;
        if affordable {
            spent.update(|spent| spent + COST);
        }
        affordable
    }
}
