//! What is known of one server: whether it is avoided, why, and how it comes back.

use serde::{Deserialize, Serialize};

use super::failures::RecentResults;
use crate::admission::{NEVER, Seconds};

/// Late calls in a row, with no later call on time, that make a server suspect. One healthy call
/// in a hundred is late, so chance does this once in a million calls.
const LATE_RUN: u32 = 3;
/// Probes in a row that must come back well.
const GOOD_RUN: u32 = 3;
/// The time between probes is half the time for which a server has been out, within these bounds.
const MIN_PROBE_INTERVAL: Seconds = 0.05;
const MAX_PROBE_INTERVAL: Seconds = 5.0;
/// How long a failing server is left alone, and how long a late one is before core may return to
/// it unvouched for. Each relapse adds as much, up to [`MAX_RESTS`] times.
const REST: Seconds = 10.0;
const MAX_RESTS: u32 = 6;
/// Probes that have shown nothing either way for this long are not relied on.
const INCONCLUSIVE: Seconds = 30.0;
/// A server that has been well for this long has not relapsed.
const RECOVERED: Seconds = 60.0;
/// A new server's share grows from a tenth to all over this time, in which a JVM compiles its hot
/// paths. A returning server takes as long as it was out, up to this.
const WARM_UP: Seconds = 10.0;
const FIRST_SHARE: f64 = 0.1;

/// Why a server is avoided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trouble {
    /// No connection can be made to it.
    Unreachable,
    /// Its health check says so.
    NotReady,
    /// Its calls are late or unanswered, while its peers answer on time.
    Late,
    /// It fails more than its peers.
    Failing,
}

/// What a call says about its server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    /// It was answered in its usual time.
    Prompt,
    /// It has taken too long, whether or not it has ended.
    Late,
    /// It is several times that late, which a merely busy server would not explain.
    Stuck,
    /// It was answered, in a time that proves nothing.
    Answered,
    /// It failed.
    Failed,
}

#[derive(Clone, Copy, Debug)]
struct Ejection {
    why: Trouble,
    /// When the next auxiliary call may probe it, and when the last one did.
    probe_at: Seconds,
    probed_at: Seconds,
    /// When a call last showed that its trouble goes on, or is over.
    heard_at: Seconds,
    good: u32,
}

#[derive(Clone, Debug)]
pub(super) struct ServerHealth {
    unreachable: bool,
    not_ready: bool,
    ejection: Option<Ejection>,
    /// When it last went out of use or came back, and how long it then takes to warm up.
    since: Seconds,
    warm_up: Seconds,
    rests: u32,
    late_run: u32,
    /// Its own answers since that run began, and how many all servers had given by then.
    answers_in_run: (u64, u64),
    /// When the latest of its calls to be answered on time began.
    prompt_start: Seconds,
    /// When its last two calls got stuck, the latest first.
    stuck_at: [Seconds; 2],
    /// When the latest of its calls to succeed began, and when its recent failures did.
    success_start: Seconds,
    failure_start: Seconds,
    record: RecentResults,
}

impl ServerHealth {
    /// `cold` says that it joins servers that are already in use.
    pub(super) fn new(cold: bool, now: Seconds) -> Self {
        Self {
            unreachable: false,
            not_ready: false,
            ejection: None,
            since: now,
            warm_up: if cold { WARM_UP } else { 0.0 },
            rests: 0,
            late_run: 0,
            answers_in_run: (0, 0),
            prompt_start: NEVER,
            stuck_at: [NEVER; 2],
            success_start: NEVER,
            failure_start: NEVER,
            record: RecentResults::default(),
        }
    }

    pub(super) fn trouble(&self) -> Option<Trouble> {
        let unreachable = self.unreachable.then_some(Trouble::Unreachable);
        let not_ready = self.not_ready.then_some(Trouble::NotReady);
        unreachable.or(not_ready).or(self.ejected_as())
    }

    pub(super) fn ejected_as(&self) -> Option<Trouble> {
        self.ejection.map(|ejection| ejection.why)
    }

    pub(super) fn since(&self) -> Seconds {
        self.since
    }

    pub(super) fn record(&self) -> RecentResults {
        self.record
    }

    pub(super) fn late_run(&self) -> u32 {
        self.late_run
    }

    /// The part of its share of the requests that it is ready for.
    pub(super) fn warmth(&self, now: Seconds) -> f64 {
        if now - self.since >= self.warm_up {
            return 1.0;
        }
        FIRST_SHARE + (1.0 - FIRST_SHARE) * ((now - self.since) / self.warm_up).max(0.0)
    }

    /// Whether it is well, and has answered on time a call that began after `moment`.
    pub(super) fn has_overtaken(&self, moment: Seconds) -> bool {
        self.trouble().is_none() && self.late_run < LATE_RUN - 1 && self.prompt_start > moment
    }

    /// Since when it is known to have kept calls waiting, now that one which began at `started` is
    /// stuck. At a low rate no peer gets a call during that one, so the one before it counts.
    pub(super) fn stalled_since(&self, started: Seconds) -> Seconds {
        let before = self.stuck_at[1];
        if before > self.prompt_start.max(self.since) {
            started.min(before)
        } else {
            started
        }
    }

    /// Whether it has answered a call that began after `other` began to fail. The record of a
    /// server with a small weight is older than an outage that they share.
    pub(super) fn has_outlived(&self, other: &Self) -> bool {
        self.success_start > other.failure_start
    }

    pub(super) fn answered(&mut self) {
        self.answers_in_run.0 += 1;
    }

    /// Whether it has given less than half its share of the answers while its calls were late. A
    /// server that is merely saturated gives at least its share.
    pub(super) fn lags(&self, all_answers: u64, share: f64) -> bool {
        let (own, before) = self.answers_in_run;
        2.0 * (own as f64) < share * (all_answers - before) as f64
    }

    /// Starts or ends one kind of trouble.
    pub(super) fn set(&mut self, trouble: Trouble, present: bool, now: Seconds) {
        let was_well = self.trouble().is_none();
        match trouble {
            Trouble::Unreachable => self.unreachable = present,
            Trouble::NotReady => self.not_ready = present,
            Trouble::Late | Trouble::Failing => {
                let relapse = !was_well || now - self.since < RECOVERED;
                if present {
                    self.rests = (if relapse { self.rests } else { 0 } + 1).min(MAX_RESTS);
                }
                let rest = match trouble {
                    Trouble::Failing => self.rest(),
                    _ => 0.0,
                };
                self.ejection = present.then_some(Ejection {
                    why: trouble,
                    probe_at: now + rest,
                    probed_at: NEVER,
                    heard_at: now,
                    good: 0,
                });
                (self.late_run, self.record) = Default::default();
            }
        }
        if was_well != self.trouble().is_none() {
            let lasted = now - self.since;
            let owed = if was_well {
                self.warm_up - lasted
            } else {
                self.warm_up.max(lasted)
            };
            (self.warm_up, self.since) = (owed.clamp(0.0, WARM_UP), now);
        }
    }

    /// Takes in a call that began at `started`. Says whether the server's state may have to change.
    pub(super) fn observe(
        &mut self,
        sign: Sign,
        started: Seconds,
        all_answers: u64,
        now: Seconds,
    ) -> bool {
        if let Some(ejection) = &mut self.ejection {
            let good = sign == Sign::Prompt
                || (sign == Sign::Answered && ejection.why == Trouble::Failing);
            let late = matches!(sign, Sign::Late | Sign::Stuck);
            if good || late || ejection.why == Trouble::Failing {
                ejection.heard_at = now;
            }
            if good && started >= self.since && ejection.probed_at > NEVER {
                (ejection.good, ejection.probe_at) = (ejection.good + 1, now);
            } else if matches!(sign, Sign::Late | Sign::Failed) && started >= self.since {
                ejection.good = 0;
            }
            return ejection.good >= GOOD_RUN;
        }
        match sign {
            Sign::Late => {}
            Sign::Stuck if started > self.prompt_start => self.stuck_at = [now, self.stuck_at[0]],
            Sign::Stuck => return false,
            Sign::Failed => {
                if self.record.is_calm() {
                    self.failure_start = now;
                }
                self.record.add(true);
            }
            Sign::Prompt | Sign::Answered => {
                self.success_start = self.success_start.max(started);
                self.record.add(false);
            }
        }
        if self.late_run == 0 {
            self.answers_in_run = (0, all_answers);
        }
        match sign {
            Sign::Prompt if started > self.prompt_start => {
                (self.prompt_start, self.late_run) = (started, 0);
            }
            Sign::Late if started > self.prompt_start.max(self.since) => self.late_run += 1,
            _ => {}
        }
        sign == Sign::Failed || (sign == Sign::Stuck && self.late_run >= LATE_RUN)
    }

    /// Whether an auxiliary call should probe it now. That uses the turn up.
    pub(super) fn take_probe(&mut self, now: Seconds) -> bool {
        let answers = !self.unreachable && !self.not_ready;
        let Some(ejection) = &mut self.ejection else {
            return false;
        };
        let due = answers && now >= ejection.probe_at;
        if due {
            let interval = ((now - self.since) / 2.0).clamp(MIN_PROBE_INTERVAL, MAX_PROBE_INTERVAL);
            (ejection.probe_at, ejection.probed_at) = (now + interval, now);
        }
        due
    }

    /// Whether only a probe of the gateway's own can bring it back. If the other servers are
    /// `strained` without it, it gets no rest.
    pub(super) fn is_stranded(&self, strained: bool, now: Seconds) -> bool {
        self.ejection.is_some_and(|ejection| {
            let rested = now - self.since >= self.rest();
            (rested || (strained && ejection.why == Trouble::Late && self.rests == 1))
                && (now - ejection.probed_at > 2.0 * MAX_PROBE_INTERVAL
                    || now - ejection.heard_at > INCONCLUSIVE)
        })
    }

    fn rest(&self) -> Seconds {
        REST * f64::from(self.rests)
    }
}
