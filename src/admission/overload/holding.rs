//! Finds out whether an endpoint's long calls are what blocks core.
//!
//! An event stream and a slow upload look alike from outside, though only one may hold a thread.
//! So long calls are free while core is well. When it is blocked, the likeliest endpoint is stopped
//! until core recovers, and then let back gradually. If that blocks core again, it was the cause.

use super::Seconds;

/// Core that queued for this long, which is beyond any ordinary pause, and recovered when the
/// endpoint had lost this share of its calls, needs no second test.
const CONCLUSIVE_TIME: Seconds = 1.3;
const CONCLUSIVE_SHARE: f64 = 0.05;
/// The share by which its room grows in a second while it is let back. Core shows trouble within a
/// fifth of a second, by when the pool is overdrawn by a twentieth.
const REGROWTH: f64 = 0.25;
/// The same once it is cleared, so that the requests that have waited do not all start at once.
const RELEASE: f64 = 0.4;
/// It keeps this share of the calls with which it blocked core.
pub(super) const SAFE_SHARE: f64 = 0.7;
/// It is cleared once core is well beside this many times those calls.
const SURPASSED: f64 = 1.15;
/// The time that a limit takes to rise into the threads that have been freed.
const RECOVERY: Seconds = 2.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TrialStage {
    Stopped,
    /// Core has recovered, but perhaps only because other requests are being shed.
    /// With whether it had queued for long.
    Resting(bool),
    Returning,
    /// With whether core has been blocked altogether meanwhile.
    StoppedAgain(bool),
    Proven,
    Cleared,
}

/// What has become of the suspicion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum HoldingResult {
    /// It is still open, and the endpoint may have this many calls.
    Open(f64),
    /// It has just been proven, and this many calls are safe.
    Proven(f64),
    /// It was proven before.
    Settled,
}

/// How core calls are faring for threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Core {
    Flowing,
    Queueing,
    /// None is answered on time, on any server.
    Blocked,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Suspicion {
    stage: TrialStage,
    since: Seconds,
    /// The endpoint's calls when the stage began.
    calls: f64,
    /// The threads that it had when core was blocked, if its calls hold any.
    held: f64,
}

impl Suspicion {
    pub(super) fn new(calls: f64, held: f64, now: Seconds) -> Self {
        Self {
            stage: TrialStage::Stopped,
            since: now,
            calls,
            held,
        }
    }

    pub(super) fn is_open(self) -> bool {
        self.stage != TrialStage::Proven
    }

    /// `shedding` says that the upstream's limit is holding ordinary requests back.
    pub(super) fn review(
        &mut self,
        busy: f64,
        core: Core,
        shedding: bool,
        now: Seconds,
    ) -> HoldingResult {
        let lasted = now - self.since;
        let freed = busy < (1.0 - CONCLUSIVE_SHARE) * self.held.max(self.calls);
        let stage = match (self.stage, core) {
            (TrialStage::Proven, _) => return HoldingResult::Settled,
            (TrialStage::StoppedAgain(true), Core::Flowing) => TrialStage::Proven,
            (TrialStage::Stopped | TrialStage::StoppedAgain(false), Core::Flowing) => {
                TrialStage::Resting(lasted > CONCLUSIVE_TIME)
            }
            (TrialStage::StoppedAgain(_), Core::Blocked) => TrialStage::StoppedAgain(true),
            (TrialStage::Resting(true), _) if busy < SAFE_SHARE * self.held => TrialStage::Proven,
            // Threads that it had given up would have ended the shedding.
            (TrialStage::Resting(_), _) if shedding && lasted > RECOVERY => TrialStage::Cleared,
            (TrialStage::Resting(true), Core::Flowing) if !shedding && freed => TrialStage::Proven,
            (TrialStage::Resting(_), Core::Flowing) if !shedding => TrialStage::Returning,
            (TrialStage::Returning, Core::Flowing) if busy > SURPASSED * self.held + 1.0 => {
                TrialStage::Cleared
            }
            (TrialStage::Returning, Core::Queueing | Core::Blocked) if busy > self.calls => {
                TrialStage::StoppedAgain(false)
            }
            (TrialStage::Cleared, Core::Blocked)
                if !shedding || busy > SURPASSED * self.calls + 1.0 =>
            {
                self.held = busy;
                TrialStage::Stopped
            }
            // It gets no more room while core waits.
            (TrialStage::Cleared, Core::Queueing | Core::Blocked) if lasted > CONCLUSIVE_TIME => {
                (self.since, self.calls) = (now, busy.min(SURPASSED * self.calls));
                TrialStage::Cleared
            }
            (TrialStage::Returning, Core::Queueing | Core::Blocked) => TrialStage::Stopped,
            (same, _) => same,
        };
        if stage != self.stage {
            (self.stage, self.since, self.calls) = (stage, now, busy);
        }
        let growing =
            |rate: f64| HoldingResult::Open((self.calls + 1.0) * (rate * (now - self.since)).exp());
        match stage {
            TrialStage::Proven => HoldingResult::Proven(SAFE_SHARE * self.held),
            TrialStage::Returning => growing(REGROWTH),
            TrialStage::Cleared => growing(RELEASE),
            TrialStage::Stopped | TrialStage::Resting(_) | TrialStage::StoppedAgain(_) => {
                HoldingResult::Open(1.0)
            }
        }
    }

    /// Core has turned out to be just slower.
    pub(super) fn drop_charge(&mut self, now: Seconds) {
        if self.is_open() && self.stage != TrialStage::Cleared {
            (self.stage, self.since) = (TrialStage::Cleared, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What comes of stopping 100 calls, given the calls and core's state at each later time.
    fn finding(steps: &[(Seconds, f64, Core)]) -> HoldingResult {
        let mut suspicion = Suspicion::new(100.0, 100.0, 0.0);
        let review = |&(now, busy, core): &_| suspicion.review(busy, core, false, now);
        steps.iter().map(review).reduce(|_, last| last).unwrap()
    }

    #[test]
    fn core_that_recovers_only_as_the_calls_end_proves_the_case() {
        let steps = [
            (1.0, 100.0, Core::Blocked),
            (2.0, 85.0, Core::Flowing),
            (2.1, 84.0, Core::Flowing),
        ];
        assert_eq!(finding(&steps), HoldingResult::Proven(70.0));
    }

    #[test]
    fn after_a_mere_pause_the_endpoint_is_let_back() {
        let steps = [
            (0.3, 100.0, Core::Flowing),
            (0.4, 100.0, Core::Flowing),
            (2.0, 105.0, Core::Flowing),
        ];
        assert!(matches!(finding(&steps), HoldingResult::Open(room) if room > 140.0));
    }
}
