//! Values as Spring binds them.

use std::time::Duration;

use crate::offline::import::tree::relaxed;
use crate::policy::Time;

pub(in crate::offline::import) const DURATION_FORMS: &str =
    "a Spring duration of up to a year, such as 1500ms, 15s or PT1.5S";

/// A whole number with an optional unit, which is otherwise milliseconds; or ISO 8601.
pub(in crate::offline::import) fn duration(text: &str) -> Option<Duration> {
    let text = text.strip_prefix('+').unwrap_or(text).to_lowercase();
    let time = if text.starts_with('p') {
        let span: jiff::Span = text.parse().ok()?;
        let time = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
        time.ok()?.try_into().ok()?
    } else {
        let digits = text.bytes().take_while(u8::is_ascii_digit).count();
        let nanos: u128 = match &text[digits..] {
            "ns" => 1,
            "us" => 1_000,
            "" | "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            "d" => 86_400_000_000_000,
            _ => return None,
        };
        let count: u64 = text[..digits].parse().ok()?;
        Duration::from_nanos((u128::from(count) * nanos).try_into().ok()?)
    };
    (time <= Time::MAX).then_some(time)
}

pub(in crate::offline::import) fn boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "on" | "yes" | "1" => Some(true),
        "false" | "off" | "no" | "0" => Some(false),
        _ => None,
    }
}

/// Whether a variable or header of this name is likely to hold a secret.
pub(in crate::offline::import) fn holds_secret(name: &str) -> bool {
    const ENDINGS: [&str; 16] = [
        "password",
        "passwd",
        "pass",
        "pwd",
        "secret",
        "token",
        "key",
        "credential",
        "credentials",
        "authorization",
        "auth",
        "cookie",
        "signature",
        "session",
        "jwt",
        "hmac",
    ];
    let name = relaxed(name);
    ENDINGS.iter().any(|ending| name.ends_with(ending)) || name.contains("secret")
}

/// A status as a number, or by its name in Spring, such as `NOT_FOUND` or `NotFound`.
pub(in crate::offline::import) fn status(text: &str) -> Option<u16> {
    let named = |code: &u16| {
        let status = http::StatusCode::from_u16(*code).ok();
        let reason = status.and_then(|status| status.canonical_reason());
        reason.is_some_and(|reason| relaxed(&reason.replace(' ', "")) == relaxed(text))
    };
    let number = text.parse().ok().filter(|code| (200..600).contains(code));
    number.or_else(|| (200..600).find(named))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_have_spring_s_forms_and_no_others() {
        for (text, millis) in [
            ("1500", 1500),
            ("+2S", 2000),
            ("3m", 180_000),
            ("5000us", 5),
            ("PT0.5s", 500),
            ("pt1m30s", 90_000),
            ("P1D", 86_400_000),
        ] {
            assert_eq!(
                duration(text),
                Some(Duration::from_millis(millis)),
                "{text}"
            );
        }
        for text in ["1.5s", "1m30s", "15 s", "-1s", "s", "P1M", "999999999999d"] {
            assert_eq!(duration(text), None, "{text}");
        }
    }
}
