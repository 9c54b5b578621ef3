//! How long a task that is ready waits for its worker.

use std::time::Duration;

use tokio::runtime::Handle;

use crate::clock;

const INTERVAL: Duration = Duration::from_millis(20);
/// Tokio rounds a timer up to the next millisecond, and then its wait for events likewise.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// One worker over its last few probes.
#[derive(Clone, Copy, Debug, Default)]
pub struct WorkerReading {
    /// How late a timer's task ran.
    pub delay: Duration,
    /// The share of the time in which the worker had something to do.
    pub busy: f64,
}

/// Measures the single-threaded runtime that it is awaited on.
#[derive(Default)]
pub struct WorkerProbe(WorkerReading);

impl WorkerProbe {
    /// Sleeps briefly, and sees how late it wakes.
    pub async fn next(&mut self) -> WorkerReading {
        let metrics = Handle::current().metrics();
        let (began, busy_before) = (clock::now(), metrics.worker_total_busy_duration(0));
        tokio::time::sleep(INTERVAL).await;
        let slept = clock::now().duration_since(began).max(INTERVAL);
        let busy = metrics
            .worker_total_busy_duration(0)
            .saturating_sub(busy_before);
        self.0 = WorkerReading {
            delay: (self.0.delay * 2 + slept.saturating_sub(INTERVAL + TIMER_SLACK)) / 3,
            busy: (self.0.busy * 2.0 + busy.div_duration_f64(slept).min(1.0)) / 3.0,
        };
        self.0
    }
}
