//! Timers that are used again. Tokio moves one to a later time without touching its wheel, which
//! costs a third of what starting and stopping a new one does.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use futures_util::FutureExt;
use tokio::task::coop::unconstrained;
use tokio::time::{Sleep, sleep_until};

/// How many a worker keeps. One that rings unused only wakes its last task for nothing.
const KEPT: usize = 256;

#[derive(Default)]
pub(crate) struct Timers(RefCell<Vec<Pin<Box<Sleep>>>>);

impl Timers {
    /// What `poll` comes to, unless `due` comes first.
    pub(crate) async fn until<T>(
        &self,
        due: Instant,
        mut poll: impl FnMut(&mut Context) -> Poll<T>,
    ) -> Option<T> {
        let spare = self.0.borrow_mut().pop();
        let mut timer = spare.unwrap_or_else(|| Box::pin(sleep_until(due.into())));
        timer.as_mut().reset(due.into());
        // Unconstrained, or a `poll` that used up the task's budget each time would never time out.
        let result = poll_fn(|cx| match poll(cx) {
            Poll::Pending => unconstrained(&mut timer).poll_unpin(cx).map(|()| None),
            ready => ready.map(Some),
        });
        let result = result.await;
        let mut spare = self.0.borrow_mut();
        if spare.len() < KEPT {
            spare.push(timer);
        }
        result
    }
}
