//! Notices when core traffic alone is more than an upstream can serve.
//!
//! Core routes that stay slow with no auxiliary traffic left may also be just slower. The
//! difference is that an overload has a reason (more core requests than before) or an effect (a
//! backlog that keeps growing, or clients that give up).

use super::lane::Recent;
use super::{NEVER, Seconds, Upstream};

/// How long more requests alone count as an overload. If response times then stand still and
/// every client is served, experiments may take them for the new normal.
const BENEFIT_OF_DOUBT: Seconds = 60.0;

#[derive(Debug)]
pub(super) struct Capacity {
    /// Core requests a second before the limit was set.
    usual_rate: f64,
    strained_since: Option<Seconds>,
    strained_at: Seconds,
    /// Calls in flight over the last ticks, and their level when that last grew.
    busy: Recent<40>,
    backlog: Option<f64>,
    /// When a core call was last given up while late.
    pub(super) lost_at: Seconds,
    /// How long the evidence so far holds.
    shown_until: Seconds,
    exceeded: bool,
}

impl Capacity {
    pub(super) fn new(usual_rate: f64) -> Self {
        Self {
            usual_rate,
            strained_since: None,
            strained_at: NEVER,
            busy: Recent::default(),
            backlog: None,
            lost_at: NEVER,
            shown_until: NEVER,
            exceeded: false,
        }
    }

    pub(super) fn is_exceeded(&self) -> bool {
        self.exceeded
    }
}

/// Whether a count is a third above what it was, and more than chance would put it.
fn has_grown(count: f64, before: f64) -> bool {
    count > 1.3 * before + 3.0 * before.sqrt()
}

impl Upstream {
    /// `backlog_elsewhere` says that auxiliary calls are still piled up on some upstream.
    pub(super) fn judge_capacity(&mut self, backlog_elsewhere: bool, now: Seconds) {
        let Some(limit) = &mut self.limit else { return };
        let own = &mut limit.capacity;
        let alone = self.busy_auxiliary <= 1 + self.busy / 8 && !backlog_elsewhere;
        let slow = self.core_alarm.is_ringing() && self.recent_core.stretch.mean > 0.6;
        if !(slow && self.busy >= 4 && (alone || own.exceeded)) {
            if !own.exceeded || now - own.strained_at > 1.0 {
                *own = Capacity::new(own.usual_rate);
            }
            return;
        }
        own.strained_at = now;
        own.busy.add(self.busy.into());
        let strained_for = now - *own.strained_since.get_or_insert(now);
        let settling = (2.0 * self.recent_core.typical()).max(0.4);
        if strained_for < settling {
            return;
        }
        let backlog = own.backlog.get_or_insert(own.busy.mean);
        let grown = has_grown(own.busy.mean, *backlog);
        if grown {
            *backlog = own.busy.mean;
        }
        if grown || now - own.lost_at < 0.1 {
            // A backlog that grows steadily takes ever longer to grow by a third.
            own.shown_until = now + (2.0 * strained_for).clamp(5.0, BENEFIT_OF_DOUBT);
        }
        let more_requests = strained_for < BENEFIT_OF_DOUBT
            && has_grown(self.core_offered.current(now), own.usual_rate);
        own.exceeded = strained_for > 2.0 * settling && (more_requests || now < own.shown_until);
    }
}
