//! Warnings about policies that are valid but known to cause outages.

use std::time::Duration;

use super::{Breaker, Class, Fallback, Policy, Problem, Route, Scope, Time, Window};
use crate::admission::breaker::{Tally, Triggers};

/// A timeout is far above `slow_call` when it is both this many times as long...
const FAR_FACTOR: u32 = 5;
/// ...and this much longer.
const FAR_GAP: Duration = Duration::from_secs(2);
/// The share of bad calls that a healthy service may have.
const NOISE: f64 = 0.02;
/// The chance of opening, for each window of such a service, from which a breaker flaps: at 100
/// calls a second and 10 to a window, about twice an hour.
const FLAPPING: f64 = 5e-5;
/// Fewer failures than this in a window of time are noise at any volume.
const FEWEST_ERRORS: u32 = 5;

pub(super) fn advice(policy: &Policy) -> Vec<Problem> {
    let mut advice = Vec::new();
    for (name, route) in &policy.routes {
        let mut warn = |keys: &[&str], message| {
            advice.push(Problem::new(["routes", name].iter().chain(keys), message));
        };
        let breakers = route.breakers.as_deref().unwrap_or_default();
        for (index, breaker) in breakers.iter().enumerate() {
            let at = index.to_string();
            if let Some(message) = timeout_mismatch(route, breaker) {
                warn(&["breakers", &at, "slow_call"], message);
            }
            if let Some(message) = breaker.flapping() {
                warn(&["breakers", &at], message);
            }
        }
        if route.class == Class::Auxiliary && !breakers.is_empty() && route.fallback.is_empty() {
            let message = "while a breaker is open, callers get only errors; add a `fallback` (static, cached, upstream or defer)";
            warn(&["breakers"], message.into());
        }
        let scope = route.rate_limit.as_ref().map(|limit| limit.scope);
        if scope == Some(Scope::Cluster) && policy.cluster.is_none() {
            let message = "without `cluster`, replicas do not know of each other and each allows the whole rate; add `cluster`, or remove `scope`";
            warn(&["rate_limit", "scope"], message.into());
        }
        for (index, fallback) in route.fallback.iter().enumerate() {
            if let Fallback::Upstream(alternate) = fallback
                && let Some(message) = shared_fate(policy, &route.upstream, &alternate.name)
            {
                warn(&["fallback", &index.to_string(), "upstream"], message);
            }
        }
    }
    advice
}

fn timeout_mismatch(route: &Route, breaker: &Breaker) -> Option<String> {
    let (timeout, slow) = (route.timeout, breaker.slow_call?);
    if timeout.0 <= slow.0 {
        return Some(format!(
            "calls end at the `timeout` of {timeout}, so none is ever slower than {slow} and this rule can never fire; lower `slow_call` or raise `timeout`"
        ));
    }
    // A core route's breaker refuses nothing, so opening sooner would free nothing.
    let far = slow.0 < Breaker::least_slow_call(timeout.0);
    (far && route.class == Class::Auxiliary).then(|| {
        format!(
            "the `timeout` of {timeout} is far above this `slow_call` of {slow}: a hung call counts only when it ends, so threads and connections fill before the breaker opens; set `timeout` to about {}",
            Time((slow.0 * 2).max(Duration::from_secs(1)))
        )
    })
}

impl Breaker {
    /// The lowest `slow_call` that `timeout` is not far above.
    pub fn least_slow_call(timeout: Duration) -> Duration {
        (timeout / FAR_FACTOR).min(timeout.saturating_sub(FAR_GAP))
    }

    /// Why ordinary noise would open this breaker, if it would.
    fn flapping(&self) -> Option<String> {
        let triggers = self.settings().triggers;
        let calls = triggers.min_calls;
        let ratios = Triggers {
            error_count: None,
            ..triggers
        };
        for (key, kind, slow) in [
            ("error_ratio", "failed", false),
            ("slow_ratio", "slow", true),
        ] {
            if let Some(bad) = fewest_to_open(&ratios, slow)
                && chance_of_at_least(bad, calls) > FLAPPING
            {
                return Some(format!(
                    "so sensitive that ordinary noise will flap it: {bad} {kind} of {calls} calls open it; raise `min_calls` (and `window`, to hold them) or `{key}`"
                ));
            }
        }
        let bad = triggers.error_count?.saturating_add(self.strict.into());
        let window = self.effective_window();
        let flaps = match window {
            Window::Calls(calls) => chance_of_at_least(bad, calls) > FLAPPING,
            Window::Time(_) => bad < FEWEST_ERRORS,
        };
        flaps.then(|| format!(
            "so sensitive that ordinary noise will flap it: {bad} failed in {window} open it; raise `error_count`, or use `error_ratio` with `min_calls`"
        ))
    }
}

/// The fewest failed, or slow, calls among `min_calls` that open a breaker.
fn fewest_to_open(triggers: &Triggers, slow: bool) -> Option<u32> {
    (1..=triggers.min_calls.min(super::MAX_WINDOW_SLOTS)).find(|&bad| {
        let (failures, slow) = if slow { (0, bad) } else { (bad, 0) };
        let tally = Tally {
            calls: triggers.min_calls.into(),
            failures: failures.into(),
            slow: slow.into(),
        };
        triggers.judge(tally).is_some()
    })
}

/// The binomial chance that noise spoils `bad` or more of `calls`. Terms are kept as logarithms,
/// since the first ones vanish in a large window.
fn chance_of_at_least(bad: u32, calls: u32) -> f64 {
    let mut term = f64::from(calls) * (1.0 - NOISE).ln();
    let mut fewer = 0.0;
    for count in 0..bad.min(calls.saturating_add(1)) {
        fewer += term.exp();
        term += (f64::from(calls - count) / f64::from(count + 1) * NOISE / (1.0 - NOISE)).ln();
    }
    1.0 - fewer
}

fn shared_fate(policy: &Policy, replaced: &str, alternate: &str) -> Option<String> {
    let (first, second) = (
        policy.upstreams.get(replaced)?,
        policy.upstreams.get(alternate)?,
    );
    let mut servers = second.origins();
    if let Some(server) = servers.find(|server| first.origins().any(|own| own == *server)) {
        return Some(format!(
            "`{alternate}` shares the server {server} with `{replaced}`, which it stands in for, so both fail together; name an upstream with other `servers`, or use a `static` or `cached` fallback"
        ));
    }
    let is_shared = |name: &str| {
        first
            .depends_on
            .iter()
            .any(|own| own.eq_ignore_ascii_case(name))
    };
    let shared = second.depends_on.iter().find(|name| is_shared(name))?;
    Some(format!(
        "`{alternate}` and `{replaced}`, which it stands in for, both list `{}` in `depends_on`, so both fail together; name an upstream that does without it, or use a `static` or `cached` fallback",
        shared.escape_debug()
    ))
}
