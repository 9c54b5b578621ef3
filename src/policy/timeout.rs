//! A route's wait for response headers.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::Time;
use super::units::scalar;

/// The wait, and how the policy came by it. `none` is the longest wait that can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeout(pub Duration, SetBy);
scalar!(Timeout, "a duration such as 500ms, 3s or 10m, or none");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SetBy {
    Default,
    Written,
    Unlimited,
}

impl Timeout {
    /// The deadline that a gRPC upstream is given, apart from its caller's own. gRPC applies it to
    /// the whole call, so the default, which would cut every stream, is not passed on.
    pub fn grpc_deadline(self) -> Option<Duration> {
        (self.1 == SetBy::Written).then_some(self.0)
    }

    /// The wait for a gRPC caller that has allowed `callers`. Servers send their headers with the
    /// first message, so the default gives way to a longer deadline, up to `most`.
    pub fn for_caller(self, callers: Duration, most: Duration) -> Duration {
        match self.1 {
            SetBy::Default => callers.min(most).max(self.0),
            SetBy::Written | SetBy::Unlimited => self.0,
        }
    }
}

impl Default for Timeout {
    fn default() -> Self {
        Self(Duration::from_secs(30), SetBy::Default)
    }
}

impl From<Duration> for Timeout {
    fn from(wait: Duration) -> Self {
        Self(wait, SetBy::Written)
    }
}

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self(Time::MAX, SetBy::Unlimited));
        }
        match text.parse() {
            Ok(Time(wait)) => Ok(wait.into()),
            Err(problem)
                if text
                    .trim()
                    .starts_with(|first: char| first.is_ascii_digit()) =>
            {
                Err(problem)
            }
            Err(problem) => Err(format!("{problem}; `none` is no limit")),
        }
    }
}

impl fmt::Display for Timeout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.1 {
            SetBy::Unlimited => f.pad("none"),
            SetBy::Default | SetBy::Written => Time(self.0).fmt(f),
        }
    }
}
