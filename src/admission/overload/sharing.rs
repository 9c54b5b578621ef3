//! Which core calls steer an upstream's limit.
//!
//! The policy does not say which services share a database or a machine, nor which endpoints share
//! a pool. But calls that wait in the same queue are delayed alike, so core steers a limit unless
//! the calls that the limit holds clearly show none of its delay.

use super::core_health::CoreState;
use super::membership::Delay;
use super::stats::UNLIKELY;
use super::stats::{Samples, level_of};
use super::{Cause, Rank, Seconds};

/// Up to this stretch, an upstream that is shedding its own traffic has its core calls in hand.
const IN_HAND: f64 = 0.6;
/// A baseline may be off by a few percent, which hides a stretch that small. One four times as
/// large cannot be missed.
const BASELINE_ERROR: f64 = 0.03;
const VISIBLE: f64 = 4.0 * BASELINE_ERROR;
/// A new queue shows in an endpoint's answers after this many of its round trips.
const SHOWING_TRIPS: f64 = 3.0;

/// Half the stretch that calls of `typical` length would show, if they shared a queue or a
/// processor with the core calls that `core` describes.
pub(super) fn telltale(typical: Seconds, core: Cause) -> f64 {
    let delay = Delay {
        time: (core.value - core.baseline).max(0.0),
        stretch: (level_of(core.value) - level_of(core.baseline)).max(0.0),
    };
    delay.stretch_of(typical) / 2.0
}

/// Whether `samples` clearly lack the delay of the core calls that `core` describes.
pub(super) fn lacks_delay(samples: Samples, core: Cause, lacked_before: bool) -> bool {
    let doubt = if lacked_before {
        0.0
    } else {
        UNLIKELY * samples.standard_error() + BASELINE_ERROR
    };
    samples.stretch().max(0.0) + doubt < telltale(samples.harmonic_typical(), core)
        && (lacked_before || core.value > core.baseline * IN_HAND.exp())
}

/// The core calls of an upstream that has a limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct CoreReport {
    pub(super) upstream: u64,
    /// Their answers since the last report, and their figure over the last few.
    pub(super) fresh: Samples,
    pub(super) figure: Cause,
    pub(super) state: CoreState,
    /// The lowest priority that the upstream holds back itself, if it has more to give up.
    pub(super) lowest_held: Option<Rank>,
}

/// The auxiliary calls under one limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Suspect {
    pub(super) upstream: u64,
    /// Their answers in this window, and their stretch over a longer time.
    pub(super) window: Samples,
    pub(super) steady_stretch: f64,
    pub(super) lowest: Option<Rank>,
    pub(super) limited_for: Seconds,
}

impl Suspect {
    /// Whether the answers in `core` should steer its limit.
    pub(super) fn may_delay(&self, core: &CoreReport) -> bool {
        let telltale = telltale(
            self.window.harmonic_typical(),
            core.fresh.cause(core.figure.signal),
        );
        let (stretch, chance) = (
            self.window.stretch(),
            UNLIKELY * self.window.standard_error(),
        );
        // A slow endpoint's answers show a new queue late.
        if core.upstream == self.upstream
            || self.limited_for < SHOWING_TRIPS * self.window.typical()
        {
            return true;
        }
        if core.lowest_held.is_some() && core.fresh.stretch() < IN_HAND {
            // Only the order of shedding is at stake, so less evidence clears it.
            let apart = telltale > 2.0 * BASELINE_ERROR && self.steady_stretch < telltale;
            return self.lowest < core.lowest_held && !apart;
        }
        telltale < VISIBLE || self.steady_stretch.max(stretch - chance) + BASELINE_ERROR > telltale
    }
}
