//! Work on files, with no gateway running: importing other libraries' rules, replaying recorded
//! calls through the breakers, and tuning a policy to them.

pub mod calls;
pub mod import;
pub mod replay;
pub mod tune;

use std::io::Read;

use crate::policy::Bulkhead;
use crate::text::printable;

/// UTF-8 from text that may start with a byte-order mark, which also announces UTF-16.
fn decoded(input: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input)
}

/// The start of a value, for an error message.
fn excerpt(text: &str) -> String {
    printable(&text.chars().take(60).collect::<String>())
}

/// Keys and values as a YAML mapping on one line.
fn braces(entries: &[(&str, String)]) -> String {
    let entries = entries.iter().map(|(key, value)| format!("{key}: {value}"));
    format!("{{ {} }}", entries.collect::<Vec<_>>().join(", "))
}

/// The whole part of a number, within the range of `u32`.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the cast saturates"
)]
fn whole(number: f64) -> u32 {
    number as u32
}

/// A bulkhead as a policy spells it.
fn bulkhead_text(bulkhead: Bulkhead) -> String {
    let mut keys = vec![("max_in_flight", bulkhead.max_in_flight.to_string())];
    keys.extend((bulkhead.queue > 0).then(|| ("queue", bulkhead.queue.to_string())));
    keys.extend((bulkhead.max_wait).map(|wait| ("max_wait", wait.spelled())));
    braces(&keys)
}
