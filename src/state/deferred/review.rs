//! What an operator can do to the queue: list, retry and drop.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ops::{DeferredRecord, DeliveryStage, Op, StoreReply};
use super::store_handle::StoreHandle;
use super::{DeferredQueue, Id};
use crate::events::{EventKind, timestamp};

/// The most requests on one page of a list.
pub const MAX_PAGE: usize = 1000;

/// A deferred request, without its query, headers and body.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeferredEntry {
    /// The id that its client was given.
    pub id: Id,
    /// Its route.
    pub route: String,
    /// Its method and path.
    pub request: String,
    /// When it was accepted.
    pub accepted: Timestamp,
    /// Where it is on its way.
    pub state: DeliveryStage,
    /// How often it has been handed out for delivery.
    pub attempts: u32,
    /// What it takes up.
    pub bytes: u64,
    /// How its last attempt ended, or why it is dead.
    pub note: String,
    /// Whether a retry could make it happen twice.
    pub maybe_processed: bool,
}

/// One page of requests: route by route, the dead before the others, the oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    /// The page.
    pub requests: Vec<DeferredEntry>,
    /// How many there are on all pages.
    pub total: u64,
}

/// Which requests to retry or drop: those with `ids`, or `all` that are dead.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    /// These requests.
    pub ids: Vec<Id>,
    /// Every dead request.
    pub all: bool,
    /// With `all`, only this route's.
    pub route: Option<String>,
    /// Retry requests that may have been processed too.
    pub even_if_processed: bool,
    /// With `all`, drop waiting requests too.
    pub even_if_waiting: bool,
    /// Who asks.
    pub by: Option<String>,
}

/// What to do with the selected requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Put them back in line.
    Retry,
    /// Delete them.
    Drop,
}

/// What a retry or a drop did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reviewed {
    /// How many requests it acted on.
    pub done: u64,
    /// How many were not retried because they may have been processed.
    pub maybe_processed: u64,
    /// The given ids that name no request which the action applies to.
    pub not_found: Vec<Id>,
}

/// A run of a list: one route's dead requests, or its others, in one store.
struct Section {
    store: Arc<StoreHandle>,
    route: String,
    dead: bool,
    count: u64,
}

impl Section {
    async fn page(&self, offset: usize, limit: usize) -> Result<Vec<DeferredRecord>, String> {
        let op = Op::List {
            route: self.route.clone(),
            dead: self.dead,
            offset,
            limit,
        };
        records(self.store.ask(op).await)
    }
}

fn records(reply: StoreReply) -> Result<Vec<DeferredRecord>, String> {
    match reply {
        StoreReply::Records(records) => Ok(records),
        StoreReply::Refused(why) => Err(why),
        _ => Ok(Vec::new()),
    }
}

impl DeferredQueue {
    /// A page of the requests of one route or all, that are dead, or not, or either.
    pub async fn list(
        &self,
        route: Option<&str>,
        dead: Option<bool>,
        mut offset: usize,
        limit: usize,
    ) -> Result<Listing, String> {
        let mut listing = Listing::default();
        for section in self.sections(route, dead).await? {
            listing.total += section.count;
            let count = usize::try_from(section.count).unwrap_or(usize::MAX);
            let room = limit.min(MAX_PAGE) - listing.requests.len();
            if offset < count && room > 0 {
                let page = section.page(offset, room).await?.into_iter();
                (listing.requests).extend(page.map(|record| entry(&section.store, record)));
            }
            offset = offset.saturating_sub(count);
        }
        Ok(listing)
    }

    async fn sections(
        &self,
        route: Option<&str>,
        dead: Option<bool>,
    ) -> Result<Vec<Section>, String> {
        if let Some(why) = self.failure.lock().clone() {
            return Err(why);
        }
        let mut sections = Vec::new();
        for store in self.stores() {
            store.survey().await;
            let view = store.view.lock();
            if let Some(trouble) = &view.down {
                return Err(trouble.to_string());
            }
            for (name, depth) in &view.depths {
                for (is_dead, count) in [(true, depth.dead), (false, depth.waiting + depth.sending)]
                {
                    if route.is_none_or(|it| it == name) && dead.is_none_or(|it| it == is_dead) {
                        sections.push(Section {
                            store: store.clone(),
                            route: name.clone(),
                            dead: is_dead,
                            count,
                        });
                    }
                }
            }
        }
        Ok(sections)
    }

    /// Retries or drops requests, and records that `by` did.
    pub async fn review(
        &self,
        action: Action,
        selection: &Selection,
        by: &str,
    ) -> Result<Reviewed, String> {
        let mut review = Review {
            action,
            selection,
            outcome: Reviewed::default(),
        };
        let finished = if selection.all {
            review.all(self).await
        } else {
            review.by_id(self).await
        };
        join_all(self.stores().iter().map(|store| store.survey())).await;
        let count = review.outcome.done;
        if count > 0 {
            let verb = match action {
                Action::Retry => "retried",
                Action::Drop => "dropped",
            };
            let message = format!("{by} {verb} {count} deferred requests");
            let subject = selection.route.as_deref().unwrap_or("queue");
            let ids = &selection.ids[..selection.ids.len().min(10)];
            let figures = json!({ "by": by, verb: count, "ids": ids });
            self.events
                .emit(EventKind::Deferred, subject, message, figures);
        }
        finished.map(|()| review.outcome)
    }
}

struct Review<'a> {
    action: Action,
    selection: &'a Selection,
    outcome: Reviewed,
}

impl Review<'_> {
    async fn by_id(&mut self, queue: &DeferredQueue) -> Result<(), String> {
        let mut left: BTreeSet<_> = self.selection.ids.iter().copied().collect();
        for store in queue.stores() {
            let asked = join_all(left.iter().map(|&id| store.ask(Op::Get { id }))).await;
            let found: Vec<_> = asked.into_iter().map(records).collect::<Result<_, _>>()?;
            for id in self.act(&store, found.concat()).await? {
                left.remove(&id);
            }
        }
        self.outcome.not_found = left.into_iter().collect();
        Ok(())
    }

    /// Goes through each section once, although requests may be joining its end.
    async fn all(&mut self, queue: &DeferredQueue) -> Result<(), String> {
        let any = self.action == Action::Drop && self.selection.even_if_waiting;
        let (route, dead) = (self.selection.route.as_deref(), (!any).then_some(true));
        for section in queue.sections(route, dead).await? {
            let (mut unseen, mut offset) = (usize::try_from(section.count).unwrap_or(0), 0);
            while unseen > 0 {
                let page = section.page(offset, unseen.min(MAX_PAGE)).await?;
                if page.is_empty() {
                    break;
                }
                let (seen, done_before) = (page.len(), self.outcome.done);
                self.act(&section.store, page).await?;
                let gone = usize::try_from(self.outcome.done - done_before).unwrap_or(0);
                (unseen, offset) = (unseen - seen, offset + seen - gone);
            }
        }
        Ok(())
    }

    /// Returns the ids of those that it has accounted for.
    async fn act(
        &mut self,
        store: &StoreHandle,
        records: Vec<DeferredRecord>,
    ) -> Result<Vec<Id>, String> {
        let careful = self.action == Action::Retry && !self.selection.even_if_processed;
        let (spared, chosen): (Vec<_>, Vec<_>) =
            (records.iter()).partition(|record| careful && record.maybe_processed);
        self.outcome.maybe_processed += spared.len() as u64;
        let now = timestamp().as_millisecond();
        let op = |id| match self.action {
            Action::Retry => Op::Revive { id, now },
            Action::Drop => Op::Drop { id },
        };
        let replies = join_all(chosen.iter().map(|record| store.ask(op(record.id)))).await;
        let mut accounted: Vec<_> = spared.iter().map(|record| record.id).collect();
        for (record, reply) in chosen.iter().zip(replies) {
            match reply {
                StoreReply::Done => {
                    self.outcome.done += 1;
                    accounted.push(record.id);
                }
                StoreReply::Refused(why) => return Err(why),
                _ => {}
            }
        }
        Ok(accounted)
    }
}

fn entry(store: &StoreHandle, record: DeferredRecord) -> DeferredEntry {
    DeferredEntry {
        id: record.id,
        request: (store.key.unseal_label(&record)).unwrap_or_else(|_| "(damaged)".into()),
        route: record.route,
        accepted: record.id.time(),
        state: record.stage,
        attempts: record.attempts,
        bytes: record.size,
        note: record.note,
        maybe_processed: record.maybe_processed,
    }
}
