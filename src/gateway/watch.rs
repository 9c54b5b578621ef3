//! Notices that files have changed, once their writers have finished.
//!
//! Folders are watched rather than files, since editors replace a file by renaming and Kubernetes
//! swaps a link beside it. An event only prompts a look; the contents decide.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::signal::unix::Signal;
use tokio::sync::Notify;

use super::Files;
use crate::clock;

/// Changed files must stay the same for this long: a certificate and its key come one by one.
const SETTLE: Duration = Duration::from_millis(200);
/// Files are compared this often even without an event, since network file systems send none.
const POLL: Duration = Duration::from_secs(5);
/// A writer that has neither written nor closed the file for this long is taken to have finished.
const WRITER_PATIENCE: Duration = Duration::from_mins(1);

pub(super) struct Watch {
    watcher: Option<RecommendedWatcher>,
    folders: BTreeSet<PathBuf>,
    shared: Arc<WatchState>,
}

#[derive(Default)]
struct WatchState {
    stirred: Notify,
    /// Each file, links resolved, and when a writer that still has it open last wrote to it.
    writers: Mutex<BTreeMap<PathBuf, Option<Instant>>>,
}

impl Watch {
    pub(super) fn new() -> Self {
        let shared = Arc::<WatchState>::default();
        let listener = shared.clone();
        let handler = move |event: notify::Result<Event>| {
            if let Ok(event) = event {
                listener.note(&event);
            }
        };
        let config =
            Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let watcher = RecommendedWatcher::new(handler, config).inspect_err(|error| {
            tracing::warn!("cannot watch files, so they are compared every {POLL:?}: {error}");
        });
        Self {
            watcher: watcher.ok(),
            folders: BTreeSet::new(),
            shared,
        }
    }

    /// Returns when the files differ from `seen`, or on a hangup, and nobody is writing them.
    pub(super) async fn next_change(&mut self, seen: &Files, hangup: &mut Signal) {
        let mut ordered = false;
        loop {
            self.follow(seen);
            let found = reread(seen).await;
            if ordered || found != *seen {
                // Whoever sends SIGHUP has finished, unless an event on its way says otherwise.
                tokio::time::sleep(if ordered { SETTLE / 10 } else { SETTLE }).await;
                // One reload serves a change and the signal that came with it.
                ordered |= hangup.recv().now_or_never().is_some();
                if found == reread(seen).await && !self.shared.is_being_written() {
                    return;
                }
            }
            let stirred = async {
                let _ = tokio::time::timeout(POLL, self.shared.stirred.notified()).await;
                // Bounds the work that a busy folder can cause.
                tokio::time::sleep(SETTLE / 4).await;
            };
            tokio::select! {
                _ = hangup.recv() => ordered = true,
                () = stirred => {}
            }
        }
    }

    /// Watches the folder of each file, and that of the file behind it if it is a link.
    fn follow(&mut self, files: &Files) {
        let as_named = files.paths().filter_map(|path| {
            let path = std::path::absolute(path).ok()?;
            Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
        });
        let paths: Vec<_> = as_named
            .chain(files.paths().filter_map(|path| path.canonicalize().ok()))
            .collect();
        let folders: BTreeSet<_> = paths
            .iter()
            .filter_map(|path| path.parent().map(Path::to_owned))
            .collect();
        {
            let mut writers = self.shared.writers.lock();
            *writers = paths
                .into_iter()
                .map(|path| (path.clone(), writers.get(&path).copied().flatten()))
                .collect();
        }
        if let Some(watcher) = &mut self.watcher {
            for folder in self.folders.difference(&folders) {
                let _ = watcher.unwatch(folder);
            }
            for folder in folders.difference(&self.folders) {
                let _ = watcher.watch(folder, RecursiveMode::NonRecursive);
            }
        }
        self.folders = folders;
    }
}

async fn reread(files: &Files) -> Files {
    let files = files.clone();
    tokio::task::spawn_blocking(move || files.reread())
        .await
        .unwrap_or_default()
}

impl WatchState {
    fn note(&self, event: &Event) {
        let written = matches!(event.kind, EventKind::Modify(ModifyKind::Data(_)));
        let closed = event.kind == EventKind::Access(AccessKind::Close(AccessMode::Write));
        let mut relevant = !written && !closed;
        for path in &event.paths {
            if let Some(writer) = self.writers.lock().get_mut(path) {
                relevant = true;
                if !matches!(event.kind, EventKind::Modify(ModifyKind::Metadata(_))) {
                    // Only Linux says when a writer closes the file.
                    *writer = (written && cfg!(target_os = "linux")).then(clock::now);
                }
            }
        }
        if relevant {
            self.stirred.notify_one();
        }
    }

    fn is_being_written(&self) -> bool {
        let now = clock::now();
        self.writers
            .lock()
            .values()
            .flatten()
            .any(|&last| now < last + WRITER_PATIENCE)
    }
}
