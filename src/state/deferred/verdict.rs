//! What follows from a delivery, for the request and for its route's pace.

use std::time::Duration;

use http::StatusCode;

use super::ops::Verdict;
use super::{Fate, Id};

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// The verdict on a request, and whether its upstream seems well.
pub(super) fn judge(id: Id, fate: Fate, idempotent: bool) -> (Verdict, bool) {
    let status = match fate {
        Fate::Answered(status) => status,
        Fate::NeverSent => {
            let note = "the connection failed before it was sent".into();
            return (Verdict::Again { note }, false);
        }
        Fate::Unknown => {
            return (
                unknown("it was sent, and no answer came", idempotent),
                false,
            );
        }
    };
    let note = format!("the upstream answered {}", status.as_u16());
    match status {
        _ if status.is_success() || status.is_redirection() => (Verdict::Delivered { id }, true),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            (Verdict::Again { note }, false)
        }
        _ if status.is_client_error() => (unsent(note), true),
        _ => (unknown(&note, idempotent), false),
    }
}

/// For a request that may have been processed.
pub(super) fn unknown(note: &str, idempotent: bool) -> Verdict {
    let note = note.to_owned();
    if idempotent {
        return Verdict::Again { note };
    }
    Verdict::Dead {
        note,
        maybe_processed: true,
    }
}

/// For a request that had no effect, and would have none if it were sent again.
pub(super) fn unsent(note: String) -> Verdict {
    Verdict::Dead {
        note,
        maybe_processed: false,
    }
}

/// How hard a route is tried. It starts with one delivery at a time, and goes back to that after a
/// failure, since each delivery to a broken upstream can cost a request its only attempt.
#[derive(Debug, Default)]
pub(super) struct Effort {
    successes: usize,
    failures: u32,
}

impl Effort {
    /// How many deliveries may be under way.
    pub(super) fn window(&self, most: usize) -> usize {
        self.successes.saturating_add(1).min(most)
    }

    pub(super) fn succeeded(&mut self) {
        (self.successes, self.failures) = (self.successes.saturating_add(1), 0);
    }

    /// Returns how long to leave the route alone.
    pub(super) fn failed(&mut self) -> Duration {
        let wait = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(self.failures));
        (self.successes, self.failures) = (0, self.failures.saturating_add(1));
        wait.min(LONGEST_WAIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_idempotent_route_repeats_what_may_have_been_processed() {
        let answered = |status| Fate::Answered(StatusCode::from_u16(status).unwrap());
        let word = |fate, idempotent| match judge(Id(0), fate, idempotent).0 {
            Verdict::Delivered { .. } => "delivered",
            Verdict::Again { .. } => "again",
            Verdict::Dead {
                maybe_processed: true,
                ..
            } => "unknown",
            Verdict::Dead { .. } => "dead",
        };
        for (fate, usually, if_idempotent) in [
            (answered(201), "delivered", "delivered"),
            (answered(303), "delivered", "delivered"),
            (answered(429), "again", "again"),
            (answered(503), "again", "again"),
            (Fate::NeverSent, "again", "again"),
            (answered(401), "dead", "dead"),
            (answered(500), "unknown", "again"),
            (answered(504), "unknown", "again"),
            (Fate::Unknown, "unknown", "again"),
        ] {
            let words = (word(fate, false), word(fate, true));
            assert_eq!(words, (usually, if_idempotent), "{fate:?}");
        }
    }

    #[test]
    fn effort_grows_with_success_and_collapses_on_failure() {
        let mut effort = Effort::default();
        (0..20).for_each(|_| effort.succeeded());
        assert_eq!(effort.window(16), 16);
        let waits: Vec<_> = (0..100).map(|_| effort.failed().as_millis()).collect();
        assert_eq!((&waits[..3], waits[99]), (&[100, 200, 400][..], 5000));
        assert_eq!(effort.window(16), 1);
    }
}
