//! A breaker's numbers, as written and as they apply.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::units::scalar;
use super::{Percent, Policy, Problem, Time};
use crate::admission::breaker::{Recovery, Settings, Triggers, WindowSpan};

/// The most calls, or steps of time, in one window.
pub const MAX_WINDOW_SLOTS: u32 = 100_000;
/// The most breakers on one route, all of which are asked under one lock.
pub const MAX_BREAKERS: usize = 64;
const DEFAULT_STEPS: u32 = 20;

/// A circuit breaker. With no keys it is the default one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "each is a key of the policy")]
pub struct Breaker {
    /// The results that are judged: the last so many calls, or a length of time. Default: 10s.
    pub window: Option<Window>,
    /// How far a window of time moves at once; the whole window makes it tumbling. Default: 1/20.
    pub step: Option<Time>,
    /// No verdict on fewer results than this. Default: 20 for ratios, none for `error_count`.
    pub min_calls: Option<NonZeroU32>,
    /// Opens at this share of failures. Default: 50%, if no other trigger is set.
    pub error_ratio: Option<Percent>,
    /// Opens at this many failures.
    pub error_count: Option<u32>,
    /// A call that takes longer than this is slow.
    pub slow_call: Option<Time>,
    /// Opens at this share of slow calls. Default: 50%, if `slow_call` is set.
    pub slow_ratio: Option<Percent>,
    /// Open only above a threshold, not at it.
    pub strict: bool,
    /// How long it stays open. Default: 2s, which also turns on `backoff`, `jitter` and `ramp`.
    pub open_for: Option<Time>,
    /// Still refuse at the very instant that `open_for` ends, as Resilience4j does.
    pub open_inclusive: bool,
    /// Multiplies the open time each time the probes fail. Default: 2, or 1 with `open_for` alone.
    pub backoff: Option<f64>,
    /// The longest open time. Default: 10s, or no limit with `open_for`.
    pub max_open_for: Option<Time>,
    /// Varies each open time by up to this share, either way. Default: 10%, or 0% with `open_for`.
    pub jitter: Option<Percent>,
    /// How many calls a half-open breaker lets through. Default: 3.
    pub probes: Option<NonZeroU32>,
    /// How many of the probes' results decide. Default: all.
    pub min_probes: Option<NonZeroU32>,
    /// Opens again if the probes have not decided in this time. Default: no limit.
    pub max_half_open_for: Option<Time>,
    /// `max_half_open_for` runs from the end of the wait, not from the first probe.
    pub auto_half_open: bool,
    /// Close, instead of opening again, when `max_half_open_for` is up.
    pub close_undecided: bool,
    /// How long traffic takes to come back in full after closing. Default: 3s, or 0s with `open_for`.
    pub ramp: Option<Time>,
}

/// The results that a breaker judges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    /// The last so many.
    Calls(u32),
    /// Those that arrived in this much time.
    Time(Time),
}
scalar!(Window, "a window such as 20 calls or 60s");

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        if lower.parse::<u64>().is_ok() {
            return Err(format!(
                "`{text}` needs a unit: `{text} calls` or `{text}s`"
            ));
        }
        let window = match lower.trim_end_matches('s').strip_suffix("call") {
            Some(count) => count.trim().parse().ok().map(Self::Calls),
            None => lower.parse().ok().map(Self::Time),
        };
        match window {
            Some(Self::Calls(count)) if !(1..=MAX_WINDOW_SLOTS).contains(&count) => {
                Err(format!("a window holds 1 to {MAX_WINDOW_SLOTS} calls"))
            }
            Some(Self::Time(time)) if time.0 < Duration::from_millis(1) => {
                Err("a window lasts at least 1ms".into())
            }
            Some(window) => Ok(window),
            None => Err(format!("`{text}` is not a window such as 20 calls or 60s")),
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Calls(count) => write!(f, "{count} calls"),
            Self::Time(time) => f.write_str(&time.spelled()),
        }
    }
}

impl Time {
    /// In one unit, as people write thresholds: `1500ms` and `90s`.
    pub fn spelled(self) -> String {
        match (self.0.as_secs(), self.0.subsec_nanos()) {
            (seconds, 0) if seconds < 120 || seconds % 60 != 0 => format!("{seconds}s"),
            (_, nanos) if nanos > 0 && nanos % 1_000_000 == 0 => {
                format!("{}ms", self.0.as_millis())
            }
            _ => self.to_string(),
        }
    }
}

impl Breaker {
    /// The window that applies.
    pub fn effective_window(&self) -> Window {
        self.window.unwrap_or(Window::Time(Time::secs(10)))
    }

    /// The numbers that apply, with every default filled in.
    pub fn settings(&self) -> Settings {
        let span = match self.effective_window() {
            Window::Calls(count) => WindowSpan::Calls(count),
            Window::Time(Time(length)) => {
                let step = self.step.map_or(length / DEFAULT_STEPS, |step| step.0);
                let steps = length.as_nanos() / step.as_nanos().max(1);
                let steps = u32::try_from(steps).unwrap_or(u32::MAX);
                WindowSpan::Time { step, steps }
            }
        };
        Settings {
            span,
            triggers: self.triggers(),
            recovery: self.recovery(),
        }
    }

    fn triggers(&self) -> Triggers {
        let enough = match self.effective_window() {
            Window::Calls(count) => count.min(20),
            Window::Time(_) => 20,
        };
        let untriggered = self.error_count.is_none() && self.slow_call.is_none();
        let error_ratio = self.error_ratio.map(|ratio| ratio.0);
        let slow_ratio = self.slow_ratio.map_or(50.0, |ratio| ratio.0);
        Triggers {
            min_calls: self.min_calls.map_or(enough, NonZeroU32::get),
            min_calls_for_count: self.min_calls.map_or(1, NonZeroU32::get),
            error_percent: error_ratio.or(untriggered.then_some(50.0)),
            error_count: self.error_count,
            slow: self.slow_call.map(|time| (time.0, slow_ratio)),
            strict: self.strict,
        }
    }

    /// Whoever writes `open_for` gets exactly that wait, and only the extras that they ask for.
    fn recovery(&self) -> Recovery {
        let exact = self.open_for.is_some();
        let (longest, jitter, ramp) = if exact {
            (Recovery::LONGEST_WAIT, 0.0, Duration::ZERO)
        } else {
            (Duration::from_secs(10), 0.1, Duration::from_secs(3))
        };
        let constant = exact && self.max_open_for.is_none();
        let probes = self.probes.map_or(3, NonZeroU32::get);
        Recovery {
            open_for: self.open_for.unwrap_or(Time::secs(2)).0,
            open_inclusive: self.open_inclusive,
            backoff: self.backoff.unwrap_or(if constant { 1.0 } else { 2.0 }),
            max_open_for: self.max_open_for.map_or(longest, |time| time.0),
            jitter: self.jitter.map_or(jitter, Percent::ratio),
            probes,
            min_probes: self.min_probes.map_or(probes, NonZeroU32::get),
            probe_patience: (!exact).then_some(Duration::from_secs(5)),
            max_half_open_for: self.max_half_open_for.map(|time| time.0),
            auto_half_open: self.auto_half_open,
            close_undecided: self.close_undecided,
            ramp: self.ramp.map_or(ramp, |time| time.0),
        }
    }

    /// The keys that are set, each with its value as a policy spells it.
    pub fn written(&self) -> Vec<(&'static str, String)> {
        fn text(value: Option<impl ToString>) -> Option<String> {
            value.map(|value| value.to_string())
        }
        let keys = [
            ("window", text(self.window)),
            ("step", self.step.map(Time::spelled)),
            ("min_calls", text(self.min_calls)),
            ("error_ratio", text(self.error_ratio)),
            ("error_count", text(self.error_count)),
            ("slow_call", self.slow_call.map(Time::spelled)),
            ("slow_ratio", text(self.slow_ratio)),
            ("strict", text(self.strict.then_some(true))),
            ("open_for", self.open_for.map(Time::spelled)),
            ("open_inclusive", text(self.open_inclusive.then_some(true))),
            ("backoff", text(self.backoff)),
            ("max_open_for", self.max_open_for.map(Time::spelled)),
            ("jitter", text(self.jitter)),
            ("probes", text(self.probes)),
            ("min_probes", text(self.min_probes)),
            (
                "max_half_open_for",
                self.max_half_open_for.map(Time::spelled),
            ),
            ("auto_half_open", text(self.auto_half_open.then_some(true))),
            (
                "close_undecided",
                text(self.close_undecided.then_some(true)),
            ),
            ("ramp", self.ramp.map(Time::spelled)),
        ];
        let set = |(key, value): (_, Option<_>)| Some((key, value?));
        keys.into_iter().filter_map(set).collect()
    }

    /// Each key that holds nonsense, and what to do about it.
    pub fn mistakes(&self) -> Vec<(&'static str, String)> {
        let Settings { recovery, .. } = self.settings();
        let zero = |time: Option<Time>| time.is_some_and(|time| time.0.is_zero());
        let always = |ratio: Option<Percent>| !self.strict && ratio == Some(Percent(0.0));
        let above_zero = "must be above 0";
        let unlimited = self.max_half_open_for.is_none();
        #[rustfmt::skip]
        let checks = [
            ("error_ratio", always(self.error_ratio), "0% opens with no failure at all; raise it"),
            ("slow_ratio", always(self.slow_ratio), "0% opens with no slow call at all; raise it"),
            ("error_count", !self.strict && self.error_count == Some(0), above_zero),
            ("slow_ratio", self.slow_ratio.is_some() && self.slow_call.is_none(), "add `slow_call`, the time above which a call is slow"),
            ("open_for", zero(self.open_for), above_zero),
            ("max_half_open_for", zero(self.max_half_open_for), above_zero),
            ("auto_half_open", self.auto_half_open && unlimited, "add `max_half_open_for`, which it starts"),
            ("close_undecided", self.close_undecided && unlimited, "add `max_half_open_for`, after which it closes"),
            ("backoff", !(recovery.backoff.is_finite() && recovery.backoff > 0.0), "must be a number above 0, such as 2"),
            ("max_open_for", recovery.max_open_for < recovery.open_for, "must be at least `open_for`"),
            ("jitter", recovery.jitter >= 1.0, "must be below 100%"),
            ("min_probes", recovery.min_probes > recovery.probes, "must be at most `probes`"),
        ];
        let failed = checks.into_iter().filter(|(_, wrong, _)| *wrong);
        let mut mistakes: Vec<_> = failed.map(|(key, _, fix)| (key, fix.into())).collect();
        mistakes.extend(self.window_mistake());
        mistakes
    }

    fn window_mistake(&self) -> Option<(&'static str, String)> {
        match (self.effective_window(), self.step) {
            (Window::Calls(_), Some(_)) => Some(("step", "only a window of time has one".into())),
            (Window::Calls(count), None) => {
                let needs = [
                    ("min_calls", self.min_calls.map(NonZeroU32::get)),
                    ("error_count", self.error_count),
                ];
                let (key, _) = needs.into_iter().find(|(_, need)| *need > Some(count))?;
                let fix = format!(
                    "a window of {count} calls never holds that many; lower it, or widen `window`"
                );
                Some((key, fix))
            }
            (Window::Time(length), Some(step)) => {
                let (length, step) = (length.0.as_nanos(), step.0.as_nanos());
                let fits = length.is_multiple_of(step) && length / step <= MAX_WINDOW_SLOTS.into();
                let fix = format!("must divide `window` evenly, into at most {MAX_WINDOW_SLOTS}");
                (!fits).then_some(("step", fix))
            }
            (Window::Time(_), None) => None,
        }
    }
}

/// The settings that apply, on one line, as a policy would spell them.
impl fmt::Display for Breaker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Settings {
            triggers, recovery, ..
        } = self.settings();
        let has_ratio = triggers.error_percent.is_some() || triggers.slow.is_some();
        let backs_off = (recovery.backoff - 1.0).abs() > f64::EPSILON;
        let capped = recovery.max_open_for < Recovery::LONGEST_WAIT;
        let usual_min_calls = NonZeroU32::new(triggers.min_calls).filter(|_| has_ratio);
        let effective = Self {
            window: Some(self.effective_window()),
            min_calls: self.min_calls.or(usual_min_calls),
            error_ratio: triggers.error_percent.map(Percent),
            slow_ratio: triggers.slow.map(|(_, percent)| Percent(percent)),
            open_for: Some(Time(recovery.open_for)),
            backoff: backs_off.then_some(recovery.backoff),
            max_open_for: capped.then_some(Time(recovery.max_open_for)),
            jitter: (self.jitter).or((recovery.jitter > 0.0).then_some(Percent(10.0))),
            probes: NonZeroU32::new(recovery.probes),
            ramp: (!recovery.ramp.is_zero()).then_some(Time(recovery.ramp)),
            ..self.clone()
        };
        let keys = effective.written().into_iter();
        let keys: Vec<_> = keys.map(|(key, value)| format!("{key}: {value}")).collect();
        write!(f, "{{ {} }}", keys.join(", "))
    }
}

pub(super) fn problems(policy: &Policy) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (name, route) in &policy.routes {
        let breakers = route.breakers.as_deref().unwrap_or_default();
        if breakers.len() > MAX_BREAKERS {
            let message = format!("a route has at most {MAX_BREAKERS} breakers");
            problems.push(Problem::new(["routes", name, "breakers"], message));
        }
        for (index, breaker) in breakers.iter().enumerate() {
            for (key, message) in breaker.mistakes() {
                let path = ["routes", name, "breakers", &index.to_string(), key];
                problems.push(Problem::new(path, message));
            }
        }
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::*;

    fn breaker(yaml: &str) -> Breaker {
        serde_saphyr::from_str(yaml).unwrap()
    }

    #[test]
    fn a_breaker_with_no_keys_is_the_default_one() {
        assert_eq!(
            breaker("{}").to_string(),
            "{ window: 10s, min_calls: 20, error_ratio: 50%, open_for: 2s, backoff: 2, \
             max_open_for: 10s, jitter: 10%, probes: 3, ramp: 3s }"
        );
    }

    #[test]
    fn explicit_numbers_bring_no_extras() {
        assert_eq!(
            breaker("{ window: 60s, error_count: 5, open_for: 30s }").to_string(),
            "{ window: 60s, error_count: 5, open_for: 30s, probes: 3 }"
        );
    }

    #[test]
    fn windows_read_as_people_type_them() {
        for text in ["20 calls", "20calls", " 20 Calls", "20 call"] {
            assert_eq!(text.parse(), Ok(Window::Calls(20)), "{text}");
        }
        assert_eq!("60 s".parse(), Ok(Window::Time(Time::secs(60))));
        assert!("20".parse::<Window>().unwrap_err().contains("`20 calls`"));
        for text in ["0 calls", "0s", "100001 calls", "calls"] {
            assert!(text.parse::<Window>().is_err(), "{text}");
        }
    }

    #[test]
    fn nonsense_names_its_key() {
        for (yaml, key) in [
            ("{ slow_ratio: 50% }", "slow_ratio"),
            ("{ error_ratio: 0% }", "error_ratio"),
            ("{ error_count: 0 }", "error_count"),
            ("{ window: 10 calls, min_calls: 11 }", "min_calls"),
            ("{ window: 10 calls, error_count: 11 }", "error_count"),
            ("{ window: 10 calls, step: 1s }", "step"),
            ("{ window: 10s, step: 3s }", "step"),
            ("{ step: 0s }", "step"),
            ("{ open_for: 5s, max_open_for: 1s }", "max_open_for"),
            ("{ backoff: 0 }", "backoff"),
            ("{ min_probes: 4 }", "min_probes"),
        ] {
            let keys: Vec<_> = breaker(yaml).mistakes().iter().map(|m| m.0).collect();
            assert_eq!(keys, [key], "{yaml}");
        }
    }
}
