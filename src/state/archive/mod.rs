//! Keeps the history of traffic for a week, in the state folder and in Redis if there is one.
//!
//! A replica writes only rows of its own, each time whole, so writing twice counts nothing twice.

mod file;
mod shared;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use self::file::File;
use super::cluster::Cluster;
use super::{Packed, blocking};

/// How long rows are kept, in seconds: a week, and the hour in which that week begins.
pub const KEPT_SECONDS: i64 = (7 * 24 + 1) * 3600;
/// The most that rows take up while they wait for a store that is failing. The oldest make way.
const MAX_UNSAVED: usize = 16 << 20;

/// How long the stretch of time in a row is. Hours repeat what is in the minutes, so that long spans
/// are quick to read, and outlast the minutes if those outgrow their room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grain {
    /// A minute.
    Minute,
    /// An hour.
    Hour,
}

impl Grain {
    /// Its length.
    pub fn seconds(self) -> i64 {
        match self {
            Self::Minute => 60,
            Self::Hour => 3600,
        }
    }

    /// The start of the one that holds `second`, in Unix time.
    pub fn floor(self, second: i64) -> i64 {
        second - second.rem_euclid(self.seconds())
    }

    /// The name of its table or key.
    fn name(self) -> &'static str {
        match self {
            Self::Minute => "minutes",
            Self::Hour => "hours",
        }
    }

    /// The most that its rows take up in one store. The oldest make way.
    fn max_bytes(self) -> u64 {
        match self {
            Self::Minute => 48 << 20,
            Self::Hour => 16 << 20,
        }
    }
}

/// What is to be saved.
#[derive(Clone, Debug, Default)]
pub struct ArchiveBatch {
    /// This replica's rows that are new or have grown, by their start in Unix time.
    pub rows: BTreeMap<(i64, Grain), Packed>,
    /// All that has been learned of usual speeds and capacities.
    pub learned: Option<Packed>,
}

/// The rows of some span.
#[derive(Debug, Default)]
pub struct Stored {
    /// By start and replica.
    pub rows: BTreeMap<(i64, String), Packed>,
    /// Rows that start before this may have made way for later ones.
    pub whole_from: i64,
    /// Why a store could not be read.
    pub errors: Vec<String>,
}

/// The history's stores.
pub struct Archive {
    replica: String,
    file: Arc<Mutex<File>>,
    cluster: Option<Arc<Cluster>>,
    /// What the file and Redis have yet to take.
    unsaved: Mutex<[ArchiveBatch; 2]>,
    errors: Mutex<[Option<String>; 2]>,
}

impl ArchiveBatch {
    fn add(&mut self, later: Self) {
        self.rows.extend(later.rows);
        self.learned = later.learned.or(self.learned.take());
        let mut bytes: usize = self.rows.values().map(|row| row.0.len()).sum();
        while bytes > MAX_UNSAVED
            && let Some((_, oldest)) = self.rows.pop_first()
        {
            bytes -= oldest.0.len();
        }
    }
}

impl Stored {
    fn add(&mut self, other: anyhow::Result<Self>) {
        match other {
            Ok(other) => {
                self.rows.extend(other.rows);
                self.whole_from = self.whole_from.max(other.whole_from);
            }
            Err(error) => self.errors.push(format!("{error:#}")),
        }
    }
}

impl Archive {
    pub(super) fn new(folder: &Path, replica: &str, cluster: Option<Arc<Cluster>>) -> Self {
        Self {
            replica: replica.to_owned(),
            file: Arc::new(Mutex::new(File::at(folder.join("history.redb")))),
            cluster,
            unsaved: Mutex::default(),
            errors: Mutex::default(),
        }
    }

    /// Saves a batch, and whatever a store could not take before. For one caller at a time.
    pub async fn save(&self, batch: ArchiveBatch, now: i64) {
        let [local, shared] = self.unsaved.lock().each_mut().map(|unsaved| {
            unsaved.add(batch.clone());
            Some(unsaved.clone()).filter(|it| !it.rows.is_empty() || it.learned.is_some())
        });
        let (file, replica) = (self.file.clone(), self.replica.clone());
        let locally = async {
            let Some(batch) = local else { return Ok(()) };
            blocking(move || file.lock().save(&batch, &replica, now - KEPT_SECONDS)).await
        };
        let in_redis = async {
            match (&self.cluster, shared) {
                (Some(cluster), Some(batch)) => {
                    shared::save(cluster, &batch, &self.replica, now - KEPT_SECONDS).await
                }
                _ => Ok(()),
            }
        };
        let saved: [_; 2] = tokio::join!(locally, in_redis).into();
        for (store, saved) in saved.into_iter().enumerate() {
            if saved.is_ok() {
                self.unsaved.lock()[store] = ArchiveBatch::default();
            }
            self.errors.lock()[store] = saved.err().map(|error| format!("{error:#}"));
        }
    }

    /// The rows of every replica that start within `span`, saved or not.
    pub async fn read(&self, grain: Grain, span: Range<i64>) -> Stored {
        // Taken first, so that a row that is saved meanwhile is not missed.
        let unsaved = self.unsaved.lock()[0].rows.clone();
        let mut stored = Stored::default();
        if let Some(cluster) = &self.cluster {
            stored.add(shared::read(cluster, grain, &span).await);
        }
        let (file, wanted) = (self.file.clone(), span.clone());
        stored.add(blocking(move || file.lock().read(grain, wanted)).await);
        let unsaved =
            (unsaved.into_iter()).filter(|((start, of), _)| *of == grain && span.contains(start));
        (stored.rows).extend(unsaved.map(|((start, _), row)| ((start, self.replica.clone()), row)));
        stored
    }

    /// What was last saved as learned: in this folder, and then by any replica.
    pub async fn learned(&self) -> impl Iterator<Item = Packed> {
        let file = self.file.clone();
        let local = blocking(move || file.lock().learned()).await;
        let shared = match &self.cluster {
            Some(cluster) => shared::learned(cluster).await,
            None => Ok(None),
        };
        [local, shared].into_iter().flatten().flatten()
    }

    /// Why the last save failed. A Redis that is away is told of elsewhere.
    pub(super) fn error(&self) -> Option<String> {
        let [local, shared] = self.errors.lock().clone();
        let connected = self.cluster.as_ref().is_some_and(|it| it.is_connected());
        local.or(shared.filter(|_| connected))
    }
}
