//! Why auxiliary traffic is held back.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A signal that can set a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Signal {
    /// The upstream's own response time, in seconds.
    ResponseTime,
    /// The response time of core routes, here or on an upstream that shares something, in seconds.
    CoreResponseTime,
    /// One route's overdue requests.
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
    /// The word in reports, events and spans.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ResponseTime => "response-time",
            Self::CoreResponseTime => "core-response-time",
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
