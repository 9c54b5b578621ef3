//! Keeps switches and events in the state folder.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redb::{ReadableTable, ReadableTableMetadata, TableDefinition};

use super::blocking;
use super::database::{Database, META, Work};
use super::switches::{Book, Switchboard};
use crate::events::{self, Event, Events, Query};

/// Each cluster's orders as JSON, so that a folder that moves to another cluster brings none along.
const ORDERS: TableDefinition<&str, &str> = TableDefinition::new("orders");
/// Events as JSON, by id.
const EVENTS: TableDefinition<u64, &str> = TableDefinition::new("events");
/// The least time between two saves that nobody waits for.
const PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Journal {
    events: Events,
    switches: Arc<Switchboard>,
    cluster: String,
    saved: Mutex<Saved>,
    error: Mutex<Option<String>>,
}

struct Saved {
    database: Database,
    book: Book,
    last_event: u64,
}

/// What the folder held.
pub(super) struct Restored {
    pub(super) journal: Arc<Journal>,
    pub(super) events: Events,
    pub(super) switches: Arc<Switchboard>,
    /// The name of the process that had the folder last.
    pub(super) predecessor: Option<String>,
}

impl Journal {
    /// Reads the folder, and signs it as `replica`'s. `cluster` is empty without one. It blocks.
    pub(super) fn open(folder: &Path, cluster: &str, replica: &str) -> anyhow::Result<Restored> {
        let mut database = Database::at(folder.join("state.redb"));
        let (book, earlier, predecessor) = database.transact(|transaction| {
            let book = match transaction.open_table(ORDERS)?.get(cluster)? {
                Some(json) => serde_json::from_str(json.value())?,
                None => Book::default(),
            };
            let mut earlier = Vec::<Event>::new();
            for row in transaction.open_table(EVENTS)?.iter()? {
                // A later release may have written kinds of event that this one does not know.
                earlier.extend(serde_json::from_str(row?.1.value()).ok());
            }
            if cluster.is_empty() {
                return Ok(Work::Read((book, earlier, None)));
            }
            let mut meta = transaction.open_table(META)?;
            let before = meta.insert("replica", replica)?;
            let predecessor = before.map(|name| name.value().to_owned());
            Ok(Work::Wrote((book, earlier, predecessor)))
        })?;
        let last_event = earlier.last().map_or(0, |event| event.id);
        let events = Events::new(replica, earlier);
        let switches = Arc::new(Switchboard::new(book.clone(), events.clone()));
        let journal = Arc::new(Self {
            events: events.clone(),
            switches: switches.clone(),
            cluster: cluster.to_owned(),
            saved: Mutex::new(Saved {
                database,
                book,
                last_event,
            }),
            error: Mutex::default(),
        });
        Ok(Restored {
            journal,
            events,
            switches,
            predecessor,
        })
    }

    /// Why the last save failed, if it did.
    pub(super) fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    /// Saves whatever is new, as it comes.
    pub(super) async fn keep(self: Arc<Self>) {
        loop {
            tokio::select! {
                () = self.events.grown() => {}
                () = self.switches.rewritten() => {}
            }
            while self.save().await.is_err() {
                tokio::time::sleep(10 * PAUSE).await;
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Saves whatever is new, and waits until it is on disk.
    pub(super) async fn save(self: &Arc<Self>) -> Result<(), String> {
        let journal = self.clone();
        let saved = blocking(move || journal.write()).await;
        let saved = saved.map_err(|error| format!("{error:#}"));
        let before = std::mem::replace(&mut *self.error.lock(), saved.clone().err());
        if let (None, Err(error)) = (before, &saved) {
            tracing::error!("switches and events are not being saved: {error}");
        }
        saved
    }

    fn write(&self) -> anyhow::Result<()> {
        let saved = &mut *self.saved.lock();
        let book = self.switches.book();
        let page = self.events.page(&Query {
            after: Some(saved.last_event),
            ..Query::default()
        });
        if book == saved.book && page.events.is_empty() {
            return Ok(());
        }
        saved.database.transact(|transaction| {
            if book != saved.book {
                let mut orders = transaction.open_table(ORDERS)?;
                orders.insert(&*self.cluster, &*serde_json::to_string(&book)?)?;
            }
            let mut table = transaction.open_table(EVENTS)?;
            for event in &page.events {
                table.insert(event.id, &*serde_json::to_string(event)?)?;
            }
            while table.len()? > events::KEPT as u64 {
                table.pop_first()?;
            }
            Ok(Work::Wrote(()))
        })?;
        (saved.book, saved.last_event) = (book, page.cursor);
        Ok(())
    }
}
