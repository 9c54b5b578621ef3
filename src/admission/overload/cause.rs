//! Why auxiliary traffic is held back.

use std::fmt;

use serde::{Deserialize, Serialize};

const ELSEWHERE: &str = "another upstream's core response time";

/// A signal that can set a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Signal {
    /// The upstream's own response time, in seconds.
    ResponseTime,
    /// The response time of the upstream's own core routes, in seconds.
    CoreResponseTime,
    /// The same for the core routes of another upstream, with which it may share something.
    CoreElsewhere,
    /// The calls in flight of a route that is contained because too many are overdue.
    Overdue,
    /// One route's calls in flight to a fallback upstream that has not yet shown it can take more.
    FallbackRamp,
    /// The utilisation that the upstream reports.
    Utilization,
    /// How long a task that is ready waits for a worker, in seconds.
    SchedulingDelay,
    /// `system.cpu`.
    CpuCeiling,
    /// `system.load`.
    LoadCeiling,
    /// `system.rt`, in seconds.
    RtCeiling,
    /// `system.in_flight`.
    InFlightCeiling,
    /// `system.rps`.
    RpsCeiling,
}

impl Signal {
    /// Whether it acts through the upstream's limit on calls in flight.
    pub fn steers_limit(self) -> bool {
        matches!(
            self,
            Self::ResponseTime | Self::CoreResponseTime | Self::CoreElsewhere
        )
    }

    /// The word in reports, events and spans.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ResponseTime => "response-time",
            Self::CoreResponseTime => "core-response-time",
            Self::CoreElsewhere => "core-elsewhere",
            Self::Overdue => "overdue",
            Self::FallbackRamp => "fallback-ramp",
            Self::Utilization => "utilization",
            Self::SchedulingDelay => "scheduling-delay",
            Self::CpuCeiling => "cpu-ceiling",
            Self::LoadCeiling => "load-ceiling",
            Self::RtCeiling => "rt-ceiling",
            Self::InFlightCeiling => "in-flight-ceiling",
            Self::RpsCeiling => "rps-ceiling",
        }
    }
}

/// A signal with its reading. It prints as a phrase, with units.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    /// The signal.
    pub signal: Signal,
    /// Its latest value.
    pub value: f64,
    /// What the value is held against: a learned baseline, or a threshold.
    pub baseline: f64,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (what, scale, digits, unit, against) = match self.signal {
            Signal::ResponseTime => ("response time", 1e3, 1, " ms", "baseline"),
            Signal::CoreResponseTime => ("core response time", 1e3, 1, " ms", "baseline"),
            Signal::CoreElsewhere => (ELSEWHERE, 1e3, 1, " ms", "baseline"),
            Signal::Overdue => ("overdue requests", 1.0, 0, "", "allowance"),
            Signal::FallbackRamp => ("fallback calls in flight", 1.0, 0, "", "allowance"),
            Signal::Utilization => ("reported utilisation", 100.0, 0, "%", "maximum"),
            Signal::SchedulingDelay => ("scheduling delay", 1e3, 1, " ms", "target"),
            Signal::CpuCeiling => ("CPU", 100.0, 0, "%", "ceiling"),
            Signal::LoadCeiling => ("load per core", 1.0, 2, "", "ceiling"),
            Signal::RtCeiling => ("mean response time", 1e3, 1, " ms", "ceiling"),
            Signal::InFlightCeiling => ("requests in flight", 1.0, 0, "", "ceiling"),
            Signal::RpsCeiling => ("requests a second", 1.0, 0, "", "ceiling"),
        };
        let (value, baseline) = (self.value * scale, self.baseline * scale);
        write!(
            f,
            "{what} {value:.digits$}{unit} ({against} {baseline:.digits$}{unit})"
        )
    }
}
