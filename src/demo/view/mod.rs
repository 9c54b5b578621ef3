//! Shows the demo on stdout, from a thread of its own, so that a stalled reader holds nothing up.

mod links;
mod live;
mod plain;
mod table;
mod words;

use std::io::{self, IsTerminal};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

pub(super) use self::links::Links;
use super::scores::Scores;
use super::shop::Occupancy;
use crate::gateway::Status;

/// Scenes that may wait for a stalled reader. Later ones are dropped.
const MAX_WAITING: usize = 64;
/// How long a stalled reader may delay the exit.
const MAX_CLOSING: Duration = Duration::from_secs(2);

/// Something to show. Acts go by their index.
pub(super) enum Scene {
    Begin(usize),
    Second(Box<ShopMoment>),
    End(usize, Box<Scores>),
}

/// The state of things.
#[derive(Default)]
pub(super) struct ShopMoment {
    /// Seconds since the act began; 0 before anything has been measured.
    pub(super) second: u32,
    /// Requests that ended in the last `span` seconds.
    pub(super) scores: Scores,
    pub(super) span: usize,
    pub(super) shops: [Occupancy; 2],
    pub(super) status: Status,
    /// The longest that a customer's arrival waited for a CPU.
    pub(super) lag: Duration,
}

pub(super) struct DemoView {
    scenes: mpsc::Sender<Scene>,
    done: oneshot::Receiver<io::Result<()>>,
}

impl DemoView {
    pub(super) fn open(links: Links) -> io::Result<Self> {
        let (scenes, mut waiting) = mpsc::channel(MAX_WAITING);
        let (report, done) = oneshot::channel();
        let show = move || {
            let scenes = std::iter::from_fn(|| waiting.blocking_recv());
            let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
            let _ = report.send(if io::stdout().is_terminal() && !is_dumb {
                live::show(&links, scenes)
            } else {
                console::set_colors_enabled(false);
                plain::show(&links, scenes, &mut io::stdout())
            });
        };
        let thread = std::thread::Builder::new().name("demo-view".into());
        thread.spawn(show)?;
        Ok(Self { scenes, done })
    }

    pub(super) fn show(&self, scene: Scene) {
        let _ = self.scenes.try_send(scene);
    }

    /// Whether the output can no longer be written.
    pub(super) fn is_closed(&self) -> bool {
        self.scenes.is_closed()
    }

    /// Gives the terminal back, and tells whether the output could be written.
    pub(super) async fn close(self) -> io::Result<()> {
        drop(self.scenes);
        match tokio::time::timeout(MAX_CLOSING, self.done).await {
            Ok(Ok(shown)) => shown,
            _ => Ok(()),
        }
    }
}
