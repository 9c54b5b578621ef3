//! Which answers count against an upstream.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use http::{HeaderMap, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;

use super::units::scalar;
use super::{Header, List, Value};

/// Answers that count as failures. Timeouts and broken connections always do.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Failure {
    /// These statuses. Default: 5xx.
    pub statuses: List<Statuses>,
    /// These gRPC codes. Default: `UNKNOWN`, `DEADLINE_EXCEEDED`, `INTERNAL`, `UNAVAILABLE`, `DATA_LOSS`.
    pub grpc: List<GrpcCode>,
    /// Any of these response headers, with exactly this value, or with any for `"*"`.
    pub headers: BTreeMap<Header, Value>,
}

impl Default for Failure {
    fn default() -> Self {
        Self {
            statuses: List(vec![Statuses(500..=599)]),
            grpc: List([2, 4, 13, 14, 15].map(GrpcCode).into()),
            headers: BTreeMap::new(),
        }
    }
}

impl Failure {
    /// Whether this status is a failure.
    pub fn has_status(&self, status: u16) -> bool {
        self.statuses.iter().any(|range| range.0.contains(&status))
    }

    /// Whether a response with this status and these headers is a failure.
    pub fn has_response(&self, status: StatusCode, headers: &HeaderMap) -> bool {
        self.has_status(status.as_u16())
            || self
                .headers
                .iter()
                .any(|(name, value)| value.is_in(headers, name))
    }

    /// Whether this gRPC code is a failure.
    pub fn has_grpc(&self, code: u8) -> bool {
        self.grpc.contains(&GrpcCode(code))
    }
}

/// One status or a range of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statuses(pub RangeInclusive<u16>);
scalar!(
    Statuses,
    "a status such as 429, 5xx or 502-504",
    ["string", "integer"]
);

impl FromStr for Statuses {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let (first, last) = lower.split_once('-').unwrap_or((&lower, &lower));
        let read = |status: &str, digits| status.trim().replace("xx", digits).parse::<u16>();
        match (read(first, "00"), read(last, "99")) {
            (Ok(first @ 200..), Ok(last @ ..600)) if first <= last => Ok(Self(first..=last)),
            _ => Err(format!(
                "`{text}` is not a status such as 429, 5xx or 502-504"
            )),
        }
    }
}

/// A gRPC status code other than OK.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GrpcCode(pub u8);
scalar!(
    GrpcCode,
    "a gRPC code such as UNAVAILABLE",
    ["string", "integer"]
);

impl GrpcCode {
    /// The names of codes 1 to 16.
    const NAMES: [&str; 16] = [
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
        "UNAUTHENTICATED",
    ];
}

impl FromStr for GrpcCode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wanted = text.to_uppercase().replace('-', "_");
        (1..)
            .zip(Self::NAMES)
            .find(|(code, name)| *name == wanted || wanted.parse() == Ok(*code))
            .map(|(code, _)| Self(code))
            .ok_or_else(|| super::unknown("gRPC code", &wanted, Self::NAMES))
    }
}
