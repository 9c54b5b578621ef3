//! Whether one upstream is what delays the core routes of another.
//!
//! The policy does not say which services share a database or a machine. But calls that wait in
//! the same queue are delayed alike, so an upstream that shows none of the delay is left alone.

use std::cmp::Ordering;

use super::baseline::level_of;
use super::tally::Tally;
use super::{Cause, Seconds, Signal, Upstream};

/// Up to this stretch, an upstream that is shedding its own traffic has its core routes in hand.
const IN_HAND: f64 = 0.6;

/// Half the stretch that calls of `typical` length would show, if they shared a queue or a
/// processor with the core routes that `core` describes.
fn telltale_stretch(typical: Seconds, core: Cause) -> f64 {
    let delay = (core.value - core.baseline).max(0.0);
    let of = |time: Seconds| level_of(time + delay) - level_of(time);
    0.5 * of(typical).min(of(core.baseline))
}

/// Recent core answers of an upstream that has a limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct CoreSamples {
    pub(super) upstream: u64,
    pub(super) tally: Tally,
    /// The lowest priority that the upstream holds back itself, if it has more to give up.
    pub(super) own_margin: Option<usize>,
}

impl CoreSamples {
    pub(super) fn update(&mut self, fresh: &Self) {
        self.tally.add(&fresh.tally);
        self.own_margin = fresh.own_margin;
    }
}

/// An upstream with a limit, at the end of a window.
pub(super) struct Suspect {
    pub(super) upstream: u64,
    pub(super) window: Tally,
    pub(super) steady_stretch: f64,
    pub(super) lowest_priority: Option<usize>,
    pub(super) limited_for: Seconds,
}

impl Suspect {
    /// Whether `core` should steer its limit.
    pub(super) fn may_delay(&self, core: &CoreSamples) -> bool {
        // A slow route's answers show a new queue late.
        if core.upstream == self.upstream || self.limited_for < 3.0 * self.window.typical() {
            return true;
        }
        let cause = core.tally.cause(Signal::CoreResponseTime);
        let telltale = telltale_stretch(self.window.typical(), cause);
        if core.own_margin.is_some() && core.tally.stretch() < IN_HAND {
            // Only the order of shedding is at stake, so less evidence will do.
            let apart = telltale > 0.05 && self.steady_stretch < telltale;
            return self.lowest_priority <= core.own_margin && !apart;
        }
        let at_least = self.window.stretch() - 2.0 * self.window.standard_error();
        // A baseline may be off by a few percent, which hides a delay that small.
        telltale < 0.12 || self.steady_stretch.max(at_least) + 0.03 > telltale
    }
}

/// Core routes that are delayed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Complaint {
    cause: Cause,
    /// The priority that their upstream gives up to keep them in hand; none if it cannot.
    margin: Option<usize>,
}

impl Complaint {
    pub(super) fn compare(&self, other: &Self) -> Ordering {
        let delay = |complaint: &Self| complaint.cause.value - complaint.cause.baseline;
        delay(self).total_cmp(&delay(other))
    }
}

impl Upstream {
    pub(super) fn complaint(&self, now: Seconds) -> Option<Complaint> {
        let margin = self.limit.as_ref()?.margin(now);
        let ringing = self.core_alarm.is_ringing();
        (ringing || (margin.is_some() && self.steady_stretch.mean > 0.12)).then(|| Complaint {
            cause: self.recent_core.cause(Signal::CoreElsewhere),
            margin: margin.filter(|_| !ringing),
        })
    }

    /// Takes a limit if it may be the reason for a complaint: its own alarm would come too late.
    pub(super) fn answer_complaint(&mut self, complaint: Complaint, now: Seconds) {
        if self.limit.is_some() || self.busy_auxiliary < 4 || !self.is_established(now) {
            return;
        }
        let (usual, stretch) = (self.usual_limit(now), self.steady_stretch.mean);
        let telltale = telltale_stretch(self.recent.typical(), complaint.cause);
        let lasting = self.work.lasting(now);
        let grown = self.work.usual(now) > 1.15 * lasting + 0.3 * lasting.sqrt();
        let suspect = match complaint.margin {
            None => {
                f64::from(self.busy) > 1.5 * usual
                    || stretch > telltale.clamp(0.1, 0.35)
                    || (grown && stretch > telltale)
            }
            margin => grown && stretch > telltale && self.history.lowest_priority(now) < margin,
        };
        if suspect {
            self.set_limit(usual, complaint.cause, now);
        }
    }
}
