//! The history of traffic: taken down once a second, charted, and summed up in a report.

mod chart;
mod period;
mod report;
mod timeline;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub use self::chart::Chart;
pub(super) use self::chart::Point;
pub use self::period::RouteCounts;
pub use self::report::Report;
pub(super) use self::timeline::Timeline;
use super::Gateway;
use crate::clock;
use crate::events::timestamp;
use crate::state::{ArchiveBatch, Packed};

const SECOND: Duration = Duration::from_secs(1);
/// The pause after a save is this many times as long as its packing took, so thousands of busy
/// routes make saves rarer instead of taking a core.
const PACKING_SHARE: u32 = 20;

impl Gateway {
    /// Takes stock at the start of every calendar second, so that replicas' seconds line up.
    pub(super) async fn keep_record(self: Arc<Self>) {
        let (epoch, mut last) = (clock::now(), clock::now());
        loop {
            let past = Duration::from_nanos(timestamp().subsec_nanosecond().unsigned_abs().into());
            sleep(SECOND.saturating_sub(past)).await;
            let (now, time) = (clock::now(), timestamp());
            let elapsed = now - std::mem::replace(&mut last, now);
            let (policy, ended) = (self.policy(), self.telemetry.take_activity());
            let mut survey = self.shedder.survey();
            self.timeline.lock().add(&ended, time - SECOND / 2, time);
            let times = ((now - epoch).as_secs_f64(), time);
            (self.assessor).review_routes(&policy, (&ended, &survey), self.state.events(), times);
            for output in survey.outputs.values_mut() {
                *output = output.per_second(elapsed.as_secs_f64());
            }
            self.assessor
                .review_upstreams(&policy, survey, &self.state, time);
            self.recorded.notify_waiters();
        }
    }

    /// Saves the history after every second in which it grew, and a last time after `stop`.
    pub(super) async fn keep_saving(self: Arc<Self>, stop: CancellationToken) {
        while !stop.is_cancelled() {
            stop.run_until_cancelled(self.recorded.notified()).await;
            let packing = self.save_history().await;
            stop.run_until_cancelled(sleep(PACKING_SHARE * packing))
                .await;
        }
        let now = timestamp();
        self.timeline
            .lock()
            .add(&self.telemetry.take_activity(), now, now);
        self.save_history().await;
    }

    /// Returns how long the packing took.
    async fn save_history(self: &Arc<Self>) -> Duration {
        let (gateway, began) = (self.clone(), clock::now());
        let pack = move || {
            let unsaved = gateway.timeline.lock().take_unsaved();
            ArchiveBatch {
                learned: (!unsaved.is_empty()).then(|| Packed::of(&gateway.assessor.learned())),
                rows: unsaved
                    .iter()
                    .map(|(key, period)| (*key, Packed::of(period)))
                    .collect(),
            }
        };
        let batch = tokio::task::spawn_blocking(pack).await.unwrap_or_default();
        let packing = clock::now() - began;
        self.state
            .archive()
            .save(batch, timestamp().as_second())
            .await;
        packing
    }
}
