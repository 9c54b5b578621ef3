//! A bounded amount of something, such as bytes or sockets, shared among workers.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::watch;

/// How much is in use, and how much may be.
#[derive(Debug, Default)]
pub struct Budget {
    used: AtomicUsize,
    limit: AtomicUsize,
    demand: watch::Sender<()>,
}

/// Part of a budget, given back when dropped.
#[derive(Debug)]
#[must_use = "dropping a share gives it back"]
pub struct Share {
    budget: Arc<Budget>,
    amount: usize,
}

impl Budget {
    /// Sets the limit. What is already held beyond it stays held.
    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    /// The limit.
    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    /// How much is held.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Whether nothing is left.
    pub fn is_spent(&self) -> bool {
        self.used() >= self.limit()
    }

    /// Whether less than an eighth is left.
    pub fn is_tight(&self) -> bool {
        self.used() > self.limit() - self.limit() / 8
    }

    /// Asks the holders to give back what they can spare.
    pub fn ask_back(&self) {
        self.demand.send_replace(());
    }

    /// Changes whenever something is asked back.
    pub fn demand(&self) -> watch::Receiver<()> {
        self.demand.subscribe()
    }

    /// Takes `amount` if it fits.
    pub fn take(self: &Arc<Self>, amount: usize) -> Option<Share> {
        self.reserve(amount).then(|| self.share(amount))
    }

    /// Takes `amount` whether or not it fits.
    pub fn force(self: &Arc<Self>, amount: usize) -> Share {
        self.used.fetch_add(amount, Relaxed);
        self.share(amount)
    }

    fn reserve(&self, amount: usize) -> bool {
        let fitting = |used: usize| used.checked_add(amount).filter(|&sum| sum <= self.limit());
        self.used.fetch_update(Relaxed, Relaxed, fitting).is_ok()
    }

    fn share(self: &Arc<Self>, amount: usize) -> Share {
        Share {
            budget: self.clone(),
            amount,
        }
    }
}

impl Share {
    /// Takes `amount` more if it fits, and otherwise asks the other holders for room.
    pub fn grow(&mut self, amount: usize) -> bool {
        let fits = self.budget.reserve(amount);
        if fits {
            self.amount += amount;
        } else {
            self.budget.ask_back();
        }
        fits
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.amount, Relaxed);
    }
}
