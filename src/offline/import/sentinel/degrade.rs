//! Sentinel's degrade rules, as version 1.8 reads them.

use std::num::NonZeroU32;
use std::time::Duration;

use super::rule::{Rule, SkipReason};
use crate::offline::import::draft::DraftRoute;
use crate::offline::import::percent;
use crate::offline::import::report::ReportLines;
use crate::offline::whole;
use crate::policy::{Breaker, Time, Window};

pub(super) const KEYS: [&str; 8] = [
    "resource",
    "regex",
    "grade",
    "count",
    "timeWindow",
    "minRequestAmount",
    "statIntervalMs",
    "slowRatioThreshold",
];
pub(super) const INERT: [&str; 5] = [
    "limitApp",
    "passCount",
    "cut",
    "rtSlowRequestAmount",
    "strategy",
];

pub(super) fn convert(rule: Rule, route: &mut DraftRoute) -> Result<(), SkipReason> {
    let open_for = rule.whole("timeWindow", 0, (1, u32::MAX))?;
    let min_calls = rule.whole("minRequestAmount", 5, (1, u32::MAX))?;
    let interval = rule.whole("statIntervalMs", 1000, (1, u32::MAX))?;
    let window = Time(Duration::from_millis(interval.into()));
    let mut breaker = Breaker {
        window: Some(Window::Time(window)),
        step: Some(window),
        min_calls: NonZeroU32::new(min_calls),
        strict: true,
        open_for: Some(Time::secs(open_for.into()).min(Time(Time::MAX))),
        probes: NonZeroU32::new(1),
        ..Breaker::default()
    };
    trigger(rule, &mut breaker, &mut route.notes)?;
    let notes = &mut route.notes;
    notes.exact(format!(
        "{} -> window: {}, tumbling",
        rule.said("statIntervalMs", interval),
        window.spelled()
    ));
    notes.exact(format!(
        "{} -> min_calls: {min_calls}",
        rule.said("minRequestAmount", min_calls)
    ));
    notes.exact(format!("timeWindow {open_for} -> open_for: {open_for}s, with one probe; it is the time open, not the window"));
    // A repeated rule would only decide the same again.
    if !route.breakers.contains(&breaker) {
        route.breakers.push(breaker);
    }
    Ok(())
}

fn trigger(rule: Rule, breaker: &mut Breaker, notes: &mut ReportLines) -> Result<(), SkipReason> {
    const RATIO: &str = "slowRatioThreshold";
    let (grade, count) = (rule.whole("grade", 0, (0, 2))?, rule.count()?);
    let said = format!(
        "degrade {}, {}",
        rule.said("grade", grade),
        rule.said("count", count)
    );
    match grade {
        0 => {
            let ratio = rule.number(RATIO, 1.0)?;
            if !(0.0..=1.0).contains(&ratio) {
                return Err(SkipReason(format!("{RATIO} must be from 0 to 1")));
            }
            let slow_call = Time(Duration::from_millis(whole(count.round()).into()));
            breaker.slow_call = Some(slow_call);
            breaker.slow_ratio = Some(percent(ratio));
            // Nothing is above 100%, so the original opens at it.
            breaker.strict = ratio < 1.0;
            let when = if breaker.strict { "above" } else { "at" };
            notes.exact(format!("{said} -> slow_call: {}", slow_call.spelled()));
            notes.exact(format!(
                "{} -> opens {when} slow_ratio: {}",
                rule.said(RATIO, ratio),
                percent(ratio)
            ));
            if rule.0.text(RATIO).is_none() {
                notes.note(format!("before Sentinel 1.8, grade 0 meant the average response time; a rule with no {RATIO} may have been written for that"));
            }
            return Ok(());
        }
        1 if count > 1.0 => {
            return Err(SkipReason(
                "with grade 1, count is a ratio from 0 to 1".into(),
            ));
        }
        1 => {
            breaker.error_ratio = Some(percent(count));
            notes.exact(format!(
                "{said} -> opens above error_ratio: {}",
                percent(count)
            ));
            if count >= 1.0 {
                notes.ignored(
                    "no ratio is above 100%, so this rule never opens, in the original or here",
                );
            }
        }
        _ => {
            let errors = whole(count);
            breaker.error_count = Some(errors);
            notes.exact(format!(
                "{said} -> opens above error_count: {errors}, on error number {}",
                u64::from(errors) + 1
            ));
        }
    }
    notes.approximated("an error is what the application reports -> timeouts, failed connections and 5xx are failures");
    if rule.number(RATIO, 1.0).is_ok_and(|ratio| ratio < 1.0) {
        notes.ignored(format!("{RATIO}: the original uses it only with grade 0"));
    }
    Ok(())
}
