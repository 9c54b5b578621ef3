//! Why auxiliary traffic is held back.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How a signal's figures are printed.
#[derive(Clone, Copy)]
enum Unit {
    Seconds,
    Share,
    Count,
    Ratio,
}

/// What a signal holds requests back with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Brake {
    /// The upstream's limit on calls in flight.
    Limit,
    /// One endpoint's cap.
    Cap,
    /// A gate of its own, which names no endpoint.
    Own,
}

/// How long a signal's trouble usually lasts, and so when a client should ask again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lasting {
    /// It can pass within a second.
    Briefly,
    /// It takes several seconds to pass.
    Long,
}

/// Declares each signal once: its word in reports, its [`Brake`], its [`Lasting`], and its phrase
/// with places for two figures in its [`Unit`].
macro_rules! signals {
    ($($(#[$doc:meta])* $name:ident = $word:literal, $brake:ident, $lasting:ident, $unit:ident, $phrase:literal;)*) => {
        /// What can hold auxiliary requests back.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Signal {
            $($(#[$doc])* #[serde(rename = $word)] $name,)*
        }

        impl Signal {
            /// Every one.
            pub const ALL: [Self; [$($word),*].len()] = [$(Self::$name),*];

            /// The word in reports, events and spans.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$name => $word,)* }
            }

            /// What it holds requests back with.
            pub fn brake(self) -> Brake {
                match self { $(Self::$name => Brake::$brake,)* }
            }

            /// How long its trouble usually lasts.
            pub fn lasting(self) -> Lasting {
                match self { $(Self::$name => Lasting::$lasting,)* }
            }
        }

        impl fmt::Display for Cause {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                match self.signal {
                    $(Signal::$name => write!(f, $phrase, Figure(self.value, Unit::$unit), Figure(self.baseline, Unit::$unit)),)*
                }
            }
        }
    };
}

signals! {
    /// The upstream's own response time, in seconds.
    ResponseTime = "response-time", Limit, Briefly, Seconds, "response time rose to {} (baseline {})";
    /// The response time of the upstream's own core calls, in seconds.
    CoreResponseTime = "core-response-time", Limit, Briefly, Seconds, "core response time rose to {} (baseline {})";
    /// The same for the core calls of another upstream, with which it may share something.
    CoreElsewhere = "core-elsewhere", Limit, Briefly, Seconds, "another upstream's core response time rose to {} (baseline {})";
    /// The calls in flight at which the upstream answered 503, and the limit that followed.
    FullQueue = "full-queue", Limit, Briefly, Count, "it answered 503 with {} calls in flight (first limit {})";
    /// An endpoint's late calls, and all its calls, when it got a cap.
    Overdue = "overdue", Cap, Long, Count, "{} of its {} calls in flight were overdue";
    /// An endpoint's long calls when core began to wait, and the core calls that were waiting.
    LongCalls = "long-calls", Cap, Long, Count, "it held {} calls open while {} core calls waited";
    /// A route's calls to a fallback upstream that has not yet shown it can take more.
    FallbackRamp = "fallback-ramp", Cap, Briefly, Count, "fallback calls in flight reached {} (allowance {})";
    /// The utilisation that the upstream reports.
    Utilization = "utilization", Own, Briefly, Share, "reported utilisation {} (maximum {})";
    /// How long a task that is ready waits for a worker, in seconds.
    SchedulingDelay = "scheduling-delay", Own, Briefly, Seconds, "scheduling delay {} (target {})";
    /// `system.cpu`.
    CpuCeiling = "cpu-ceiling", Own, Briefly, Share, "CPU {} (ceiling {})";
    /// `system.load`.
    LoadCeiling = "load-ceiling", Own, Long, Ratio, "load per core {} (ceiling {})";
    /// `system.rt`, in seconds.
    RtCeiling = "rt-ceiling", Own, Briefly, Seconds, "mean response time {} (ceiling {})";
    /// `system.in_flight`.
    InFlightCeiling = "in-flight-ceiling", Own, Briefly, Count, "requests in flight {} (ceiling {})";
    /// `system.rps`.
    RpsCeiling = "rps-ceiling", Own, Briefly, Count, "requests a second {} (ceiling {})";
}

/// A signal with its reading. It prints as a phrase, with units.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    /// The signal.
    pub signal: Signal,
    /// Its value, which for a cap or a limit is the one that started the shedding.
    pub value: f64,
    /// What the value is held against: a learned baseline, or a threshold.
    pub baseline: f64,
}

impl Cause {
    /// A signal's value, and what that is held against.
    pub fn new(signal: Signal, value: f64, baseline: f64) -> Self {
        Self {
            signal,
            value,
            baseline,
        }
    }

    /// A response time that a limit is holding, in words.
    pub fn as_held(self) -> String {
        let whose = match self.signal {
            Signal::ResponseTime => "response time",
            Signal::CoreResponseTime => "core",
            Signal::CoreElsewhere => "another upstream's core",
            Signal::FullQueue
            | Signal::Overdue
            | Signal::LongCalls
            | Signal::FallbackRamp
            | Signal::Utilization
            | Signal::SchedulingDelay
            | Signal::CpuCeiling
            | Signal::LoadCeiling
            | Signal::RtCeiling
            | Signal::InFlightCeiling
            | Signal::RpsCeiling => return self.to_string(),
        };
        let [value, baseline] = [self.value, self.baseline].map(|it| Figure(it, Unit::Seconds));
        format!("{whose} at {value} (baseline {baseline})")
    }

    /// The one that is further above its baseline.
    pub(super) fn or_worse(self, other: Option<Self>) -> Self {
        let worse =
            other.filter(|other| other.value * self.baseline >= self.value * other.baseline);
        worse.unwrap_or(self)
    }
}

struct Figure(f64, Unit);

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.1 {
            Unit::Seconds => write!(f, "{:.1} ms", self.0 * 1e3),
            Unit::Share => write!(f, "{:.0}%", self.0 * 100.0),
            Unit::Count => write!(f, "{:.0}", self.0),
            Unit::Ratio => write!(f, "{:.2}", self.0),
        }
    }
}
