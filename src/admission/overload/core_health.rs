//! How an upstream's core calls are doing: the one measure that every part of the law asks.

use super::alarm::Alarm;
use super::baseline::HARMLESS_DELAY;
use super::endpoint::{EndpointLoad, STALE};
use super::holding::Core;
use super::meter::Meter;
use super::stats::{Mean, Samples, by_chance};
use super::{Cause, NEVER, Seconds, Signal};

/// The core answers that show how it is doing just now.
const RECENT: f64 = 16.0;
/// Fewer late calls than this are not a queue.
const QUEUE: u32 = 3;
/// A queue has gone when it has not shown for this long.
const QUEUE_GONE: Seconds = 0.3;
/// Core is starving while fewer than this share of its requests are being answered.
const KEEPING_UP: f64 = 0.8;
/// A count has grown when it is a third above what it was, and more than chance would put it.
const GROWN: f64 = 1.3;
/// Core over capacity is at least this stretched.
const STRAINED: f64 = 0.6;
/// It has been for two round trips, and for this long.
const STRAINED_FOR: Seconds = 0.4;
/// The ticks over which calls in flight are averaged, to tell growth from chance.
const BACKLOG_TICKS: f64 = 40.0;
/// How long more requests alone count as an overload. If response times then stand still and every
/// client is served, experiments may take them for the new normal.
const BENEFIT_OF_DOUBT: Seconds = 60.0;
/// Core is blocked when no call of its last so many round trips was answered on time.
const BLOCKED: f64 = 4.0;

/// From well to worst. Each state implies those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CoreState {
    #[default]
    Well,
    /// There is some evidence that core calls have become slow.
    Suspect,
    /// They have.
    Hurt,
    /// They stay so with no auxiliary traffic left, and not because the service is just slower:
    /// there are more of them than before, their backlog grows, or their clients give up.
    OverCapacity,
}

/// A spell in which core is slow by itself.
#[derive(Debug)]
struct Strain {
    since: Seconds,
    latest: Seconds,
    busy: Mean,
    /// The calls in flight when they had last grown.
    backlog: Option<f64>,
    /// How long the evidence so far holds.
    shown_until: Seconds,
    exceeded: bool,
}

#[derive(Debug)]
pub(super) struct CoreHealth {
    state: CoreState,
    alarm: Alarm,
    recent: Samples,
    arrivals: Meter,
    answers: Meter,
    /// Core requests a second when it was last well.
    usual_rate: f64,
    asked_at: Seconds,
    lost_at: Seconds,
    prompt_start: Seconds,
    /// Since when calls have been piling up, and when they last did.
    queueing: Option<(Seconds, Seconds)>,
    strain: Option<Strain>,
}

impl Default for CoreHealth {
    fn default() -> Self {
        Self {
            state: CoreState::Well,
            alarm: Alarm::default(),
            recent: Samples::default(),
            arrivals: Meter::default(),
            answers: Meter::default(),
            usual_rate: 0.0,
            asked_at: NEVER,
            lost_at: NEVER,
            prompt_start: NEVER,
            queueing: None,
            strain: None,
        }
    }
}

impl CoreHealth {
    pub(super) fn state(&self) -> CoreState {
        self.state
    }

    pub(super) fn asked_at(&self) -> Seconds {
        self.asked_at
    }

    /// The baseline of its last answers, if there have been any.
    pub(super) fn typical(&self) -> Option<Seconds> {
        (self.recent.count() > 0.0).then(|| self.recent.typical())
    }

    pub(super) fn figure(&self, signal: Signal) -> Cause {
        self.recent.cause(signal)
    }

    /// Since when core calls have been piling up late.
    pub(super) fn queueing_since(&self) -> Option<Seconds> {
        self.queueing.map(|(since, _)| since)
    }

    /// Whether its calls are waiting for threads.
    pub(super) fn flow(&self, now: Seconds) -> Core {
        match self.queueing {
            None => Core::Flowing,
            Some(_)
                if now - self.prompt_start > BLOCKED * (self.recent.typical() + HARMLESS_DELAY) =>
            {
                Core::Blocked
            }
            Some(_) => Core::Queueing,
        }
    }

    /// A call that began at `started` was answered on time.
    pub(super) fn was_prompt(&mut self, started: Seconds) {
        self.prompt_start = self.prompt_start.max(started);
    }

    pub(super) fn is_starving(&self, now: Seconds) -> bool {
        self.answers.current(now) < KEEPING_UP * self.arrivals.current(now)
    }

    pub(super) fn is_in_a_rush(&self, now: Seconds) -> bool {
        self.arrivals.current(now) > by_chance(GROWN * self.usual_rate)
    }

    pub(super) fn arrived(&mut self, now: Seconds) {
        self.asked_at = now;
        self.arrivals.add(1.0, now);
    }

    pub(super) fn weigh(&mut self, weight: f64) {
        self.alarm.add(weight);
    }

    pub(super) fn ended(&mut self, sample: Option<Samples>, lost: bool, now: Seconds) {
        if let Some(sample) = sample {
            self.recent.follow(sample, RECENT);
        }
        if lost {
            self.lost_at = now;
        } else {
            self.answers.add(1.0, now);
        }
    }

    pub(super) fn forget_evidence(&mut self) {
        self.alarm = Alarm::default();
    }

    /// `worst` is the alarm of the worst core endpoint. `alone` says that no auxiliary calls are
    /// there to blame.
    pub(super) fn review(&mut self, worst: Alarm, load: EndpointLoad, alone: bool, now: Seconds) {
        if load.busy == 0 && now - self.asked_at > STALE {
            self.forget_evidence();
        }
        let alarm = self.alarm.max(worst);
        let usual = self.usual_rate * self.recent.typical();
        let queueing = alarm.is_suspicious()
            && (load.late >= QUEUE || f64::from(load.busy) > by_chance(usual) + 1.0);
        if queueing {
            self.queueing = Some((self.queueing_since().unwrap_or(now), now));
        }
        self.queueing
            .take_if(|(_, latest)| now - *latest > QUEUE_GONE);
        let exceeded = self.state == CoreState::OverCapacity;
        let slow = alarm.is_ringing() && load.busy > QUEUE && self.recent.stretch() > STRAINED;
        if slow && (alone || exceeded) {
            self.strained(load.busy, now);
        } else {
            self.strain
                .take_if(|strain| !exceeded || now - strain.latest > 1.0);
        }
        self.state = match &self.strain {
            Some(strain) if strain.exceeded => CoreState::OverCapacity,
            _ if alarm.is_ringing() => CoreState::Hurt,
            _ if alarm.is_suspicious() => CoreState::Suspect,
            _ => CoreState::Well,
        };
        if self.state == CoreState::Well {
            self.usual_rate = self.arrivals.usual(now);
        }
    }

    fn strained(&mut self, busy: u32, now: Seconds) {
        let (rush, settling) = (
            self.is_in_a_rush(now),
            (2.0 * self.recent.typical()).max(STRAINED_FOR),
        );
        let strain = self.strain.get_or_insert(Strain {
            since: now,
            latest: now,
            busy: Mean::default(),
            backlog: None,
            shown_until: NEVER,
            exceeded: false,
        });
        strain.latest = now;
        strain.busy.follow(busy.into(), BACKLOG_TICKS);
        let lasted = now - strain.since;
        if lasted < settling {
            return;
        }
        // Calls that are just slower pile up too, for as long as one of them takes.
        strain.backlog.take_if(|_| lasted < self.recent.time());
        let backlog = strain.backlog.get_or_insert(strain.busy.value);
        let grown = strain.busy.value > by_chance(GROWN * *backlog);
        if grown {
            *backlog = strain.busy.value;
        }
        if grown || self.lost_at > strain.since.max(now - STRAINED_FOR) {
            // A backlog that grows steadily takes ever longer to grow by a third.
            strain.shown_until = now + (2.0 * lasted).clamp(STALE, BENEFIT_OF_DOUBT);
        }
        let shown = now < strain.shown_until || (rush && lasted < BENEFIT_OF_DOUBT);
        strain.exceeded = lasted > 2.0 * settling && shown;
    }
}
