//! A sentence for each recommended number, and for each check.

use std::time::Duration;

use super::Recommendation;
use super::traffic::RecordedTraffic;
use super::trial::{DEADLINE, Fault, RATE, time_to_open};
use crate::offline::replay::moment;
use crate::policy::{Class, Time, Window};

/// The most incidents that are named for one route.
const SHOWN: usize = 5;

fn millis(time: Duration) -> String {
    match time.as_secs_f64() * 1000.0 {
        short if short < 10.0 => format!("{short:.1}ms"),
        long => format!("{long:.0}ms"),
    }
}

pub(super) fn numbers(plan: &Recommendation, traffic: &RecordedTraffic) -> Vec<String> {
    let (good, timeout) = (&traffic.good, plan.candidate.timeout);
    let kept = match plan.route.class {
        Class::Core => "a core route gets at least twice its slowest good call",
        Class::Auxiliary => "a hung call holds its place no longer than it must",
    };
    let mut lines = vec![format!(
        "timeout {}: 99.9% of good calls took at most {} and the slowest {}, so it cuts {:.3}% of them; {kept}.",
        Time(timeout).spelled(),
        millis(good.quantile(0.999)),
        millis(good.longest),
        good.share_above(timeout) * 100.0,
    )];
    if plan.route.effective_breakers().is_empty() {
        lines.push(
            "breakers: kept at none, as the policy says; remove `breakers: []` to have one tuned."
                .into(),
        );
    } else {
        lines.extend(breaker(plan, traffic));
    }
    lines.push(match plan.route.bulkhead {
        Some(bulkhead) => format!(
            "bulkhead {} (an estimate): at most {} calls were in flight at once, and this leaves room for at least twice that; a recording cannot show what the service can bear.",
            bulkhead.max_in_flight, traffic.peak
        ),
        None => "bulkhead: none, since a core route is never refused.".into(),
    });
    lines
}

fn breaker(plan: &Recommendation, traffic: &RecordedTraffic) -> Vec<String> {
    let (good, breaker) = (&traffic.good, &plan.candidate.breaker);
    let triggers = breaker.settings().triggers;
    let (slow_call, slow_ratio) = triggers.slow.unwrap_or_default();
    let slow_share = good.share_above(slow_call) * 100.0;
    let rate = 1.0 / traffic.gaps.quantile(0.5).as_secs_f64();
    let window = breaker.effective_window();
    let why = match window {
        Window::Time(_) => {
            "that is long enough to ride out a blip, and short enough to notice an outage"
        }
        Window::Calls(_) => "a window of time would sometimes hold too few calls to judge",
    };
    vec![
        format!(
            "slow_call {}: half of the good calls took at most {} and 95% at most {}, so only {slow_share:.1}% count as slow.",
            Time(slow_call).spelled(),
            millis(good.quantile(0.5)),
            millis(good.quantile(0.95)),
        ),
        format!(
            "slow_ratio {slow_ratio}%: far above that {slow_share:.1}%, so it takes a general slowdown."
        ),
        format!(
            "error_ratio {}%: far above the {:.1}% of calls that ordinarily fail.",
            triggers.error_percent.unwrap_or_default(),
            traffic.failure_share() * 100.0
        ),
        format!("window {window}: at the usual {rate:.1} calls a second, {why}."),
        format!(
            "min_calls {}: among that many, even twice the recorded share of bad calls does not reach a ratio by chance.",
            triggers.min_calls
        ),
    ]
}

pub(super) fn checks(plan: &Recommendation, traffic: &RecordedTraffic) -> Vec<String> {
    let mut lines = Vec::new();
    for times in traffic.incidents.iter().take(SHOWN) {
        lines.push(format!(
            "set aside: an incident from {} to {}, when most calls failed or were far slower than usual.",
            moment(times.start),
            moment(times.end)
        ));
    }
    if let more @ 1.. = traffic.incidents.len().saturating_sub(SHOWN) {
        lines.push(format!("set aside: {more} more incidents."));
    }
    if plan.route.effective_breakers().is_empty() {
        return lines;
    }
    let during = match plan.true_openings {
        0 => String::new(),
        count => format!(", and {count} during incidents"),
    };
    lines.push(match plan.false_openings {
        0 => format!("replayed as recorded: no false opening{during}."),
        count => format!(
            "warning: replayed as recorded, the route's breakers open {count} times on ordinary traffic{during}; `corelane replay` shows which."
        ),
    });
    lines.push(if plan.has_margin {
        "replayed 50% slower and against thresholds 30% lower, as a worse day: still no false opening.".into()
    } else {
        "warning: the recording comes close to these thresholds, so a worse day may open the breaker; try them in shadow mode.".into()
    });
    for (fault, what) in [
        (Fault::Slowdown(10), "slowdown (ten times, at least 100ms)"),
        (Fault::Errors, "outage (every call fails)"),
        (Fault::Hang, "outage (every call hangs)"),
    ] {
        let what = format!("injected {what} at {RATE} calls a second");
        lines.push(match time_to_open(&plan.candidate, traffic, fault) {
            Some(time) if time <= DEADLINE => {
                format!("{what}: opens after {:.1}s.", time.as_secs_f64())
            }
            Some(time) => format!(
                "warning: {what}: opens only after {:.1}s.",
                time.as_secs_f64()
            ),
            None => format!("warning: {what}: does not open; the ordinary calls vary too widely."),
        });
    }
    lines
}
