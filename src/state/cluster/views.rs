//! Replicas show each other their status, but only when one of them is asked for it.
//!
//! The one that asks raises a counter. The others see that in their next beat, and each leaves its
//! view under a key of its own, marked with the counter.

use std::time::Duration;

use redis::cmd;

use super::{Cluster, HURRIED};
use crate::clock;
use crate::state::{Packed, Presence};

/// How long the others have to answer.
const ANSWER_WAIT: Duration = Duration::from_millis(1500);
/// How long a view stays in Redis, in milliseconds.
const VIEW_KEPT_MS: u32 = 10_000;

/// Each other replica that is not taken for dead, with its view if it gave one.
pub type Views = Vec<(String, Option<Packed>)>;

impl Cluster {
    /// Asks the other replicas for their views, and waits a moment for those that are live.
    pub(in crate::state) async fn gather(&self) -> Views {
        let (mut views, mut awaited) = (Views::new(), Vec::new());
        for (name, member) in &self.view.lock().roster.members {
            if *name != self.replica && member.presence() != Presence::Lost {
                awaited.extend((member.presence() == Presence::Live).then_some(views.len()));
                views.push((name.clone(), None));
            }
        }
        if awaited.is_empty() {
            return views;
        }
        let deadline = clock::now() + ANSWER_WAIT;
        let collect = async |redis: &mut _| {
            let question: u64 = cmd("HINCRBY")
                .arg(self.key("meta"))
                .arg("asked")
                .arg(1)
                .query_async(redis)
                .await?;
            // Unless another has asked meanwhile, this replica need not answer itself.
            self.asked.send_if_modified(|seen| {
                *seen += u64::from(*seen + 1 == question);
                false
            });
            while !awaited.is_empty() {
                tokio::time::sleep(HURRIED).await;
                let keys: Vec<_> = awaited
                    .iter()
                    .map(|at| self.view_key(&views[*at].0))
                    .collect();
                let found: Vec<Option<Vec<u8>>> = cmd("MGET").arg(keys).query_async(redis).await?;
                for (at, found) in awaited.iter().zip(found) {
                    let marked = found.as_deref().and_then(<[u8]>::split_first_chunk);
                    let fresh = marked.filter(|(mark, _)| u64::from_be_bytes(**mark) >= question);
                    views[*at].1 = fresh.map(|(_, view)| Packed(view.to_vec()));
                }
                awaited.retain(|at| views[*at].1.is_none());
            }
            Ok(())
        };
        // Whatever went wrong shows as the views that are missing.
        let _ = tokio::time::timeout_at(deadline.into(), self.on_the_side(collect)).await;
        views
    }

    /// Answers each question with a fresh `view`, for ever, taking at most a fifth of a core.
    pub(in crate::state) async fn answer<F: Future<Output = Packed>>(&self, view: impl Fn() -> F) {
        let mut asked = self.asked.subscribe();
        while asked.changed().await.is_ok() {
            let (question, began) = (*asked.borrow_and_update(), clock::now());
            let marked = [&question.to_be_bytes()[..], &view().await.0].concat();
            let took = clock::now() - began;
            let mut set = cmd("SET");
            set.arg(self.view_key(&self.replica))
                .arg(marked)
                .arg("PX")
                .arg(VIEW_KEPT_MS);
            let _ = self
                .on_the_side(async |redis| set.exec_async(redis).await)
                .await;
            tokio::time::sleep(4 * took).await;
        }
    }

    fn view_key(&self, replica: &str) -> String {
        self.key(&format!("view:{replica}"))
    }
}
