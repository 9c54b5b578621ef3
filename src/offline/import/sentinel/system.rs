//! Sentinel's system rules, which merge to the smallest value of each field.

use std::num::NonZeroU32;
use std::time::Duration;

use super::rule::{Rule, SYSTEM};
use crate::offline::import::draft::Draft;
use crate::offline::import::percent;
use crate::offline::whole;
use crate::policy::Time;

/// A field that is on. A CPU share above 1 is not.
fn value(rule: Rule, key: &str) -> Option<f64> {
    let value = rule.number(key, -1.0).ok().filter(|value| *value >= 0.0)?;
    (key != "highestCpuUsage" || value <= 1.0).then_some(value)
}

pub(super) fn convert(rules: &[Rule], cores: Option<NonZeroU32>, draft: &mut Draft) {
    let (Some(latest), notes) = (rules.last(), &mut draft.notes) else {
        return;
    };
    for rule in rules {
        for key in SYSTEM.into_iter().filter(|key| value(*rule, key).is_none()) {
            if !rule.number(key, -1.0).is_ok_and(|number| number < 0.0) {
                notes.ignored(format!("system rule: {key} is not a valid value (CPU is a share from 0 to 1), so the original ignores it"));
            }
        }
    }
    if SYSTEM.iter().all(|key| value(*latest, key).is_none()) {
        return notes.ignored("system rules: the last one sets nothing valid, which turns all of them off in the original");
    }
    for key in SYSTEM {
        let values = rules.iter().filter_map(|rule| value(*rule, key));
        let Some(least) = values.min_by(f64::total_cmp) else {
            continue;
        };
        let said = format!("system {key} {least}");
        let (name, text, how) = match (key, cores) {
            ("maxThread", _) => (
                "in_flight",
                whole(least + 1.0).to_string(),
                ", as the original does not count the arriving call",
            ),
            ("highestCpuUsage", _) if least > 0.0 => ("cpu", percent(least).to_string(), ""),
            ("qps", _) if least >= 1.0 => ("rps", whole(least).to_string(), ""),
            ("avgRt", _) if least >= 1.0 => (
                "rt",
                Time(Duration::from_millis(whole(least).into())).spelled(),
                "",
            ),
            ("highestSystemLoad", Some(cores)) if least > 0.0 => (
                "load",
                (least / f64::from(cores.get())).to_string(),
                ", for each core and with no test of concurrency",
            ),
            ("highestSystemLoad", None) => {
                notes.dropped(format!(
                    "{said}: `system.load` is for each core; give the machine's cores with --cores"
                ));
                continue;
            }
            _ => {
                notes.dropped(format!(
                    "{said}: it refuses every call, which a ceiling cannot say"
                ));
                continue;
            }
        };
        notes.approximated(format!("{said} -> system.{name}: {text}{how}; it is measured at the gateway, and sheds only auxiliary routes"));
        draft.system.push((name, text));
    }
}
