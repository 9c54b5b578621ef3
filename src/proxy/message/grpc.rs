//! The little of gRPC that a proxy needs: recognising a call, its deadline and its status.

use std::time::{Duration, Instant};

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::headers::REASON;
use crate::admission::Outcome;
use crate::policy::Failure;
use crate::reason::Reason;

pub(crate) const STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub(crate) const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
pub(crate) const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
pub(crate) const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
/// A server starts counting a deadline later than the gateway, but may round it down.
const DEADLINE_SLACK: Duration = Duration::from_millis(5);
/// What a status that is not a number counts as.
const UNKNOWN: u8 = 2;
pub(crate) const UNIMPLEMENTED: u8 = 12;
pub(crate) const UNAVAILABLE: u8 = 14;
pub(crate) const UNAUTHENTICATED: u8 = 16;
/// The format allows eight digits.
const MAX_COUNT: u128 = 99_999_999;

/// gRPC-Web keeps its status in the body, so it is ordinary HTTP here.
pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    let rest = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.as_bytes().strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

pub(crate) fn status(headers: &HeaderMap) -> Option<u8> {
    let code = headers
        .get(STATUS)?
        .to_str()
        .ok()
        .and_then(|code| code.parse().ok());
    Some(code.unwrap_or(UNKNOWN))
}

/// What a call's status, or its lack of one, says about the upstream. A call that ended because its
/// caller's deadline ran out says nothing.
pub(crate) fn outcome(
    status: Option<u8>,
    failure: &Failure,
    callers_deadline: Option<Instant>,
    now: Instant,
) -> Outcome {
    match status {
        Some(0) => Outcome::Success,
        _ if callers_deadline.is_some_and(|deadline| now + DEADLINE_SLACK >= deadline) => {
            Outcome::Abandoned
        }
        Some(code) if !failure.has_grpc(code) => Outcome::Success,
        _ => Outcome::Failure,
    }
}

/// The trailers of a call whose upstream broke off its answer. A reset would read as `INTERNAL`.
pub(crate) fn broken_off(deadline: Option<Instant>, now: Instant) -> HeaderMap {
    let (reason, message) = match deadline {
        Some(deadline) if now + DEADLINE_SLACK >= deadline => {
            (Reason::Timeout, "The call did not end in time.")
        }
        _ => (Reason::UpstreamError, "The service broke off its answer."),
    };
    let fields = [
        (STATUS, reason.grpc_status()),
        (MESSAGE, message),
        (REASON, reason.as_str()),
    ];
    let fields = fields.map(|(name, value)| (name, HeaderValue::from_static(value)));
    HeaderMap::from_iter(fields)
}

pub(crate) fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers
        .get(TIMEOUT)?
        .as_bytes()
        .split_last()
        .filter(|(_, digits)| digits.len() <= 8)?;
    let unit = match unit {
        b'H' => Duration::from_hours(1),
        b'M' => Duration::from_mins(1),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * str::from_utf8(digits).ok()?.parse::<u32>().ok()?)
}

/// Rounded up, so that the upstream never gives up before the gateway does.
pub(crate) fn timeout_value(left: Duration) -> Option<HeaderValue> {
    let units = [
        (1_000, 'u'),
        (1_000_000, 'm'),
        (1_000_000_000, 'S'),
        (3_600_000_000_000, 'H'),
    ];
    let counts = units.map(|(nanos, unit)| (left.as_nanos().div_ceil(nanos).max(1), unit));
    let (count, unit) = counts.into_iter().find(|(count, _)| *count <= MAX_COUNT)?;
    format!("{count}{unit}").try_into().ok()
}
