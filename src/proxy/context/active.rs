//! The requests in progress on a worker: whom each is waiting for, and how to cut one alone.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use slab::Slab;
use tokio::task::{AbortHandle, JoinHandle};

use super::client::Client;
use crate::clock;
use crate::policy::Priority;
use crate::stall::Inflow;
use crate::upstream::Upload;

/// Roughly the memory that a request takes, with its upstream connection.
const COST: usize = 32 << 10;

thread_local! {
    /// The requests in progress on this worker.
    pub(crate) static REQUESTS: RefCell<Slab<ActiveEntry>> = const { RefCell::new(Slab::new()) };
}

/// A request in progress on a connection.
pub(crate) struct Active {
    pub(crate) client: Rc<Client>,
    pub(crate) answered: bool,
    ended_at: Option<Instant>,
    key: usize,
}

/// Its entry in the worker's register.
pub(crate) struct ActiveEntry {
    client: Rc<Client>,
    /// None for a core request, and before routing.
    pub(crate) priority: Option<Priority>,
    upload: Option<Weak<dyn Inflow>>,
    turn: Turn,
    /// The task that holds it, unless that is its connection's.
    task: Option<AbortHandle>,
    pub(crate) is_cut: bool,
}

/// Finds an entry after its [`Active`] has moved into a task that has yet to run.
pub(crate) struct ActiveKey(usize);

/// What a request is waiting for.
#[derive(Clone, Copy)]
pub(crate) enum Turn {
    /// The rest of its body, or response headers.
    Request,
    /// More of the answer.
    Body,
    /// The client to take what it was handed at this moment.
    Reader(Instant),
}

impl Active {
    pub(crate) fn begin(client: &Rc<Client>) -> Self {
        client.request_began();
        client.worker.memory.count(COST);
        let entry = ActiveEntry {
            client: client.clone(),
            priority: None,
            upload: None,
            turn: Turn::Request,
            task: None,
            is_cut: false,
        };
        Self {
            client: client.clone(),
            answered: false,
            ended_at: None,
            key: REQUESTS.with_borrow_mut(|all| all.insert(entry)),
        }
    }

    fn update(&self, change: impl FnOnce(&mut ActiveEntry)) {
        REQUESTS.with_borrow_mut(|all| change(&mut all[self.key]));
    }

    /// A core request has no `priority`.
    pub(crate) fn routed(&self, priority: Option<Priority>, upload: &Upload) {
        self.update(|entry| (entry.priority, entry.upload) = (priority, upload.inflow()));
        self.client.routed(priority.is_none());
    }

    pub(crate) fn awaits(&self, turn: Turn) {
        self.update(|entry| entry.turn = turn);
    }

    /// Drops it, and saves reading the clock for that.
    pub(crate) fn end(mut self, now: Instant) {
        self.ended_at = Some(now);
    }

    pub(crate) fn place(&self) -> ActiveKey {
        ActiveKey(self.key)
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        let entry = REQUESTS.with_borrow_mut(|all| all.remove(self.key));
        let cancelled = !self.answered && !entry.is_cut;
        let now = self.ended_at.unwrap_or_else(clock::now);
        (self.client).request_ended(entry.priority.is_some(), cancelled, now);
    }
}

impl ActiveKey {
    pub(crate) fn runs_in(self, task: &JoinHandle<()>) {
        REQUESTS.with_borrow_mut(|all| {
            if let Some(entry) = all.get_mut(self.0) {
                entry.task = Some(task.abort_handle());
            }
        });
    }
}

impl ActiveEntry {
    pub(crate) fn upload(&self) -> Option<Rc<dyn Inflow>> {
        self.upload.as_ref()?.upgrade()
    }

    /// How long its client has kept it waiting, by not sending or not reading.
    pub(crate) fn lag(&self, now: Instant) -> Option<Duration> {
        match self.turn {
            Turn::Request => self.upload()?.lag(now),
            Turn::Body => self.upload().filter(|upload| upload.is_owed())?.lag(now),
            Turn::Reader(since) => Some(now.saturating_duration_since(since)),
        }
    }

    /// Ends it, with its buffers. The other streams of an HTTP/2 connection go on.
    pub(crate) fn cut(&mut self) {
        self.is_cut = true;
        if let Some(task) = &self.task {
            task.abort();
        }
        if !self.client.is_http2() {
            self.client.close();
        }
    }
}
