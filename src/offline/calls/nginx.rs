//! Lines of an nginx access log: the combined format with `$request_time` added anywhere.
//!
//! nginx writes a quote inside a value as `\x22`, so quotes and brackets delimit reliably.

use std::time::Duration;

use super::number::exact_decimal;
use super::{LoggedRequest, Stamp, since_epoch};

/// Why a line holds no call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum NginxFlaw {
    #[error("no request such as \"GET /path HTTP/1.1\", followed by a status")]
    Request,
    #[error("no time such as [31/Dec/2026:06:15:00 +0000]")]
    Time,
    #[error("no $request_time; add it to nginx's log_format")]
    Duration,
}

/// Remembers the last time stamp, which most lines share with the one before.
#[derive(Default)]
pub(super) struct Parser {
    stamp: String,
    time: Option<Duration>,
}

impl Parser {
    pub(super) fn parse<'a>(&mut self, text: &'a str) -> Result<LoggedRequest<'a>, NginxFlaw> {
        let (mut request, mut status, mut host) = (None, None, None);
        let (mut second, mut msec, mut labelled, mut bare) = (None, None, None, None);
        for (label, value) in LineValues(text) {
            match label {
                "rt" | "request_time" | "req_time" | "reqtime" => labelled = seconds(value),
                "host" | "http_host" | "vhost" => host = Some(value),
                "" | "status" | "msec" | "time" | "request" => match seconds(value) {
                    // No call lasts thirty years, so this is `$msec`.
                    Some(time) if time.as_secs() >= 1_000_000_000 => msec = msec.or(Some(time)),
                    Some(time) => bare = bare.or(Some(time)),
                    None if second.is_none() && is_stamp(value) => second = self.time(value),
                    None if request.is_none() => request = request_line(value),
                    None if status.is_none() => status = value.parse().ok(),
                    None => {}
                },
                _ => {}
            }
        }
        let status = status.filter(|status| (100..600).contains(status));
        let ((method, authority, target), status) =
            request.zip(status).ok_or(NginxFlaw::Request)?;
        Ok(LoggedRequest {
            stamp: (msec.map(Stamp::Finish).or(second.map(Stamp::Second)))
                .ok_or(NginxFlaw::Time)?,
            duration: labelled.or(bare).ok_or(NginxFlaw::Duration)?,
            status,
            method,
            host: authority.or(host),
            target,
            route: None,
            outcome: None,
        })
    }

    fn time(&mut self, text: &str) -> Option<Duration> {
        if self.stamp != text {
            text.clone_into(&mut self.stamp);
            self.time = stamp(text);
        }
        self.time
    }
}

/// `$time_local` or `$time_iso8601`, as the time since the epoch.
pub(super) fn stamp(text: &str) -> Option<Duration> {
    let local = jiff::Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text);
    local.or_else(|_| text.parse()).ok().and_then(since_epoch)
}

/// The shape of `$time_local` or `$time_iso8601`.
fn is_stamp(value: &str) -> bool {
    matches!(
        value.as_bytes(),
        [_, _, b'/', _, _, _, b'/', _, _, _, _, b':', ..]
            | [_, _, _, _, b'-', _, _, b'-', _, _, b'T', ..]
    )
}

/// Seconds as nginx writes them, always with three decimals.
fn seconds(value: &str) -> Option<Duration> {
    let value = value.trim_end_matches([',', 's']);
    let shaped = matches!(value.as_bytes(), [b'0'..=b'9', .., b'.', _, _, _]);
    let time = shaped.then(|| exact_decimal(value)).flatten()?;
    Some(time * 1000).filter(|time| time.as_secs() < 10_000_000_000)
}

/// The method, the host of an absolute target, and the path with its query.
pub(super) fn request_line(value: &str) -> Option<(&str, Option<&str>, &str)> {
    let (method, rest) = value.split_once(' ')?;
    let (target, _) = rest.rsplit_once(" HTTP/")?;
    match target.split_once("://") {
        Some((_, rest)) if !target.starts_with('/') => {
            let (host, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            Some((method, Some(host), path))
        }
        _ => Some((method, None, target)),
    }
}

/// The values of a line, each with the `label=` or `some_time` before it, if any.
struct LineValues<'a>(&'a str);

impl<'a> Iterator for LineValues<'a> {
    type Item = (&'a str, &'a str);

    fn next(&mut self) -> Option<Self::Item> {
        let rest = self.0.trim_start_matches([' ', '\t', '|']);
        rest.bytes().next()?;
        let word = rest
            .bytes()
            .take_while(|byte| byte.is_ascii_alphabetic() || *byte == b'_');
        let (label, rest) = match rest.split_at(word.count()) {
            (label, after) if label.ends_with("_time") => {
                (label, after.trim_start_matches(['=', ':', ' ']))
            }
            (label, after) if after.starts_with(['=', ':']) => (label, &after[1..]),
            _ => ("", rest),
        };
        let split = match rest.bytes().next() {
            Some(b'"') => rest[1..].split_once('"'),
            Some(b'[') => rest[1..].split_once(']'),
            _ => rest.split_once([' ', '\t', '|']),
        };
        let value;
        (value, self.0) = split.unwrap_or((rest, ""));
        Some((label, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &str = r#"10.1.2.3 - ann [01/Jan/2030:02:00:05 +0200] "POST /pay/7?x=1.250 HTTP/1.1" 502 17 "-" "curl 8.100 rt=9.000""#;

    #[test]
    fn the_request_time_is_found_in_the_usual_formats() {
        for end in [
            "0.250",
            "0.250 0.248 .",
            r#""10.0.0.1, 10.0.0.2" "0.250""#,
            r#"uct="0.001" rt=0.250 urt="0.248""#,
            "upstream_response_time=0.248 request_time=0.250",
            "upstream_response_time 0.248 request_time 0.250",
            "upstream_connect_time: 0.001, request_time: 0.250",
            "512 0.250 [shop-80] [] 10.2.0.4:80 17 0.248 502 5f2c",
        ] {
            let text = format!("{START} {end}");
            let expected = LoggedRequest {
                stamp: Stamp::Second(Duration::from_secs(1_893_456_005)),
                duration: Duration::from_millis(250),
                status: 502,
                method: "POST",
                host: None,
                target: "/pay/7?x=1.250",
                route: None,
                outcome: None,
            };
            assert_eq!(Parser::default().parse(&text), Ok(expected), "{end}");
        }
    }

    #[test]
    fn msec_gives_the_exact_finish_and_is_not_taken_for_a_duration() {
        let text = format!("{START} 1893456005.125");
        assert_eq!(Parser::default().parse(&text), Err(NginxFlaw::Duration));
        let text = format!("{text} 0.250 host=shop.example");
        let line = Parser::default().parse(&text).unwrap();
        assert_eq!(
            line.stamp,
            Stamp::Finish(Duration::from_millis(1_893_456_005_125))
        );
        assert_eq!(line.host, Some("shop.example"));
    }
}
