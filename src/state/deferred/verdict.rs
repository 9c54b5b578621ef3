//! What follows from a delivery, for the request and for its route's pace.

use std::time::Duration;

use super::ops::Settlement;
use super::{DeliveryResult, Id};

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// The verdict on a request.
pub(super) fn judge(id: Id, result: DeliveryResult, idempotent: bool) -> Settlement {
    let status = match result {
        DeliveryResult::Answered(status) => status,
        DeliveryResult::NeverSent => {
            let note = "the connection failed before it was sent".into();
            return Settlement::Again { note };
        }
        DeliveryResult::Unknown => return unknown("it was sent, and no answer came", idempotent),
    };
    let note = format!("the upstream answered {}", status.as_u16());
    match status.as_u16() {
        200..300 | 303 | 304 => Settlement::Delivered { id },
        307 | 308 => unsent(format!("{note}, and wants it sent elsewhere")),
        // A redirect may lead to a login page or follow a successful POST, and a repeat would get
        // the same answer.
        300..400 => Settlement::Dead {
            note: format!("{note}, a redirect that does not say whether it was carried out"),
            maybe_processed: true,
        },
        408 | 421 | 425 | 429 | 503 => Settlement::Again { note },
        400..500 => unsent(note),
        _ => unknown(&note, idempotent),
    }
}

/// For a request that may have been processed.
pub(super) fn unknown(note: &str, idempotent: bool) -> Settlement {
    let note = note.to_owned();
    if idempotent {
        return Settlement::Again { note };
    }
    Settlement::Dead {
        note,
        maybe_processed: true,
    }
}

/// For a request that had no effect, and would have none if it were sent again.
pub(super) fn unsent(note: String) -> Settlement {
    Settlement::Dead {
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

    /// One rejection among successes is the request's own fault. A run of them is the upstream's,
    /// as during a deployment. Returns how long to leave the route alone.
    pub(super) fn rejected(&mut self) -> Duration {
        let is_first = self.failures == 0;
        Some(self.failed())
            .filter(|_| !is_first)
            .unwrap_or_default()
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
    use http::StatusCode;

    use super::*;

    #[test]
    fn only_an_idempotent_route_repeats_what_may_have_been_processed() {
        let answered = |status| DeliveryResult::Answered(StatusCode::from_u16(status).unwrap());
        let word = |result, idempotent| match judge(Id(0), result, idempotent) {
            Settlement::Delivered { .. } => "delivered",
            Settlement::Again { .. } => "again",
            Settlement::Dead {
                maybe_processed: true,
                ..
            } => "unknown",
            Settlement::Dead { .. } => "dead",
        };
        for (result, usually, if_idempotent) in [
            (answered(201), "delivered", "delivered"),
            (answered(303), "delivered", "delivered"),
            (answered(302), "unknown", "unknown"),
            (answered(307), "dead", "dead"),
            (answered(408), "again", "again"),
            (answered(429), "again", "again"),
            (answered(503), "again", "again"),
            (DeliveryResult::NeverSent, "again", "again"),
            (answered(401), "dead", "dead"),
            (answered(500), "unknown", "again"),
            (answered(504), "unknown", "again"),
            (DeliveryResult::Unknown, "unknown", "again"),
        ] {
            let words = (word(result, false), word(result, true));
            assert_eq!(words, (usually, if_idempotent), "{result:?}");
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
