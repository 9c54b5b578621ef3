//! One Sentinel rule, and what kind it is. Files do not say, so its fields must.

use crate::offline::excerpt;
use crate::offline::import::tree::ConfigNode;

/// What the dashboard adds when it exports a rule.
pub(super) const DASHBOARD: [&str; 6] = ["id", "app", "ip", "port", "gmtCreate", "gmtModified"];
pub(super) const SYSTEM: [&str; 5] = [
    "qps",
    "maxThread",
    "avgRt",
    "highestSystemLoad",
    "highestCpuUsage",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RuleKind {
    ApiGroup,
    Degrade,
    Flow,
    GatewayFlow,
    System,
    HotParameter,
    Authority,
}

/// Why the original skips a rule.
pub(super) struct SkipReason(pub(super) String);

#[derive(Clone, Copy)]
pub(super) struct Rule<'a>(pub(super) &'a ConfigNode);

impl Rule<'_> {
    /// The kind that the rule's own fields prove.
    pub(super) fn kind(self) -> Option<RuleKind> {
        let has = |keys: &[&str]| keys.iter().any(|key| self.0.child(key).is_some());
        let gateway = [
            "resourceMode",
            "paramItem",
            "intervalSec",
            "interval",
            "burst",
            "maxQueueingTimeoutMs",
        ];
        let signs: [(RuleKind, bool); 7] = [
            (RuleKind::ApiGroup, has(&["apiName"])),
            (RuleKind::HotParameter, has(&["paramIdx"])),
            (
                RuleKind::Degrade,
                has(&[
                    "timeWindow",
                    "slowRatioThreshold",
                    "minRequestAmount",
                    "statIntervalMs",
                ]),
            ),
            (RuleKind::GatewayFlow, has(&gateway)),
            (RuleKind::System, has(&SYSTEM)),
            (
                RuleKind::Authority,
                has(&["limitApp"]) && has(&["resource"]) && !has(&["count", "grade"]),
            ),
            (
                RuleKind::Flow,
                has(&[
                    "strategy",
                    "refResource",
                    "clusterMode",
                    "warmUpPeriodSec",
                    "maxQueueingTimeMs",
                ]),
            ),
        ];
        signs
            .into_iter()
            .find(|(_, shown)| *shown)
            .map(|(kind, _)| kind)
    }

    /// The number at `key`, which may be written as text.
    pub(super) fn number(self, key: &str, default: f64) -> Result<f64, SkipReason> {
        let Some(text) = self.0.text(key) else {
            return Ok(default);
        };
        let number = text.parse().ok().filter(|number: &f64| number.is_finite());
        number.ok_or_else(|| SkipReason(format!("{key} is `{}`, not a number", excerpt(text))))
    }

    /// The whole number at `key`, within `least..=most`.
    pub(super) fn whole(
        self,
        key: &str,
        default: u32,
        (least, most): (u32, u32),
    ) -> Result<u32, SkipReason> {
        let number = self.number(key, default.into())?.trunc();
        if (f64::from(least)..=f64::from(most)).contains(&number) {
            return Ok(crate::offline::whole(number));
        }
        Err(SkipReason(match most {
            u32::MAX => format!("{key} must be {least} or more"),
            _ => format!("{key} must be from {least} to {most}"),
        }))
    }

    pub(super) fn count(self) -> Result<f64, SkipReason> {
        let count = self.number("count", 0.0)?;
        (count >= 0.0)
            .then_some(count)
            .ok_or_else(|| SkipReason("count is negative".into()))
    }

    pub(super) fn flag(self, key: &str) -> bool {
        self.0.text(key) == Some("true")
    }

    /// The field as the report names it.
    pub(super) fn said(self, key: &str, value: impl std::fmt::Display) -> String {
        let source = if self.0.text(key).is_some() {
            ""
        } else {
            " (default)"
        };
        format!("{key} {value}{source}")
    }
}
