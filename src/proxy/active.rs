//! The requests in progress on a worker: whom each is waiting for, and how to cut one alone.

use std::cell::RefMut;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use tokio::task::{AbortHandle, JoinHandle};

use super::client::Client;
use super::worker::Worker;
use crate::clock;
use crate::policy::Priority;
use crate::stall::Inflow;
use crate::upstream::Upload;

/// Roughly the memory that a request takes, with its upstream connection.
const COST: usize = 32 << 10;

/// A request in progress on a connection.
pub(super) struct Active {
    pub(super) client: Rc<Client>,
    pub(super) answered: bool,
    key: usize,
}

/// Its entry in the worker's register.
pub(super) struct Entry {
    client: Rc<Client>,
    /// None for a core request, and before routing.
    pub(super) priority: Option<Priority>,
    upload: Option<Weak<dyn Inflow>>,
    turn: Turn,
    /// The task that holds it, unless that is its connection's.
    task: Option<AbortHandle>,
    pub(super) is_cut: bool,
}

/// Finds an entry after its [`Active`] has moved into a task that has yet to run.
pub(super) struct Place(Rc<Worker>, usize);

/// What a request is waiting for.
#[derive(Clone, Copy)]
pub(super) enum Turn {
    /// The rest of its body, or response headers.
    Request,
    /// More of the answer.
    Body,
    /// The client to take what it was handed at this moment.
    Reader(Instant),
}

impl Active {
    pub(super) fn begin(client: &Rc<Client>) -> Self {
        client.request_began();
        client.worker.memory.count(COST);
        let key = client.worker.requests.borrow_mut().insert(Entry {
            client: client.clone(),
            priority: None,
            upload: None,
            turn: Turn::Request,
            task: None,
            is_cut: false,
        });
        Self {
            client: client.clone(),
            answered: false,
            key,
        }
    }

    fn entry(&self) -> RefMut<'_, Entry> {
        RefMut::map(self.client.worker.requests.borrow_mut(), |all| {
            &mut all[self.key]
        })
    }

    /// A core request has no `priority`.
    pub(super) fn routed(&self, priority: Option<Priority>, upload: &Upload) {
        let mut entry = self.entry();
        (entry.priority, entry.upload) = (priority, upload.inflow());
        self.client.routed(priority.is_none());
    }

    pub(super) fn awaits(&self, turn: Turn) {
        self.entry().turn = turn;
    }

    pub(super) fn place(&self) -> Place {
        Place(self.client.worker.clone(), self.key)
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        let entry = self.client.worker.requests.borrow_mut().remove(self.key);
        let cancelled = !self.answered && !entry.is_cut;
        (self.client).request_ended(entry.priority.is_some(), cancelled, clock::now());
    }
}

impl Place {
    pub(super) fn runs_in(self, task: &JoinHandle<()>) {
        if let Some(entry) = self.0.requests.borrow_mut().get_mut(self.1) {
            entry.task = Some(task.abort_handle());
        }
    }
}

impl Entry {
    pub(super) fn upload(&self) -> Option<Rc<dyn Inflow>> {
        self.upload.as_ref()?.upgrade()
    }

    /// How long its client has kept it waiting, by not sending or not reading.
    pub(super) fn lag(&self, now: Instant) -> Option<Duration> {
        match self.turn {
            Turn::Request => self.upload()?.lag(now),
            Turn::Body => self.upload().filter(|upload| upload.is_owed())?.lag(now),
            Turn::Reader(since) => Some(now.saturating_duration_since(since)),
        }
    }

    /// Ends it, with its buffers. The other streams of an HTTP/2 connection go on.
    pub(super) fn cut(&mut self) {
        self.is_cut = true;
        if let Some(task) = &self.task {
            task.abort();
        }
        if !self.client.is_http2() {
            self.client.close();
        }
    }
}
