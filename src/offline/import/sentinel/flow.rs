//! Sentinel's flow rules and gateway flow rules. One that covers only some callers or values is
//! dropped, since on the whole route it would limit everyone.

use std::num::NonZeroU32;
use std::time::Duration;

use super::rule::{Rule, SkipReason};
use crate::offline::import::draft::{DraftRateLimit, DraftRoute};
use crate::offline::import::write::quoted;
use crate::offline::{excerpt, whole};
use crate::policy::{Bulkhead, Header, Rate};

pub(super) const KEYS: [&str; 12] = [
    "resource",
    "regex",
    "limitApp",
    "grade",
    "count",
    "strategy",
    "refResource",
    "controlBehavior",
    "warmUpPeriodSec",
    "maxQueueingTimeMs",
    "clusterMode",
    "clusterConfig",
];
pub(super) const GATEWAY_KEYS: [&str; 11] = [
    "resource",
    "resourceMode",
    "grade",
    "count",
    "intervalSec",
    "interval",
    "intervalUnit",
    "controlBehavior",
    "burst",
    "maxQueueingTimeoutMs",
    "paramItem",
];
const ANY: (u32, u32) = (0, u32::MAX);
const SECOND: Duration = Duration::from_secs(1);

pub(super) fn convert(rule: Rule, route: &mut DraftRoute) -> Result<(), SkipReason> {
    let (grade, count) = (rule.whole("grade", 1, (0, 1))?, rule.count()?);
    let behaviour = rule.whole("controlBehavior", 0, (0, 3))?;
    let said = format!(
        "flow {}, {}",
        rule.said("grade", grade),
        rule.said("count", count)
    );
    if let Some(caller) = rule
        .0
        .text("limitApp")
        .filter(|caller| *caller != "default")
    {
        route.notes.dropped(format!(
            "{said}: it limits only the caller `{}`; give that caller a route of its own",
            excerpt(caller)
        ));
        return Ok(());
    }
    if let strategy @ 1.. = rule.whole("strategy", 0, (0, 2))? {
        route.notes.dropped(format!("{said}: with strategy {strategy} it depends on refResource, and a route counts only its own traffic"));
        return Ok(());
    }
    if rule.flag("regex") && (behaviour != 0 || rule.flag("clusterMode")) {
        return Err(SkipReason(
            "a regex rule allows only controlBehavior 0, without clusterMode".into(),
        ));
    }
    if grade == 0 {
        concurrency(&said, count, route);
        return Ok(());
    }
    let paced = behaviour >= 2;
    let Some(rate) = rate(count, SECOND, paced) else {
        blocks_everything(&said, route);
        return Ok(());
    };
    let wait = rule.whole("maxQueueingTimeMs", 500, ANY)?;
    let burst = if paced {
        queued(rate, wait)
    } else {
        rate.count.get()
    };
    let how = if paced {
        format!("calls that the original would hold for up to {wait}ms pass at once")
    } else {
        "for each replica, as a token bucket in place of a sliding second".into()
    };
    limit(
        &said,
        DraftRateLimit {
            rate,
            burst,
            per: None,
        },
        &how,
        route,
    );
    if behaviour % 2 == 1 {
        route.notes.dropped(
            "warm-up (controlBehavior, warmUpPeriodSec): the full rate applies from the start",
        );
    }
    if rule.flag("clusterMode") {
        route.notes.dropped("clusterMode, clusterConfig: the limit is for each replica; for one total, configure `cluster` and add `scope: cluster`");
    }
    Ok(())
}

pub(super) fn convert_gateway(rule: Rule, route: &mut DraftRoute) -> Result<(), SkipReason> {
    let (grade, count) = (rule.whole("grade", 1, (0, 1))?, rule.count()?);
    // The dashboard exports the interval with a unit.
    let unit = [1, 60, 3600, 86_400][rule.whole("intervalUnit", 0, (0, 3))? as usize];
    let interval = rule
        .whole("interval", 1, (1, u32::MAX))?
        .saturating_mul(unit);
    let seconds = rule.whole("intervalSec", interval, (1, 366 * 86_400))?;
    let extra = rule.whole("burst", 0, ANY)?;
    let said = format!(
        "gateway flow {}, {}",
        rule.said("grade", grade),
        rule.said("count", count)
    );
    let per = match rule
        .0
        .child("paramItem")
        .filter(|item| !item.children.is_empty())
    {
        None => None,
        Some(item) => match parameter(Rule(item), &said, (grade, count), route)? {
            None => return Ok(()),
            per => per,
        },
    };
    if grade == 0 {
        concurrency(&said, count, route);
        return Ok(());
    }
    let Some(rate) = rate(count, SECOND * seconds, false) else {
        blocks_everything(&said, route);
        return Ok(());
    };
    let (burst, mut how) = if rule.whole("controlBehavior", 0, (0, 3))? == 2 {
        let wait = rule.whole("maxQueueingTimeoutMs", 500, ANY)?;
        (
            queued(rate, wait),
            format!("calls that the original would hold for up to {wait}ms pass at once"),
        )
    } else {
        let how = "for each replica; tokens return evenly, not once an interval";
        (rate.count.get().saturating_add(extra), how.into())
    };
    if per.as_ref().is_some_and(|per| per.starts_with('{')) {
        how += "; requests without the value, which the original lets pass, are limited by client address";
    }
    let said = format!(
        "{said}, intervalSec {seconds}, {}",
        rule.said("burst", extra)
    );
    limit(&said, DraftRateLimit { rate, burst, per }, &how, route);
    Ok(())
}

/// Who gets a limit of their own; none if the rule had to be dropped. Patterns are never printed.
fn parameter(
    item: Rule,
    said: &str,
    (grade, count): (u32, f64),
    route: &mut DraftRoute,
) -> Result<Option<String>, SkipReason> {
    let keys = ["parseStrategy", "fieldName", "pattern", "matchStrategy"];
    route.notes.audit("paramItem.", item.0, &keys, &["index"]);
    let field = || {
        (item.0.text("fieldName")).ok_or_else(|| SkipReason("paramItem has no fieldName".into()))
    };
    let keyed = |kind: &str, name: &str| {
        (
            format!("{{ {kind}: {} }}", quoted(&excerpt(name))),
            format!("the {kind} `{}`", excerpt(name)),
        )
    };
    let (per, what) = match item.whole("parseStrategy", 0, (0, 4))? {
        0 => ("client_ip".into(), "the client address".into()),
        1 => keyed("header", "host"),
        2 if field()?.parse::<Header>().is_err() => {
            return Err(SkipReason("fieldName is not a header name".into()));
        }
        2 => keyed("header", field()?),
        3 => keyed("query", field()?),
        _ => keyed("cookie", field()?),
    };
    let prefix = item.whole("matchStrategy", 0, (0, 3))? == 1;
    let patterned = item.0.text("pattern").is_some();
    let why = if patterned && !prefix {
        format!("it limits only the values of {what} that match its pattern")
    } else if count < 1.0 {
        format!("it blocks the requests that have {what}, and only those")
    } else if grade == 0 {
        format!("it limits calls in flight for each value of {what}")
    } else {
        if patterned {
            route.notes.ignored("paramItem.pattern: the original does not implement prefix matching, so it limits every value");
        }
        return Ok(Some(per));
    };
    route.notes.dropped(format!(
        "{said}: {why}; a limit on the whole route would be wider"
    ));
    Ok(None)
}

/// None for a rule that admits nothing. Only pacing honours a fraction of a call.
fn rate(count: f64, period: Duration, paced: bool) -> Option<Rate> {
    if paced && count.fract() > 0.0 && count < 1000.0 {
        let period = Duration::from_millis(whole((1000.0 / count).round()).into());
        return Some(Rate {
            count: NonZeroU32::MIN,
            period,
        });
    }
    let count = NonZeroU32::new(whole(count))?;
    Some(Rate { count, period })
}

/// The calls that pacing accepts at once: the one that passes, and those that wait.
fn queued(rate: Rate, wait_millis: u32) -> u32 {
    whole(rate.per_second() * f64::from(wait_millis) / 1000.0).saturating_add(1)
}

fn blocks_everything(said: &str, route: &mut DraftRoute) {
    route.notes.dropped(format!(
        "{said}: it blocks every call, which a limit cannot say"
    ));
    route.notes.todo(
        "the original blocks every call; to do the same, turn the route off with `corelane switch`",
    );
}

fn concurrency(said: &str, count: f64, route: &mut DraftRoute) {
    let Some(places) = NonZeroU32::new(whole(count)) else {
        return blocks_everything(said, route);
    };
    let max_in_flight = route
        .bulkhead
        .map_or(places, |own| own.max_in_flight.min(places));
    route.notes.exact(format!(
        "{said} -> bulkhead: {{ max_in_flight: {max_in_flight} }}"
    ));
    route.bulkhead = Some(Bulkhead {
        max_in_flight,
        queue: 0,
        max_wait: None,
    });
}

/// A route has one rate limit. That of the whole route protects the service, so it comes first,
/// and of two alike, the lower.
fn limit(said: &str, new: DraftRateLimit, how: &str, route: &mut DraftRoute) {
    let rank = |limit: &DraftRateLimit| (limit.per.is_some(), limit.rate.per_second());
    match &route.rate_limit {
        Some(old) if rank(old) <= rank(&new) => {
            return (route.notes).dropped(format!(
                "{said}: a route has one rate limit, and this would be {}",
                new.text()
            ));
        }
        Some(old) => (route.notes).dropped(format!(
            "the rate_limit {} above: a route has one",
            old.text()
        )),
        None => {}
    }
    route
        .notes
        .approximated(format!("{said} -> rate_limit: {}; {how}", new.text()));
    route.rate_limit = Some(new);
}
