//! What a source's values and regular expressions say, and which of them may be printed.

use crate::offline::import::spring::holds_secret;

/// Whether the value of a header, parameter or cookie must be kept out of the output. Any word of
/// the name may give it away, as in `x-api-key-id`, and a long run of letters and digits is a key
/// whatever it is called.
pub(super) fn may_be_secret(name: &str, value: &str) -> bool {
    let random = value.len() >= 16 && value.contains(|c: char| c.is_ascii_digit());
    let is_media_type = value.starts_with("application/") || value.starts_with("text/");
    name.split(['-', '_']).any(holds_secret)
        || (random && !is_media_type)
        || value.starts_with("Basic ")
        || value.starts_with("Bearer ")
}

/// The text that a regular expression spells out, if it is no more than that.
pub(super) fn literal(pattern: &str) -> Option<String> {
    let (mut chars, mut text) = (pattern.chars(), String::new());
    while let Some(c) = chars.next() {
        match c {
            '\\' => text.push(chars.next().filter(char::is_ascii_punctuation)?),
            _ if "[](){}|*+?^$".contains(c) || c.is_control() => return None,
            _ => text.push(c),
        }
    }
    Some(text)
}
