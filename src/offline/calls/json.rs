//! Access logs in JSON lines: the gateway's own, and those of nginx, Envoy, Traefik and Caddy.

use std::borrow::Cow;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::nginx::{request_line, stamp};
use super::number::exact_decimal;
use super::{LoggedRequest, Stamp};
use crate::admission::Outcome;
use crate::reason::{Doing, Reason};

/// The names that each figure has, best first; a dot leads into an object.
const METHOD: [&str; 5] = [
    "method",
    "request_method",
    "RequestMethod",
    "request.method",
    "http_method",
];
const TARGET: [&str; 6] = [
    "request_uri",
    "path",
    "uri",
    "RequestPath",
    "request.uri",
    "url",
];
const HOST: [&str; 6] = [
    "host",
    "http_host",
    "vhost",
    "authority",
    "RequestHost",
    "request.host",
];
const STATUS: [&str; 4] = ["status", "response_code", "DownstreamStatus", "status_code"];
const START: [&str; 2] = ["start_time", "StartUTC"];
const FINISH: [&str; 7] = [
    "msec",
    "ts",
    "time_iso8601",
    "time_local",
    "time",
    "timestamp",
    "@timestamp",
];

/// Why a line holds no call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum JsonFlaw {
    #[error("no JSON object")]
    Json,
    #[error("no `method` and `path`, nor a `request` such as \"GET /path HTTP/1.1\"")]
    Request,
    #[error("no `status` from 100 to 599")]
    Status,
    #[error("no time such as \"timestamp\": \"2030-01-01T06:15:00Z\"")]
    Time,
    #[error("no duration with a known unit: `duration_ms`, or `request_time` in seconds")]
    Duration,
    /// Not a mistake: the gateway's own log lists what it refused, too.
    #[error("the gateway answered it without a call")]
    NotForwarded,
}

/// One line.
pub(super) struct JsonLine(Value);

impl JsonLine {
    pub(super) fn parse(text: &str) -> Result<Self, JsonFlaw> {
        let value = serde_json::from_str(text).ok().filter(Value::is_object);
        value.map(Self).ok_or(JsonFlaw::Json)
    }

    pub(super) fn request(&self) -> Result<LoggedRequest<'_>, JsonFlaw> {
        let apart = || Some((self.text(&METHOD)?, None, self.text(&TARGET)?));
        let whole = self.text(&["request"]).and_then(request_line);
        let (method, authority, target) = whole.or_else(apart).ok_or(JsonFlaw::Request)?;
        let is_own = self.has("outcome") && self.has("route") && self.has("class");
        let outcome = is_own.then(|| self.own_outcome()).transpose()?.flatten();
        let status = match self.scalar(&STATUS).map(|status| status.parse()) {
            Some(Ok(status @ 100..600)) => status,
            // Envoy's word, and the gateway's, for a client that left before its answer.
            Some(Ok(0)) => 499,
            None if is_own => 499,
            _ => return Err(JsonFlaw::Status),
        };
        let waited = self.decimal(&["queued_ms"]).unwrap_or_default();
        let duration = self
            .duration()
            .ok_or(JsonFlaw::Duration)?
            .saturating_sub(waited);
        let start = self.time(if is_own { &["timestamp"] } else { &START });
        let stamp = match start {
            Some((start, _)) => Stamp::Finish(start + waited + duration),
            None => match self.time(&FINISH).ok_or(JsonFlaw::Time)? {
                (finish, true) => Stamp::Finish(finish),
                (second, false) => Stamp::Second(second),
            },
        };
        Ok(LoggedRequest {
            stamp,
            duration,
            status,
            method,
            host: authority.or(self.text(&HOST)),
            target,
            route: self.text(&["route"]).filter(|_| is_own),
            outcome,
        })
    }

    /// What the gateway's own log knows beyond the status, which may be a fallback's.
    fn own_outcome(&self) -> Result<Option<Outcome>, JsonFlaw> {
        let reason = self
            .0
            .get("reason")
            .and_then(|it| Reason::deserialize(it).ok());
        let answered = self.0["status"]
            .as_u64()
            .is_some_and(|status| status >= 400);
        match reason {
            // The route's `failure` judges a status that came from the upstream.
            Some(Reason::UpstreamError) if answered && !self.has("fallback") => Ok(None),
            Some(reason) if reason.doing() == Doing::Upstream => Ok(Some(Outcome::Failure)),
            _ if self.has("reason") || self.0["class"] == "none" => Err(JsonFlaw::NotForwarded),
            _ => Ok(None),
        }
    }

    /// A bare `duration` has no unit, so it is read only where its writer is known.
    fn duration(&self) -> Option<Duration> {
        let seconds = |keys| Some(self.decimal(keys)? * 1000);
        let is_envoy = self.has("response_code");
        let is_caddy = self.has("ts") && self.has("request.uri");
        (self.decimal(&["duration_ms"]))
            .or_else(|| seconds(&["request_time"]))
            .or_else(|| Some(Duration::from_nanos(self.0.get("Duration")?.as_u64()?)))
            .or_else(|| self.decimal(&["duration"]).filter(|_| is_envoy))
            .or_else(|| seconds(&["duration"]).filter(|_| is_caddy))
            .filter(|time| time.as_secs() < 1_000_000_000)
    }

    /// A time since the epoch, and whether it is finer than a second.
    fn time(&self, keys: &[&str]) -> Option<(Duration, bool)> {
        /// As seconds this is beyond the year 2250, and as milliseconds it is in 1970.
        const SURELY_MILLIS: Duration = Duration::from_hours(2500);
        let text = self.scalar(keys)?;
        match exact_decimal(&text) {
            Some(millis) if millis > SURELY_MILLIS => Some((millis, true)),
            Some(seconds) => Some((seconds * 1000, text.contains('.'))),
            None => Some((stamp(&text)?, text.contains('.'))),
        }
    }

    /// A number, read as milliseconds.
    fn decimal(&self, keys: &[&str]) -> Option<Duration> {
        exact_decimal(&self.scalar(keys)?)
    }

    /// nginx writes its numbers as text.
    fn scalar(&self, keys: &[&str]) -> Option<Cow<'_, str>> {
        keys.iter().find_map(|key| match self.get(key)? {
            Value::String(text) => Some(text.into()),
            Value::Number(number) if number.is_f64() => {
                Some(format!("{:.6}", number.as_f64()?).into())
            }
            Value::Number(number) => Some(number.to_string().into()),
            _ => None,
        })
    }

    fn text(&self, keys: &[&str]) -> Option<&str> {
        (keys.iter()).find_map(|key| self.get(key)?.as_str().filter(|text| !text.is_empty()))
    }

    fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    fn get(&self, key: &str) -> Option<&Value> {
        key.split('.')
            .try_fold(&self.0, |value, key| value.get(key))
    }
}
